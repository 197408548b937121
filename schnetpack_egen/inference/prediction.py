"""Predictions for files, through the same readers, graphs and protocol as in training."""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from schnetpack_egen.backends.choice import forward_function
from schnetpack_egen.data.batches import Batches
from schnetpack_egen.data.intake import Intake
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.data.readers.files import structure_files
from schnetpack_egen.data.records import Record
from schnetpack_egen.data.screening import check_elements
from schnetpack_egen.data.settings import DataSettings, ForceKeys, Structures
from schnetpack_egen.data.store import Store, write_store
from schnetpack_egen.errors import InputError
from schnetpack_egen.inference.results import Predictions
from schnetpack_egen.inference.writers import writer_for
from schnetpack_egen.loading import Run, files_of, load_runs
from schnetpack_egen.model import EGenModel
from schnetpack_egen.schema.card import ModelCard
from schnetpack_egen.scoring import Outputs, Tally
from schnetpack_egen.tasks import label_forms, output_axes, tasks_for

log = logging.getLogger(__name__)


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
        options: `id_key`, `weight_key`, `per_structure`, `skip_bad`, `device`, `dtype` and the others of
            `spkegen predict --help`.
    """
    write = (
        None
        if output is None
        else writer_for(Path(output), input_files(runs, structures, options.get("labels")))
    )
    with predictions(runs, structures, **options) as result:
        if write:
            write(result)
        return result.table()


def input_files(runs: Run | Sequence[Run], *sources: object) -> list[Path]:
    """What an output must not replace."""
    paths = [Path(source).expanduser() for source in sources if isinstance(source, str | os.PathLike)]
    return [*files_of(runs), *(file for path in paths for file in structure_files(path))]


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
    card, is_file = models[0].card, isinstance(structures, str | os.PathLike)
    settings, *others = (_settings(model, is_file, per_structure, labelled, reading) for model in models)
    if any(other != settings for other in others):
        raise InputError(
            "these runs cannot be averaged, as they read their input differently (features, hydrogens or inputs)"
        )
    source = settings.open(structures, None if labels is None else Path(labels))
    name, n_parts = "paper" if per_structure else card.protocol, models[0].n_parts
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
        intake = Intake(settings, check, [model.card.conditions for model in models])
        write_store(Path(folder), intake, source, None, with_database=False)
        intake.log_skipped()
        protocol = Protocol(Store(Path(folder)), name, card.max_conformers)
        _explain(card, protocol)
        items = protocol.complete_items()
        truth = protocol.truth(items)
        outputs = [_run(model, protocol, items, truth.sizes, dtype) for model in models]
        yield Predictions(protocol, items, truth, outputs, models[0].description)


def _explain(card: ModelCard, protocol: Protocol) -> None:
    unweighted = np.isnan(protocol.store["log_weight"]).all() and protocol.store.ensemble_sizes.max() > 1
    if unweighted and card.has_weights and protocol.without_weights:
        log.warning(
            "These conformers have no weights, so %s. --weight-key names a tag that holds them.",
            protocol.without_weights,
        )
    for target in card.targets:
        if len(target.classes) == 2 and list(target.classes) != ["0", "1"]:
            log.warning("%s is the probability of %r, against %r.", target.name, *target.classes[::-1])


def _settings(
    model: EGenModel, is_file: bool, per_structure: bool, labelled: bool, reading: dict[str, Any]
) -> DataSettings:
    card, has_forces = model.card, bool(model.required_derivatives)
    given = {key: value for key, value in reading.items() if value is not None}
    force_keys = {key: given.pop(key) for key in list(given) if key in ForceKeys.__dataclass_fields__}
    if force_keys and not has_forces:
        raise InputError(f"{next(iter(force_keys))} applies to force fields only")
    # A file is taken to be like that of training; `Atoms` objects are in ASE's own terms.
    trained_keys = ForceKeys(**(card.force_keys or {})) if is_file else ForceKeys()
    if not labelled and trained_keys.length_unit and "length_unit" not in force_keys:
        log.warning(
            "Positions are read in %s, as in training. --length-unit changes that.", trained_keys.length_unit
        )
    forms = label_forms(card.targets)
    as_trained = {name: getattr(card, name) for name in ModelCard.READING}
    # What named and weighted the training structures is used again wherever the new file has it too.
    as_trained |= {f"usual_{key}": as_trained.pop(key) for key in ("id_key", "weight_key")}
    as_trained["check_hydrogens"] = card.check_hydrogens
    as_trained["group_by_name"] &= not per_structure
    return DataSettings(
        targets=tuple(card.names) if labelled else (),
        forms=forms if labelled else {},
        per_atom="per_atom" in forms.values(),
        inputs=tuple(condition.name for condition in card.inputs),
        categories={condition.name: list(condition.categories) for condition in card.inputs}
        | {target.name: list(target.classes) for target in card.targets},
        force_keys=replace(trained_keys, **force_keys) if has_forces else None,
        chemistry=card.rdkit_features or model.graph_spec.needs_file_bonds,
        units={target.name: target.unit for target in card.targets if target.unit},
        compounds=False,
        **as_trained | given,
    )


def _run(model: EGenModel, protocol: Protocol, items: np.ndarray, sizes: np.ndarray, dtype: str) -> Outputs:
    device, tasks = model.seen_elements.device, tasks_for(model.card.targets)
    for task in tasks:
        task.prepare(model, periodic=True)
    batches = Batches(protocol.store, model.graph_spec, str(dtype).removeprefix("torch."))
    forward, tally = forward_function(model, "auto"), Tally(output_axes(tasks), sizes, device)
    pieces = batches.split_up(protocol.evaluation(items), 1000 if device.type == "cpu" else 10_000)
    for piece in tqdm(pieces, "Predicting", unit=" batches", delay=1, disable=None):
        batch = {key: value.to(device) for key, value in batches[piece].items()}
        with torch.set_grad_enabled(bool(model.required_derivatives)):
            tally.add(batch, forward(batch))
    return tally.outputs(protocol.item_ids(items))
