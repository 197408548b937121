"""What a graph lets a network see of one structure."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import shortest_path

from schnetpack_egen.graphs.base import radius_graph
from schnetpack_egen.graphs.edges import Edges, Points
from schnetpack_egen.graphs.rigidity import MAX_RIGIDITY_NODES, is_globally_rigid
from schnetpack_egen.graphs.spec import GraphSpec

MAX_DEPTH_ATOMS = 3000


@dataclass
class Diagnosis:
    """None stands for what does not apply (cells, disconnected graphs) or is past its size limit."""

    atoms: int
    edges_per_atom: float
    radius_edges_per_atom: float  # on the usual 5 Å graph
    connected: bool
    globally_rigid: bool | None = None
    rigid_from_power: int | None = None  # the smallest power of the base graph
    depth_to_span: int | None = None  # blocks until some atom has seen all others
    diameter: int | None = None  # blocks until every atom has


def diagnose(spec: GraphSpec, points: Points, bonds: np.ndarray | None = None) -> Diagnosis:
    edges, n_atoms = spec.build(points, bonds), len(points)
    connected = not edges.components(n_atoms).any()
    result = Diagnosis(n_atoms, len(edges) / n_atoms, len(radius_graph(points, 5.0)) / n_atoms, connected)
    if points.periodic:
        return result
    if not connected:
        return replace(result, globally_rigid=False)
    if n_atoms <= MAX_DEPTH_ATOMS:
        farthest = shortest_path(edges.adjacency(n_atoms).tocsr(), unweighted=True).max(axis=1)
        result.depth_to_span, result.diameter = int(farthest.min()), int(farthest.max())
    if n_atoms <= MAX_RIGIDITY_NODES:
        # In 3D the fourth power of any connected graph is globally rigid.
        result.rigid_from_power = next(
            (
                power
                for power in (1, 2, 3)
                if _is_rigid(replace(spec, power=power).build(points, bonds), n_atoms)
            ),
            4,
        )
        result.globally_rigid = spec.power >= result.rigid_from_power
    return result


def _is_rigid(edges: Edges, n_atoms: int) -> bool:
    return is_globally_rigid(n_atoms, np.column_stack([edges.i, edges.j]))
