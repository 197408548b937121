"""Spatial searches, in time proportional to the pairs that they return."""

import numpy as np
from ase.geometry import complete_cell
from matscipy.neighbours import neighbour_list
from scipy.spatial import KDTree

from schnetpack_egen.graphs.edges import Edges, Points

# Distances this close (Å) count as equal. Well above the rounding of an SDF, so symmetric molecules
# get symmetric graphs in any orientation.
TIE = 1e-3


def separated(points: Points) -> np.ndarray:
    """Positions with a fourth coordinate that puts other molecules out of every atom's reach."""
    return np.column_stack([points.positions, points.owner * 1e9])


def pairs_within(points: Points, cutoff: float) -> Edges:
    """Both directions of every pair no further apart than `cutoff`, unsorted."""
    if points.periodic:
        cell, origin = _search_box(points)
        found = neighbour_list(
            "ijS", positions=points.positions - origin, cell=cell, pbc=points.pbc, cutoff=float(cutoff)
        )
        return Edges.between(*found)
    i, j = KDTree(separated(points), balanced_tree=False).query_pairs(cutoff, output_type="ndarray").T
    return Edges.between(np.concatenate([i, j]), np.concatenate([j, i]))


def _search_box(points: Points) -> tuple[np.ndarray, np.ndarray]:
    """The cell and its origin, with the open directions fitted around the atoms."""
    cell = complete_cell(points.cell * points.pbc[:, None])
    along = points.positions @ np.linalg.inv(cell)
    origin = np.where(points.pbc, 0.0, along.min(axis=0) - 1.0) @ cell
    return cell * np.where(points.pbc, 1.0, np.ptp(along, axis=0) + 2.0)[:, None], origin


def pairs_around(tree: KDTree, centres: np.ndarray, radii: np.ndarray) -> Edges:
    """Edges to each centre from all other atoms within its own radius."""
    found = tree.query_ball_point(tree.data[centres], radii)
    edges = Edges.between(np.repeat(centres, [len(near) for near in found]), np.concatenate(found))
    return edges[edges.i != edges.j]
