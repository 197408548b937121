"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariances.

These networks are narrow, so the rotations cost little and save many steps.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

SIDES = range(8, 1025)  # smaller matrices gain nothing, and larger ones cost too much


class Soap(torch.optim.AdamW):
    """AdamW, with SOAP in its place for the parameter groups marked `matrices`.

    Args:
        refresh: steps between updates of the eigenbases at first. They settle, so later it is up to four times that.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 3e-3,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.95, 0.99),
        refresh: int = 20,
        fused: bool = True,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, weight_decay=weight_decay, fused=fused)
        self.refresh = refresh

    @staticmethod
    def groups(model: nn.Module) -> list[dict[str, Any]]:
        """One group per shape of dense weight, to be stepped as a stack, and one for all the rest.

        A layer whose `stacked` is k counts as k layers, which makes its rotations k times cheaper.
        """
        by_shape = defaultdict(list)
        for layer in model.modules():
            if isinstance(layer, nn.Linear) and all(side in SIDES for side in layer.weight.shape):
                by_shape[layer.out_features // getattr(layer, "stacked", 1), layer.in_features].append(
                    layer.weight
                )
        taken = {id(weight) for weights in by_shape.values() for weight in weights}
        rest = [parameter for parameter in model.parameters() if id(parameter) not in taken]
        return [
            {"params": rest},
            *({"params": weights, "matrices": True, "shape": shape} for shape, weights in by_shape.items()),
        ]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        groups = self.param_groups
        with torch.no_grad():
            for group in groups:
                if group.get("matrices"):
                    self._step_matrices(group)
        self.param_groups = [group for group in groups if not group.get("matrices")]
        try:
            super().step()
        finally:
            self.param_groups = groups
        return loss

    def _step_matrices(self, group: dict[str, Any]) -> None:
        weights, (beta1, beta2) = group["params"], group["betas"]
        # As in AdamW, a weight without a gradient is frozen, or its batch was skipped.
        moving = [place for place, weight in enumerate(weights) if weight.grad is not None]
        if not moving:
            return
        gradient = torch.cat([torch.zeros_like(w) if w.grad is None else w.grad for w in weights])
        gradient = gradient.view(-1, *group.get("shape", weights[0].shape))
        state = self.state[weights[0]]
        if not state:
            state.update(
                step=torch.tensor(0.0), mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient)
            )
            state.update(rows=gradient @ gradient.mT * 0, columns=gradient.mT @ gradient * 0)
        step = group["steps"] = group.get("steps", 0) + 1  # a Python number: reading it never stalls a GPU
        state["mean"].lerp_(gradient, 1 - beta1)
        state["rows"].baddbmm_(gradient, gradient.mT, beta=beta2, alpha=1 - beta2)
        state["columns"].baddbmm_(gradient.mT, gradient, beta=beta2, alpha=1 - beta2)
        if step < 10 or step % (self.refresh * min(1 + step // 1000, 4)) == 0:
            _refresh_basis(state, "rows", 1)
            _refresh_basis(state, "columns", 2)
        if step == 1:
            return  # a basis taken from this very gradient would give it a huge step

        left, right = state["rows_basis"], state["columns_basis"]
        state["square"].lerp_((left.mT @ gradient @ right).square(), 1 - beta2)
        ratio = left.mT @ state["mean"] @ right / (state["square"].sqrt() + 1e-8)
        ratio *= (1 - beta2 ** (step - 1)) ** 0.5 / (1 - beta1**step)
        # A new basis can turn the mean into a direction whose recorded square is nearly zero.
        update = (
            (left @ ratio.clamp_(-1, 1) @ right.mT).flatten(0, 1).split([len(weight) for weight in weights])
        )
        weights, update = [weights[place] for place in moving], [update[place] for place in moving]
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(weights, update, alpha=-group["lr"])


def _refresh_basis(state: dict[str, Tensor], side: str, axis: int) -> None:
    """One step of orthogonal iteration towards the covariance's eigenvectors, the largest first."""
    covariance = state[side]
    identity = torch.eye(covariance.shape[1], dtype=covariance.dtype, device=covariance.device)
    basis = state.get(f"{side}_basis", identity.expand_as(covariance))
    # Scaled and damped: QR must survive the vanishing or rank-deficient gradients of an easy problem.
    size = covariance.diagonal(dim1=1, dim2=2).amax(1).clamp(min=1e-30)[:, None, None]
    moved = (covariance / size + 1e-9 * identity) @ basis
    order = (moved * basis).sum(1).argsort(1, descending=True)
    state["square"] = state["square"].take_along_dim(order.unsqueeze(3 - axis), axis)
    state[f"{side}_basis"] = torch.linalg.qr(moved.take_along_dim(order[:, None], 2)).Q
