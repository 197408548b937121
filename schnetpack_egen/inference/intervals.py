"""Conformal intervals, and the flag for molecules that are unlike those of training."""

import math
from collections.abc import Sequence

import numpy as np

from schnetpack_egen.errors import InputError
from schnetpack_egen.model import EGenModel
from schnetpack_egen.running import EMBEDDINGS
from schnetpack_egen.schema.calibration import ROWS_AT_ONCE, Calibration
from schnetpack_egen.scoring import Outputs
from schnetpack_egen.tasks import tasks_for

FAMILIAR_SHARE = 0.95  # of the held-out molecules; one that lies further out than these is flagged


class Intervals:
    """For one run, split conformal intervals. For several, CV+ (Barber et al., 2021): each run offers its own
    prediction plus and minus each of its held-out errors, and the bounds are quantiles of all the offers."""

    def __init__(self, models: Sequence[EGenModel], level: float) -> None:
        if not 0 < level < 1:
            raise InputError(f"the interval must be a share between 0 and 1, such as 0.9; got {level}")
        if models[0].required_derivatives:
            raise InputError("a force field has no intervals; several runs give the spread of a committee")
        self.calibrations: list[Calibration] = [c for model in models if (c := model.calibration)]
        if len(self.calibrations) < len(models):
            raise InputError(
                "this run has no calibration, since it is unfinished, had no validation set or is from an earlier "
                "version. For the last, repeat its spktrain command with ++task.calibrate=true"
            )
        tasks = tasks_for(models[0].card.targets)
        self.axes = {name: task.axis for task in tasks for name in task.interval_targets()}
        self.shares: dict[str, float] = {}
        needed = math.ceil(level / (1 - level) - 1e-9)
        for name in self.axes:
            # Runs may share their validation set, so their counts do not add up.
            count = max(len(own.scores.get(name, ())) for own in self.calibrations)
            if count < needed:
                raise InputError(
                    f"an interval of {level:g} needs {needed} validation labels of {name}, and training had {count}; "
                    "ask for a lower level, or train with a larger data.val_fraction"
                )
            self.shares[name] = math.ceil(level * (count + 1) - 1e-9) / count

    @property
    def embedding_axes(self) -> list[str]:
        return sorted(set.intersection(*(set(own.landmarks) for own in self.calibrations)))

    def __call__(self, outputs: Sequence[Outputs]) -> tuple[dict[str, Outputs], Outputs]:
        """The bounds under the suffixes `_low` and `_high`, and by axis whether each row is unfamiliar."""
        members = list(zip(self.calibrations, outputs, strict=True))
        distances = {
            axis: [own.landmarks[axis].distances(run[EMBEDDINGS[axis]]) for own, run in members]
            for axis in self.embedding_axes
        }
        bounds: dict[str, Outputs] = {"_low": {}, "_high": {}}
        for name, axis in self.axes.items():
            offers = [
                (run[name], own.difficulty(axis, away), own.scores[name])
                for (own, run), away in zip(members, distances[axis], strict=True)
            ]
            for suffix, sign in (("_low", -1), ("_high", 1)):
                bounds[suffix][name] = sign * _upper_bounds(offers, sign, self.shares[name])
        unfamiliar = {
            axis: np.mean(
                [
                    _share_below(own.distances[axis], away)
                    for (own, _), away in zip(members, found, strict=True)
                ],
                axis=0,
            )
            > FAMILIAR_SHARE
            for axis, found in distances.items()
        }
        return bounds, unfamiliar


def _share_below(held_out: np.ndarray, distances: np.ndarray) -> np.ndarray:
    return np.searchsorted(held_out, distances) / len(held_out)


def _upper_bounds(
    offers: list[tuple[np.ndarray, np.ndarray, np.ndarray]], sign: int, share: float
) -> np.ndarray:
    rank = math.ceil(share * sum(len(scores) for *_, scores in offers) - 1e-9) - 1
    bounds = []
    for first in range(0, len(offers[0][0]), ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        pooled = np.hstack(
            [sign * values[rows, None] + hard[rows, None] * scores for values, hard, scores in offers]
        )
        bounds.append(np.partition(pooled, rank)[:, rank])
    return np.concatenate(bounds)
