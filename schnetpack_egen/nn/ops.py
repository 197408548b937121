"""Small tensor functions shared by the networks."""

import torch
from torch import Tensor

NORM_SOFTENING = 1e-2


def sum_by(values: Tensor, index: Tensor, size: int) -> Tensor:
    return values.new_zeros([size] + list(values.shape[1:])).index_add(0, index, values)  # noqa: RUF005


def max_by(values: Tensor, index: Tensor, size: int) -> Tensor:
    lowest = values.new_full([size, values.shape[1]], float("-inf"))
    highest = lowest.scatter_reduce(0, index[:, None].expand_as(values), values.detach(), "amax")
    # The mean of the winners has the same value and gradient. Inductor gets scatter_reduce's own gradient wrong.
    wins = (values == highest.index_select(0, index)).to(values.dtype)
    return sum_by(values * wins, index, size) / sum_by(wins, index, size)


def softmax_by(scores: Tensor, index: Tensor, size: int) -> Tensor:
    weights = torch.exp(scores - max_by(scores.detach(), index, size).index_select(0, index))
    return weights / sum_by(weights, index, size).index_select(0, index)


def smooth_norm(vectors: Tensor, softening: float = NORM_SOFTENING) -> Tensor:
    """Lengths along the second axis, rounded off near zero so that all derivatives exist."""
    return torch.sqrt((vectors * vectors).sum(1) + softening)
