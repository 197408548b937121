"""The labels of one record, from its tags and its row of the table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from schnetpack_egen.data.atom_tables import labels_by_atom
from schnetpack_egen.data.categories import Categories, as_word
from schnetpack_egen.data.numbers import parse_number, parse_numbers
from schnetpack_egen.data.records import Record, Row, find_key, lookup
from schnetpack_egen.errors import InputError
from schnetpack_egen.schema.targets import component_names


@dataclass
class Labels:
    """A number for every target: itself, a class's code, a vector's length or the mean over atoms."""

    own: list[float]  # of this conformer
    averaged: list[float]  # of its molecule, where a table gives them
    arrays: dict[str, np.ndarray] = field(
        default_factory=dict
    )  # what one number cannot hold, by stored column
    as_given: dict[str, Any] = field(default_factory=dict)  # the same by name, and the words of classes
    keys: dict[str, str] = field(default_factory=dict)  # the tags that energy, forces and stress came from
    config_type: str = ""


class LabelReader:
    """A column of the table wins over a tag of the same name, unless `tags_first` says both are meant.

    Args:
        forms: the `LabelForm` of each target that is not a plain number.
        categories: the classes of each target, if a model has settled them.
    """

    def __init__(
        self, targets: Sequence[str], forms: Mapping[str, str], categories: Mapping[str, Sequence[str]]
    ) -> None:
        self.forms = {target: forms.get(target, "number") for target in targets}
        self.categories = {
            target: Categories(target, categories.get(target))
            for target, form in self.forms.items()
            if form == "category"
        }
        self.is_vector: dict[str, bool] = {}

    def read(self, record: Record, row: Row | None, tags_first: bool) -> Labels:
        labels = Labels([], [])
        details: dict[str, list[np.ndarray]] = {"per_atom": [], "vector": []}
        for target, form in self.forms.items():
            names = [target, *component_names(target)] if form == "vector" else [target]
            in_table = row is not None and any(find_key(name, row.tags) for name in names)
            tags, place = (row.tags, f" at {row.where}") if row and in_table else (record.tags, "")
            if form == "per_atom":
                values = labels_by_atom(record, row, target) if row and in_table else _column(record, target)
                number = math.nan if np.isnan(values).all() else float(np.nanmean(values))
                details[form].append(labels.as_given.setdefault(target, values))
            elif form == "vector":
                values = self._vector(record, tags, target, place)
                number = float(np.linalg.norm(values))
                details[form].append(
                    labels.as_given.setdefault(target, values) if len(values) == 3 else BLANK_VECTOR
                )
            elif form == "category":
                word = labels.as_given[target] = as_word(lookup(tags, target), target)
                number = self.categories[target].code(word, place)
            else:
                number = parse_number(lookup(tags, target), target + place)
            tag = lookup(record.tags, target) if in_table and tags_first and form == "number" else None
            labels.own.append(number if tag is None else parse_number(tag, target))
            labels.averaged.append(number if in_table else math.nan)
        if details["per_atom"]:
            labels.arrays["atom_labels"] = np.column_stack(details["per_atom"])
        if details["vector"]:
            labels.arrays["vector_labels"] = np.stack(details["vector"])[None]
        return labels

    def _vector(self, record: Record, tags: dict[str, Any], target: str, place: str) -> np.ndarray:
        """Three components, or the length alone."""
        given, components = lookup(tags, target), [lookup(tags, name) for name in component_names(target)]
        if given is None:
            values = np.array([parse_number(value, target + place) for value in components])
        else:
            values = parse_numbers(given, target + place)
        if np.isnan(values).all():
            return np.array([math.nan])
        if len(values) not in (1, 3) or np.isnan(values).any() or (len(values) == 1 and values[0] < 0):
            raise InputError(f"{target}{place} must be a vector of 3 numbers, or a length of 0 or more")
        if self.is_vector.setdefault(target, len(values) == 3) != (len(values) == 3):
            raise InputError(f"{target}{place} is a vector in some records and a length in others")
        if len(values) == 3 and record.is_generated:
            raise InputError(
                f"{target}{place} is a vector, but a generated structure points anywhere; give lengths"
            )
        return values


BLANK_VECTOR = np.full(3, np.nan)


def _column(record: Record, target: str) -> np.ndarray:
    given, n_atoms = lookup(record.tags, target), len(record.numbers)
    values = np.full(n_atoms, np.nan) if given is None else parse_numbers(given, target)
    if len(values) != n_atoms and not np.isnan(values).all():
        raise InputError(f"{target} is a target per atom, but has {len(values)} values for {n_atoms} atoms")
    return np.resize(values, n_atoms)


def log_weight(record: Record, weight_key: str | None, usual_key: str | None) -> float:
    """NaN for a conformer without a weight."""
    weight_key = weight_key or (usual_key and find_key(usual_key, record.tags))
    if weight_key is None:
        return math.nan if record.log_weight is None else record.log_weight
    weight = parse_number(lookup(record.tags, weight_key), weight_key)
    if not weight >= 0:
        raise InputError(
            f"no weight of 0 or more under {weight_key!r}; the names here are {', '.join(record.tags)}"
        )
    return math.log(max(weight, 1e-300))
