"""An RDKit molecule with coordinates, from SDF or MOL2: a 3D structure, or a drawing that needs one."""

import numpy as np
from ase.data import covalent_radii
from rdkit import Chem, rdBase

from schnetpack_egen.data.chemistry import add_chemistry, atomic_numbers
from schnetpack_egen.data.conformers import MAX_ATOMS, generate
from schnetpack_egen.data.records import ReadOptions, Record
from schnetpack_egen.errors import InputError


def records_of(
    mol: Chem.Mol, where: str, name: str, tags: dict, options: ReadOptions, dimension: str = ""
) -> list[Record]:
    """`mol` is not sanitised. `dimension` is what the file says: 2D, 3D or nothing."""
    if not mol.GetNumAtoms():
        raise InputError("the structure has no atoms")
    record = Record(where, name, atomic_numbers(mol), mol.GetConformer().GetPositions(), tags)
    if np.ptp(record.positions[:, 2]) > 1e-3 or not _is_drawing(record, mol, dimension):
        return [add_chemistry(record, mol, options)]
    records = generate(_as_drawn(mol), where, name, tags, options)
    for record in records:
        record.note = record.note or "this is a 2D drawing, so a 3D structure was generated as for a SMILES"
    return records


def _is_drawing(record: Record, mol: Chem.Mol, dimension: str) -> bool:
    """For a structure with one z throughout. A flat molecule in 3D has none of these signs."""
    mol.UpdatePropertyCache(strict=False)
    implies_hydrogens = any(atom.GetTotalNumHs() for atom in mol.GetAtoms())
    if len(record.numbers) == 1:
        return implies_hydrogens and dimension != "3D"
    if dimension == "2D" or (implies_hydrogens and dimension != "3D" and 1 not in record.numbers):
        return True
    if any(atom.GetAtomicNum() == 6 and atom.GetDegree() >= 4 for atom in mol.GetAtoms()):
        return True
    i, j = np.array([(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in mol.GetBonds()], int).reshape(-1, 2).T
    lengths = np.linalg.norm(record.positions[i] - record.positions[j], axis=1)
    stretch = lengths / (covalent_radii[record.numbers[i]] + covalent_radii[record.numbers[j]])
    if len(stretch) and not 0.72 < np.median(stretch) < 1.3:
        return True
    if (stretch[(record.numbers[i] == 1) | (record.numbers[j] == 1)] > 1.25).any():
        return True
    # A drawing gives every bond the same length.
    return implies_hydrogens and len(lengths) > 0 and np.ptp(lengths) < 2e-3


def _as_drawn(mol: Chem.Mol) -> Chem.Mol:
    """Sanitised, with the stereochemistry of its wedges and double bonds."""
    if mol.GetNumAtoms() > MAX_ATOMS:
        raise InputError(
            f"a 2D drawing of {mol.GetNumAtoms()} atoms; conformers are generated for up to {MAX_ATOMS}"
        )
    conformer = mol.GetConformer()
    conformer.SetPositions(conformer.GetPositions() * [1, 1, 0])
    conformer.Set3D(False)
    try:
        with rdBase.BlockLogs():
            Chem.SanitizeMol(mol)
    except Chem.MolSanitizeException as error:
        raise InputError(f"a 2D drawing that RDKit cannot make a structure of ({error})") from error
    Chem.ReapplyMolBlockWedging(mol)
    Chem.AssignChiralTypesFromBondDirs(mol)
    Chem.SetDoubleBondNeighborDirections(mol, conformer)
    Chem.AssignStereochemistry(mol, cleanIt=True, force=True)
    return mol
