"""Gather a model's outputs over batches, and score them. Training and `spkegen evaluate` share this."""

from collections.abc import Callable

import numpy as np
import torch
from schnetpack import properties
from torch import Tensor

from schnetpack_egen import keys

type Scores = dict[str, dict[str, float]]

DERIVED = ("energy_per_atom", "forces", "stress")


def _error_sums(errors: Tensor) -> Tensor:
    return torch.stack([errors.abs().nansum(), errors.square().nansum(), (~errors.isnan()).sum()]).double()


def _score(absolute: float, squared: float, count: float) -> dict[str, float]:
    return {"mae": absolute / count, "rmse": (squared / count) ** 0.5, "n": int(count)}


def score(predictions: np.ndarray, labels: np.ndarray, targets: list[str]) -> Scores:
    """Errors per target over the labels that are not blank. A NaN prediction gives a NaN score."""
    scores = {}
    for target, predicted, true in zip(targets, predictions.T, labels.T, strict=True):
        if len(errors := (predicted - true)[~np.isnan(true)]):
            scores[target] = _score(float(np.abs(errors).sum()), float(np.square(errors).sum()), len(errors))
    return scores


class Tally:
    """Weighted predictions per item and, for a force field, running sums of the other errors."""

    def __init__(self, n_items: int, targets: list[str], device: torch.device | str = "cpu") -> None:
        self.targets = targets
        self.predictions = torch.zeros(n_items, len(targets), dtype=torch.float64, device=device)
        self.sums = torch.zeros(len(DERIVED), 3, dtype=torch.float64, device=device)

    @torch.no_grad()
    def add(self, batch: dict[str, Tensor], outputs: dict[str, Tensor]) -> None:
        values, weights = (
            torch.stack([outputs[target] for target in self.targets], 1),
            batch[keys.item_weights],
        )
        self.predictions.index_add_(0, batch[keys.items], values * weights[:, None])
        if keys.force_labels in batch:
            errors = [
                (values - batch[keys.labels])[:, 0] / batch[properties.n_atoms],
                outputs["forces"] - batch[keys.force_labels],
                outputs.get("stress", torch.nan) - batch[keys.stress_labels],
            ]
            # A batch that only pads a rank's share has weight 0.
            self.sums += weights[0] * torch.stack([_error_sums(error) for error in errors])

    def merge(self, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        self.predictions, self.sums = sum_over_ranks(self.predictions), sum_over_ranks(self.sums)

    def scores(self, labels: np.ndarray) -> Scores:
        derived = {
            name: _score(*sums) for name, sums in zip(DERIVED, self.sums.tolist(), strict=True) if sums[2]
        }
        return score(self.predictions.cpu().numpy(), labels, self.targets) | derived
