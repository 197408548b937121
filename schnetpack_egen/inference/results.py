"""The predictions of one or several runs for a file, and their table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from ase.data import chemical_symbols

from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.graphs.edges import ranges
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
        return {name: np.mean([run[name] for run in self.outputs], axis=0) for name in self.outputs[0]}

    def spread(self) -> Outputs | None:
        if len(self.outputs) == 1:
            return None
        return {name: np.std([run[name] for run in self.outputs], axis=0, ddof=1) for name in self.outputs[0]}

    def inputs(self) -> dict[str, np.ndarray]:
        """What tells the rows of one id apart."""
        leading, columns = self.protocol.leading_structures(self.items), {}
        for place, condition in enumerate(self.card.inputs):
            values = self.protocol.store["inputs"][leading, place]
            columns[condition.name] = (
                np.array(condition.categories)[values.astype(int)] if condition.categories else values
            )
        return columns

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
        task_of = {name: task for task in self.tasks for name in task.names}
        for suffix, outputs in (("", self.mean()), ("_std", self.spread())):
            for target in self.card.targets if outputs else ():
                task = task_of[target.name]
                values = task.shown(outputs or {}, truth.numbers)[target.name]
                values = values if task.axis == "atoms" else values[rows]
                titles = [title + suffix for title in task.titles(target)]
                columns |= dict(zip(titles, values.reshape(len(rows), -1).T, strict=True))
        table, store = pd.DataFrame(columns), self.protocol.store
        table.attrs = {
            "units": self.description.get("units", {}),
            "skipped": store.skipped,
            "notes": store.notes,
        }
        table.attrs["classes"] = {
            target.name: list(target.classes) for target in self.card.targets if target.classes
        }
        return table
