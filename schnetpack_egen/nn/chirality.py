"""What tells a structure from its mirror image, for any representation."""

import math

import torch
from schnetpack import properties
from torch import Tensor, nn

from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.nn.readout import mlp
from schnetpack_egen.pickling import Storable

N_VOLUMES = 16


class Handedness(Storable):
    """Adds signed volumes to `scalar_representation`. Rotations keep them, and a reflection flips them.

    Each volume is spanned by three sums of an atom's edge directions, weighted by what the neighbours are.

    Args:
        cutoff: where the edges of a radius graph fade out.
    """

    def __init__(self, n_in: int, cutoff: float = math.inf) -> None:
        super().__init__()
        self.n_in, self.cutoff = n_in, cutoff
        self.model_outputs: list[str] = []
        self.weights = nn.Sequential(nn.LayerNorm(n_in), nn.Linear(n_in, 3 * N_VOLUMES))
        self.update = mlp(n_in + N_VOLUMES, n_in, n_in)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        scalars, vectors = inputs["scalar_representation"], inputs[properties.Rij]
        lengths = torch.sqrt((vectors * vectors).sum(1, keepdim=True))
        fading = torch.cos(0.5 * math.pi * (lengths / self.cutoff).clamp(max=1)).square()
        # About 1 for a bond and far less beyond, so that an atom's own substituents decide.
        arms = vectors / lengths * fading * 2 / (1 + (lengths / 1.5) ** 6)
        weights = self.weights(scalars).index_select(0, inputs[properties.idx_j].long())
        sums = sum_by(arms[:, :, None] * weights[:, None], inputs[properties.idx_i].long(), scalars.shape[0])
        first, second, third = sums.chunk(3, 2)
        volumes = (first * torch.linalg.cross(second, third, dim=1)).sum(1)
        inputs["scalar_representation"] = scalars + self.update(torch.cat([scalars, torch.tanh(volumes)], 1))
        return inputs
