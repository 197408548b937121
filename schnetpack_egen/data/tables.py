"""CSV and xlsx tables as people save them. Every cell is kept as text, so `007` and `1.10` survive."""

import csv
import gzip
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from schnetpack_egen.data.numbers import GROUPED, is_number
from schnetpack_egen.data.records import Row, find_key, first_key
from schnetpack_egen.data.text import BLOCK_BYTES, naming_failures, text_blocks
from schnetpack_egen.errors import InputError

ID_COLUMNS = ("id", "name", "mol_id", "molecule", "compound", "(index)")  # the last stands for a blank title
DELIMITERS = (",", ";", "\t", "|", " ")
MAX_LINES_ABOVE_HEADER = 50
MAX_TABLE_BYTES = 2**30
LINES_PER_BLOCK, MAX_LINES_IN_CELL = 20_000, 5000

type Grid = list[tuple[int, list[str]]]  # line number and cells


def read_table(path: Path, expected: Sequence[str], id_key: str | None = None) -> list[Row]:
    """Rows by column name. `expected` are the columns of interest: they mark the header."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path}: tables are limited to 1 GiB")
    if path.suffix.lower() != ".xlsx":
        with (
            naming_failures(str(path)),
            (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream,
        ):
            text = "".join(islice(text_blocks(stream), MAX_TABLE_BYTES // BLOCK_BYTES))
            if stream.read(1):
                raise InputError(f"{path}: tables are limited to 1 GiB")
        return parse_table(text, str(path), expected, id_key)
    names = _header_names(expected, id_key)
    sheets = _sheets(path)
    ratings = {title: _rate_header(grid, names) for title, grid in sheets.items() if grid}
    if not ratings:
        raise InputError(f"{path}: the table is empty")
    best = max(ratings, key=lambda title: ratings[title][0])
    if len(rivals := [title for title in ratings if ratings[title][0] == ratings[best][0] > 0]) > 1:
        raise InputError(f"{path}: the sheets {', '.join(rivals)} all fit; save the one you mean on its own")
    return _rows(sheets[best][-ratings[best][-1] :], f"{path}, row")


def parse_table(text: str, file: str, expected: Sequence[str], id_key: str | None = None) -> list[Row]:
    names = _header_names(expected, id_key)
    top = "\n".join(text.strip().splitlines()[: 4 * MAX_LINES_ABOVE_HEADER])
    try:
        ratings = {mark: _rate_header(_split(top, mark, strict=False), names) for mark in DELIMITERS}
        delimiter = max(DELIMITERS, key=lambda mark: (ratings[mark][0], mark != " " and ratings[mark][1] > 1))
        if delimiter == "," and ratings[","][1] == 1 and ratings[" "][1] > 1 and not ratings[","][0]:
            delimiter = " "
        grid = _split(text, delimiter, strict=True)
    except csv.Error as error:
        raise InputError(f"{file}: not a readable table ({error}); look for an unclosed quote") from error
    if not grid:
        raise InputError(f"{file}: the table is empty")
    rows = _rows(grid[-ratings[delimiter][-1] :], f"{file}, line")
    for column in filter(None, (find_key(name, rows[0].tags) for name in expected)):
        _settle_decimal_mark(rows, column, delimiter)
    return rows


def rows_in_blocks(
    lines: Iterator[str], parse: Callable[[str], list[Row]], quoted: bool = False
) -> Iterator[Row]:
    """A long table in constant memory. Each block is parsed below the table's top, at its own line numbers."""

    def take(count: int) -> str:
        text = "".join(islice(lines, count))
        is_open = quoted and text.count('"') % 2  # within a cell that spans lines
        for line in islice(lines, MAX_LINES_IN_CELL if is_open else 0):
            text += line
            if line.count('"') % 2:
                break
        return text

    top, passed, n_top_rows = take(8 * MAX_LINES_ABOVE_HEADER), 0, 0
    while (block := take(LINES_PER_BLOCK)) or not passed:
        yield from parse(top + "\n" * passed + block)[n_top_rows:]
        if not block:
            return
        passed, n_top_rows = (
            passed + block.count("\n") + (not block.endswith("\n")),
            n_top_rows or len(parse(top)),
        )


def id_column(columns: Iterable[str], id_key: str | None, where: str) -> str | None:
    columns = list(columns)
    found = first_key([id_key] if id_key else ID_COLUMNS, columns)
    if id_key and found is None:
        raise InputError(f"{where}: no id column {id_key!r}; the columns are {', '.join(columns)}")
    return found


