"""What a model knows of its own errors, from data that did not train it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

N_NEIGHBOURS = 3
ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Landmarks:
    """Embeddings of training molecules or atoms, each feature in units of its spread."""

    centre: np.ndarray
    spread: np.ndarray
    points: np.ndarray

    @classmethod
    def of(cls, embeddings: np.ndarray) -> "Landmarks":
        centre, spread = embeddings.mean(axis=0), embeddings.std(axis=0)
        spread = np.maximum(spread, 1e-3 * spread.max() + 1e-12)
        return cls(centre, spread, ((embeddings - centre) / spread).astype(np.float16))

    def distances(self, embeddings: np.ndarray) -> np.ndarray:
        """The mean distance to the nearest few."""
        scaled, count = (embeddings - self.centre) / self.spread, min(N_NEIGHBOURS, len(self.points))
        blocks = np.split(scaled, range(ROWS_AT_ONCE, len(scaled), ROWS_AT_ONCE))
        nearest = (np.partition(cdist(block, self.points), count - 1)[:, :count] for block in blocks)
        return np.concatenate([block.mean(axis=1) for block in nearest])


@dataclass(frozen=True)
class Calibration:
    """Landmarks and distances are by axis, `samples` or `atoms`.

    Attributes:
        distances: of the held-out rows from the landmarks, sorted.
        scores: for each target that can have an interval, the held-out errors over their `difficulty`.
        temperatures: by which the logits of each class target have been divided.
    """

    landmarks: dict[str, Landmarks]
    distances: dict[str, np.ndarray]
    scores: dict[str, np.ndarray]
    temperatures: dict[str, float]

    def difficulty(self, axis: str, distances: np.ndarray) -> np.ndarray:
        """Errors grow about in proportion to the distance, but a training molecule's is not zero."""
        return distances + 0.2 * np.median(self.distances[axis]) + 1e-9

    def as_data(self) -> dict[str, Any]:
        return vars(self) | {"landmarks": {axis: vars(own) for axis, own in self.landmarks.items()}}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Calibration":
        landmarks = {axis: Landmarks(**own) for axis, own in data["landmarks"].items()}
        return cls(landmarks, data["distances"], data["scores"], data["temperatures"])
