"""The predictions of one or several runs for a file, and their table."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from ase.data import chemical_symbols

from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.graphs.edges import ranges
from schnetpack_egen.running import EMBEDDINGS
from schnetpack_egen.schema.card import ModelCard
from schnetpack_egen.schema.targets import Truth
from schnetpack_egen.scoring import Outputs
from schnetpack_egen.tasks import tasks_for
from schnetpack_egen.tasks.base import Task


@dataclass
class Predictions:
    protocol: Protocol
    items: np.ndarray
    truth: Truth  # without values unless labels were read
    outputs: list[Outputs]  # of each run
    description: dict[str, Any]
    shows_embeddings: bool = False
    bounds: dict[str, Outputs] = field(default_factory=dict)  # by suffix; see `Intervals`
    unfamiliar: Outputs = field(default_factory=dict)
    index: pd.Index | None = None  # of each item, in the DataFrame that it came from

    @cached_property
    def card(self) -> ModelCard:
        return ModelCard.from_description(self.description)

    @cached_property
    def tasks(self) -> list[Task]:
        return tasks_for(self.card.targets)

    @property
    def targets(self) -> list[str]:
        return self.card.names

    @property
    def values(self) -> np.ndarray:
        """(runs, items, targets), where every target is one number per molecule."""
        return np.array([np.column_stack([run[name] for name in self.targets]) for run in self.outputs])

    @property
    def forces(self) -> np.ndarray | None:
        return self._of_runs("forces")

    @property
    def stress(self) -> np.ndarray | None:
        return self._of_runs("stress")

    def _of_runs(self, name: str) -> np.ndarray | None:
        return np.array([run[name] for run in self.outputs]) if name in self.outputs[0] else None

    def mean(self) -> Outputs:
        return {name: np.mean([run[name] for run in self.outputs], axis=0) for name in self._names()}

    def _names(self) -> list[str]:
        return [name for name in self.outputs[0] if name not in EMBEDDINGS.values()]

    def spread(self) -> Outputs | None:
        if len(self.outputs) == 1:
            return None
        return {name: np.std([run[name] for run in self.outputs], axis=0, ddof=1) for name in self._names()}

    def shown(self) -> list[tuple[Task, str, str, np.ndarray]]:
        """Task, name, suffix and values of everything that users get."""
        found = []
        for suffix, outputs in ({"": self.mean(), "_std": self.spread() or {}} | self.bounds).items():
            for task in self.tasks:
                values = task.shown(outputs, self.truth.numbers)
                found += [(task, name, suffix, values[name]) for name in values]
        return found

    def flags(self) -> np.ndarray | None:
        """Whether each item is unlike the training set. With targets per atom only, by most of its scored atoms."""
        if "atoms" not in self.unfamiliar or "samples" in self.unfamiliar:
            return self.unfamiliar.get("samples")
        elements = [number for target in self.card.targets for number in target.elements]
        is_scored, owners = np.isin(self.truth.numbers, elements), self.truth.owners
        return 2 * np.bincount(owners, self.unfamiliar["atoms"] & is_scored) > np.bincount(owners, is_scored)

    def embedding_table(self) -> pd.DataFrame:
        index = pd.Index(self.protocol.item_ids(self.items), name="id") if self.index is None else self.index
        return pd.DataFrame(self.outputs[0][EMBEDDINGS["samples"]], index).add_prefix("embedding_")

    def inputs(self) -> dict[str, np.ndarray]:
        return self.protocol.inputs_of(self.items)

    def table(self) -> pd.DataFrame:
        """A row per molecule or, with a target per atom, a row per atom, counted from 0."""
        truth, per_atom = self.truth, any(task.axis == "atoms" for task in self.tasks)
        rows = truth.owners if per_atom else np.arange(len(self.items))
        ids = self.protocol.item_ids(self.items)
        columns: dict[str, Any] = {"id": [ids[row] for row in rows]}
        columns |= {name: values[rows] for name, values in self.inputs().items()}
        if per_atom:
            columns["atom"] = ranges(np.zeros_like(truth.sizes), truth.sizes)
            columns["element"] = np.array(chemical_symbols)[truth.numbers]
        shown = {(name, suffix): (task, values) for task, name, suffix, values in self.shown()}
        order = [(t, suffix) for suffix in ("", "_std") for t in self.card.targets]
        for target, suffix in order + [(t, suffix) for t in self.card.targets for suffix in self.bounds]:
            if (target.name, suffix) in shown:
                task, values = shown[target.name, suffix]
                values = values if task.axis == "atoms" else values[rows]
                titles = [title + suffix for title in task.titles(target)]
                columns |= dict(zip(titles, values.reshape(len(rows), -1).T, strict=True))
        if (flags := self.flags()) is not None:
            columns["unfamiliar"] = flags[rows]
        if self.shows_embeddings:
            columns |= {title: values.to_numpy()[rows] for title, values in self.embedding_table().items()}
        table, store = (
            pd.DataFrame(columns, None if self.index is None else self.index[rows]),
            self.protocol.store,
        )
        table.attrs = {
            "units": self.description.get("units", {}),
            "skipped": store.skipped,
            "notes": store.notes,
        }
        table.attrs["counts_rows"] = self.index is None
        table.attrs["classes"] = {
            target.name: list(target.classes) for target in self.card.targets if target.classes
        }
        return table


def joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """The tables of several chunks as one."""
    if len(tables) == 1:
        return tables[0]
    table = pd.concat(tables, ignore_index=all(own.attrs.get("counts_rows") for own in tables))
    lists = {
        key: [line for own in tables for line in own.attrs[key]]
        for key in ("skipped", "notes")
        if key in tables[0].attrs
    }
    table.attrs = tables[0].attrs | lists
    return table
