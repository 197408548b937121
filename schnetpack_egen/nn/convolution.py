"""The messages of `EGenNetPlusPotential` in plain PyTorch. `backends/convolution.cpp` fuses the same sum.

Features have the shape (components, atoms, channels), with the 2l + 1 components of each degree l in turn.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from schnetpack_egen.nn.egennet_plus import harmonics
from schnetpack_egen.nn.ops import sum_by

MAX_DEGREE = 3


class Geometry(NamedTuple):
    i: Tensor
    j: Tensor
    places: Tensor  # each edge's length, counted in intervals of the splines
    shapes: Tensor  # (edges, components - 1): the harmonics of its direction, from degree 1 on


def harmonic_polynomials(degree: int) -> Tensor:
    """The harmonics of degrees 1 to `degree`, as rows of coefficients of u, u⊗u and u⊗u⊗u for a unit vector u."""
    directions = torch.from_numpy(np.random.default_rng(0).normal(size=(50, 3)))
    directions = directions / directions.norm(dim=1, keepdim=True)
    powers = itertools.accumulate([directions] * degree, lambda a, b: (a[:, :, None] * b[:, None]).flatten(1))
    fits = zip(powers, [directions, *harmonics(directions)], strict=False)
    return torch.block_diag(*((torch.linalg.pinv(power) @ values).T for power, values in fits))


def spline_basis(places: Tensor, n_knots: int) -> Tensor:
    """Cubic B-splines, of which number k peaks at k - 1. Each place touches four."""
    away = (places[:, None] + 1 - torch.arange(n_knots, device=places.device)).abs()
    return ((2 - away).clamp(min=0) ** 3 - 4 * (1 - away).clamp(min=0) ** 3) / 6


def convolve(geometry: Geometry, table: Tensor, sent: Tensor) -> Tensor:
    """With Y_l the harmonics of an edge and x the sender's features, each degree l of the receiver gets

        sum over its edges of  a_l p Y_l + c_l x_l,  where  p = x_0 + sum over l of b_l (Y_l · x_l).

    `table` is (knots, filters, channels): the spline coefficients of a_0 to a_L, b_1 to b_L and c_1 to c_L.
    If `sent` has scalars only, so has `table` only the a.
    """
    degree = int(math.sqrt(geometry.shapes.shape[1] + 1)) - 1
    filters = (spline_basis(geometry.places, table.shape[0]) @ table.flatten(1)).split(table.shape[2], 1)
    passed, has_vectors = sent.index_select(1, geometry.j), sent.shape[0] > 1
    spans = [(rank * rank, (rank + 1) * (rank + 1)) for rank in range(1, degree + 1)]
    shapes = [geometry.shapes.t()[first - 1 : last - 1, :, None] for first, last in spans]
    strength = passed[0]
    if has_vectors:
        for place, (first, last) in enumerate(spans):
            strength = strength + filters[degree + 1 + place] * (shapes[place] * passed[first:last]).sum(0)
    messages = [(filters[0] * strength)[None]]
    for place, (first, last) in enumerate(spans):
        message = filters[1 + place] * strength * shapes[place]
        if has_vectors:
            message = message + filters[2 * degree + 1 + place] * passed[first:last]
        messages.append(message)
    return sum_by(torch.cat(messages).transpose(0, 1), geometry.i, sent.shape[1]).transpose(0, 1)
