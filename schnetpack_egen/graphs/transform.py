"""The graph as a SchNetPack transform."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from schnetpack import properties
from schnetpack.transform import Transform

from schnetpack_egen import restore
from schnetpack_egen.graphs.edges import Points
from schnetpack_egen.graphs.spec import GraphSpec
from schnetpack_egen.schema import fields
from schnetpack_egen.schema.card import FORMAT


class GraphNeighborList(Transform):
    """A neighbour list from a base graph or one of its powers, with hop counts.

    Args:
        base: `bonds`, `knn`, `radius` or `full`.
        power: join atoms at most this many hops apart in the base graph.
        k: neighbours per atom for `knn`; ties are all kept and the graph is made symmetric.
        cutoff: radius in Å for `radius`.
        join_fragments: link fragments by their shortest links. By default on for `bonds` and `knn`.
        bonds_from: `geometry` (covalent radii), or `file`, which reads the input's `_bonds`: one row
            of (atom, atom, type) per bond.
    """

    is_preprocessor: bool = True
    is_postprocessor: bool = False

    def __init__(
        self,
        base: str = "bonds",
        power: int = 1,
        k: int = 4,
        cutoff: float = 5.0,
        join_fragments: bool | None = None,
        bonds_from: str = "geometry",
    ) -> None:
        super().__init__()
        self.spec = GraphSpec(base, power, k, cutoff, join_fragments, bonds_from)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("GraphNeighborList", FORMAT, asdict(self.spec), {}, self.training)

    def extra_repr(self) -> str:
        return str(self.spec)

    def forward(self, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        positions = inputs[properties.R]
        points = Points(
            inputs[properties.Z].cpu().numpy(),
            positions.detach().cpu().double().numpy(),
            np.zeros(len(positions), int),
            inputs[properties.cell].detach().cpu().double().numpy().reshape(3, 3),
            inputs[properties.pbc].cpu().numpy().reshape(3).astype(bool),
        )
        bonds = inputs["_bonds"].cpu().long().numpy() if "_bonds" in inputs else None
        edges = self.spec.build(points, bonds)
        indices = {
            properties.idx_i: edges.i,
            properties.idx_j: edges.j,
            fields.graph: [self.spec.signature()],
        }
        # The host's skin lists filter indices only, so a plain radius list gets no other per-edge entry.
        if not self.spec.is_plain_radius:
            indices[fields.hops] = edges.hops
        if bonds is not None:
            indices[fields.bond_types] = edges.bond_types
        for key, values in indices.items():
            inputs[key] = torch.as_tensor(values, dtype=torch.long, device=positions.device)
        inputs[properties.offsets] = torch.from_numpy(edges.shifts @ points.cell).to(positions)
        return inputs
