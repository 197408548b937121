"""EGenNet (Sverdlov and Dym, On the Expressive Power of Sparse Geometric MPNNs), with factorised gates.

v_i <- psi_n(f_i) * sum_j psi_e(f_ij) * [a_ij * (x_i - x_j) + b_ij * (Theta v_j)]
(a_ij, b_ij) = tanh(W_r rbf(d_ij) + W_n |v_j| + bias)
"""

from typing import Any

import torch
from schnetpack import properties
from schnetpack.nn import GaussianRBF
from torch import Tensor, nn

from schnetpack_egen.nn.embedding import EdgeEmbedding, EdgeInputs, NodeEmbedding, SparseRepresentation
from schnetpack_egen.nn.ops import smooth_norm, sum_by


class EGenBlock(nn.Module):
    """One update. The first block's input vectors are zero, so it has neither Theta, W_n nor gate b."""

    def __init__(self, width: int, n_rbf: int, rdkit_features: bool, scale: float, first: bool) -> None:
        super().__init__()
        self.scale = scale
        self.psi_n = NodeEmbedding(width, rdkit_features, mean=1.0, std=0.1)
        self.psi_e = EdgeEmbedding(width, mean=1.0, std=0.3 if first else 0.1)
        self.radial_gate = nn.Linear(n_rbf, width if first else 2 * width)
        self.norm_gate = None if first else nn.Linear(width, 2 * width, bias=False)
        self.theta = None if first else nn.Linear(width, width, bias=False)
        if self.theta is not None:
            # With orthogonal mixing and open gates b, a signal survives a long chain of blocks.
            nn.init.orthogonal_(self.theta.weight)
            nn.init.constant_(self.radial_gate.bias[width:], 1.5)

    def forward(self, vectors: Tensor, edges: EdgeInputs, inputs: dict[str, Tensor]) -> Tensor:
        gates = self.radial_gate(edges.radial)
        if self.norm_gate is not None:
            gates = gates + self.norm_gate(smooth_norm(vectors)).index_select(0, edges.j)
        weights = self.psi_e(inputs[properties.Z], edges) * edges.envelope[:, None]
        gates = torch.tanh(gates)
        width = weights.shape[1]
        messages = (weights * gates[:, :width])[:, None] * edges.vectors[:, :, None]
        if self.theta is not None:
            messages = messages + (weights * gates[:, width:])[:, None] * self.theta(vectors).index_select(
                0, edges.j
            )
        return (self.scale * self.psi_n(inputs))[:, None] * sum_by(messages, edges.i, vectors.shape[0])


class EGenNet(SparseRepresentation):
    """Message passing on vectors alone. Writes `scalar_representation` and `vector_representation`.

    Args:
        n_atom_basis: vector channels, and the size of the scalar output.
        n_interactions: number of blocks.
        radial_basis: expansion of edge lengths; by default 16 Gaussians up to 5 Å.
        cutoff_fn: envelope for each message; give one on a radius graph.
        rdkit_features: also use atom features and bond types from the batch.
        message_scale: constant factor on each sum over neighbours, which keeps the vectors' size steady.
    """

    def __init__(
        self,
        n_atom_basis: int = 64,
        n_interactions: int = 4,
        radial_basis: nn.Module | None = None,
        cutoff_fn: nn.Module | None = None,
        rdkit_features: bool = False,
        message_scale: float = 0.3,
    ) -> None:
        basis: Any = GaussianRBF(16, 5.0) if radial_basis is None else radial_basis
        super().__init__(n_atom_basis, n_interactions, basis, cutoff_fn, rdkit_features)
        self.message_scale = message_scale
        self.blocks = nn.ModuleList(
            EGenBlock(n_atom_basis, basis.n_rbf, rdkit_features, message_scale, first=depth == 0)
            for depth in range(n_interactions)
        )
        self.final_mix = nn.Linear(n_atom_basis, n_atom_basis, bias=False)
        nn.init.orthogonal_(self.final_mix.weight)
        self.dense = nn.Linear(n_atom_basis, n_atom_basis, bias=False)
        self.own_features = NodeEmbedding(n_atom_basis, rdkit_features, std=0.3)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        edges = self.edge_inputs(inputs)
        vectors = edges.vectors.new_zeros(inputs[properties.Z].shape[0], 3, self.n_atom_basis)
        for block in self.blocks:
            vectors = block(vectors, edges, inputs)
        return self.write_outputs(inputs, vectors, smooth_norm(self.final_mix(vectors)))

    def write_outputs(self, inputs: dict[str, Tensor], vectors: Tensor, norms: Tensor) -> dict[str, Tensor]:
        inputs["scalar_representation"] = nn.functional.silu(self.dense(norms) + self.own_features(inputs))
        inputs["vector_representation"] = vectors
        return inputs
