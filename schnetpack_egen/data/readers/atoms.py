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
    unnamed: str,
    options: ReadOptions,
    units: dict[str, str] | None = None,
) -> Record:
    tags: dict[str, Any] = {
        key: value for key, value in atoms.arrays.items() if key not in ("numbers", "positions")
    }
    # Results left over from another geometry are not labels of this one.
    if getattr(atoms.calc, "atoms", None) is not None and not atoms.calc.check_state(atoms):
        tags |= atoms.calc.results
    tags |= atoms.info
    names = (str(name).strip() for key in NAME_KEYS if (name := lookup(tags, key)) is not None)
    name = chosen_name(tags, options, stem, next(filter(None, names), unnamed))
    record = Record(where, name, atoms.numbers, atoms.positions, tags, atoms.cell.array, atoms.pbc)
    record.log_weight, record.units = tags.get("_log_weight"), units or {}
    return record


def read_atoms(structures: Iterable[Atoms], options: ReadOptions) -> Records:
    for number, atoms in enumerate(structures, 1):
        where = f"structure {number}"
        yield attempt(where, None, from_atoms, atoms, where, str(number), str(number), options)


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
            yield attempt(where, None, from_atoms, atoms, where, path.stem, str(row.id), options, units)
    except sqlite3.Error as error:
        raise InputError(f"{path}: not a readable ASE database ({error})") from error
