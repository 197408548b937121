"""A running mean of the weights, which is what gets validated and saved."""

from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor


class WeightAverage(pl.Callback):
    """The model holds the mean from a validation until the next training step, and else this callback does.

    The host's own callback drops the weights of training when a run resumes.

    Args:
        share: of the steps so far, over which the mean mostly runs.
    """

    def __init__(self, share: float = 0.02) -> None:
        self.share = share
        self.aside: list[Tensor] = []  # whichever set of weights the model does not hold
        self.model_has_mean = False

    def state_dict(self) -> dict[str, Any]:
        return {"aside": self.aside, "model_has_mean": self.model_has_mean}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.aside, self.model_has_mean = state["aside"], state["model_has_mean"]

    @torch.no_grad()
    def _show(self, task: pl.LightningModule, mean: bool) -> None:
        if self.aside and mean != self.model_has_mean:
            weights: list[Tensor] = list(task.parameters())
            held = [weight.clone() for weight in weights]
            torch._foreach_copy_(weights, self.aside)
            self.aside, self.model_has_mean = held, mean

    def on_train_start(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        self._weights: list[Tensor] = list(task.parameters())
        self.aside = [own.detach().to(task.device, copy=True) for own in self.aside or self._weights]

    def on_train_batch_start(self, trainer: pl.Trainer, task: pl.LightningModule, *_: Any) -> None:
        self._show(task, mean=False)

    @torch.no_grad()
    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        torch._foreach_lerp_(self.aside, self._weights, 1 / (1 + self.share * trainer.global_step))

    def on_validation_start(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        self._show(task, mean=True)
