"""What RDKit knows about a molecule: bonds, atom features and scaffold."""

from contextlib import suppress

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdDetermineBonds, rdqueries

from schnetpack_egen.data.records import ReadOptions, Record
from schnetpack_egen.schema import fields

BOND_TYPES = {"SINGLE": 1, "DOUBLE": 2, "TRIPLE": 3, "AROMATIC": 4}
HYBRIDIZATIONS = {"SP": 1, "SP2": 2, "SP3": 3, "SP3D": 4, "SP3D2": 5}
# An unusual valence, as in a carborane or an uncharged ammonium, does not make a geometry wrong.
LENIENT = Chem.SANITIZE_ALL ^ Chem.SANITIZE_PROPERTIES ^ Chem.SANITIZE_CLEANUP_ORGANOMETALLICS
NON_METALS = (1, 2, 5, 6, 7, 8, 9, 10, 14, 15, 16, 17, 18, 33, 34, 35, 36, 52, 53, 54)
RADICAL = rdqueries.NumRadicalElectronsGreaterQueryAtom(0)
IMPLIES_HYDROGEN, MULTIPLE_BOND = Chem.MolFromSmarts("[h]"), Chem.MolFromSmarts("*=,#,:*")


def atomic_numbers(mol: Chem.Mol) -> np.ndarray:
    return np.array([mol.GetAtomWithIdx(n).GetAtomicNum() for n in range(mol.GetNumAtoms())], np.int64)


def add_chemistry(record: Record, mol: Chem.Mol, options: ReadOptions) -> Record:
    """Fill in what `options` asks for. `mol` need not be sanitised."""
    _add_electrons(record, mol)
    if options.chemistry or options.scaffolds:
        Chem.GetSymmSSSR(mol)
        with rdBase.BlockLogs():
            Chem.SanitizeMol(mol, LENIENT, catchErrors=True)
        Chem.GetSymmSSSR(mol)
    if options.chemistry:
        bonds = [
            (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), BOND_TYPES.get(bond.GetBondType().name, 5))
            for bond in mol.GetBonds()
        ]
        record.bonds = np.array(bonds, np.int32).reshape(-1, 3)
        features = np.array([_atom_features(atom, mol.GetRingInfo()) for atom in mol.GetAtoms()])
        record.features = features.clip(0, np.array(fields.ATOM_FEATURE_SIZES) - 1).astype(np.uint8)
    if options.scaffolds:
        record.scaffold = _scaffold(mol)
    return record


def _add_electrons(record: Record, mol: Chem.Mol) -> None:
    mol.UpdatePropertyCache(strict=False)
    is_non_metal = np.isin(record.numbers, NON_METALS)
    short = (atom for (atom,) in mol.GetSubstructMatches(IMPLIES_HYDROGEN, maxMatches=len(record.numbers)))
    record.short_of_hydrogens = [atom for atom in short if is_non_metal[atom]]
    record.has_bond_orders = bool(is_non_metal.all()) and mol.HasSubstructMatch(MULTIPLE_BOND)
    if 1 not in record.numbers:
        record.implicit_hydrogens = sum(
            mol.GetAtomWithIdx(n).GetTotalNumHs() for n in record.short_of_hydrogens
        )
    record.charge = Chem.GetFormalCharge(mol)
    # RDKit also gives metals radical electrons, which say nothing of their spin.
    radicals = [atom for atom in mol.GetAtomsMatchingQuery(RADICAL) if is_non_metal[atom.GetIdx()]]
    record.multiplicity = 1 + sum(atom.GetNumRadicalElectrons() for atom in radicals) if radicals else None


def _atom_features(atom: Chem.Atom, rings: Chem.RingInfo) -> tuple[int, ...]:
    hydrogens = atom.GetTotalNumHs(includeNeighbors=True)
    return (
        atom.GetTotalDegree(),
        atom.GetFormalCharge() + 2,
        hydrogens,
        HYBRIDIZATIONS.get(atom.GetHybridization().name, 0) if atom.GetAtomicNum() > 1 else 0,
        atom.GetIsAromatic(),
        rings.MinAtomRingSize(atom.GetIdx()) - 2,
        atom.GetNumRadicalElectrons(),
    )


def _scaffold(mol: Chem.Mol) -> str:
    """The Bemis-Murcko framework (rings and their linkers) by elements and connections alone.

    Without bond orders it is the same for an SDF record and an XYZ frame. Empty if there is no ring.
    """
    framework = Chem.RWMol()
    for atom in mol.GetAtoms():
        framework.AddAtom(Chem.Atom(atom.GetAtomicNum()))
    for bond in mol.GetBonds():
        framework.AddBond(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), Chem.BondType.SINGLE)
    while ends := [atom.GetIdx() for atom in framework.GetAtoms() if atom.GetDegree() < 2]:
        for index in reversed(ends):
            framework.RemoveAtom(index)
    return Chem.MolToSmiles(framework)


def molecule_from_geometry(numbers: np.ndarray, positions: np.ndarray) -> Chem.Mol:
    """With single bonds wherever atoms are close enough."""
    mol, conformer = Chem.RWMol(), Chem.Conformer(len(numbers))
    for number in numbers:
        mol.AddAtom(Chem.Atom(int(number)))
    conformer.SetPositions(np.ascontiguousarray(positions))
    mol.AddConformer(conformer)
    rdDetermineBonds.DetermineConnectivity(mol)
    return mol


def with_bond_orders(numbers: np.ndarray, positions: np.ndarray, charge: int = 0) -> Chem.Mol:
    """Without hydrogens. It has bond orders where RDKit can find them, and single bonds otherwise."""
    mol = molecule_from_geometry(numbers, positions)
    with rdBase.BlockLogs(), suppress(ValueError, RuntimeError, IndexError):
        if 1 in numbers:
            found = Chem.Mol(mol)
            rdDetermineBonds.DetermineBondOrders(found, charge, maxIterations=10_000, embedChiral=False)
            mol = found
    with rdBase.BlockLogs():
        mol = Chem.RemoveHs(mol, sanitize=False)
        Chem.SanitizeMol(mol, LENIENT, catchErrors=True)
    mol.RemoveAllConformers()
    mol.UpdatePropertyCache(strict=False)
    Chem.GetSymmSSSR(mol)
    return mol


def scaffold_from_geometry(record: Record) -> str:
    return _scaffold(molecule_from_geometry(record.numbers, record.positions))
