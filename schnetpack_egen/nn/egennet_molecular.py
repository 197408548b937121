"""EGenNet+ as it predicts molecular properties: hydrogens folded into their neighbours, and a molecule-wide mean."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from schnetpack import properties
from schnetpack.nn import GaussianRBF
from torch import Tensor, nn

from schnetpack_egen.nn.egennet_plus import steady_linear
from schnetpack_egen.nn.embedding import EdgeEmbedding, NodeEmbedding, SparseRepresentation
from schnetpack_egen.nn.ops import smooth_norm, sum_by

VECTOR_LIMIT = 4.0  # of an atom's root mean square over channels and directions; ordinary atoms reach 1 or 2


class Links(NamedTuple):
    """Some of the edges. Receivers and senders are numbered within their own sets of atoms."""

    n_receivers: int
    i: Tensor
    j: Tensor
    directions: Tensor
    radial: Tensor


type Messages = Callable[[Links, Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor]]


def pass_messages(
    links: Links, filters: Tensor, sent: Tensor, vectors: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The sums over j of `f0 s0 + f3 (v · u)` and of `f1 s1 u + f2 s2 v`, for f = radial @ filters.

    Without vectors, `filters` and `sent` have their first two parts only.
    """
    width = sent.shape[1] // (2 if vectors is None else 3)
    f, s = (links.radial @ filters).split(width, 1), sent.index_select(0, links.j).split(width, 1)
    directions = links.directions[:, :, None]
    to_scalars, to_vectors = f[0] * s[0], (f[1] * s[1])[:, None] * directions
    if vectors is not None:
        passed = vectors.index_select(0, links.j)
        to_scalars = to_scalars + f[3] * (passed * directions).sum(1)
        to_vectors = to_vectors + (f[2] * s[2])[:, None] * passed
    return sum_by(to_scalars, links.i, links.n_receivers), sum_by(to_vectors, links.i, links.n_receivers)


def _in_parts(layer: Any, width: int) -> nn.Linear:
    """Tell the optimiser that this layer is several of `width` outputs each."""
    layer.stacked = layer.out_features // width
    return layer


def _filters(n_radial: int, n_filters: int, width: int) -> nn.Linear:
    return _in_parts(steady_linear(n_radial, n_filters * width, bias=False), width)