def by_id(rows: list[Row], id_key: str | None, may_repeat: bool = False) -> dict[str, list[Row]]:
    """Index rows by the named column, by one with a usual name for ids, or by the first."""
    column = id_column(rows[0].tags, id_key, rows[0].where) or next(iter(rows[0].tags))
    indexed: dict[str, list[Row]] = {}
    for row in rows:
        name = row.tags[column]
        if not name:
            raise InputError(f"{row.where}: the id column {column!r} is blank")
        if name in indexed and not may_repeat:
            raise InputError(
                f"{row.where}: duplicate id {name!r}, also at {indexed[name][0].where}. An id has several rows only "
                "with globals.inputs, or for a target of the kind atom"
            )
        indexed.setdefault(name, []).append(row)
    return indexed


def _header_names(expected: Sequence[str], id_key: str | None) -> set[str]:
    return {name.casefold() for name in (*expected, *([id_key] if id_key else ID_COLUMNS))}


def _sheets(path: Path) -> dict[str, Grid]:
    import openpyxl  # slow to import, and rarely needed

    def cell_text(value: object, formula: object) -> str:
        # A formula that was never calculated must not pass for a blank label.
        return str((formula or "") if value is None else value).strip()

    try:
        values, formulas = (openpyxl.load_workbook(path, data_only=choice) for choice in (True, False))
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path}: not an xlsx workbook ({error})") from error
    sheets = {}
    for sheet in values.worksheets:
        lines = zip(sheet.values, formulas[sheet.title].values, strict=True)
        grid = [(number, list(map(cell_text, *line))) for number, line in enumerate(lines, 1)]
        sheets[sheet.title] = [(number, cells) for number, cells in grid if any(cells)]
    return sheets


def _split(text: str, delimiter: str, strict: bool) -> Grid:
    lines: Iterable[str] = io.StringIO(text, newline=None)
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    grid = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(number, cells) for number, cells in grid if any(cells)]


def _rate_header(grid: Grid, names: set[str]) -> tuple[int, int, int]:
    """For the likeliest header: known names in it, its filled cells, and minus its place in the grid."""
    top = [cells for _, cells in grid[:MAX_LINES_ABOVE_HEADER]]
    known = [len(names & {cell.casefold() for cell in cells}) for cells in top]
    # A title can contain a column's name, but it seldom has as many cells as the table's last line.
    fits = [len(cells) == len(grid[-1][1]) and sum(map(bool, cells)) > 1 for cells in top]
    if not top:
        return 0, 0, 0
    place = max(range(len(top)), key=lambda n: (known[n], fits[n]))
    return known[place], sum(map(bool, top[place])), -place


def _rows(grid: Grid, where: str) -> list[Row]:
    (header_number, header), *body = grid
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise InputError(f"{where} {header_number}: the column {min(repeated)!r} appears twice")
    width = max(place for place, name in enumerate(header, 1) if name)
    # pandas leaves its index without a title. That holds ids, unless it merely counts the rows.
    index = [cells[0] for _, cells in body]
    if not header[0] and all(index) and (width == 2 or not all(map(str.isdecimal, index))):
        header = ["(index)", *header[1:]]
    rows = []
    for number, cells in body:
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"{where} {number}: {len(cells)} cells under a header of {width} ({', '.join(header[:width])})"
            )
        rows.append(
            Row(f"{where} {number}", {name: cell for name, cell in zip(header, cells, strict=False) if name})
        )
    if not rows:
        raise InputError(f"{where} {header_number}: the table has no rows below its header")
    return rows


def _settle_decimal_mark(rows: list[Row], column: str, delimiter: str) -> None:
    """Turn decimal commas into points where the column as a whole shows that this is what they are."""
    numeric = [row for row in rows if is_number(row.tags[column])]
    commas = [row for row in numeric if "," in row.tags[column]]
    if not commas:
        return
    if point := next((row for row in numeric if "." in row.tags[column]), None):
        raise InputError(
            f"{commas[0].where}: {column} is {commas[0].tags[column]!r}, but {point.tags[column]!r} at "
            f"{point.where}; use one decimal mark and no thousands separator"
        )
    if delimiter == ";" or not all(GROUPED.fullmatch(row.tags[column]) for row in commas):
        for row in commas:
            row.tags[column] = row.tags[column].replace(",", ".")
