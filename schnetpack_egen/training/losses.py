"""Training losses. Each also turns validation scores into the number that picks the best epoch."""

import torch
from schnetpack import properties
from torch import Tensor, nn

from schnetpack_egen import keys
from schnetpack_egen.scoring import Scores


def _masked_error(predicted: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Absolute errors, zero where the label is blank, and the number of labels."""
    known = ~labels.isnan()
    return (predicted - labels.nan_to_num()).abs() * known, known.sum().clamp(min=1)


class PropertyLoss(nn.Module):
    """The mean absolute error, with each target in units of its spread in the training split."""

    spread: Tensor

    def __init__(self, targets: list[str]) -> None:
        super().__init__()
        self.targets = targets
        self.register_buffer("spread", torch.ones(len(targets), dtype=torch.float64))

    def forward(self, batch: dict[str, Tensor], outputs: dict[str, Tensor]) -> Tensor:
        errors, count = _masked_error(
            torch.stack([outputs[name] for name in self.targets], 1), batch[keys.labels]
        )
        return (errors / self.spread).sum() / count

    def of_scores(self, scores: Scores) -> float:
        spreads = dict(zip(self.targets, self.spread.tolist(), strict=True))
        return sum(score["mae"] / spreads[name] for name, score in scores.items()) / len(scores)


class ForceLoss(nn.Module):
    """Mean length of the force errors, plus weighted mean absolute errors of energy per atom and stress."""

    def __init__(self, energy_weight: float, stress_weight: float) -> None:
        super().__init__()
        self.energy_weight, self.stress_weight = energy_weight, stress_weight

    def forward(self, batch: dict[str, Tensor], outputs: dict[str, Tensor]) -> Tensor:
        loss = ((outputs["forces"] - batch[keys.force_labels]).square().sum(1) + 1e-8).sqrt().mean()
        per_atom = (outputs["energy"] - batch[keys.labels][:, 0]) / batch[properties.n_atoms]
        loss = loss + self.energy_weight * per_atom.abs().mean()
        if "stress" in outputs:
            errors, count = _masked_error(outputs["stress"], batch[keys.stress_labels])
            loss = loss + self.stress_weight * errors.sum() / count
        return loss

    def of_scores(self, scores: Scores) -> float:
        stress = self.stress_weight * scores["stress"]["mae"] if "stress" in scores else 0.0
        # A vector's mean length is twice its components' mean size. An RMSE would let one frame pick the epoch.
        return 2 * scores["forces"]["mae"] + self.energy_weight * scores["energy_per_atom"]["mae"] + stress
