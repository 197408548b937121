"""From RDKit's raw embedding to a geometry that can be used, and the check that it can."""

from itertools import combinations, pairwise

import numpy as np
from ase import units
from ase.data import covalent_radii
from rdkit import Chem
from rdkit.Chem import rdForceFieldHelpers

from schnetpack_egen.data.chemistry import atomic_numbers

# Without these, RDKit puts the fluorines of SF6 on top of each other.
POLYHEDRA = {5: Chem.ChiralType.CHI_TRIGONALBIPYRAMIDAL, 6: Chem.ChiralType.CHI_OCTAHEDRAL}
SMALLEST_ANGLE = 75  # degrees, at an atom with five or six neighbours, outside rings


def is_sound(mol: Chem.Mol, positions: np.ndarray) -> bool:
    """Whether bonds have sensible lengths and no other atoms of one fragment clash."""
    radii = covalent_radii[atomic_numbers(mol)]
    distances, steps = np.linalg.norm(positions[:, None] - positions, axis=2), Chem.GetDistanceMatrix(mol)
    stretch, apart = distances / (radii[:, None] + radii), (steps > 1) & (steps <= len(radii))
    if not ((stretch[steps == 1] > 0.65) & (stretch[steps == 1] < 1.35)).all():
        return False
    if (
        (stretch[apart] < 0.85).any()
        or (stretch[apart & (steps > 2)] < 1.1).any()
        or (distances[apart] < 1.3).any()
    ):
        return False
    for centre in np.flatnonzero(np.isin((steps == 1).sum(axis=1), list(POLYHEDRA))):
        ends = [
            atom
            for atom in np.flatnonzero(steps[centre] == 1).tolist()
            if not mol.GetAtomWithIdx(atom).IsInRing()
        ]
        arms = (positions[ends] - positions[centre]) / distances[centre, ends, None]
        if (np.triu(arms @ arms.T, 1) > np.cos(np.radians(SMALLEST_ANGLE))).any():
            return False
    return True


def relax(mol: Chem.Mol) -> tuple[Chem.Mol, list[float]]:
    scratch, relaxed = Chem.Mol(mol), Chem.Mol(mol)  # MMFF rewrites the aromaticity of what it is given
    if any(atom.GetDegree() in POLYHEDRA for atom in mol.GetAtoms()):
        results = [(0, 0.0)] * mol.GetNumConformers()  # neither force field knows these shapes
        for conformer in scratch.GetConformers():
            _straighten_polyhedra(scratch, conformer)
    elif rdForceFieldHelpers.MMFFHasAllMoleculeParams(scratch):
        results = rdForceFieldHelpers.MMFFOptimizeMoleculeConfs(scratch, maxIters=500)
    elif rdForceFieldHelpers.UFFHasAllMoleculeParams(mol):
        results = rdForceFieldHelpers.UFFOptimizeMoleculeConfs(scratch, maxIters=500)
    else:
        results = [(0, 0.0)] * mol.GetNumConformers()
    for conformer, result in zip(relaxed.GetConformers(), scratch.GetConformers(), strict=True):
        conformer.SetPositions(result.GetPositions())
    return relaxed, [energy * units.kcal / units.mol for _, energy in results]


def _straighten_polyhedra(mol: Chem.Mol, conformer: Chem.Conformer) -> None:
    """Set the ideal angles at atoms with five or six neighbours, and keep the other bonds and angles."""
    positions, steps = conformer.GetPositions(), Chem.GetDistanceMatrix(mol)
    lengths = np.linalg.norm(positions[:, None] - positions, axis=2)
    for centre in (atom for atom in mol.GetAtoms() if atom.GetDegree() in POLYHEDRA and not atom.IsInRing()):
        c, ends = centre.GetIdx(), [atom.GetIdx() for atom in centre.GetNeighbors()]
        arms = {end: (positions[end] - positions[c]) / lengths[c, end] for end in ends}
        pairs = sorted(combinations(ends, 2), key=lambda pair: arms[pair[0]] @ arms[pair[1]])
        opposite = pairs[: 3 if len(ends) == 6 else 1]
        for i, j in pairs:
            is_equatorial = len(ends) == 5 and not {i, j} & set(opposite[0])
            cosine = -1 if (i, j) in opposite else -0.5 if is_equatorial else 0
            side = np.sqrt(
                lengths[c, i] ** 2 + lengths[c, j] ** 2 - 2 * cosine * lengths[c, i] * lengths[c, j]
            )
            lengths[i, j] = lengths[j, i] = side
    springs = rdForceFieldHelpers.CreateEmptyForceFieldForMol(mol, conformer.GetId())
    for i, j in np.argwhere(np.triu(steps <= 3, 1)).tolist():
        springs.AddDistanceConstraint(i, j, lengths[i, j], lengths[i, j], 100.0 if steps[i, j] < 3 else 1.0)
    springs.Initialize()
    springs.Minimize(500)


def set_fragments_apart(mol: Chem.Mol) -> None:
    """RDKit embeds the fragments of a salt on top of each other; line them up with gaps of 3 Å."""
    fragments = [list(atoms) for atoms in Chem.GetMolFrags(mol)]
    for conformer in mol.GetConformers():
        positions = conformer.GetPositions()
        for before, after in pairwise(fragments):
            last, first = before[positions[before, 0].argmax()], after[positions[after, 0].argmin()]
            positions[after] += positions[last] - positions[first] + [3.0, 0.0, 0.0]
        conformer.SetPositions(positions)
