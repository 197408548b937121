"""Tables and lists of SMILES."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

from schnetpack_egen.data.conformers import embed, generate, parse_smiles
from schnetpack_egen.data.parallel import on_all_cores
from schnetpack_egen.data.records import (
    BadRecord,
    ReadOptions,
    Record,
    Records,
    Row,
    attempt,
    find_key,
    first_key,
)
from schnetpack_egen.data.tables import id_column, parse_table, read_table, rows_in_blocks
from schnetpack_egen.data.text import file_lines, text_lines
from schnetpack_egen.errors import InputError
from schnetpack_egen.units import ROOM_KT

__all__ = ["ROOM_KT", "embed", "read_smi", "read_smiles"]

SMILES_COLUMNS = ("smiles", "canonical_smiles", "isomeric_smiles", "smi")
SMI_LINE = re.compile(r"(\S+(?: \|[^|]*\|)?)(.*)")  # a SMILES with any CXSMILES extension, and the rest


def read_smiles(path: Path, options: ReadOptions) -> Records:
    return _records(_table_rows(path, options), str(path), options)


def _table_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    if path.suffix.lower() == ".xlsx":
        return iter(read_table(path, _header(options), options.id_key))
    if ".smi" in map(str.lower, path.suffixes[-2:]) and path.suffix.lower() in (".smi", ".gz"):
        return rows_in_blocks(file_lines(path), lambda text: _smi_rows(text, str(path), options))
    parse = partial(parse_table, file=str(path), expected=_header(options), id_key=options.id_key)
    return rows_in_blocks(file_lines(path), parse, quoted=True)


def read_smi(stream: IO[bytes], file: str, stem: str, options: ReadOptions) -> Records:
    return _records(
        rows_in_blocks(text_lines(stream), lambda text: _smi_rows(text, file, options)), file, options
    )


def smiles_by_line(path: Path, options: ReadOptions) -> dict[str, str]:
    """Under such keys as `line 2`."""
    rows = list(_table_rows(path, options))
    column = smiles_column(rows, str(path), options)
    return {row.where.rpartition(", ")[2]: row.tags[column] for row in rows}


def _smi_rows(text: str, file: str, options: ReadOptions) -> list[Row]:
    """A table if it has a header. Otherwise each line has a SMILES and, optionally, a name and more."""
    lines = [
        (number, match)
        for number, line in enumerate(text.split("\n"), 1)
        if (match := SMI_LINE.match(line.strip())) and not line.startswith("#")
    ]
    if not lines:
        raise InputError(f"{file}: the file is empty")
    header = lines.pop(0)[1][0].split() if lines[0][1][1].lower() == "smiles" else []
    if len(header) > 2 or not lines or (header and first_key(options.columns, header)):
        return parse_table(text, file, _header(options), options.id_key)
    rests = [match[2].strip() for _, match in lines]
    # A name may hold spaces, so only a tab or a last column of decimals ends it.
    has_values = all(re.search(r"\S +[+-]?\d*\.\d+$", rest) for rest in rests)
    names = [
        rest.partition("\t")[0] if "\t" in rest or not has_values else rest.rsplit(None, 1)[0]
        for rest in rests
    ]
    return [
        Row(f"{file}, line {number}", {"smiles": match[1], "id": name.strip()})
        for (number, match), name in zip(lines, names, strict=True)
    ]


def _header(options: ReadOptions) -> list[str]:
    return [*([options.smiles_key] if options.smiles_key else SMILES_COLUMNS), *options.columns]


def _records(rows: Iterator[Row], file: str, options: ReadOptions) -> Records:
    top = list(islice(rows, 20))
    column = smiles_column(top, file, options)
    id_key = options.id_key or find_key(options.usual_id_key or "", top[0].tags)
    ids = id_column(top[0].tags, id_key, file) or column
    jobs = ((row, row.tags[column], row.tags[ids] or row.tags[column], options) for row in chain(top, rows))
    yield from on_all_cores(_read_row, jobs)


def _read_row(row: Row, smiles: str, name: str, options: ReadOptions) -> list[Record | BadRecord]:
    def read() -> list[Record]:
        return generate(parse_smiles(smiles), row.where, name, row.tags, options)

    return list(attempt(row.where, name if len(name) < 200 else None, read))


def smiles_column(rows: list[Row], file: str, options: ReadOptions) -> str:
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
