"""Graphs that follow a moving structure."""

import warnings
from dataclasses import replace

import numpy as np
from ase.geometry import complete_cell

from schnetpack_egen.graphs.base import bond_limits, covalent_bonds, radius_graph
from schnetpack_egen.graphs.edges import Edges, Points
from schnetpack_egen.graphs.spec import GraphSpec


class TopologyWarning(UserWarning):
    """The structure no longer has the graph that its energy is computed on."""


def _displacements(old: Points, new: Points) -> tuple[np.ndarray, np.ndarray, float]:
    """How atoms moved apart from the cell's deformation and from being wrapped into it.

    Returns the moves, the whole cell vectors that each atom jumped, and the least factor by which the
    deformation can have scaled a length.
    """
    jumps = np.zeros((len(new), 3), np.int32)
    if not new.periodic:
        return new.positions - old.positions, jumps, 1.0
    old_cell, new_cell = (complete_cell(points.cell * points.pbc[:, None]) for points in (old, new))
    deformation = np.linalg.solve(old_cell, new_cell)
    moves = new.positions - old.positions @ deformation
    jumps[:] = np.rint(moves @ np.linalg.inv(new_cell)) * new.pbc
    return moves - jumps @ new_cell, jumps, float(np.linalg.svd(deformation, compute_uv=False).min())


def _after_jumps(edges: Edges, jumps: np.ndarray) -> Edges:
    return replace(edges, shifts=edges.shifts + jumps[edges.i] - jumps[edges.j]) if jumps.any() else edges


class SkinList:
    """The radius graph, picked from a longer list that is rebuilt only when it could miss a pair."""

    topology_changed = False

    def __init__(self, cutoff: float, skin: float) -> None:
        self.cutoff, self.skin = cutoff, skin
        self.n_builds = 0
        self._built: tuple[Points, Edges] | None = None

    def edges(self, points: Points) -> Edges:
        return self.edges_and_vectors(points)[0]

    def edges_and_vectors(self, points: Points) -> tuple[Edges, np.ndarray]:
        candidates = None
        if self._built is not None:
            moves, jumps, shrink = _displacements(self._built[0], points)
            if shrink * (self.cutoff + self.skin) - 2 * np.linalg.norm(moves, axis=1).max() >= self.cutoff:
                candidates = _after_jumps(self._built[1], jumps)
        if candidates is None:
            candidates = radius_graph(points, self.cutoff + self.skin)
            self._built = points, candidates
            self.n_builds += 1
        vectors = points.vectors(candidates)
        inside = np.flatnonzero(np.einsum("ex,ex->e", vectors, vectors) < self.cutoff**2)
        return candidates[inside], vectors.take(inside, axis=0)


class HeldTopology:
    """The first structure's graph, kept so that the energy stays smooth along a trajectory."""

    # Bonds vibrate past the length that defines them, so only a clear break or a clear new bond counts.
    BROKEN, FORMED = 1.15, 0.9

    def __init__(self, spec: GraphSpec) -> None:
        self.spec = spec
        self.n_builds = 0
        self.topology_changed = False
        self._warned = False
        self._last: tuple[Points, Edges] | None = None

    def edges(self, points: Points) -> Edges:
        if self._last is None:
            edges = self.spec.build(points)
            self._were_bonds = self._stretch(points, edges) < 1
            self.n_builds += 1
        else:
            edges = _after_jumps(self._last[1], _displacements(self._last[0], points)[1])
            self.topology_changed = self._differs(points, edges)
        self._last = points, edges
        if self.topology_changed and not self._warned:
            self._warned = True
            warnings.warn(
                f"The structure has left the graph '{self.spec}' that it started with. The old graph stays in "
                "use, so that the energy is smooth; calc.reset() takes the graph of the current structure.",
                TopologyWarning,
                stacklevel=2,
            )
        return edges

    def edges_and_vectors(self, points: Points) -> tuple[Edges, np.ndarray]:
        edges = self.edges(points)
        return edges, points.vectors(edges)

    @staticmethod
    def _stretch(points: Points, edges: Edges) -> np.ndarray:
        return points.lengths(edges) / bond_limits(points.numbers[edges.i], points.numbers[edges.j])

    def _differs(self, points: Points, edges: Edges) -> bool:
        held = edges[edges.hops == 1]
        if self.spec.base == "bonds":
            if (self._stretch(points, edges)[self._were_bonds] > self.BROKEN).any():
                return True
            bonds = covalent_bonds(points)
            return len(Edges.join([held, bonds[self._stretch(points, bonds) < self.FORMED]]).unique()) > len(
                held
            )
        now = replace(self.spec, power=1).build(points)
        return not len(now) == len(held) == len(Edges.join([held, now]).unique())
