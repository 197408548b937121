"""SDF and MOL files, V2000 and V3000.

Records and tags are split here rather than by RDKit's suppliers, which accept a file cut off inside a
number and lose the tags that follow one without a name.
"""

import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np
from ase.data import covalent_radii
from rdkit import Chem, rdBase

from schnetpack_egen.data.chemistry import add_chemistry, atomic_numbers
from schnetpack_egen.data.records import BadRecord, ReadOptions, Record, Records, attempt, chosen_name
from schnetpack_egen.errors import InputError

RECORD_END = re.compile(r"\n\$\$\$\$[ \t]*\n")
COUNTS_LINE = re.compile(r"^.*V[23]000[ \t]*$", re.MULTILINE)
TAG = re.compile(r"^>[^<\n]*<(.*)>.*\n((?:(?!>[^<\n]*<.*>).*\S.*\n)*)", re.MULTILINE)
MAX_RECORD_CHARACTERS = 2**26


def read_sdf(stream: TextIO, file: str, stem: str, options: ReadOptions) -> Records:
    for number, (text, closed) in enumerate(_split_records(stream, file), 1):
        where, title = f"{file}, record {number}", text.partition("\n")[0].strip()
        # Only a lone MOL block may do without the end marker.
        if not closed and (number > 1 or not (text.rstrip().endswith("M  END") or text.endswith("\n\n"))):
            yield BadRecord(where, "the file ends inside this record: its closing $$$$ is missing", title)
        else:
            untitled = stem if number == 1 else f"{stem}-{number}"
            yield attempt(where, title, _read_record, text, where, stem, untitled, options)


def _split_records(stream: TextIO, file: str) -> Iterator[tuple[str, bool]]:
    rest = ""
    while block := stream.read(2**20):
        *records, rest = RECORD_END.split(rest + block)
        yield from ((record + "\n", True) for record in records if record.strip())
        if len(rest) > MAX_RECORD_CHARACTERS:
            raise InputError(f"{file}: no $$$$ within 64 MB, the limit for one record")
    if rest.rstrip().endswith("\n$$$$"):
        yield rest.rstrip().removesuffix("$$$$"), True
    elif rest.strip():
        yield rest, False


def _read_record(text: str, where: str, stem: str, untitled: str, options: ReadOptions) -> Record:
    block, end, data = text.partition("\nM  END")
    if not end:
        raise InputError("the structure has no 'M  END' line")
    if "\nM  END" in data:
        raise InputError("two structures in one record: a $$$$ line is missing")
    record = read_mol_block(block + end + "\n", where, options)
    for name, value in TAG.findall(data + "\n"):
        if name.strip() and record.tags.setdefault(name.strip(), value.strip()) != value.strip():
            raise InputError(f"the tag {name!r} appears twice with different values")
    record.name = chosen_name(record.tags, options, stem, record.name or untitled)
    return record


def read_mol_block(block: str, where: str, options: ReadOptions) -> Record:
    header = block.split("\n", 4)
    # Editors add or drop blank lines between records, but the counts must be on the fourth line.
    if not COUNTS_LINE.match("".join(header[3:4])) and (counts := COUNTS_LINE.search(block)):
        above = block[: counts.start()].splitlines()
        if not "".join(above[:-3]).strip():
            block = "\n".join([*["", "", "", *above][-3:], block[counts.start() :]])
            header = block.split("\n", 4)
    with rdBase.BlockLogs():
        mol = Chem.MolFromMolBlock(block, sanitize=False, removeHs=False)
    if mol is None:
        raise InputError("RDKit cannot parse the atoms and bonds; check the counts line and element symbols")
    if not mol.GetNumAtoms():
        raise InputError("the structure has no atoms")
    record = Record(where, header[0].strip(), atomic_numbers(mol), mol.GetConformer().GetPositions())
    if not record.positions[:, 2].any() and _is_drawing(record, mol, header[1][20:22].upper()):
        raise InputError("this is a 2D drawing, not a 3D structure; give 3D coordinates or a table of SMILES")
    return add_chemistry(record, mol, options)


def _is_drawing(record: Record, mol: Chem.Mol, dimension: str) -> bool:
    """For a structure with every z zero. A flat molecule in 3D has none of these signs."""
    if len(record.numbers) == 1:
        return False
    if dimension == "2D":
        return True
    if any(atom.GetAtomicNum() == 6 and atom.GetDegree() >= 4 for atom in mol.GetAtoms()):
        return True
    i, j = np.array([(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in mol.GetBonds()], int).reshape(-1, 2).T
    stretch = np.linalg.norm(record.positions[i] - record.positions[j], axis=1) / (
        covalent_radii[record.numbers[i]] + covalent_radii[record.numbers[j]]
    )
    if len(stretch) and not 0.72 < np.median(stretch) < 1.3:
        return True
    if (stretch[(record.numbers[i] == 1) | (record.numbers[j] == 1)] > 1.35).sum() > 1:
        return True
    mol.UpdatePropertyCache(strict=False)
    return dimension != "3D" and any(atom.GetTotalNumHs() for atom in mol.GetAtoms())
