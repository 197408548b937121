"""New structures, read and checked as a model's training read its own."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any

from schnetpack_egen.data.intake import Intake
from schnetpack_egen.data.records import Record, Source
from schnetpack_egen.data.screening import check_elements
from schnetpack_egen.data.settings import DataSettings, ForceKeys
from schnetpack_egen.errors import InputError
from schnetpack_egen.model import EGenModel
from schnetpack_egen.schema.card import ModelCard
from schnetpack_egen.tasks import label_forms

log = logging.getLogger(__name__)

ROWS_PER_CHUNK = 5000


def shared_settings(models: Sequence[EGenModel], *arguments: Any) -> DataSettings:
    settings, *others = (_settings(model, *arguments) for model in models)
    if any(other != settings for other in others):
        raise InputError(
            "these runs cannot be averaged, as they read their input differently (features, hydrogens or inputs)"
        )
    return settings


def intake_for(models: Sequence[EGenModel], settings: DataSettings) -> Intake:
    elements = sorted(
        set.intersection(*(set(model.seen_elements.nonzero()[:, 0].tolist()) for model in models))
    )

    def check(record: Record) -> None:
        check_elements(record.numbers, elements)
        if record.lacks_hydrogens and 1 in elements:
            raise InputError("its hydrogens are missing, and the model was trained with them")

    return Intake(settings, check, [model.card.conditions for model in models])


def in_chunks(source: Source) -> Iterator[Source]:
    """Rows of a table are independent, so they go a few thousand at a time. Conformers in a file are not."""
    if not source.has_rows or source.table is not None:
        yield source
        return
    rows = (list(records) for _, records in groupby(source.records, lambda record: record.where))
    while chunk := list(islice(rows, ROWS_PER_CHUNK)):
        yield replace(source, records=chain.from_iterable(chunk))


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
        config_tags=has_forces,
        **as_trained | given,
    )
