"""Powers of a graph, through periodic images too."""

import numpy as np

from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.edges import Edges, ranges

MAX_WALKS = 100_000_000  # about 8 GB while they are sorted


def graph_power(base: Edges, n_atoms: int, power: int) -> Edges:
    """Join atoms at most `power` hops apart. `base` must be sorted by receiver."""
    degrees = np.bincount(base.i, minlength=n_atoms)
    starts = np.cumsum(degrees) - degrees
    edges = frontier = base
    for hops in range(2, power + 1):
        counts = degrees[frontier.j]
        if counts.sum() > MAX_WALKS:
            raise InputError(
                f"power {power} of this graph is too dense; choose a lower power or a sparser base"
            )
        first, last = np.repeat(np.arange(len(frontier)), counts), ranges(starts[frontier.j], counts)
        walks = Edges.between(
            frontier.i[first], base.j[last], frontier.shifts[first] + base.shifts[last], hops=hops
        )
        edges = Edges.join([edges, walks[(walks.i != walks.j) | walks.shifts.any(axis=1)]]).unique()
        frontier = edges[edges.hops == hops]
    return edges
