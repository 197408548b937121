"""Whatever ASE holds: `Atoms` objects and databases."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ase.db
from ase import Atoms

from schnetpack_egen.data.records import ReadOptions, Record, Records, attempt, chosen_name, lookup
from schnetpack_egen.errors import InputError

NAME_KEYS = ("_id", "name", "id")


def from_atoms(
    atoms: Atoms,
    where: str,
    stem: str,
    unnamed: str | int | None,
    options: ReadOptions,
    units: dict[str, str] | None = None,
) -> Record:
    """`unnamed` is the name to fall back on, or the structure's place in its file."""
    tags: dict[str, Any] = {
        key: value for key, value in atoms.arrays.items() if key not in ("numbers", "positions")
    }
    # Results left over from another geometry are not labels of this one.
    if getattr(atoms.calc, "atoms", None) is not None and not atoms.calc.check_state(atoms):
        tags |= atoms.calc.results
    tags |= atoms.info
    names = (str(name).strip() for key in NAME_KEYS if (name := lookup(tags, key)) is not None)
    name = chosen_name(tags, options, stem, next(filter(None, names), ""))
    record = Record(
        where, name or str(unnamed), atoms.numbers, atoms.positions, tags, atoms.cell.array, atoms.pbc
    )
    record.log_weight, record.units = tags.get("_log_weight"), units or {}
    record.is_numbered = not name and isinstance(unnamed, int)
    return record


def _listed(*arguments: Any) -> list[Record]:
    return [from_atoms(*arguments)]


def read_atoms(structures: Iterable[Atoms], options: ReadOptions) -> Records:
    for number, atoms in enumerate(structures, 1):
        where = f"structure {number}"
        yield from attempt(where, None, _listed, atoms, where, str(number), number, options)


def read_database(path: Path, options: ReadOptions) -> Records:
    """An ASE database, with SchNetPack's units if it states them."""
    try:
        database = ase.db.connect(path, type="db", use_lock_file=False)
        database.count()
        units = dict(database.metadata.get("_property_unit_dict", {}))
        if "_distance_unit" in database.metadata:
            units["_length"] = database.metadata["_distance_unit"]
        for row in database.select():
            atoms, where = row.toatoms(), f"{path}, row {row.id}"
            atoms.info |= row.key_value_pairs | dict(row.data)
            yield from attempt(where, None, _listed, atoms, where, path.stem, row.id, options, units)
    except sqlite3.Error as error:
        raise InputError(f"{path}: not a readable ASE database ({error})") from error
