"""Checkpoints that are whole, survive a move of their folder, and are written when the run is told to end."""

import logging
import shutil
import signal
import zipfile
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.utilities.exceptions import SIGTERMException
from schnetpack import train

from schnetpack_egen.errors import InputError

log = logging.getLogger(__name__)

LAST = "last.ckpt"
PENDING_CONFIG = Path(".config.pending.yaml")  # a resumed run's settings, until they have trained


class ModelCheckpoint(train.ModelCheckpoint):
    """Named as the host's is, since Lightning files a callback's state under its class name."""

    best_model_path: str

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **{"enable_version_counter": False} | named)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Lightning stores absolute paths, and forgets the best score when they change."""

        def here(path: str) -> str:
            return path and str(Path(str(self.dirpath), Path(path).name))

        paths = {
            key: here(state[key]) for key in ("best_model_path", "kth_best_model_path", "last_model_path")
        }
        scores = {here(path): score for path, score in state["best_k_models"].items()}
        # The best checkpoint, which is loaded for testing, knows less than this run does.
        if not self.best_model_path and all(_is_whole(Path(path)) for path in scores):
            super().load_state_dict(state | paths | {"best_k_models": scores, "dirpath": self.dirpath})

    def on_train_start(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        super().on_train_start(trainer, task)
        self._first_step = trainer.global_step

    def on_train_end(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        if trainer.global_step > self._first_step:
            super().on_train_end(trainer, task)

    def on_fit_end(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        if not self.best_model_path and trainer.ckpt_path:
            log.warning("The best checkpoint is lost, so the last one is tested and saved in its place.")
            self.best_model_path = str(trainer.ckpt_path)

    def on_exception(self, trainer: pl.Trainer, task: pl.LightningModule, exception: BaseException) -> None:
        if isinstance(exception, SIGTERMException):
            exception.code = (
                128 + signal.SIGTERM
            )  # Lightning's status is 0, which a scheduler takes for success
            if trainer.world_size == 1:  # the other ranks may be gone
                self._save_last_checkpoint(trainer, self._monitor_candidates(trainer))
            log.warning("Ended by SIGTERM at step %d. The same command resumes the run.", trainer.global_step)

    def _save_checkpoint(self, trainer: pl.Trainer, filepath: str) -> None:
        # Lightning's own scratch file may be on another disk, from where moving it is copying.
        partial = Path(filepath).with_name(".partial")
        super()._save_checkpoint(trainer, str(partial))
        self._last_checkpoint_saved = filepath
        if trainer.is_global_zero:
            partial.replace(filepath)
            if PENDING_CONFIG.exists():
                PENDING_CONFIG.replace("config.yaml")
        trainer.strategy.barrier()


def _is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False


def repair_last(folder: Path) -> None:
    """Make `last.ckpt` the latest checkpoint that can be read."""
    last = folder / LAST
    # Format 1 went on under these names after a move.
    for later in sorted(folder.glob("last-v*.ckpt"), key=lambda path: path.stat().st_mtime):
        later.replace(last)
    others = sorted(set(folder.glob("*.ckpt")) - {last}, key=lambda path: -path.stat().st_mtime)
    if _is_whole(last) or not (others or last.exists()):
        return
    if (good := next(filter(_is_whole, others), None)) is None:
        raise InputError(
            f"{last.resolve()} is damaged, and no other checkpoint is whole. Choose a new run.id; "
            "globals.init_from=RUN starts it from this run's best_model"
        )
    log.warning("%s is damaged or missing, so the run goes on from %s.", last, good)
    shutil.copyfile(good, last)
