"""Calibrate a trained model's intervals and probabilities on its validation set."""

import numpy as np

from schnetpack_egen.model import EGenModel
from schnetpack_egen.running import EMBEDDINGS, outputs_for
from schnetpack_egen.schema.calibration import Calibration, Landmarks
from schnetpack_egen.tasks import tasks_for
from schnetpack_egen.training.datamodule import EGenDataModule

MAX_ROWS = 4000  # of landmarks, and of scores for a target


def measure(model: EGenModel, data: EGenDataModule, compile: bool | str) -> Calibration | None:
    """None if there is no validation set of its own."""
    if np.isin(data.split["val"], data.split["train"]).any():
        return None
    rng, tasks, atoms = np.random.default_rng(0), tasks_for(model.card.targets), data.loading.eval_atoms
    train, val = (rng.permutation(data.split[subset])[:MAX_ROWS] for subset in ("train", "val"))
    axes = sorted({task.axis for task in tasks})
    known, held = (
        outputs_for(model, data.batches, data.protocol, items, atoms, compile, embeddings=axes)
        for items in (train, val)
    )
    truths, landmarks, distances = [data.protocol.truth(items) for items in (train, val)], {}, {}
    rows: dict[str, np.ndarray] = {}
    for axis in axes:
        names = [name for task in tasks if task.axis == axis for name in task.names]
        own, rows[axis] = (_labelled(truth.values, names, rng) for truth in truths)
        landmarks[axis] = Landmarks.of(known[EMBEDDINGS[axis]][own])
        distances[axis] = landmarks[axis].distances(held[EMBEDDINGS[axis]][rows[axis]])
    usable = {axis: np.sort(values) for axis, values in distances.items() if len(values)}
    calibration = Calibration({axis: landmarks[axis] for axis in usable}, usable, {}, {})
    for task in (task for task in tasks if task.axis in usable):
        calibration.temperatures.update(task.temperatures(held, truths[1]))
        for name in task.interval_targets():
            errors = np.abs(held[name] - truths[1].values[name])[rows[task.axis]]
            scores = errors / calibration.difficulty(task.axis, distances[task.axis])
            calibration.scores[name] = np.sort(scores[~np.isnan(scores)])
    return calibration


def _labelled(labels: dict[str, np.ndarray], names: list[str], rng: np.random.Generator) -> np.ndarray:
    is_blank = np.all(
        [np.isnan(labels[name]).reshape(len(labels[name]), -1).all(axis=1) for name in names], axis=0
    )
    return rng.permutation(np.flatnonzero(~is_blank))[:MAX_ROWS]


def install(model: EGenModel, calibration: Calibration) -> None:
    for task in tasks_for(model.card.targets):
        task.temper(model, calibration.temperatures)
    model.calibration_data = calibration.as_data()
