"""Tables and lists of SMILES."""

import re
from pathlib import Path
from typing import IO

from schnetpack_egen.data.conformers import embed, generate, parse_smiles
from schnetpack_egen.data.records import ReadOptions, Record, Records, Row, attempt, find_key, first_key
from schnetpack_egen.data.tables import id_column, parse_table, read_table
from schnetpack_egen.data.text import text_blocks
from schnetpack_egen.errors import InputError
from schnetpack_egen.units import ROOM_KT

__all__ = ["ROOM_KT", "embed", "read_smi", "read_smiles"]

SMILES_COLUMNS = ("smiles", "canonical_smiles", "isomeric_smiles", "smi")
SMI_LINE = re.compile(r"(\S+(?: \|[^|]*\|)?)(.*)")  # a SMILES with any CXSMILES extension, and the rest


def read_smiles(path: Path, options: ReadOptions) -> Records:
    return _records(read_table(path, _header(options), options.id_key), str(path), options)


def read_smi(stream: IO[bytes], file: str, stem: str, options: ReadOptions) -> Records:
    """A table if it has a header. Otherwise each line has a SMILES and, optionally, a name and more."""
    text = "".join(text_blocks(stream))
    lines = [
        (number, match)
        for number, line in enumerate(text.split("\n"), 1)
        if (match := SMI_LINE.match(line.strip())) and not line.startswith("#")
    ]
    if not lines:
        raise InputError(f"{file}: the file is empty")
    header = lines.pop(0)[1][0].split() if lines[0][1][1].lower() == "smiles" else []
    if len(header) > 2 or not lines or (header and first_key(options.columns, header)):
        return _records(parse_table(text, file, _header(options), options.id_key), file, options)
    rests = [match[2].strip() for _, match in lines]
    # A name may hold spaces, so only a tab or a last column of decimals ends it.
    has_values = all(re.search(r"\S +[+-]?\d*\.\d+$", rest) for rest in rests)
    names = [
        rest.partition("\t")[0] if "\t" in rest or not has_values else rest.rsplit(None, 1)[0]
        for rest in rests
    ]
    rows = [
        Row(f"{file}, line {number}", {"smiles": match[1], "id": name.strip()})
        for (number, match), name in zip(lines, names, strict=True)
    ]
    return _records(rows, file, options)


def _header(options: ReadOptions) -> list[str]:
    return [*([options.smiles_key] if options.smiles_key else SMILES_COLUMNS), *options.columns]


def _records(rows: list[Row], file: str, options: ReadOptions) -> Records:
    def read(row: Row, name: str) -> list[Record]:
        return generate(parse_smiles(row.tags[column]), row.where, name, row.tags, options)

    column = _smiles_column(rows, file, options)
    id_key = options.id_key or find_key(options.usual_id_key or "", rows[0].tags)
    ids = id_column(rows[0].tags, id_key, file) or column
    for row in rows:
        name = row.tags[ids] or row.tags[column]
        yield from attempt(row.where, name if len(name) < 200 else None, read, row, name)


def _smiles_column(rows: list[Row], file: str, options: ReadOptions) -> str:
    """The one that is named so, or else the only one that holds SMILES."""
    columns = list(rows[0].tags)
    if named := first_key([options.smiles_key] if options.smiles_key else SMILES_COLUMNS, columns):
        return named
    sample = rows[:20]
    fitting = [
        name
        for name in columns
        if name not in options.columns and sum(_is_smiles(row.tags[name]) for row in sample) > len(sample) / 2
    ]
    if len(fitting) == 1 and _is_smiles(fitting[0]):
        raise InputError(f"{file}: the first line must name the columns, as in 'id,smiles'")
    if len(fitting) != 1 or options.smiles_key:
        raise InputError(
            f"{file}: no {options.smiles_key or 'smiles'!r} column; the columns are {', '.join(columns)}. "
            "data.smiles_key (--smiles-key) names it"
        )
    return fitting[0]


def _is_smiles(text: str) -> bool:
    try:
        return parse_smiles(text) is not None
    except InputError:
        return False
