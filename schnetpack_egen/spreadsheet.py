"""CSV output that is safe to open in a spreadsheet."""

import csv
import os
import re
from pathlib import Path
from typing import TextIO

import pandas as pd

from schnetpack_egen.atomic import check_not_among, whole_file


def check_not_input(output: Path, source: object) -> None:
    check_not_among(output, [Path(source)] if isinstance(source, str | os.PathLike) else [])


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if pd.isna(value) else f"{value:.12g}" if isinstance(value, float) else str(value)
    # A leading apostrophe keeps a spreadsheet from running the text as a formula.
    is_formula = value.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[+-]?[\d.]+", value)
    return f"'{value}" if is_formula else value


def write_table(table: pd.DataFrame, stream: TextIO, header: bool = True) -> None:
    rows = [*[table.columns] * header, *table.itertuples(index=False, name=None)]
    csv.writer(stream, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def save_table(table: pd.DataFrame, path: Path) -> None:
    with whole_file(path) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        write_table(table, stream)
