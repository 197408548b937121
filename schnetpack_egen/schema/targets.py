"""What a model predicts, and the labels that it is held against."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from schnetpack_egen.errors import InputError

# How a label is written in a file. Readers know these forms, and nothing of kinds.
type LabelForm = Literal["number", "category", "per_atom", "vector"]


@dataclass(frozen=True)
class Target:
    """The fields after `kind` are filled in from the training data."""

    name: str
    kind: str = "intensive"
    unit: str = ""
    classes: Sequence[str] = ()  # of a category; with two, the prediction is the probability of the second
    is_vector: bool = False  # labelled by vectors, not by their lengths
    elements: Sequence[int] = ()  # those that had a per-atom label


@dataclass(frozen=True)
class Truth:
    """The labels of some items, by the name and in the shape of the model's outputs. NaN is blank.

    Per-atom arrays run over the atoms of one structure of each item.
    """

    values: dict[str, np.ndarray]
    sizes: np.ndarray  # atoms of each item
    numbers: np.ndarray

    @property
    def owners(self) -> np.ndarray:
        """The item of each atom."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def compositions(self) -> tuple[np.ndarray, np.ndarray]:
        """The elements that occur, and each item's count of each."""
        elements = np.unique(self.numbers).astype(int)
        cells = self.owners * len(elements) + np.searchsorted(elements, self.numbers)
        shape = len(self.sizes), len(elements)
        return elements, np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def component_names(target: str) -> list[str]:
    return [f"{target}_{axis}" for axis in "xyz"]


def target_names(targets: str | Sequence[Any]) -> list[str]:
    names = [targets] if isinstance(targets, str) else [str(target) for target in targets]
    if len(set(names)) < len(names) or any(name.startswith("_") or name in ("", "id") for name in names):
        raise InputError(f"targets must differ, and not be blank, 'id' or start with '_'; got {names}")
    return names
