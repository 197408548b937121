"""The base graphs. Each is symmetric and sorted by receiver."""

import numpy as np
from ase.data import covalent_radii
from scipy.spatial import KDTree

from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.edges import Edges, Points, ranges
from schnetpack_egen.graphs.search import TIE, pairs_around, pairs_within, separated

BOND_TOLERANCE = 1.2
# The tabulated radius puts the limit for H-H at 0.744 Å, below many computed lengths of H2.
LONGEST_HH_BOND = 0.9
MAX_FULL_GRAPH_ATOMS = 2000


def bond_limits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The longest distance at which two elements count as bonded."""
    return np.maximum(BOND_TOLERANCE * (covalent_radii[first] + covalent_radii[second]), LONGEST_HH_BOND)


def covalent_bonds(points: Points) -> Edges:
    pairs = pairs_within(points, bond_limits(points.numbers, points.numbers).max())
    return pairs[
        points.lengths(pairs) < bond_limits(points.numbers[pairs.i], points.numbers[pairs.j])
    ].unique()


def radius_graph(points: Points, cutoff: float) -> Edges:
    return pairs_within(points, cutoff).unique()


def full_graph(points: Points) -> Edges:
    if points.periodic:
        raise InputError("a periodic cell has no full graph; use the radius graph")
    sizes = np.bincount(points.owner)
    if sizes.max() > MAX_FULL_GRAPH_ATOMS:
        raise InputError(f"the full graph is limited to {MAX_FULL_GRAPH_ATOMS} atoms, got {sizes.max()}")
    counts = sizes[points.owner]
    starts = (np.cumsum(sizes) - sizes)[points.owner]
    edges = Edges.between(np.repeat(np.arange(len(points)), counts), ranges(starts, counts))
    return edges[edges.i != edges.j]


def nearest_neighbors(points: Points, k: int) -> Edges:
    """Each atom's `k` nearest atoms and all tied with the last of them."""
    if points.periodic:
        return _periodic_nearest(points, k).symmetric()
    tree = KDTree(separated(points))
    distances = tree.query(tree.data, k + 1)[0]
    atoms = np.arange(len(points))
    last = np.minimum(k, np.bincount(points.owner)[points.owner] - 1)
    return pairs_around(tree, atoms, distances[atoms, last] + TIE).symmetric()


def _periodic_nearest(points: Points, k: int) -> Edges:
    reach = 3.0
    while True:
        pairs = pairs_within(points, reach + TIE)
        lengths = points.lengths(pairs)
        if np.bincount(pairs.i[lengths <= reach], minlength=len(points)).min() >= k:
            break
        reach *= 1.4
    order = np.lexsort((lengths, pairs.i))
    kth = lengths[order][np.searchsorted(pairs.i[order], np.arange(len(points))) + k - 1]
    return pairs[lengths <= kth[pairs.i] + TIE]
