"""Open a trained run."""

import copy
import os
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch
from omegaconf import OmegaConf

from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.transform import GraphNeighborList
from schnetpack_egen.model import EGenModel

type Run = str | os.PathLike[str] | EGenModel

DTYPES = {"float32": torch.float32, "float64": torch.float64}


def load_run(run: Run, device: str | torch.device = "cpu", dtype: str | torch.dtype = "float32") -> EGenModel:
    """The model of a run's folder or of a model file, ready to predict. A model object is copied.

    Like every SchNetPack model this is a pickle, so open only files that you trust.
    """
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise InputError(f"dtype must be float32 or float64, got {dtype}")
    model = (
        copy.deepcopy(run) if isinstance(run, torch.nn.Module) else _read(_model_file(Path(run).expanduser()))
    )
    if not isinstance(model, EGenModel):
        raise InputError(
            f"{run if isinstance(run, str | Path) else 'this model'} does not state its graph and units, as "
            "models from SchNetPack's own experiments do not; use it through SchNetPack's SpkCalculator"
        )
    model.do_postprocessing = True
    return model.to(device, DTYPES[name]).eval()


def _is_ready(run: Run, device: str | torch.device, dtype: str | torch.dtype) -> bool:
    """Whether predicting would change nothing of this model. A force field is taught to give stress."""
    if (
        not isinstance(run, EGenModel)
        or run.training
        or run.required_derivatives
        or not run.do_postprocessing
    ):
        return False
    weight = next(run.parameters())
    return weight.device == torch.device(device) and weight.dtype == DTYPES.get(
        str(dtype).removeprefix("torch.")
    )


def load_runs(
    runs: Run | Sequence[Run], device: str | torch.device, dtype: str | torch.dtype, copy: bool = True
) -> list[EGenModel]:
    """One model, or several that predict the same things."""
    models = [
        cast(EGenModel, run) if not copy and _is_ready(run, device, dtype) else load_run(run, device, dtype)
        for run in _listed(runs)
    ]
    if not models:
        raise InputError("name at least one run")
    facts = [
        {
            "targets": [(t.name, t.kind, list(t.classes), t.is_vector) for t in card.targets],
            "units": [target.unit for target in card.targets],
            "protocol": card.protocol,
        }
        for card in (model.card for model in models)
    ]
    for key in facts[0]:
        values = [own[key] for own in facts]
        if any(value != values[0] for value in values):
            raise InputError(f"these runs cannot be averaged, as they differ in {key}: {values}")
    return models


def _listed(runs: Run | Sequence[Run]) -> Sequence[Run]:
    return runs if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs]


def files_of(runs: Run | Sequence[Run]) -> list[Path]:
    """The model files, and what training left beside them."""
    paths = [Path(run).expanduser() for run in _listed(runs) if not isinstance(run, torch.nn.Module)]
    records = ("config.yaml", "metrics.json", "split.json", "test.json", "files.json")
    return [
        file
        for path in paths
        for file in (_model_file(path), *(_model_file(path).with_name(n) for n in records))
    ]


def neighbor_list_of(run: Run) -> GraphNeighborList:
    """The run's graph as a transform for the host's tools, which pass on all atoms and no bonds."""
    model = load_run(run)
    if model.card.strip_hydrogens or model.card.rdkit_features:
        raise InputError("this model strips hydrogens or needs RDKit features; use spkegen predict")
    return model.neighbor_list()


def _model_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    config = path / "config.yaml"
    name = OmegaConf.select(OmegaConf.load(config), "globals.model_path") if config.exists() else None
    return path / (name or "best_model")


def _read(path: Path) -> object:
    if not path.is_file():
        raise InputError(
            f"{path}: no such model; give the folder of a run that has finished at least one epoch"
        )
    try:
        return torch.load(path, map_location="cpu", weights_only=False)
    except (pickle.UnpicklingError, EOFError, RuntimeError, LookupError, OSError) as error:
        raise InputError(f"{path}: not a saved model ({error})") from error
