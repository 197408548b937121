"""Networks on the matrix of pair features (Maron et al., 2019): quadratic in memory, for small molecules.

A matrix is (molecules, atoms, atoms, channels), zero outside each molecule's `present` atoms.
"""

from typing import Any

import torch
from schnetpack import properties
from schnetpack.nn import GaussianRBF
from torch import Tensor, nn

from schnetpack_egen.errors import InputError
from schnetpack_egen.nn.embedding import EdgeEmbedding, NodeEmbedding, SparseRepresentation
from schnetpack_egen.nn.readout import mlp

SIZES_PER_BUCKET = 8  # molecules are padded only to others of nearly their size


def _atom_summaries(matrix: Tensor, present: Tensor) -> Tensor:
    """For each atom, its diagonal entry and the means of its row and its column."""
    size = present.sum(1, keepdim=True)
    return torch.cat([matrix.diagonal(dim1=1, dim2=2).mT, matrix.sum(2) / size, matrix.sum(1) / size], 2)


def _on_diagonal(values: Tensor) -> Tensor:
    return torch.diag_embed(values.mT, dim1=1, dim2=2)


class EquivariantLinear(nn.Module):
    """Every linear map between matrices that commutes with renumbering: 2 + 9 + 4 maps, and 2 biases."""

    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        self.from_pairs = nn.Linear(n_in, 2 * n_out, bias=False)  # to the entry and its transpose
        self.from_atoms = nn.Linear(3 * n_in, 3 * n_out, bias=False)  # to rows, columns and the diagonal
        self.from_whole = nn.Linear(
            2 * n_in, 2 * n_out
        )  # from trace and sum, to all entries and the diagonal

    def forward(self, matrix: Tensor, present: Tensor) -> Tensor:
        atoms = _atom_summaries(matrix, present)
        whole = atoms[:, :, : 2 * matrix.shape[3]].sum(1, keepdim=True) / present.sum(1, keepdim=True)
        same, transposed = self.from_pairs(matrix).chunk(2, 3)
        rows, columns, diagonal = self.from_atoms(atoms).chunk(3, 2)
        everywhere, whole_diagonal = self.from_whole(whole).chunk(2, 2)
        spread = (rows + everywhere)[:, :, None] + columns[:, None] + _on_diagonal(diagonal + whole_diagonal)
        return same + transposed.transpose(1, 2) + spread


class IGNBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = EquivariantLinear(width, width)

    def forward(self, matrix: Tensor, present: Tensor) -> Tensor:
        return matrix + nn.functional.silu(self.linear(matrix, present))


class PPGNBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.factors = mlp(width, width, 2 * width)
        self.update = mlp(2 * width, width, width)

    def forward(self, matrix: Tensor, present: Tensor) -> Tensor:
        # Masking the left factor's columns keeps padding out of the sum over the middle atom.
        left, right = self.factors(matrix).chunk(2, 3)
        product = (left * present[:, None]).permute(0, 3, 1, 2) @ right.permute(0, 3, 1, 2)
        product = product.permute(0, 2, 3, 1) / present.sum(1).sqrt()[:, None, None]
        return matrix + self.update(torch.cat([matrix, product], 3))


class DenseRepresentation(SparseRepresentation):
    """Atoms go on the diagonal and the graph's edges, with their lengths, beside it.

    Args:
        max_atoms: larger molecules are refused. The other arguments are those of `EGenNet`.
    """

    traceable = False  # the shapes depend on the data
    block_type: type[nn.Module]

    def __init__(
        self,
        n_atom_basis: int = 32,
        n_interactions: int = 3,
        radial_basis: nn.Module | None = None,
        cutoff_fn: nn.Module | None = None,
        rdkit_features: bool = False,
        max_atoms: int = 200,
    ) -> None:
        basis: Any = GaussianRBF(32, 20.0) if radial_basis is None else radial_basis
        super().__init__(n_atom_basis, n_interactions, basis, cutoff_fn, rdkit_features)
        self.max_atoms = max_atoms
        self.embedding = NodeEmbedding(n_atom_basis, rdkit_features)
        self.edge_embedding = EdgeEmbedding(n_atom_basis, mean=1.0, std=0.3)
        self.radial_layer = nn.Linear(basis.n_rbf, n_atom_basis)
        nn.init.normal_(self.radial_layer.weight)
        self.blocks = nn.ModuleList(self.block_type(n_atom_basis) for _ in range(n_interactions))
        self.dense = mlp(3 * n_atom_basis, n_atom_basis, n_atom_basis)

    def check(self, largest: int, periodic: bool) -> None:
        name = type(self).__name__
        if periodic:
            raise InputError(f"{name} works on a matrix of atom pairs, which a periodic cell does not have")
        if largest > self.max_atoms:
            raise InputError(f"{name} is limited to {self.max_atoms} atoms (max_atoms), got {largest}")

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        sizes, owner = inputs[properties.n_atoms], inputs[properties.idx_m]
        self.check(
            int(sizes.max()),
            any(key in inputs and inputs[key].any() for key in (properties.pbc, properties.offsets)),
        )
        edges, nodes = self.edge_inputs(inputs), self.embedding(inputs)
        pairs = self.radial_layer(edges.radial) * self.edge_embedding(inputs[properties.Z], edges)
        pairs = pairs * edges.envelope[:, None]
        place = torch.arange(len(owner), device=owner.device) - (sizes.cumsum(0) - sizes)[owner]
        summaries = nodes.new_zeros(len(nodes), 3 * self.n_atom_basis)
        buckets = (sizes - 1) // SIZES_PER_BUCKET
        for bucket in buckets.unique():
            chosen = buckets == bucket
            atoms, slot, side = (
                chosen[owner].nonzero()[:, 0],
                (chosen.cumsum(0) - 1)[owner],
                int(sizes[chosen].max()),
            )
            inside = chosen[owner[edges.i]]
            i, j = torch.cat([atoms, edges.i[inside]]), torch.cat([atoms, edges.j[inside]])
            matrix = nodes.new_zeros(int(chosen.sum()), side, side, self.n_atom_basis)
            matrix = matrix.index_put((slot[i], place[i], place[j]), torch.cat([nodes[atoms], pairs[inside]]))
            present = (torch.arange(side, device=sizes.device) < sizes[chosen, None])[:, :, None].to(
                nodes.dtype
            )
            for block in self.blocks:
                matrix = block(matrix, present) * (present[:, :, None] * present[:, None])
            summaries = summaries.index_copy(
                0, atoms, _atom_summaries(matrix, present)[slot[atoms], place[atoms]]
            )
        inputs["scalar_representation"] = self.dense(summaries)
        return inputs


class IGN(DenseRepresentation):
    """The second-order invariant graph network. As strong as 1-WL on the pair features."""

    block_type = IGNBlock


class PPGN(DenseRepresentation):
    """2-IGN+, with a matrix product per channel. As strong as 3-WL, at a cost cubic in atoms."""

    block_type = PPGNBlock
