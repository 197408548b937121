"""Predictions for files, through the same readers, graphs and protocol as in training."""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from schnetpack_egen.assembly import enable_stress
from schnetpack_egen.data.batches import Batches
from schnetpack_egen.data.intake import Intake
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.data.records import Record
from schnetpack_egen.data.screening import check_elements
from schnetpack_egen.data.settings import DataSettings, ForceKeys, Structures
from schnetpack_egen.data.store import Store, write_store
from schnetpack_egen.errors import InputError
from schnetpack_egen.inference.loading import Run, load_runs
from schnetpack_egen.model import EGenModel
from schnetpack_egen.scoring import Tally
from schnetpack_egen.speed.switch import forward_function

log = logging.getLogger(__name__)


@dataclass
class Predictions:
    """Arrays have the runs on their first axis. `forces` and `stress` are for force fields."""

    protocol: Protocol
    items: np.ndarray
    targets: list[str]
    values: np.ndarray
    forces: np.ndarray | None = None
    stress: np.ndarray | None = None
    description: dict[str, Any] = field(default_factory=dict)

    def table(self) -> pd.DataFrame:
        columns: dict[str, Any] = {"id": self.protocol.item_ids(self.items)}
        columns |= dict(zip(self.targets, self.values.mean(axis=0).T, strict=True))
        if len(self.values) > 1:
            spreads = self.values.std(axis=0, ddof=1).T
            columns |= {f"{target}_std": spread for target, spread in zip(self.targets, spreads, strict=True)}
        table = pd.DataFrame(columns)
        table.attrs = {"units": self.description.get("units", {}), "skipped": self.protocol.store.skipped}
        return table


def predict(
    runs: Run | Sequence[Run],
    structures: Structures,
    output: str | os.PathLike[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """A table with the column `id` and one per target, in the order of the input.

    Args:
        runs: a run's folder, a model, or a list of them. Several give their mean and `<target>_std`.
        structures: a file, a folder, or `Atoms` objects.
        output: also write a .csv or .extxyz file.
        options: `id_key`, `weight_key`, `per_structure`, `skip_bad`, `device` and `dtype`, as in
            `spkegen predict --help`.
    """
    from schnetpack_egen.inference.writers import writer_for

    write = None if output is None else writer_for(Path(output), structures)
    with predictions(runs, structures, **options) as result:
        if write:
            write(result)
        return result.table()


@contextmanager
def predictions(
    runs: Run | Sequence[Run],
    structures: Structures,
    *,
    per_structure: bool = False,
    device: str = "cpu",
    dtype: str = "float32",
    labelled: bool = False,
    labels: str | os.PathLike[str] | None = None,
    **reading: Any,
) -> Iterator[Predictions]:
    """The arrays behind the result live in a temporary folder for the length of the `with` block."""
    models = load_runs(runs, device, dtype)
    description = models[0].description
    is_file = isinstance(structures, str | os.PathLike)
    settings = [_settings(model, is_file, per_structure, labelled, reading) for model in models]
    if any(other != settings[0] for other in settings):
        raise InputError(
            "these runs cannot be averaged, as they read their input differently (features or hydrogens)"
        )
    source = settings[0].open(structures, None if labels is None else Path(labels))
    name = "paper" if per_structure or description["kind"] == "forcefield" else description["protocol"]
    n_parts = getattr(models[0].output_modules[0], "n_parts", 1)
    if n_parts != (1 if name == "paper" else source.n_parts):
        raise InputError(
            "this model predicts from pairs of catalyst and complex, given as an archive in BDE's layout"
            if n_parts > 1
            else f"{source.name} holds pairs of structures, and this model takes single molecules"
        )

    elements = sorted(
        set.intersection(*(set(model.seen_elements.nonzero()[:, 0].tolist()) for model in models))
    )

    def check(record: Record) -> None:
        check_elements(record.numbers, elements)
        if record.lacks_hydrogens and 1 in elements:
            raise InputError("its hydrogens are missing, and the model was trained with them")

    with tempfile.TemporaryDirectory(prefix="spkegen-") as folder:
        intake = Intake(settings[0], check)
        write_store(Path(folder), intake, source, None, with_database=False)
        store = Store(Path(folder))
        intake.log_skipped()
        unweighted = np.isnan(store["log_weight"]).all() and store.ensemble_sizes.max() > 1
        if unweighted and description.get("has_weights") and name in ("single", "boltzmann"):
            log.warning(
                "These conformers have no weights, so %s. --weight-key names a tag that holds them.",
                "the first of each molecule is used" if name == "single" else "they count equally",
            )
        protocol = Protocol(store, name, description.get("max_conformers", 20))
        items = protocol.complete_items()
        parts = [_run(model, protocol, items, dtype) for model in models]
        stacked = {key: np.stack([part[key] for part in parts]) for key in parts[0]}
        yield Predictions(protocol, items, description["targets"], description=description, **stacked)


def _settings(
    model: EGenModel, is_file: bool, per_structure: bool, labelled: bool, reading: dict[str, Any]
) -> DataSettings:
    facts = model.description
    is_force_field = facts["kind"] == "forcefield"
    given = {key: value for key, value in reading.items() if value is not None}
    force_keys = {key: given.pop(key) for key in list(given) if key in ForceKeys.__dataclass_fields__}
    if force_keys and not is_force_field:
        raise InputError(f"{next(iter(force_keys))} applies to force fields only")
    # A file is taken to be like that of training; `Atoms` objects are in ASE's own terms.
    trained_keys = ForceKeys(**(facts.get("force_keys") or {})) if is_file else ForceKeys()
    if not labelled and trained_keys.length_unit and "length_unit" not in force_keys:
        log.warning(
            "Positions are read in %s, as in training. --length-unit changes that.", trained_keys.length_unit
        )
    settings = DataSettings(
        targets=tuple(facts["targets"]) if labelled else (),
        force_keys=replace(trained_keys, **force_keys) if is_force_field else None,
        group_by_name=not (is_force_field or per_structure),
        chemistry=facts.get("rdkit_features", False) or model.graph_spec.needs_file_bonds,
        units={name: unit for name, unit in facts.get("units", {}).items() if unit},
        **{key: facts[key] for key in ("strip_hydrogens", "n_conformers", "conformer_seed") if key in facts},
    )
    # What named and weighted the training structures is used again wherever the new file has it too.
    usual: dict[str, Any] = {f"usual_{key}": facts.get(key) for key in ("id_key", "weight_key")}
    return replace(settings, **usual, **given)


def _run(model: EGenModel, protocol: Protocol, items: np.ndarray, dtype: str) -> dict[str, np.ndarray]:
    device, is_force_field = model.seen_elements.device, bool(model.required_derivatives)
    if is_force_field:
        enable_stress(model)
    batches = Batches(protocol.store, model.graph_spec, dtype)
    forward, tally = forward_function(model, "auto"), Tally(len(items), model.description["targets"], device)
    derived: dict[str, list[np.ndarray]] = {"forces": [], "stress": []} if is_force_field else {}
    pieces = batches.split_up(protocol.evaluation(items), 1000 if device.type == "cpu" else 10_000)
    for piece in tqdm(pieces, "Predicting", unit=" batches", delay=1):
        batch = {key: value.to(device) for key, value in batches[piece].items()}
        with torch.set_grad_enabled(is_force_field):
            outputs = forward(batch)
        tally.add(batch, outputs)
        for key, collected in derived.items():
            collected.append(outputs[key].detach().cpu().numpy())
    return {"values": tally.predictions.cpu().numpy()} | {
        key: np.concatenate(v) for key, v in derived.items()
    }
