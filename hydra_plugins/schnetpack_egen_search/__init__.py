"""Puts this package's configs on the search path of SchNetPack's commands, and of no other Hydra app."""

import sys
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from .quoting import explain_quoting

# The host's config package for each command, and our folder for it
FOLDERS = {"schnetpack/configs": ".", "schnetpack/md/md_configs": "md"}


def _cuda_or(on_gpu: object, on_cpu: object, *, _root_: Any) -> object:
    import torch  # the host has loaded it already; other Hydra apps never get here

    trainer = _root_.get("trainer")
    is_chosen = trainer is not None and not OmegaConf.is_interpolation(trainer, "accelerator")
    is_refused = is_chosen and trainer.get("accelerator", "auto") not in ("auto", "cuda", "gpu")
    return on_gpu if torch.cuda.is_available() and not is_refused else on_cpu


def _reach(base: str, power: int, cutoff: float) -> float:
    """A length in Å that covers a graph's edges, for the radial basis."""
    return {"radius": cutoff * power, "full": 20.0, "knn": 2.0 + 3.0 * power}.get(base, 1.0 + 2.0 * power)


RESOLVERS: dict[str, Callable[..., object]] = {
    "egen.cuda_or": _cuda_or,
    "egen.reach": _reach,
    "egen.if_equal": lambda first, second, then, otherwise: then if first == second else otherwise,
}


def register_resolvers() -> None:
    for name, resolver in RESOLVERS.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)


class EGenSearchPathPlugin(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        main = next((entry.path for entry in search_path.get_path() if entry.provider == "main"), "")
        folder = FOLDERS.get(main.removeprefix("pkg://").replace(".", "/"))
        spec = find_spec("schnetpack_egen") if folder else None
        if folder is None or spec is None or spec.origin is None:
            return
        if Path(sys.argv[0]).name.startswith("spk"):
            explain_quoting(sys.argv[1:])
            # The host looks for a `configs` folder wherever it is run.
            warnings.filterwarnings(
                "ignore", "provider=hydra.searchpath in main, path=.*configs is not available"
            )
        package = Path(spec.origin).parent
        # A wheel holds the configs inside the package, a checkout beside it.
        configs = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
        search_path.append(provider="schnetpack_egen", path=f"file://{configs / folder}")
        register_resolvers()
