"""The training loss over all of a model's tasks, and the validation loss that picks the best epoch."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from schnetpack_egen.schema.targets import Target
from schnetpack_egen.scoring import Scores
from schnetpack_egen.tasks import declare, tasks_for


class Objective(nn.Module):
    """The mean of the tasks' losses, with every target counting alike.

    Args:
        weights: of the terms within a task's loss, by name.
    """

    spread: Tensor

    def __init__(self, targets: Sequence[Target], weights: Mapping[str, float]) -> None:
        super().__init__()
        self.tasks, self.weights = tasks_for(targets), dict(weights)
        # In the order of the tasks. Not saved, since it follows from the data.
        self.register_buffer("spread", torch.ones(len(targets), dtype=torch.float64), persistent=False)

    def spreads(self) -> Sequence[Tensor]:
        return self.spread.split([len(task.names) for task in self.tasks])

    def forward(self, batch: dict[str, Tensor], outputs: dict[str, Tensor]) -> Tensor:
        first, *others = (
            task.loss(batch, outputs, spread, self.weights) * (len(task.names) / len(self.spread))
            for task, spread in zip(self.tasks, self.spreads(), strict=True)
        )
        return sum(others, first)

    def of_scores(self, scores: Scores) -> float:
        losses = [
            loss
            for task, spread in zip(self.tasks, self.spreads(), strict=True)
            for loss in task.validation_losses(scores, spread.tolist(), self.weights)
        ]
        return sum(losses) / len(losses)


class PropertyLoss(Objective):
    """For targets that are one number each. Format 1's `best_model.task` names this class and the next."""

    def __init__(self, targets: list[str]) -> None:
        super().__init__(declare(targets), {})


class ForceLoss(Objective):
    def __init__(self, energy_weight: float, stress_weight: float) -> None:
        super().__init__([Target("energy", "energy")], {"energy": energy_weight, "stress": stress_weight})
