"""3D structures for molecules that come without any: SMILES and drawings."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdDistGeom

from schnetpack_egen.data.chemistry import add_chemistry, atomic_numbers
from schnetpack_egen.data.records import ReadOptions, Record
from schnetpack_egen.data.relaxing import POLYHEDRA, is_sound, relax, set_fragments_apart
from schnetpack_egen.errors import InputError
from schnetpack_egen.units import ROOM_KT

MAX_ATOMS = 500
MAX_CHARACTERS = 10 * MAX_ATOMS  # RDKit overflows the stack on a chain of some 20,000 atoms
MAX_CONFORMERS = 200
# Changes to ETKDG, in the order in which they are tried
ATTEMPTS: tuple[dict[str, bool], ...] = (
    {},
    {"useRandomCoords": True},
    {"useRandomCoords": True, "useExpTorsionAnglePrefs": False, "ignoreSmoothingFailures": True},
)


def parse_smiles(smiles: str) -> Chem.Mol:
    """With the atoms in the order of the text, hydrogens in brackets included."""
    if len(smiles) > MAX_CHARACTERS:
        raise InputError(
            f"a SMILES of {len(smiles)} characters; conformers are generated for up to {MAX_ATOMS} atoms"
        )
    parser = Chem.SmilesParserParams()
    parser.parseName = parser.removeHs = False  # else "C C" would be methane, named C
    with rdBase.BlockLogs():
        mol = Chem.MolFromSmiles(smiles, parser) if smiles else None
    if mol is None:
        raise InputError(f"{smiles!r} is not a valid SMILES")
    return mol


def generate(mol: Chem.Mol, where: str, name: str, tags: dict, options: ReadOptions) -> list[Record]:
    """A record for each conformer of a sanitised molecule."""
    if not 1 <= options.n_conformers <= MAX_CONFORMERS:
        raise InputError(f"n_conformers must be from 1 to {MAX_CONFORMERS}, got {options.n_conformers}")
    embedded, energies = _embed(mol, options.n_conformers, options.conformer_seed)
    if options.per_atom:
        embedded = Chem.RenumberAtoms(embedded, _as_written(embedded, Chem.AddHs(mol)))
    records = []
    for conformer, energy in zip(embedded.GetConformers(), energies, strict=True):
        record = Record(
            where, name, atomic_numbers(embedded), conformer.GetPositions(), tags, is_generated=True
        )
        record.log_weight = -energy / ROOM_KT
        record.note = embedded.GetProp("note") if embedded.HasProp("note") else ""
        records.append(add_chemistry(record, embedded, options))
    return records


def embed(smiles: str, n_conformers: int, seed: int) -> tuple[Chem.Mol, list[float]]:
    """The molecule with hydrogens and ETKDG conformers relaxed by MMFF or UFF, and their energies in eV."""
    return _embed(parse_smiles(smiles), n_conformers, seed)


def _embed(written: Chem.Mol, n_conformers: int, seed: int) -> tuple[Chem.Mol, list[float]]:
    """Every spelling of a molecule gets the same conformers, and its enantiomer gets their mirror images."""
    if (n_atoms := Chem.AddHs(written).GetNumAtoms()) > MAX_ATOMS:
        raise InputError(f"{n_atoms} atoms; conformers are generated for up to {MAX_ATOMS}")
    if not atomic_numbers(written).all():
        raise InputError("the structure has a dummy atom or an R group, which is no element")
    with rdBase.BlockLogs():
        own, mirrored = _canonical(written), _canonical(_inverted(written))
        found = next(_sound_conformers(parse_smiles(min(own, mirrored)), n_conformers, seed), None)
    if found is None:
        raise InputError(
            f"RDKit finds no sound 3D structure for {own!r}; give its coordinates in an SDF or XYZ"
        )
    mol, energies = found
    set_fragments_apart(mol)
    if mirrored < own:
        mol = _inverted(mol)
        for conformer in mol.GetConformers():
            conformer.SetPositions(conformer.GetPositions() * [-1, 1, 1])
    return mol, energies


def _canonical(mol: Chem.Mol) -> str:
    plain = Chem.Mol(mol)
    for atom in plain.GetAtoms():
        atom.SetAtomMapNum(0)
    return Chem.CanonSmiles(Chem.MolToSmiles(Chem.RemoveHs(plain)))


def _inverted(mol: Chem.Mol) -> Chem.Mol:
    mirror = Chem.Mol(mol)
    for atom in mirror.GetAtoms():
        atom.InvertChirality()
    return mirror


def _as_written(embedded: Chem.Mol, written: Chem.Mol) -> tuple[int, ...]:
    return embedded.GetSubstructMatch(written, useChirality=True) or embedded.GetSubstructMatch(written)


def _sound_conformers(bare: Chem.Mol, n_conformers: int, seed: int) -> Iterator[tuple[Chem.Mol, list[float]]]:
    for template in _stereo_choices(Chem.AddHs(bare)):
        for number, changes in enumerate(ATTEMPTS):
            mol, settings = Chem.Mol(template), rdDistGeom.ETKDGv3()
            # RDKit's small seeds give nearly the same conformers over and over.
            settings.randomSeed = int(np.random.default_rng(seed).integers(2**20, 2**22)) + number // 2
            settings.pruneRmsThresh = 0.3
            for name, value in changes.items():
                setattr(settings, name, value)
            try:
                is_embedded = len(rdDistGeom.EmbedMultipleConfs(mol, n_conformers, settings)) > 0
            except RuntimeError:  # a failed invariant, for bounds that contradict each other
                continue
            # A force field can wreck what it has no proper terms for, so the plain embedding comes second.
            for candidate, energies in (
                (relax(mol), (mol, [0.0] * mol.GetNumConformers())) if is_embedded else ()
            ):
                verdicts = {c.GetId(): is_sound(mol, c.GetPositions()) for c in candidate.GetConformers()}
                for conformer in (conformer for conformer, sound in verdicts.items() if not sound):
                    candidate.RemoveConformer(conformer)
                if any(verdicts.values()):
                    yield (
                        candidate,
                        [e for e, sound in zip(energies, verdicts.values(), strict=True) if sound],
                    )


def _stereo_choices(mol: Chem.Mol) -> Iterator[Chem.Mol]:
    """The molecule as written, and then without the marks on bridgeheads, which their rings decide."""
    for atom in mol.GetAtoms():
        if atom.GetDegree() in POLYHEDRA and atom.GetChiralTag() == Chem.ChiralType.CHI_UNSPECIFIED:
            atom.SetChiralTag(POLYHEDRA[atom.GetDegree()])
            atom.SetUnsignedProp("_chiralPermutation", 1)
    yield mol
    rings = [set(ring) for ring in mol.GetRingInfo().AtomRings()]
    bridged = set().union(
        *(first & second for first, second in combinations(rings, 2) if len(first & second) > 2)
    )
    bridgeheads = [
        atom
        for atom in map(mol.GetAtomWithIdx, bridged)
        if atom.GetChiralTag() != Chem.ChiralType.CHI_UNSPECIFIED
        and sum(b.IsInRing() for b in atom.GetBonds()) > 2
    ]
    for atom in bridgeheads:
        atom.SetChiralTag(Chem.ChiralType.CHI_UNSPECIFIED)
    if bridgeheads:
        mol.SetProp("note", "the stereo marks on its bridgeheads fit no structure, and were left out")
        yield mol
