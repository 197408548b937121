"""Find the atoms whose hydrogens a structure leaves out."""

import numpy as np
from ase.data import covalent_radii

from schnetpack_egen.data.chemistry import NON_METALS
from schnetpack_egen.data.identity import Skeleton
from schnetpack_egen.data.records import Record
from schnetpack_egen.graphs.base import bond_limits

# Bond lengths as shares of the sum of covalent radii
TRIPLE, SINGLE = 0.87, 0.96


def atoms_lacking_hydrogens(record: Record, skeleton: Skeleton, unpaired: int) -> list[int]:
    """`unpaired` is how many open valences the charge and the multiplicity account for.

    Bond orders decide where the file has them. Otherwise the geometry does, and since it cannot tell one
    missing hydrogen from a radical, it takes two.
    """
    if record.pbc.any() or record.short_of_hydrogens == []:
        return []
    if record.short_of_hydrogens and 1 not in record.numbers:
        return record.short_of_hydrogens
    if record.short_of_hydrogens and record.has_bond_orders and not unpaired:
        return record.short_of_hydrogens
    missing = _open_valences(skeleton)
    if record.short_of_hydrogens:
        return [atom for atom in record.short_of_hydrogens if missing[atom] and missing.sum() > unpaired]
    return np.flatnonzero(missing).tolist() if missing.sum() > max(1, unpaired) else []


def _open_valences(skeleton: Skeleton) -> np.ndarray:
    """At least how many bonds each carbon, nitrogen and oxygen lacks for its bond lengths and angles."""
    numbers, positions = skeleton.points.numbers, skeleton.points.positions
    missing = np.zeros(len(numbers), int)
    if (numbers > 1).sum() < 2:
        return missing
    i, j = np.vstack([skeleton.bonds, skeleton.bonds[:, ::-1]]).T
    vectors = positions[j] - positions[i]
    lengths = np.linalg.norm(vectors, axis=1)
    stretch = lengths / (covalent_radii[numbers[i]] + covalent_radii[numbers[j]])
    degree, shortest, pull = (
        np.bincount(i, minlength=len(numbers)),
        np.full(len(numbers), np.inf),
        0 * positions,
    )
    np.minimum.at(shortest, i, stretch)
    np.add.at(pull, i, vectors / lengths[:, None])
    # Zero in a line or a plane, and about 1 where a corner of a triangle or a tetrahedron is empty
    lopsided = np.linalg.norm(pull, axis=1) > 0.85
    carbons, nitrogens = (np.bincount(i, numbers[j] == z, len(numbers)) for z in (6, 7))
    is_single, is_carbon = shortest > SINGLE, numbers == 6
    missing += (is_carbon & (degree == 1) & (shortest > TRIPLE)) * (2 + is_single)
    # A carbon between two nitrogens may be a stable carbene.
    missing += (is_carbon & (degree == 2) & lopsided & (shortest > TRIPLE) & (nitrogens < 2)) * (
        1 + is_single
    )
    missing += is_carbon & (degree == 3) & lopsided & is_single & (carbons > 0)
    missing += ((degree == 1) & (carbons == 1) & is_single) * np.select([numbers == 7, numbers == 8], [2, 1])
    # A metal takes the place of a hydrogen, also from further away than a covalent bond.
    suspects = np.flatnonzero(missing)
    for metal in np.flatnonzero(~np.isin(numbers, NON_METALS)) if len(suspects) else ():
        distances = np.linalg.norm(positions[suspects] - positions[metal], axis=1)
        missing[suspects[distances < 1.2 * bond_limits(numbers[suspects], numbers[metal])]] = 0
    return missing
