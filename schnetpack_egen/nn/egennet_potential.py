"""EGenNet+ as a force field: bounded features of several degrees, and radial filters that are splines."""

from typing import Any

import torch
from schnetpack import properties
from schnetpack.nn import BesselRBF
from scipy.integrate import lebedev_rule
from torch import Tensor, nn

from schnetpack_egen.nn.convolution import MAX_DEGREE, Geometry, convolve, harmonic_polynomials
from schnetpack_egen.nn.egennet_plus import harmonics
from schnetpack_egen.nn.embedding import NodeEmbedding, SparseRepresentation
from schnetpack_egen.schema import fields

N_INTERVALS = 48  # of the splines, between zero and the cutoff


def _stacked(n_in: int, n_out: int, count: int, gain: float = 1.0) -> nn.Linear:
    """`count` dense layers in one weight, which the optimiser takes apart."""
    layer: Any = nn.Linear(n_in, count * n_out, bias=False)
    for part in layer.weight.detach().split(n_out):
        nn.init.orthogonal_(part, gain * max(1.0, n_out / n_in) ** 0.5)
    layer.stacked = count
    return layer


def _in_two_parts(exact: Tensor) -> Tensor:
    """Float32 numbers whose sum is exact in float64, so that a model cast to that is invariant to its precision."""
    return torch.stack([exact.float(), (exact - exact.float()).float()])


def _with_rows(features: Tensor, n_components: int, n_atoms: int) -> Tensor:
    lacking = [0, 0, 0, n_atoms - features.shape[1], 0, n_components - features.shape[0]]
    return nn.functional.pad(features, lacking)


class DegreeMix(nn.Module):
    """A dense layer over the channels, with weights of its own for each degree."""

    def __init__(self, width: int, degree: int, gain: float = 1.0) -> None:
        super().__init__()
        self.layer = _stacked(width, width, degree + 1, gain)

    def forward(self, features: Tensor, degrees: Tensor) -> Tensor:
        width = features.shape[2]
        return torch.bmm(features, self.layer.weight.view(-1, width, width).index_select(0, degrees))


class PotentialBlock(nn.Module):
    """Only scalars leave the last block, so it updates nothing else."""

    def __init__(self, width: int, degree: int, n_radial: int, first: bool, last: bool) -> None:
        super().__init__()
        self.filters = _stacked(n_radial, width, (1 if first else 3) * degree + 1)
        self.sent = None if first else DegreeMix(width, degree)
        self.left, self.right = DegreeMix(width, degree), DegreeMix(width, degree)
        self.product = None if last else DegreeMix(width, degree, gain=0.5)
        self.hidden = nn.Linear((degree + 2) * width, 2 * width)
        self.shift = nn.Linear(2 * width, width)
        self.gates = None if last else _stacked(2 * width, width, degree + 1, gain=0.3)

    def forward(self, features: Tensor, degrees: Tensor, by_degree: Tensor, sphere: Tensor) -> Tensor:
        """The exchange within each atom, after its messages have been added."""
        n_components, n_atoms, width = features.shape
        # Whatever the neighbours did, all that follows is bounded.
        features = features * torch.rsqrt(1 + (features * features).mean([0, 2], keepdim=True))
        left, right = self.left(features, degrees), self.right(features, degrees)
        if self.product is not None:
            # As functions on the sphere, multiplied point by point. That couples every pair of degrees.
            product = sphere[1].t() @ ((sphere[0] @ left.flatten(1)) * (sphere[0] @ right.flatten(1)))
            features = features + self.product(product.view_as(left), degrees)
        inner = (by_degree @ (left * right).flatten(1)).view(by_degree.shape[0], n_atoms, width)
        hidden = nn.functional.silu(self.hidden(torch.cat([features[:1], inner]).transpose(0, 1).flatten(1)))
        if self.gates is not None:
            gates = self.gates(hidden).view(n_atoms, -1, width).transpose(0, 1)
            features = features + gates.index_select(0, degrees) * left
        return features + _with_rows(self.shift(hidden)[None], n_components, n_atoms)


