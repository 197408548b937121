"""Coordinates of each atom about axes that the network places in the molecule."""

import torch
from schnetpack import properties
from torch import Tensor, nn

from schnetpack_egen.errors import InputError
from schnetpack_egen.nn.ops import smooth_norm, softmax_by, sum_by

N_COORDINATES = 3  # per axis


class LearnedAxes(nn.Module):
    """Each atom's height along, distance from, and distance to the origin of several learned axes.

    An origin is a weighted mean of a structure's positions. The direction is the same mean of the atoms'
    vectors or, for a representation without vectors, points to a second such mean. Both turn with the
    structure, so the coordinates are invariant.
    """

    def __init__(self, width: int, n_axes: int, from_vectors: bool) -> None:
        super().__init__()
        self.n_axes = n_axes
        self.score = nn.Linear(width, n_axes if from_vectors else 2 * n_axes, bias=False)
        self.mix = nn.Linear(width, n_axes, bias=False) if from_vectors else None
        self.no_cells = "a periodic cell has no centre for the readout's axes; train with model.axes=0"

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        # Training checks its data once beforehand, since this would stall a GPU.
        if not self.training and properties.pbc in inputs and bool(inputs[properties.pbc].any()):
            raise InputError(self.no_cells)
        structure, n_structures = inputs[properties.idx_m], inputs[properties.n_atoms].shape[0]
        positions = inputs[properties.R][:, :, None]
        # The factor lets a weight settle on one atom early in training.
        weights = softmax_by(4 * self.score(inputs["scalar_representation"]), structure, n_structures)[
            :, None
        ]
        points = sum_by(weights * positions, structure, n_structures)
        origins = points[:, :, : self.n_axes]
        if self.mix is not None:
            directions = sum_by(weights * self.mix(inputs["vector_representation"]), structure, n_structures)
            directions = directions / smooth_norm(directions, 1e-4)[:, None]
        else:
            directions = points[:, :, self.n_axes :] - origins
            directions = directions / smooth_norm(directions, 1e-3)[:, None]
        arms = positions - origins.index_select(0, structure)
        directions = directions.index_select(0, structure)
        heights = (arms * directions).sum(1)
        radii = smooth_norm(arms - heights[:, None] * directions)
        # About zero mean and unit spread in a molecule of some 50 atoms
        return torch.cat([heights, radii - 3, smooth_norm(arms) - 4], 1) / 2
