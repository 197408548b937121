"""EGenNet for SchNetPack: vector message passing on very sparse graphs."""

import sys
from importlib import import_module
from typing import Any

from schnetpack_egen.moved import MovedModules

sys.meta_path.insert(0, MovedModules())

__version__ = "0.1.0"

# Imported on first use, so that `spkegen --help` and the file readers start without torch.
_PUBLIC = {
    "AddBaseline": "nn.baseline",
    "AtomFeatureEmbedding": "nn.embedding",
    "Derivatives": "nn.derivatives",
    "EGenCalculator": "integrations.ase",
    "EGenModel": "model",
    "EGenNet": "nn.egennet",
    "EGenNetPlus": "nn.egennet_plus",
    "EGenNetPlusBounded": "nn.egennet_molecular",
    "EGenNetPlusMolecular": "nn.egennet_molecular",
    "EGenNetPlusPotential": "nn.egennet_potential",
    "EdgePotential": "inference.edges",
    "EnergyReadout": "nn.readout",
    "ExtrapolationWarning": "inference.edges",
    "Fence": "nn.fence",
    "FlooredGaussians": "nn.radial",
    "GIN": "nn.gin",
    "GraphNeighborList": "graphs.transform",
    "IGN": "nn.dense",
    "InputError": "errors",
    "NoEnvelope": "nn.embedding",
    "PPGN": "nn.dense",
    "PooledReadout": "nn.readout",
    "RelativeGaussians": "nn.radial",
    "embed": "inference.prediction",
    "evaluate": "inference.evaluation",
    "fit": "training.fitting",
    "graph_report": "reports.graphs",
    "is_globally_rigid": "graphs.rigidity",
    "load_run": "loading",
    "predict": "inference.prediction",
}
__all__ = [*_PUBLIC]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def restore(name: str, version: int, arguments: dict[str, Any], state: dict[str, Any], training: bool) -> Any:
    """Rebuild a stored module. Saved models name this function, so it never moves or changes signature."""
    return import_module(f"{__name__}.pickling").rebuild(name, version, arguments, state, training)