class MolecularBlock(nn.Module):
    def __init__(self, width: int, n_radial: int) -> None:
        super().__init__()
        self.before_sending, self.before_update = nn.LayerNorm(width), nn.LayerNorm(width)
        self.filters = _filters(n_radial, 4, width)
        self.sent = _in_parts(steady_linear(width, 3 * width, bias=True), width)
        self.mix = steady_linear(width, width, bias=False)
        self.own = nn.Linear(2 * width, width)
        self.whole = nn.Linear(width, width, bias=False)
        self.update = _in_parts(nn.Linear(width, 2 * width), width)

    def exchange(
        self, scalars: Tensor, vectors: Tensor, owner: Tensor, sizes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Between each atom's scalars, its vectors and the mean of its molecule."""
        mixed, state = self.mix(vectors), self.before_update(scalars)
        whole = self.whole(sum_by(state, owner, len(sizes)) / sizes).index_select(0, owner)
        hidden = nn.functional.silu(self.own(torch.cat([state, smooth_norm(mixed)], 1)) + whole)
        shift, gate = self.update(hidden).chunk(2, 1)
        return scalars + shift, torch.addcmul(vectors, gate[:, None], mixed)


class EGenNetPlusMolecular(SparseRepresentation):
    """The network for properties. Its vectors can grow without limit, so prefer `EGenNetPlusBounded`.

    The blocks run on the heavy atoms alone, which halves their cost in an organic molecule. Those first hear
    from all their neighbours, so they know where the hydrogens are, and the hydrogens hear from theirs last.

    Args:
        radial_basis: by default 30 Gaussians up to 5 Å. The other arguments are those of `EGenNetPlus`.
    """

    traceable = False  # the number of heavy atoms depends on the data
    is_local = False

    def __init__(
        self,
        n_atom_basis: int = 64,
        n_interactions: int = 4,
        radial_basis: nn.Module | None = None,
        cutoff_fn: nn.Module | None = None,
        rdkit_features: bool = False,
        message_scale: float = 0.3,
        n_radial: int = 16,
    ) -> None:
        basis: Any = GaussianRBF(30, 5.0) if radial_basis is None else radial_basis
        super().__init__(n_atom_basis, n_interactions, basis, cutoff_fn, rdkit_features)
        self.message_scale, self.n_radial = message_scale, n_radial
        self.embedding = NodeEmbedding(n_atom_basis, rdkit_features)
        self.edge_embedding = EdgeEmbedding(n_radial, mean=1.0, std=0.3)
        self.radial_layer = nn.Linear(basis.n_rbf, n_radial, bias=False)
        nn.init.normal_(self.radial_layer.weight, std=0.5)
        self.first_sent = NodeEmbedding(2 * n_atom_basis, rdkit_features)
        self.first_filters = _filters(n_radial, 2, n_atom_basis)
        self.blocks = nn.ModuleList(MolecularBlock(n_atom_basis, n_radial) for _ in range(n_interactions))
        self.last_filters = _filters(n_radial, 4, n_atom_basis)
        self.norm = nn.LayerNorm(n_atom_basis)

    def forward(self, inputs: dict[str, Tensor], messages: Messages = pass_messages) -> dict[str, Tensor]:
        edges, numbers, embedded = self.edge_inputs(inputs), inputs[properties.Z], self.embedding(inputs)
        radial = self.radial_layer(edges.radial) * self.edge_embedding(numbers, edges)
        radial = radial * (self.message_scale * edges.envelope[:, None])
        directions, is_heavy = edges.vectors / edges.lengths[:, None], numbers > 1
        heavy, light = is_heavy.nonzero()[:, 0], (~is_heavy).nonzero()[:, 0]
        place = (
            torch.where(is_heavy, is_heavy.cumsum(0), (~is_heavy).cumsum(0)) - 1
        )  # among the atoms of its kind

        def links(is_chosen: Tensor, receivers: Tensor, senders: Tensor) -> Links:
            chosen = is_chosen.nonzero()[:, 0]
            columns = (
                column.index_select(0, chosen) for column in (place[edges.i], senders, directions, radial)
            )
            return Links(len(receivers), *columns)

        to_heavy = is_heavy[edges.i]
        scalars, vectors = messages(
            links(to_heavy, heavy, edges.j), self.first_filters.weight.T, self.first_sent(inputs), None
        )
        scalars = scalars + embedded.index_select(0, heavy)

        among_heavy, owner = (
            links(to_heavy & is_heavy[edges.j], heavy, place[edges.j]),
            inputs[properties.idx_m][heavy],
        )
        sizes = torch.bincount(owner, minlength=len(inputs[properties.n_atoms])).clamp(min=1)[:, None]
        block: Any
        for block in self.blocks:
            heard = messages(
                among_heavy, block.filters.weight.T, block.sent(block.before_sending(scalars)), vectors
            )
            scalars, vectors = block.exchange(scalars + heard[0], vectors + heard[1], owner, sizes)
            vectors = self.restrain(vectors)

        scalars = embedded.index_copy(0, heavy, self.norm(scalars).to(embedded.dtype))
        vectors = vectors.new_zeros(len(numbers), *vectors.shape[1:]).index_copy(0, heavy, vectors)
        heard = messages(
            links(~to_heavy, light, edges.j), self.last_filters.weight.T, scalars.repeat(1, 3), vectors
        )
        inputs["scalar_representation"] = scalars.index_add(0, light, heard[0].to(scalars.dtype))
        inputs["vector_representation"] = vectors.index_copy(0, light, heard[1])
        return inputs

    def restrain(self, vectors: Tensor) -> Tensor:
        return vectors


class EGenNetPlusBounded(EGenNetPlusMolecular):
    """The default network for properties.

    A block gates the vectors by their own lengths, and so squares their size. In a cage, where an atom has many
    neighbours, that can overflow within four blocks. Here they are normalised after each.
    """

    def restrain(self, vectors: Tensor) -> Tensor:
        return vectors * torch.rsqrt(1 + vectors.square().mean([1, 2], keepdim=True) / VECTOR_LIMIT**2)
