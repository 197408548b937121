"""Node and edge features, shared by the representations."""

from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from schnetpack import properties
from torch import Tensor, nn

from schnetpack_egen.nn.conditions import ConditionEmbedding
from schnetpack_egen.pickling import Storable
from schnetpack_egen.schema import fields

N_EDGE_KINDS = fields.MAX_HOPS * fields.N_BOND_TYPES


class EdgeInputs(NamedTuple):
    """What every block needs to know about the edges."""

    i: Tensor
    j: Tensor
    vectors: Tensor  # x_i - x_j
    lengths: Tensor
    radial: Tensor
    envelope: Tensor
    kinds: Tensor  # hop count and bond type as one index


def edge_kinds(inputs: dict[str, Tensor], with_bond_types: bool) -> Tensor:
    """On the host's lists, which have no hop counts, every edge is one hop."""
    kinds = torch.zeros_like(inputs[properties.idx_i], dtype=torch.long)
    if fields.hops in inputs:
        kinds = inputs[fields.hops].clamp(1, fields.MAX_HOPS) - 1
    if with_bond_types:
        kinds = kinds + fields.MAX_HOPS * inputs[fields.bond_types].clamp(0, fields.N_BOND_TYPES - 1)
    return kinds


class NoEnvelope(Storable):
    """Stands in for a cutoff function on graphs whose edges all count, however long."""

    cutoff: Tensor

    def __init__(self, reach: float = float("inf")) -> None:
        super().__init__()
        self.reach = reach
        self.register_buffer("cutoff", torch.tensor([reach]))

    def forward(self, lengths: Tensor) -> Tensor:
        return torch.ones_like(lengths)


class AtomFeatureEmbedding(Storable):
    """Embeds the categorical atom features. Also fits the host's `electronic_embeddings` slot."""

    starts: Tensor

    def __init__(self, n_out: int) -> None:
        super().__init__()
        self.n_out = n_out
        self.table = nn.Parameter(torch.zeros(sum(fields.ATOM_FEATURE_SIZES), n_out))
        self.register_buffer("starts", torch.tensor([0, *accumulate(fields.ATOM_FEATURE_SIZES[:-1])]))

    def forward(self, embedded: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        if fields.atom_features not in inputs:
            raise ValueError("this model needs RDKit atom features, so its input must be SDF or SMILES")
        chosen = inputs[fields.atom_features] + self.starts
        return self.table.new_zeros(chosen.shape[0], self.table.shape[0]).scatter(1, chosen, 1.0) @ self.table


class NodeEmbedding(nn.Module):
    """A linear function of the element and, optionally, the atom features and the conditions."""

    def __init__(self, n_out: int, rdkit_features: bool, mean: float = 0.0, std: float = 1.0) -> None:
        super().__init__()
        self.elements = nn.Parameter(mean + std * torch.randn(fields.N_ELEMENTS, n_out))
        self.features = AtomFeatureEmbedding(n_out) if rdkit_features else None
        self.conditions: ConditionEmbedding | None = None  # the data decides, so calibration adds it

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if (
            self.conditions is None
            and (table := state.get(f"{prefix}conditions.condition_table")) is not None
        ):
            self.conditions = ConditionEmbedding(*table.shape)
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        embedded = self.elements.index_select(0, inputs[properties.Z])
        if self.features is not None:
            embedded = embedded + self.features(embedded, inputs)
        if self.conditions is not None:
            embedded = embedded + self.conditions(embedded, inputs)
        return embedded


class EdgeEmbedding(nn.Module):
    """A linear function of the two elements, the hop count and the bond type."""

    def __init__(self, n_out: int, mean: float, std: float) -> None:
        super().__init__()
        self.receiver = nn.Parameter(std * torch.randn(fields.N_ELEMENTS, n_out))
        self.sender = nn.Parameter(std * torch.randn(fields.N_ELEMENTS, n_out))
        self.kind = nn.Parameter(mean + std * torch.randn(N_EDGE_KINDS, n_out))

    def forward(self, numbers: Tensor, edges: EdgeInputs) -> Tensor:
        return (
            self.receiver.index_select(0, numbers[edges.i])
            + self.sender.index_select(0, numbers[edges.j])
            + self.kind.index_select(0, edges.kinds)
        )


class SparseRepresentation(Storable):
    """The arguments and edge inputs that the message-passing representations have in common."""

    if TYPE_CHECKING:
        radial_basis: Any

    def __init__(
        self,
        n_atom_basis: int,
        n_interactions: int,
        radial_basis: nn.Module,
        cutoff_fn: nn.Module | None,
        rdkit_features: bool,
    ) -> None:
        super().__init__()
        if n_atom_basis < 1 or n_interactions < 1:
            raise ValueError("n_atom_basis and n_interactions must be at least 1")
        self.n_atom_basis = n_atom_basis
        self.n_interactions = n_interactions
        self.radial_basis = radial_basis
        self.cutoff_fn = NoEnvelope() if cutoff_fn is None else cutoff_fn
        self.rdkit_features = rdkit_features
        self.cutoff = self.cutoff_fn.cutoff  # spkdeploy reads it here

    def edge_inputs(self, inputs: dict[str, Tensor]) -> EdgeInputs:
        i, j = inputs[properties.idx_i].long(), inputs[properties.idx_j].long()
        vectors = -inputs[properties.Rij]
        lengths = torch.sqrt((vectors * vectors).sum(1))
        kinds, scaled = edge_kinds(inputs, self.rdkit_features), lengths
        if hasattr(self.radial_basis, "radii"):
            radii = self.radial_basis.radii[inputs[properties.Z]]
            scaled = lengths / (radii[i] + radii[j])
        return EdgeInputs(i, j, vectors, lengths, self.radial_basis(scaled), self.cutoff_fn(lengths), kinds)