class EGenNetPlusPotential(SparseRepresentation):
    """The default network for force fields.

    Args:
        radial_basis: by default 6 Bessel functions up to 5 Å. Few of them keep the filters smooth.
        cutoff_fn: its cutoff is also the range of the splines, which is 5 Å without one.
        degree: of the highest spherical harmonics. The other arguments are those of `EGenNetPlus`.
    """

    __constants__ = ("n_intervals",)
    cutoff: Tensor
    knots: Tensor
    degrees: Tensor
    by_degree: Tensor
    polynomials: Tensor
    sphere: Tensor

    def __init__(
        self,
        n_atom_basis: int = 32,
        n_interactions: int = 3,
        radial_basis: nn.Module | None = None,
        cutoff_fn: nn.Module | None = None,
        rdkit_features: bool = False,
        message_scale: float = 0.3,
        n_radial: int = 16,
        degree: int = 2,
    ) -> None:
        basis: Any = BesselRBF(6, 5.0) if radial_basis is None else radial_basis
        super().__init__(n_atom_basis, n_interactions, basis, cutoff_fn, rdkit_features)
        if degree not in range(1, MAX_DEGREE + 1):
            raise ValueError(f"degree must be from 1 to {MAX_DEGREE}")
        self.message_scale, self.n_radial, self.degree, self.n_intervals = (
            message_scale,
            n_radial,
            degree,
            N_INTERVALS,
        )
        self._register_constants(float(self.cutoff) if float(self.cutoff) < torch.inf else 5.0)
        self.embedding = NodeEmbedding(n_atom_basis, rdkit_features)
        self.first_sent = NodeEmbedding(n_atom_basis, rdkit_features)
        self.first_heard = NodeEmbedding(n_atom_basis, rdkit_features, mean=1.0, std=0.3)
        self.radial_layer = nn.Linear(basis.n_rbf, n_radial, bias=False)
        nn.init.normal_(self.radial_layer.weight, std=1.5 / basis.n_rbf**0.5)
        self.blocks: Any = nn.ModuleList(
            PotentialBlock(n_atom_basis, degree, n_radial, first=depth == 0, last=depth == n_interactions - 1)
            for depth in range(n_interactions)
        )

    def _register_constants(self, reach: float) -> None:
        # The last three knots all lie at the cutoff, so a filter is flat there, and zero under an envelope.
        self.register_buffer(
            "knots", (torch.arange(-1, N_INTERVALS + 2) / (N_INTERVALS - 1)).clamp(1e-3, 1) * reach
        )
        degrees = torch.arange((self.degree + 1) ** 2).sqrt().long()
        self.register_buffer("degrees", degrees)
        self.register_buffer("by_degree", (degrees == torch.arange(self.degree + 1)[:, None]).float())
        self.register_buffer("polynomials", _in_two_parts(harmonic_polynomials(self.degree)))
        # Exact for a product of three harmonics
        points, weights = map(torch.from_numpy, lebedev_rule(3 * self.degree // 2 * 2 + 1))
        values = torch.cat([torch.ones(len(weights), 1), points.T, *harmonics(points.T)], 1)[
            :, : len(degrees)
        ]
        inverse = values * (weights / weights.sum())[:, None] * (2 * degrees + 1)
        self.register_buffer("sphere", _in_two_parts(torch.stack([values, inverse])))

    def geometry(self, inputs: dict[str, Tensor]) -> Geometry:
        # With the edges along the last axis, every operation here runs on whole vector registers.
        vectors = inputs[properties.Rij].t().contiguous()
        lengths = (vectors * vectors).sum(0).sqrt()
        powers = [vectors / -lengths]
        for _ in range(1, self.degree):
            powers.append((powers[-1][:, None] * powers[0]).flatten(0, 1))
        places = (lengths * (self.n_intervals / self.knots[-1])).clamp(max=self.n_intervals)
        i, j = inputs[properties.idx_i].long(), inputs[properties.idx_j].long()
        return Geometry(i, j, places, torch.cat(powers).t() @ self.polynomials.sum(0).t())

    def forward(self, inputs: dict[str, Tensor], fused: Any = None) -> dict[str, Tensor]:
        """`fused` stands in for `convolve`. With `_remoteness`, atoms and edges must be in its order."""
        geometry, sphere, n_atoms = self.geometry(inputs), self.sphere.sum(0), inputs[properties.Z].shape[0]
        radial = nn.functional.silu(self.radial_layer(self.radial_basis(self.knots)))
        radial = radial * (2 * self.message_scale * self.cutoff_fn(self.knots)[:, None])
        features = _with_rows(self.embedding(inputs)[None], self.degrees.shape[0], n_atoms)
        for depth, block in enumerate(self.blocks):
            table = block.filters(radial).view(radial.shape[0], -1, self.n_atom_basis)
            sent = self.first_sent(inputs)[None] if block.sent is None else block.sent(features, self.degrees)
            n_kept = features.shape[1]
            if fields.remoteness in inputs:  # only the atoms that can still reach a wanted one
                n_kept = int((inputs[fields.remoteness] < self.n_interactions - depth).sum())
                end = int((geometry.i < n_kept).sum())
                geometry = Geometry(
                    geometry.i[:end], geometry.j[:end], geometry.places[:end], geometry.shapes[:end]
                )
            if torch.jit.is_scripting():
                heard = convolve(geometry, table, sent)
            else:
                heard = (fused or convolve)(geometry, table, sent)
            features = features + (heard * self.first_heard(inputs) if depth == 0 else heard)
            if fields.remoteness in inputs:
                features = features[:, :n_kept].contiguous()
            features = block(features, self.degrees, self.by_degree, sphere)
        if fields.remoteness in inputs:
            features = _with_rows(features, features.shape[0], n_atoms)
        inputs["scalar_representation"], inputs["vector_representation"] = (
            features[0],
            features[1:4].transpose(0, 1),
        )
        return inputs
