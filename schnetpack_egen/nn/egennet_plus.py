"""EGenNet with a scalar stream, edge projections and angular moments, for forces and symmetric structures."""

from typing import Any

import torch
from schnetpack import properties
from schnetpack.nn import BesselRBF
from torch import Tensor, nn

from schnetpack_egen.nn.embedding import EdgeEmbedding, EdgeInputs, NodeEmbedding, SparseRepresentation
from schnetpack_egen.nn.ops import smooth_norm, sum_by
from schnetpack_egen.nn.readout import mlp

N_MOMENTS = 16  # channels of each degree


def harmonics(directions: Tensor) -> tuple[Tensor, Tensor]:
    """Real spherical harmonics of degrees 2 and 3, scaled so that Y(u) · Y(w) is the Legendre P(u · w)."""
    x, y, z = directions[:, 0], directions[:, 1], directions[:, 2]
    plane, tall = x * x - y * y, 5 * z * z - 1
    second = [3**0.5 * x * y, 3**0.5 * y * z, 1.5 * z * z - 0.5, 3**0.5 * x * z, 0.75**0.5 * plane]
    third = [
        0.625**0.5 * y * (3 * x * x - y * y),
        15**0.5 * x * y * z,
        0.375**0.5 * y * tall,
        0.5 * z * (tall - 2),
        0.375**0.5 * x * tall,
        3.75**0.5 * z * plane,
        0.625**0.5 * x * (x * x - 3 * y * y),
    ]
    return torch.stack(second, 1), torch.stack(third, 1)


def steady_linear(n_in: int, n_out: int, bias: bool) -> nn.Linear:
    """A dense layer that starts out keeping the size of its input."""
    layer = nn.Linear(n_in, n_out, bias=bias)
    nn.init.orthogonal_(layer.weight, gain=max(1.0, n_out / n_in) ** 0.5)
    return layer


class AngularMoments(nn.Module):
    """Bond angles beyond what vectors carry, gathered once at a cost linear in edges.

    A tetrahedral centre has no vector, but it has a moment of degree 3. The moments' norms go to the atom,
    and their projections on an edge modulate that edge's radial features in every block.
    """

    def __init__(self, width: int, n_radial: int) -> None:
        super().__init__()
        self.filter = nn.Linear(n_radial, N_MOMENTS, bias=False)
        self.mixes = nn.ModuleList(nn.Linear(N_MOMENTS, 2 * N_MOMENTS, bias=False) for _ in range(2))
        self.to_atom = nn.Linear(4 * N_MOMENTS, width, bias=False)
        self.to_edge = nn.Linear(4 * N_MOMENTS, n_radial, bias=False)

    def forward(
        self, radial: Tensor, directions: Tensor, edges: EdgeInputs, n_atoms: int
    ) -> tuple[Tensor, Tensor]:
        weights, by_degree = self.filter(radial)[:, None], list(harmonics(directions))
        norms: list[Tensor] = []
        projections: list[Tensor] = []
        for degree, mix in enumerate(self.mixes):
            shape = by_degree[degree][:, :, None]
            moments = sum_by(shape * weights, edges.i, n_atoms)
            norms.append(mix(moments).square().sum(1))
            for end in [edges.i, edges.j]:
                projections.append((moments.index_select(0, end) * shape).sum(1))
        return self.to_atom(torch.cat(norms, 1)), radial * (1 + self.to_edge(torch.cat(projections, 1)))


class PlusBlock(nn.Module):
    """Messages along the edges, then an exchange between each atom's scalars and vectors."""

    def __init__(self, width: int, n_radial: int, scale: float, first: bool) -> None:
        super().__init__()
        self.scale = scale
        self.filters = steady_linear(n_radial, (2 if first else 5) * width, bias=False)
        self.sent = nn.Sequential(
            nn.Linear(width, width), nn.SiLU(), steady_linear(width, (2 if first else 3) * width, bias=True)
        )
        self.theta = None if first else steady_linear(width, width, bias=False)
        self.mix = steady_linear(width, 2 * width, bias=False)
        self.update = mlp(2 * width, width, 3 * width)

    def forward(
        self, scalars: Tensor, vectors: Tensor, radial: Tensor, directions: Tensor, edges: EdgeInputs
    ) -> tuple[Tensor, Tensor]:
        n_atoms, width = scalars.shape[0], scalars.shape[1]
        filters, sent, direction = (
            self.filters(radial).split(width, 1),
            self.sent(scalars).split(width, 1),
            directions[:, :, None],
        )
        to_scalars = filters[0] * sent[0].index_select(0, edges.j)
        along = filters[1] * sent[1].index_select(0, edges.j)
        if self.theta is None:
            to_vectors = along[:, None] * direction
        else:
            passed = (self.theta(vectors) * (1 + sent[2])[:, None]).index_select(0, edges.j)
            projection = (passed * direction).sum(1)
            to_scalars = to_scalars + filters[2] * projection
            to_vectors = (along + filters[3] * projection)[:, None] * direction + filters[4][:, None] * passed
        scalars = scalars + self.scale * sum_by(to_scalars, edges.i, n_atoms)
        vectors = vectors + self.scale * sum_by(to_vectors, edges.i, n_atoms)

        left, right = self.mix(vectors).chunk(2, 2)
        shift, product_gate, vector_gate = self.update(torch.cat([scalars, smooth_norm(right)], 1)).chunk(
            3, 1
        )
        return scalars + shift + product_gate * (left * right).sum(1), vectors + vector_gate[:, None] * left


class EGenNetPlus(SparseRepresentation):
    """The default network for force fields.

    Args:
        radial_basis: by default 10 Bessel functions up to 5 Å.
        n_radial: learned radial features per edge. The other arguments are those of `EGenNet`.
    """

    def __init__(
        self,
        n_atom_basis: int = 64,
        n_interactions: int = 3,
        radial_basis: nn.Module | None = None,
        cutoff_fn: nn.Module | None = None,
        rdkit_features: bool = False,
        message_scale: float = 0.3,
        n_radial: int = 16,
    ) -> None:
        basis: Any = BesselRBF(10, 5.0) if radial_basis is None else radial_basis
        super().__init__(n_atom_basis, n_interactions, basis, cutoff_fn, rdkit_features)
        self.message_scale, self.n_radial = message_scale, n_radial
        self.embedding = NodeEmbedding(n_atom_basis, rdkit_features)
        self.edge_embedding = EdgeEmbedding(n_radial, mean=1.0, std=0.3)
        self.radial_layer = nn.Linear(basis.n_rbf, n_radial, bias=False)
        nn.init.normal_(self.radial_layer.weight, std=1.5 / basis.n_rbf**0.5)
        self.moments = AngularMoments(n_atom_basis, n_radial)
        self.blocks = nn.ModuleList(
            PlusBlock(n_atom_basis, n_radial, message_scale, first=depth == 0)
            for depth in range(n_interactions)
        )

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        edges, scalars = self.edge_inputs(inputs), self.embedding(inputs)
        directions = edges.vectors / edges.lengths[:, None]
        radial = self.radial_layer(edges.radial) * self.edge_embedding(inputs[properties.Z], edges)
        angular, radial = self.moments(radial * edges.envelope[:, None], directions, edges, scalars.shape[0])
        scalars, vectors = scalars + angular, scalars.new_zeros(scalars.shape[0], 3, scalars.shape[1])
        for block in self.blocks:
            scalars, vectors = block(scalars, vectors, radial, directions, edges)
        inputs["scalar_representation"], inputs["vector_representation"] = scalars, vectors
        return inputs
