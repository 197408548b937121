"""The graph isomorphism network (Xu et al., 2019): bonds alone, no geometry."""

from schnetpack import properties
from torch import Tensor, nn

from schnetpack_egen.nn.embedding import N_EDGE_KINDS, NodeEmbedding, edge_kinds
from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.nn.readout import mlp
from schnetpack_egen.pickling import Storable


class GINBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.kinds = nn.Embedding(N_EDGE_KINDS, width)
        self.own = nn.Linear(width, width)  # keeps an atom apart from its neighbours, as GIN's 1 + ε does
        self.update = mlp(width, width, width)

    def forward(self, features: Tensor, i: Tensor, j: Tensor, kinds: Tensor) -> Tensor:
        messages = nn.functional.silu(features.index_select(0, j) + self.kinds(kinds))
        return features + self.update(self.own(features) + sum_by(messages, i, features.shape[0]))


class GIN(Storable):
    """As strong as the 1-WL test. Beside a 3D model, it shows whether geometry helps on a data set."""

    uses_geometry = False

    def __init__(
        self, n_atom_basis: int = 128, n_interactions: int = 5, rdkit_features: bool = False
    ) -> None:
        super().__init__()
        self.n_atom_basis, self.n_interactions, self.rdkit_features = (
            n_atom_basis,
            n_interactions,
            rdkit_features,
        )
        self.embedding = NodeEmbedding(n_atom_basis, rdkit_features)
        self.blocks = nn.ModuleList(GINBlock(n_atom_basis) for _ in range(n_interactions))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        features, kinds = self.embedding(inputs), edge_kinds(inputs, self.rdkit_features)
        for block in self.blocks:
            features = block(features, inputs[properties.idx_i], inputs[properties.idx_j], kinds)
        inputs["scalar_representation"] = features
        return inputs
