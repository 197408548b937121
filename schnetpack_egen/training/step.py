"""The loss of a batch, on the eager path, the CPU kernels or the traced graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from schnetpack_egen.backends.choice import states_function
from schnetpack_egen.backends.tracing import Traced
from schnetpack_egen.model import Batch, EGenModel


class _KnownGradients(torch.autograd.Function):
    """Hands finished gradients to autograd, where DDP and gradient accumulation expect them."""

    @staticmethod
    def forward(ctx: Any, results: list[Tensor], *weights: Tensor) -> Tensor:
        loss, *ctx.gradients = results
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, *torch._foreach_mul(ctx.gradients, upstream.to(ctx.gradients[0].dtype))


def plain_step(model: EGenModel, loss: nn.Module, setting: bool | str) -> Callable[[Batch], Tensor]:
    """Each member answers for its own error. Trained on their mean, they would only share the work."""
    states = states_function(model, setting)
    return lambda batch: torch.stack([loss(batch, model.read_out(state)) for state in states(batch)]).mean()


class TracedStep:
    """Loss and gradients from one compiled graph, for batches with a constant number of samples."""

    def __init__(self, model: EGenModel, loss: nn.Module) -> None:
        step = plain_step(model, loss, bool(model.required_derivatives))

        def loss_and_gradients(batch: Batch) -> list[Tensor]:
            value = step(batch)
            weights = [weight for weight in model.parameters() if weight.requires_grad]
            return [value, *torch.autograd.grad(value, weights, materialize_grads=True)]

        fixed = ("samples", "ensembles") + (() if model.card.protocol == "ensemble" else ("structures",))
        self.traced = Traced(nn.ModuleList([model, loss]), loss_and_gradients, fixed, result_axes=())
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]

    def __call__(self, batch: Batch) -> Tensor:
        return _KnownGradients.apply(self.traced(batch), *self.weights)
