"""Which structures are one compound. A name does not tell, but which atoms are bonded does."""

import hashlib
from functools import cached_property

import numpy as np
from rdkit import Chem
from scipy.spatial.distance import pdist

from schnetpack_egen.graphs.base import bond_limits, covalent_bonds
from schnetpack_egen.graphs.edges import Points

IONS = (3, 11, 19, 37, 55, 20, 38, 56)  # whose contacts change from one conformer to the next
MAX_CANONICAL_ATOMS = 1000  # RDKit's recursion overflows the stack on a much longer chain
BROKEN = 1.15  # times the longest bond; nearer than this, a bond may be just over the limit in one conformer


class Skeleton:
    """The elements of a structure and its bonds, as the geometry shows them, so alike in every file format."""

    def __init__(self, points: Points) -> None:
        self.points = points

    @cached_property
    def bonds(self) -> np.ndarray:
        """Rows of two atoms, the lower first."""
        numbers = self.points.numbers
        if len(numbers) > 200:
            edges = covalent_bonds(self.points)
            return np.column_stack([edges.i, edges.j])[edges.i < edges.j]
        i, j = np.triu_indices(len(numbers), 1)
        return np.column_stack([i, j])[pdist(self.points.positions) < bond_limits(numbers[i], numbers[j])]

    @cached_property
    def _covalent(self) -> np.ndarray:
        return self.bonds[~np.isin(self.points.numbers, IONS)[self.bonds].any(axis=1)]

    @cached_property
    def key(self) -> str:
        """Equal for conformers and stereoisomers in any order of atoms. A cell equals only its own copy."""
        if self.points.periodic:
            return geometry_key(self.points)
        if len(self.points) > MAX_CANONICAL_ATOMS:
            return _hash(self.points.numbers.astype(int).tobytes() + self._covalent.tobytes())
        mol = Chem.RWMol()
        for number in self.points.numbers.tolist():
            mol.AddAtom(Chem.Atom(number))
        for first, second in self._covalent.tolist():
            mol.AddBond(first, second, Chem.BondType.SINGLE)
        return _hash(Chem.MolToSmiles(mol).encode())

    def is_conformer_of(self, other: "Skeleton") -> bool:
        if not np.array_equal(np.bincount(self.points.numbers), np.bincount(other.points.numbers)):
            return False
        if self.points.periodic or other.points.periodic:
            return self.points.periodic == other.points.periodic
        in_same_order = np.array_equal(self.points.numbers, other.points.numbers)
        return (in_same_order and self.keeps(other) and other.keeps(self)) or self.key == other.key

    def keeps(self, other: "Skeleton") -> bool:
        """Whether every bond of `other` is there, with the atoms in the same order."""
        (i, j), numbers, positions = other._covalent.T, self.points.numbers, self.points.positions
        lengths = np.linalg.norm(positions[i] - positions[j], axis=1)
        return bool((lengths < BROKEN * bond_limits(numbers[i], numbers[j])).all())


def geometry_key(points: Points) -> str:
    """Equal for a frame and its copy in another file."""
    places = np.rint(np.vstack([points.positions, points.cell]) * 1e4).astype(int)
    return _hash(points.numbers.astype(int).tobytes() + places.tobytes())


def _hash(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()
