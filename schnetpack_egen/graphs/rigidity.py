"""Generic global rigidity: whether the edge lengths fix the shape of almost every placement of a graph.

The test is that of Gortler, Healy and Thurston: at a random placement, a random equilibrium stress has a
matrix of rank n - d - 1. It is done modulo a prime, so no rank depends on a tolerance.
"""

import numpy as np
from numpy.typing import ArrayLike

from schnetpack_egen.errors import InputError

PRIME = 2**31 - 1  # a product of two residues fits into int64
MAX_RIGIDITY_NODES = 300


def is_globally_rigid(n_nodes: int, pairs: ArrayLike, dimension: int = 3, seed: int = 0) -> bool:
    """`pairs` lists the edges as node numbers from 0, in either or both directions."""
    if n_nodes > MAX_RIGIDITY_NODES:
        raise InputError(f"the rigidity test is limited to {MAX_RIGIDITY_NODES} nodes, got {n_nodes}")
    edges = np.unique(np.sort(np.asarray(pairs, int).reshape(-1, 2), axis=1), axis=0)
    if len(edges) and not 0 <= edges.min() <= edges.max() < n_nodes:
        raise InputError(f"nodes must be numbered from 0 to {n_nodes - 1}")
    i, j = edges[edges[:, 0] != edges[:, 1]].T
    if len(i) == n_nodes * (n_nodes - 1) // 2:
        return True
    if n_nodes <= dimension + 1 or np.bincount([*i, *j], minlength=n_nodes).min() <= dimension:
        return False  # a node with so few edges can be mirrored through its neighbours

    rng = np.random.default_rng(seed)
    places = rng.integers(PRIME, size=(n_nodes, dimension))
    balance = np.zeros((n_nodes, dimension, len(i)), np.int64)
    balance[i, :, np.arange(len(i))] = (places[i] - places[j]) % PRIME
    balance[j, :, np.arange(len(i))] = (places[j] - places[i]) % PRIME
    echelon, pivots = _echelon(balance.reshape(-1, len(i)))
    if len(pivots) < dimension * n_nodes - dimension * (dimension + 1) // 2:
        return False  # not even locally rigid

    stress = rng.integers(PRIME, size=len(i))
    for row, pivot in reversed(list(enumerate(pivots))):
        stress[pivot] = -(echelon[row, pivot + 1 :] * stress[pivot + 1 :] % PRIME).sum() % PRIME
    matrix = np.zeros((n_nodes, n_nodes), np.int64)
    matrix[i, j] = matrix[j, i] = stress
    np.fill_diagonal(matrix, -matrix.sum(axis=1) % PRIME)
    return len(_echelon(matrix)[1]) == n_nodes - dimension - 1


def _echelon(matrix: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Row echelon form modulo the prime, in place and with leading ones, and the columns of those ones."""
    pivots: list[int] = []
    for column in range(matrix.shape[1]):
        top = len(pivots)
        rows = top + np.flatnonzero(matrix[top:, column])
        if len(rows):
            matrix[[top, rows[0]]] = matrix[[rows[0], top]]
            matrix[top] = matrix[top] * pow(int(matrix[top, column]), -1, PRIME) % PRIME
            below = rows[1:]
            matrix[below, column:] = (
                matrix[below, column:] - np.outer(matrix[below, column], matrix[top, column:])
            ) % PRIME
            pivots.append(column)
    return matrix, pivots
