"""Small tensor functions shared by the networks."""

import torch
from torch import Tensor

NORM_SOFTENING = 1e-2


def sum_by(values: Tensor, index: Tensor, size: int) -> Tensor:
    return values.new_zeros([size] + list(values.shape[1:])).index_add(0, index, values)  # noqa: RUF005


def max_by(values: Tensor, index: Tensor, size: int) -> Tensor:
    lowest = values.new_full([size, values.shape[1]], float("-inf"))
    return lowest.scatter_reduce(0, index[:, None].expand_as(values), values, "amax")


def smooth_norm(vectors: Tensor, softening: float = NORM_SOFTENING) -> Tensor:
    """Lengths of (atoms, 3, channels) vectors, rounded off near zero so that all derivatives exist."""
    return torch.sqrt((vectors * vectors).sum(1) + softening)
