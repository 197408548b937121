"""Tables with a row for each labelled atom: an id, an atom index and values."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from ase.data import chemical_symbols

from schnetpack_egen.data.numbers import parse_number
from schnetpack_egen.data.records import Record, Row, first_key, lookup
from schnetpack_egen.errors import InputError

INDEX_COLUMNS = ("atom_index", "atom_idx", "atom_id", "atom", "atom_number")
ELEMENT_COLUMNS = ("element", "symbol", "atom_type", "atomic_number")


def gather_atoms(
    table: dict[str, list[Row]],
    inputs: Sequence[str],
    shared: Sequence[str],
    atom_key: str | None,
    first_atom: int | None,
) -> dict[str, list[Row]]:
    """One row for each id and set of `inputs`, which holds its atoms' rows. They must agree on `shared`."""
    top = next(iter(table.values()))[0]
    column = first_key([atom_key] if atom_key else INDEX_COLUMNS, top.tags)
    if column is None:
        raise InputError(
            f"{top.where}: no column of atom indices among {', '.join(top.tags)}; data.atom_key (--atom-key) names it"
        )
    indices = {row.where: _index(row, column) for rows in table.values() for row in rows}
    if first_atom is None and 0 not in indices.values() and not first_key(ELEMENT_COLUMNS, top.tags):
        raise InputError(
            f"{top.where}: no {column} is 0 and no column names the elements, so atoms could be counted from 0 or "
            "from 1; data.first_atom (--first-atom) says which"
        )
    gathered: dict[str, list[Row]] = defaultdict(list)
    for name, rows in table.items():
        groups: dict[tuple, Row] = {}
        for row in rows:
            conditions = tuple(lookup(row.tags, key) for key in inputs)
            group = groups.setdefault(conditions, Row(row.where, dict(row.tags), first_atom=first_atom or 0))
            group.atoms.append((indices[row.where], row))
            for key in filter(None, (first_key([key], row.tags) for key in shared)):
                group.tags[key] = group.tags[key] or row.tags[key]
                if row.tags[key] not in ("", group.tags[key]):
                    raise InputError(
                        f"{row.where}: {key} belongs to the molecule, but differs from {group.where}"
                    )
        gathered[name] = list(groups.values())
    return dict(gathered)


def _index(row: Row, column: str) -> int:
    if not re.fullmatch(r"\d+(\.0*)?", row.tags[column]):
        raise InputError(f"{row.where}: {column} is {row.tags[column]!r}, which is no atom index")
    return int(float(row.tags[column]))


def labels_by_atom(record: Record, group: Row, target: str) -> np.ndarray:
    """NaN for the atoms that the table leaves out."""
    values, counting = (
        np.full(len(record.numbers), np.nan),
        f"counting from {group.first_atom} (data.first_atom)",
    )
    element_column = first_key(ELEMENT_COLUMNS, group.tags)
    for index, row in group.atoms:
        atom = index - group.first_atom
        if not 0 <= atom < len(values):
            raise InputError(f"{row.where} names atom {index}, but there are {len(values)} atoms, {counting}")
        number, stated = record.numbers[atom], row.tags.get(element_column or "")
        # As 6, C, C.ar or 13C
        letters = re.search(r"[A-Za-z]+", stated or "")
        if stated and (letters[0].capitalize() if letters else stated.partition(".")[0]) not in (
            chemical_symbols[number],
            str(number),
        ):
            raise InputError(
                f"{row.where} has {element_column} {stated}, but atom {index} is {chemical_symbols[number]}, {counting}"
            )
        value = parse_number(lookup(row.tags, target), f"{target} at {row.where}")
        if abs(value - values[atom]) > 0:
            raise InputError(f"{row.where} gives atom {index} a second, different {target}")
        values[atom] = np.fmax(value, values[atom])
    return values
