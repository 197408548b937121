"""Tripos MOL2 files."""

from typing import IO

import numpy as np
from rdkit import Chem, rdBase

from schnetpack_egen.data.readers.molecules import records_of
from schnetpack_egen.data.records import ReadOptions, Record, Records, attempt, chosen_name
from schnetpack_egen.data.text import text_blocks
from schnetpack_egen.errors import InputError

START = "@<TRIPOS>MOLECULE"


def read_mol2(stream: IO[bytes], file: str, stem: str, options: ReadOptions) -> Records:
    _, *blocks = "".join(text_blocks(stream)).split(START)
    if not blocks:
        raise InputError(f"{file}: no {START} line")
    for number, block in enumerate(blocks, 1):
        where, untitled = f"{file}, record {number}", stem if number == 1 else f"{stem}-{number}"
        yield from attempt(where, None, _read_block, block, where, stem, untitled, options)


def _read_block(block: str, where: str, stem: str, untitled: str, options: ReadOptions) -> list[Record]:
    lines = [line.rstrip() for line in (START + block).split("\n")]
    text = "\n".join([*lines[:2], *filter(None, lines[2:]), ""])
    with rdBase.BlockLogs():
        mol = Chem.MolFromMol2Block(text, sanitize=False, removeHs=False)
    if mol is None:
        raise InputError(
            "RDKit cannot parse it; check the counts, and that the atom types are Sybyl's, as in C.3"
        )
    name = chosen_name({}, options, stem, mol.GetProp("_Name").strip(" *") or untitled)
    records = records_of(mol, where, name, {}, options)
    # The format has no formal charges. RDKit guesses them, but partial charges know the total.
    charges = np.array(
        [float(atom.GetPropsAsDict(True).get("_TriposPartialCharge", 0)) for atom in mol.GetAtoms()]
    )
    for record in records:
        record.has_bond_orders = False
        if charges.any() and abs(charges.sum() - round(charges.sum())) < 0.05:
            record.charge = round(charges.sum())
    return records
