"""SDF and MOL files, V2000 and V3000.

Records and tags are split here rather than by RDKit's suppliers, which accept a file cut off inside a
number and lose the tags that follow one without a name.
"""

import re
from collections.abc import Iterator
from typing import IO

from rdkit import Chem, rdBase

from schnetpack_egen.data.readers.molecules import records_of
from schnetpack_egen.data.records import BadRecord, ReadOptions, Record, Records, attempt, chosen_name
from schnetpack_egen.data.text import text_blocks
from schnetpack_egen.errors import InputError

RECORD_END = re.compile(r"\n\$\$\$\$[ \t]*\n")
COUNTS_LINE = re.compile(r"^.*V[23]000[ \t]*$", re.MULTILINE)
TAG = re.compile(r"^>[^<\n]*<(.*)>.*\n((?:(?!>[^<\n]*<.*>).*\S.*\n)*)", re.MULTILINE)
MAX_RECORD_CHARACTERS = 2**26


def read_sdf(stream: IO[bytes], file: str, stem: str, options: ReadOptions) -> Records:
    for number, (text, closed) in enumerate(_split_records(stream, file), 1):
        where, title = f"{file}, record {number}", text.partition("\n")[0].strip()
        # Only a lone MOL block may do without the end marker.
        if not closed and (number > 1 or not (text.rstrip().endswith("M  END") or text.endswith("\n\n"))):
            yield BadRecord(where, "the file ends inside this record: its closing $$$$ is missing", title)
        else:
            untitled = stem if number == 1 else f"{stem}-{number}"
            yield from attempt(where, title, _read_record, text, where, stem, untitled, options)


def _split_records(stream: IO[bytes], file: str) -> Iterator[tuple[str, bool]]:
    rest = ""
    for block in text_blocks(stream):
        *records, rest = RECORD_END.split(rest + block)
        yield from ((record + "\n", True) for record in records if record.strip())
        if len(rest) > MAX_RECORD_CHARACTERS:
            raise InputError(f"{file}: no $$$$ within 64 MB, the limit for one record")
    if rest.rstrip().endswith("\n$$$$"):
        yield rest.rstrip().removesuffix("$$$$"), True
    elif rest.strip():
        yield rest, False


def _read_record(text: str, where: str, stem: str, untitled: str, options: ReadOptions) -> list[Record]:
    block, end, data = text.partition("\nM  END")
    if not end:
        raise InputError("the structure has no 'M  END' line")
    if "\nM  END" in data:
        raise InputError("two structures in one record: a $$$$ line is missing")
    tags: dict[str, str] = {}
    for name, value in TAG.findall(data + "\n"):
        if name.strip() and tags.setdefault(name.strip(), value.strip()) != value.strip():
            raise InputError(f"the tag {name!r} appears twice with different values")
    mol, dimension = parse_mol_block(block + end + "\n")
    name = chosen_name(tags, options, stem, mol.GetProp("_Name").strip() or untitled)
    return records_of(mol, where, name, tags, options, dimension)


def parse_mol_block(block: str) -> tuple[Chem.Mol, str]:
    """The molecule, unsanitised, and whether its header says 2D or 3D."""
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
    return mol, header[1][20:22].upper()
