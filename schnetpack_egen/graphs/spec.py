"""What a graph is, as a value that a model can store, and how to build it."""

from dataclasses import dataclass

import numpy as np

from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs import base
from schnetpack_egen.graphs.edges import Edges, Points
from schnetpack_egen.graphs.fragments import join_fragments
from schnetpack_egen.graphs.power import graph_power

BASES = ("radius", "bonds", "knn", "full")
MAX_POWER = 64
MAX_K = 256
MAX_CUTOFF = 50.0


@dataclass(frozen=True)
class GraphSpec:
    """See `GraphNeighborList` for the meaning of the fields."""

    base: str = "bonds"
    power: int = 1
    k: int = 4
    cutoff: float = 5.0
    join_fragments: bool | None = None
    bonds_from: str = "geometry"

    def __post_init__(self) -> None:
        if self.base not in BASES:
            raise InputError(f"graph base must be one of {', '.join(BASES)}, got {self.base!r}")
        for name, value, limit in (("power", self.power, MAX_POWER), ("k", self.k, MAX_K)):
            if not isinstance(value, int | np.integer) or not 1 <= value <= limit:
                raise InputError(f"graph {name} must be a whole number from 1 to {limit}, got {value!r}")
        if not 0 < self.cutoff <= MAX_CUTOFF:
            raise InputError(f"graph cutoff must be above 0 and at most {MAX_CUTOFF} Å, got {self.cutoff!r}")
        if self.bonds_from not in ("geometry", "file"):
            raise InputError(f"graph bonds_from must be geometry or file, got {self.bonds_from!r}")

    @property
    def joins(self) -> bool:
        # A link would break the radius graph's locality and smoothness, so there it is opt-in.
        return self.base in ("bonds", "knn") if self.join_fragments is None else self.join_fragments

    @property
    def is_plain_radius(self) -> bool:
        """Whether this is SchNetPack's ordinary neighbour list."""
        return self.base == "radius" and self.power == 1 and not self.joins

    @property
    def needs_file_bonds(self) -> bool:
        return self.base == "bonds" and self.bonds_from == "file"

    def signature(self) -> list[int]:
        """Equal for specs that give the same graph. The last entry is the cutoff in mÅ."""
        return [
            BASES.index(self.base),
            1 if self.base == "full" else self.power,
            self.k if self.base == "knn" else 0,
            int(self.joins and self.base != "full"),
            int(self.needs_file_bonds),
            round(1000 * self.cutoff) if self.base == "radius" else 0,
        ]

    def __str__(self) -> str:
        name = {"radius": f"radius {self.cutoff:g} Å", "knn": f"{self.k}-nearest"}.get(self.base, self.base)
        return name if self.power == 1 else f"{name}, power {self.power}"

    def build(self, points: Points, bonds: np.ndarray | None = None) -> Edges:
        """The graph, sorted by receiver. `bonds` has one row (atom, atom, type) per bond of the file."""
        if not len(points):
            raise InputError("the structure has no atoms")
        if not np.isfinite(points.positions).all():
            raise InputError("the positions contain NaN or infinity")
        if points.periodic and np.linalg.matrix_rank(points.cell[points.pbc]) < points.pbc.sum():
            raise InputError("the structure is periodic along a direction that has no cell vector")
        listed = (
            None if bonds is None else Edges.between(bonds[:, 0], bonds[:, 1], None, bonds[:, 2]).symmetric()
        )
        edges = self._base_graph(points, listed)
        if self.joins:
            edges = join_fragments(points, edges)
        if self.base != "full":
            edges = graph_power(edges, len(points), self.power)
        return edges if listed is None else _with_bond_types(edges, listed, len(points))

    def _base_graph(self, points: Points, listed: Edges | None) -> Edges:
        if self.base == "radius":
            return base.radius_graph(points, self.cutoff)
        if self.base == "knn":
            return base.nearest_neighbors(points, self.k)
        if self.base == "full":
            return base.full_graph(points)
        if not self.needs_file_bonds:
            return base.covalent_bonds(points)
        if listed is None or points.periodic:
            raise InputError(
                "this graph takes its bonds from the file, so it needs molecules from SDF or SMILES"
            )
        return listed


def _with_bond_types(edges: Edges, listed: Edges, n_atoms: int) -> Edges:
    types = np.zeros(len(edges), np.uint8)
    _, here, there = np.intersect1d(
        edges.i * n_atoms + edges.j, listed.i * n_atoms + listed.j, return_indices=True
    )
    types[here] = listed.bond_types[there]
    return Edges(edges.i, edges.j, edges.shifts, edges.hops, types)
