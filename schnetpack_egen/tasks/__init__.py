"""One file per kind of target: its head, statistics, loss, metrics and output columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from schnetpack_egen.errors import InputError
from schnetpack_egen.schema.targets import Target, Truth, target_names
from schnetpack_egen.scoring import Outputs, Scores
from schnetpack_egen.tasks.atoms import PerAtom
from schnetpack_egen.tasks.base import Task
from schnetpack_egen.tasks.classes import Classification
from schnetpack_egen.tasks.dipoles import Dipole
from schnetpack_egen.tasks.forces import ForceField
from schnetpack_egen.tasks.regression import Regression

KINDS: dict[str, type[Task]] = {
    "intensive": Regression,
    "extensive": Regression,
    "class": Classification,
    "atom": PerAtom,
    "dipole": Dipole,
    "energy": ForceField,
}


def tasks_for(targets: Sequence[Target]) -> list[Task]:
    """One task for all the targets that share a head."""
    columns: dict[type[Task], list[int]] = {task: [] for task in KINDS.values()}
    for column, target in enumerate(targets):
        columns[KINDS[target.kind]].append(column)
    return [task([targets[n] for n in own], own) for task, own in columns.items() if own]


def label_forms(targets: Sequence[Target]) -> dict[str, str]:
    """What readers need to know of the targets that are no plain numbers."""
    return {target.name: KINDS[target.kind].form for target in targets if KINDS[target.kind].form != "number"}


def output_axes(tasks: Sequence[Task]) -> dict[str, str]:
    return {name: axis for task in tasks for name, axis in task.axes().items()}


def all_scores(tasks: Sequence[Task], predicted: Outputs, truth: Truth) -> Scores:
    """In the order of the targets, and then what is derived from them."""
    scores = {name: score for task in tasks for name, score in task.scores(predicted, truth).items()}
    places = {name: column for task in tasks for name, column in zip(task.names, task.columns, strict=True)}
    return dict(sorted(scores.items(), key=lambda entry: places.get(entry[0], len(places))))


def scores_by_group(
    tasks: Sequence[Task], predicted: Outputs, truth: Truth, groups: np.ndarray
) -> dict[str, Scores]:
    """`groups` names each item's. Those without a name are `other`."""
    axes, groups, scores = output_axes(tasks), np.where(groups == "", "other", groups), {}
    for group in np.unique(groups):
        rows = {"samples": groups == group, "atoms": (groups == group)[truth.owners]}
        found, labels = ({key: own[key][rows[axes[key]]] for key in own} for own in (predicted, truth.values))
        scores[str(group)] = all_scores(
            tasks, found, Truth(labels, truth.sizes[rows["samples"]], truth.numbers[rows["atoms"]])
        )
    return scores


def declare(
    names: str | Sequence[Any],
    kinds: Mapping[str, str] | None = None,
    extensive: bool | str | Sequence[str] = (),
) -> list[Target]:
    """The targets that `globals.targets`, `globals.kinds` and `globals.extensive` describe."""
    names = target_names(names)
    if not isinstance(kinds, Mapping | None):
        raise InputError(f"globals.kinds maps targets to kinds, as in {{mu:dipole}}; got {kinds!r}")
    chosen = {str(name): kind for name, kind in (kinds or {}).items()}
    for name in (names if extensive else []) if isinstance(extensive, bool) else target_names(extensive):
        if chosen.setdefault(name, "extensive") != "extensive" and extensive is not True:
            raise InputError(f"{name} is in globals.extensive, but its kind is {chosen[name]}")
    offered = [kind for kind, task in KINDS.items() if task is not ForceField]
    for name, kind in chosen.items():
        if name not in names:
            raise InputError(f"{name!r} is declared {kind}, but is not among the targets {names}")
        if kind not in offered:
            raise InputError(f"the kind of {name} must be one of {', '.join(offered)}, got {kind!r}")
    return [Target(name, chosen.get(name, "intensive")) for name in names]
