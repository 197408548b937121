"""What happens to a run's folder and settings before the host looks at them."""

import logging
import os
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from schnetpack_egen.atomic import write_text
from schnetpack_egen.errors import InputError
from schnetpack_egen.training import stored_settings
from schnetpack_egen.training.checkpoints import PENDING_CONFIG, repair_last

log = logging.getLogger(__name__)


class RunFolder(Callback):
    """A Hydra callback. Hydra passes over an `Exception` here, so a refusal is a `SystemExit`."""

    def __init__(self) -> None:
        self.kept: list[str] = []
        self.lock: FileLock | None = None

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        for override in config.hydra.overrides.task:
            key, _equals, text = override.partition("=")
            if key == "run.id" and not isinstance(config.run.id, str):
                config.run.id = text  # as typed: 007 and 1.10 are names
        HydraConfig.instance().set_config(config)
        folder, donor = Path(config.hydra.run.dir), config.globals.init_from
        if _can_resume(folder):
            self.kept = stored_settings.resume(config, folder)
        elif donor is not None:
            donor = Path(config.run.work_dir) / Path(str(donor)).expanduser()
            donor = donor.parent if donor.is_file() else donor
            if (donor / "config.yaml").exists():
                stored_settings.inherit(config, donor)
        stored_settings.settle_sizes(config)

    def on_job_start(self, config: DictConfig, **_: Any) -> None:
        if any(int(os.environ.get(name, 0)) for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")):
            return  # the first rank speaks for the run
        self.lock = FileLock(".lock")
        try:
            self.lock.acquire(blocking=False)
            repair_last(Path("checkpoints"))
        except Timeout:
            raise SystemExit(f"Another process is training in {Path.cwd()}. Choose another run.id.") from None
        except InputError as error:
            self.lock.release()
            raise SystemExit(str(error)) from None
        PENDING_CONFIG.unlink(missing_ok=True)
        if not _can_resume(Path()):
            Path("config.yaml").unlink(missing_ok=True)  # of a start that failed; the host would keep it
            return
        write_text(PENDING_CONFIG, OmegaConf.to_yaml(stored_settings.as_written(config)))
        if self.kept:
            log.info(
                "Keeping the run's own %s. Naming a key on the command line changes it.", ", ".join(self.kept)
            )

    def on_job_end(self, config: DictConfig, job_return: Any, **_: Any) -> None:
        if self.lock is not None:
            PENDING_CONFIG.unlink(missing_ok=True)
            self.lock.release()


def _can_resume(folder: Path) -> bool:
    return (folder / "config.yaml").exists() and any(folder.glob("checkpoints/*.ckpt"))
