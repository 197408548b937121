"""XYZ and extended XYZ. Frames are cut here, so that errors can name one, and their columns parsed by ASE."""

import io
import re
from itertools import islice
from typing import IO

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols
from ase.io.extxyz import key_val_str_to_dict, parse_properties, read_extxyz

from schnetpack_egen.data.numbers import NUMBER
from schnetpack_egen.data.readers.atoms import from_atoms
from schnetpack_egen.data.readers.comments import parse_comment
from schnetpack_egen.data.records import BadRecord, ReadOptions, Record, Records, attempt, find_key
from schnetpack_egen.data.text import text_lines
from schnetpack_egen.errors import InputError

GEOMETRY_KEYS = ("Lattice", "Properties", "pbc")
EXPONENT = re.compile(r"(?<=[\d.])(?:[dD](?=[+-]\d)|\*\^)")  # Fortran's and Mathematica's
QM9_TRAILING_LINES = 3  # frequencies, SMILES and InChI


def read_xyz(stream: IO[bytes], file: str, stem: str, options: ReadOptions) -> Records:
    """Without a `name`, frames take the file's name in a folder or alone, and their comment otherwise."""
    lines = text_lines(stream)
    count, number = next(filter(str.strip, lines), None), 0
    while count is not None:
        number += 1
        where = f"{file}, frame {number}"
        if not count.strip().isdecimal():
            raise InputError(f"{where}: expected the number of atoms, found {count.strip()[:60]!r}")
        frame = list(islice(lines, min(int(count), 2**40) + 1))
        if len(frame) <= int(count) or _is_cut_off(frame):
            yield BadRecord(where, f"the file ends inside this frame of {int(count)} atoms")
            return
        count = next(filter(str.strip, lines), None)
        for _ in range(QM9_TRAILING_LINES if frame[0].startswith("gdb") else 0):
            if count is not None and not count.strip().isdecimal():
                count = next(filter(str.strip, lines), None)
        is_alone = options.in_folder or (number == 1 and count is None)
        yield from attempt(
            where, None, _read_frame, frame, where, stem, None if is_alone else number, options
        )


def _is_cut_off(frame: list[str]) -> bool:
    """Whether the file stops within its last number, which then has fewer decimals than all above it."""
    if frame[-1].endswith("\n") or len(frame) < 3:
        return False
    *others, last = (len(line.rstrip().rpartition(" ")[2].partition(".")[2]) for line in frame[1:])
    return len(set(others)) == 1 and others[0] >= 4 and last < others[0]


def _read_frame(
    frame: list[str], where: str, stem: str, number: int | None, options: ReadOptions
) -> list[Record]:
    comment = parse_comment(frame[0])
    geometry = {
        key: comment.tags.pop(given) for key in GEOMETRY_KEYS if (given := find_key(key, comment.tags))
    }
    rows = [line.split() for line in EXPONENT.sub("e", "".join(frame[1:])).splitlines()]
    if comment.is_qm9:
        geometry["Properties"] = "species:S:1:pos:R:3:mulliken:R:1"
    try:
        atoms = _atoms(rows, geometry)
    except KeyError as error:
        raise InputError(f"unknown element {error}") from error
    except InputError:
        raise
    except (ValueError, OSError, IndexError, TypeError) as error:
        raise InputError(f"not a valid XYZ frame ({error})") from error
    atoms.info = comment.tags
    is_named_by_file = number is None or comment.log_weight is not None
    record = from_atoms(
        atoms, where, stem, stem if is_named_by_file else comment.title or number, options, comment.units
    )
    record.log_weight = comment.log_weight
    return [record]


def _atoms(rows: list[list[str]], geometry: dict[str, str]) -> Atoms:
    layout = geometry.get("Properties", "species:S:1:pos:R:3")
    if layout.startswith("species:"):
        if "Properties" not in geometry and len(rows) > 3 and _counts_up([row[0] for row in rows]):
            raise InputError("its lines begin with a running number; each must begin with the element")
        rows = [[_symbol(row[0]), *row[1:]] for row in rows]
    if "Properties" not in geometry and _has_column_before_x(rows):
        rows = [[row[0], *row[2:]] for row in rows]
    header = (
        key_val_str_to_dict(" ".join(f'{key}="{value}"' for key, value in geometry.items()))
        if geometry
        else {}
    )
    text = "\n".join([str(len(rows)), "header", *map(" ".join, rows), ""])
    atoms = next(read_extxyz(io.StringIO(text), 0, properties_parser=lambda _: header))
    # ASE renames some columns, such as `charge`, and users know them by the file's names.
    for name, (ase_name, _) in parse_properties(layout)[0].items():
        if name not in atoms.arrays and ase_name in getattr(atoms.calc, "results", {}):
            atoms.arrays[name] = atoms.calc.results[ase_name]
    return atoms


def _symbol(label: str) -> str:
    """Of `C`, `6`, `6.0` or `C12`."""
    if label in atomic_numbers:
        return label
    if re.fullmatch(r"\d+(\.0*)?", label) and float(label) < len(chemical_symbols):
        return chemical_symbols[int(float(label))]
    numbered = re.fullmatch(r"([A-Za-z]{1,2})[_(-]?\d+\)?", label)
    symbol = numbered[1] if numbered else label
    if numbered and len(symbol) == 2 and symbol.isupper() and symbol not in ("CL", "BR"):
        raise InputError(
            f"the atom {label} could be {symbol.capitalize()} or {symbol[0]}; write element symbols"
        )
    return symbol.capitalize()


def _counts_up(cells: list[str]) -> bool:
    return cells in ([str(n) for n in range(first, first + len(cells))] for first in (0, 1))


def _has_column_before_x(rows: list[list[str]]) -> bool:
    """GAMESS has the nuclear charge there. Other programs put a fourth number after z."""
    if not rows or not all(len(row) > 4 and NUMBER.fullmatch(row[4].lower()) for row in rows):
        return False
    first = np.array([float(row[1]) for row in rows])
    if (first == [atomic_numbers[row[0]] for row in rows]).all():
        return True
    if len(rows) > 1 and all(re.fullmatch(r"-?\d+(\.0)?", row[1]) and "." in row[2] for row in rows):
        if all(float(row[4]).is_integer() for row in rows) or not any(len(row[2]) > 4 for row in rows):
            return False
        raise InputError(
            "it has a column of whole numbers before the coordinates; leave it out, or name the columns"
        )
    return False
