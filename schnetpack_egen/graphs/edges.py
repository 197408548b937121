"""The two containers that graph code passes around."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from ase import Atoms
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


@dataclass(frozen=True)
class Points:
    """One periodic cell, or any number of free molecules told apart by `owner`.

    Handling many molecules in one call is what makes preparing a data set fast.
    """

    numbers: np.ndarray
    positions: np.ndarray
    owner: np.ndarray
    cell: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))
    pbc: np.ndarray = field(default_factory=lambda: np.zeros(3, bool))

    @classmethod
    def from_atoms(cls, atoms: Atoms) -> Points:
        return cls(atoms.numbers, atoms.positions, np.zeros(len(atoms), int), atoms.cell.array, atoms.pbc)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def periodic(self) -> bool:
        return bool(self.pbc.any())

    def vectors(self, edges: Edges) -> np.ndarray:
        """From each receiver to its sender."""
        vectors = self.positions.take(edges.j, axis=0) - self.positions.take(edges.i, axis=0)
        if self.periodic:
            vectors += edges.shifts @ self.cell
        return vectors

    def lengths(self, edges: Edges) -> np.ndarray:
        vectors = self.vectors(edges)
        return np.sqrt(np.einsum("ex,ex->e", vectors, vectors))


@dataclass(frozen=True)
class Edges:
    """Directed edges: atom `i` receives from the image of atom `j` that lies `shifts` cells away."""

    i: np.ndarray
    j: np.ndarray
    shifts: np.ndarray
    hops: np.ndarray
    bond_types: np.ndarray

    @classmethod
    def between(
        cls,
        i: np.ndarray,
        j: np.ndarray,
        shifts: np.ndarray | None = None,
        bond_types: np.ndarray | None = None,
        hops: int = 1,
    ) -> Edges:
        return cls(
            np.asarray(i, np.int64),
            np.asarray(j, np.int64),
            np.zeros((len(i), 3), np.int32) if shifts is None else np.asarray(shifts, np.int32),
            np.full(len(i), hops, np.uint8),
            np.zeros(len(i), np.uint8) if bond_types is None else np.asarray(bond_types, np.uint8),
        )

    @classmethod
    def join(cls, parts: Sequence[Edges]) -> Edges:
        return cls(
            *(np.concatenate(column) for column in zip(*(vars(p).values() for p in parts), strict=True))
        )

    def __len__(self) -> int:
        return len(self.i)

    def __getitem__(self, chosen: np.ndarray) -> Edges:
        rows = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Edges(*(column.take(rows, axis=0) for column in vars(self).values()))

    def unique(self) -> Edges:
        """Sort by receiver. Of repeated edges, the one listed first is kept."""
        if not len(self):
            return self
        columns = [self.i, self.j]
        if self.shifts.any():
            columns += list((self.shifts - self.shifts.min(axis=0)).T)
        codes = np.ravel_multi_index(columns, [int(column.max()) + 1 for column in columns])
        return self[np.unique(codes, return_index=True)[1]]

    def symmetric(self) -> Edges:
        reverse = Edges(self.j, self.i, -self.shifts, self.hops, self.bond_types)
        return Edges.join([self, reverse]).unique()

    def adjacency(self, n_atoms: int) -> coo_array:
        return coo_array((np.ones(len(self), bool), (self.i, self.j)), shape=(n_atoms, n_atoms))

    def components(self, n_atoms: int) -> np.ndarray:
        return connected_components(self.adjacency(n_atoms), directed=False)[1]


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate `arange(start, start + count)` for each start and count."""
    ends = np.cumsum(counts)
    return np.repeat(starts - (ends - counts), counts) + np.arange(ends[-1] if len(ends) else 0)
