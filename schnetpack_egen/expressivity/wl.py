"""Weisfeiler-Leman refinement, which bounds what each kind of network can tell apart.

Each test returns whether it separates the pair. Colours are numbers from a palette that both shapes share.
"""

from collections import Counter
from collections.abc import Hashable

import numpy as np
from scipy.sparse.csgraph import shortest_path

from schnetpack_egen.expressivity.pairs import Pair, Shape

TOLERANCE = 1e-9


class _Palette(dict[Hashable, int]):
    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return self[key]


def _classes(arrays: list[np.ndarray], tolerance: float) -> list[np.ndarray]:
    """Number the values from 1, so that those within `tolerance` share a number. Rounding would split some."""
    values = np.sort(np.concatenate([array.ravel() for array in arrays]))
    starts = values[np.diff(values, prepend=-np.inf) > tolerance]
    return [np.searchsorted(starts, array, "right") for array in arrays]


def _edge_colours(pair: Pair, distances: bool, tolerance: float) -> list[np.ndarray]:
    """A matrix per shape that is 0 where there is no edge."""
    lengths = _classes([shape.distances() * distances for shape in pair], tolerance)
    return [
        length * _hops(shape).astype(bool) * 256 + _hops(shape)
        for shape, length in zip(pair, lengths, strict=True)
    ]


def _hops(shape: Shape) -> np.ndarray:
    hops = np.zeros((len(shape), len(shape)), np.int64)
    hops[shape.edges.i, shape.edges.j] = shape.edges.hops
    return hops


def one_wl(
    pair: Pair,
    rounds: int | None = None,
    distances: bool = False,
    centroid: bool = False,
    tolerance: float = TOLERANCE,
) -> bool:
    """1-WL for `rounds` rounds, or until stable. Edges can carry their lengths, and atoms their distance
    from the centroid."""
    edges, palette = _edge_colours(pair, distances, tolerance), _Palette()
    radii = [
        centroid * np.linalg.norm(shape.positions - shape.positions.mean(axis=0), axis=1) for shape in pair
    ]
    colours = [
        [palette[start] for start in zip(shape.numbers, radius, strict=True)]
        for shape, radius in zip(pair, _classes(radii, tolerance), strict=True)
    ]
    for _ in range(sum(map(len, pair)) if rounds is None else rounds):
        colours = [
            [
                palette[own[i], tuple(sorted((row[j], own[j]) for j in np.flatnonzero(row)))]
                for i, row in enumerate(matrix)
            ]
            for own, matrix in zip(colours, edges, strict=True)
        ]
    return Counter(colours[0]) != Counter(colours[1])


def _refine_pairs(matrices: list[np.ndarray], rounds: int | None) -> list[bytes]:
    """2-FWL on matrices of pair colours. Returns each one's final multiset of colours."""
    done, n_colours = 0, -1
    while True:
        known = np.unique(np.concatenate([matrix.ravel() for matrix in matrices]))
        matrices = [np.searchsorted(known, matrix) for matrix in matrices]
        if done == rounds or len(known) == n_colours:
            return [np.sort(matrix, axis=None).tobytes() for matrix in matrices]
        done, n_colours, palette = done + 1, len(known), _Palette()
        for place, matrix in enumerate(matrices):
            # For the pair (i, j): the multiset over k of the colours of (i, k) and (k, j) together.
            walks = np.sort(matrix[:, None] * n_colours + matrix.T, axis=2)
            keys = np.concatenate([matrix[:, :, None], walks], axis=2).reshape(matrix.size, -1)
            matrices[place] = np.array([palette[hash(key.tobytes())] for key in keys]).reshape(matrix.shape)


def two_fwl(
    pair: Pair, rounds: int | None = None, distances: bool = False, tolerance: float = TOLERANCE
) -> bool:
    """2-FWL, which is as strong as 3-WL."""
    edges = _edge_colours(pair, distances, tolerance)
    first, second = _refine_pairs(
        [m - np.diag(shape.numbers) for shape, m in zip(pair, edges, strict=True)], rounds
    )
    return first != second


def neighborhood_wl(pair: Pair, rounds: int, tolerance: float = TOLERANCE) -> bool:
    """The bound for networks that pass vectors: after `rounds` blocks an atom knows the shape of everything
    within that many hops, and no more. 2-FWL on all distances compares those shapes."""
    balls = []
    for shape, lengths in zip(pair, _classes([shape.distances() for shape in pair], tolerance), strict=True):
        hops = _hops(shape)
        for depth in shortest_path(hops, unweighted=True):
            seen = depth <= rounds
            walked = hops * (np.minimum.outer(depth, depth) < rounds)
            colours = lengths * 256 + walked
            np.fill_diagonal(colours, -2 * shape.numbers - (depth == 0))
            balls.append(colours[np.ix_(seen, seen)])
    shapes = _refine_pairs(balls, rounds=3)  # three rounds fix a cloud of points in 3D
    return Counter(shapes[: len(pair[0])]) != Counter(shapes[len(pair[0]) :])
