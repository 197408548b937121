"""Molecules in memory as a file that `spktrain` reads, named by its content."""

import hashlib
import io
from pathlib import Path
from typing import Any

import ase.db
import numpy as np
import pandas as pd
from ase import Atoms
from ase.io.jsonio import encode
from rdkit import Chem

from schnetpack_egen.atomic import whole_file, write_text
from schnetpack_egen.data.readers.atoms import from_atoms
from schnetpack_egen.data.readers.objects import (
    as_frame,
    has_geometry,
    is_blank,
    structure_column,
    with_text_titles,
)
from schnetpack_egen.data.records import ReadOptions
from schnetpack_egen.data.tables import id_column
from schnetpack_egen.errors import InputError


def save_structures(structures: Any, folder: Path, options: ReadOptions) -> tuple[Path, dict[str, str]]:
    """The file, and the `data` settings that it needs."""
    frame = as_frame(structures)
    if frame is None:
        return _database([(atoms, {}) for atoms in structures], folder), {}
    frame = with_text_titles(frame)
    column = structure_column(frame, options)
    if not isinstance(frame.index, pd.RangeIndex) and "id" not in frame.columns.str.lower():
        frame = frame.assign(id=frame.index.map(str))
    cells, others = list(frame[column]), frame.drop(columns=column)
    rows = [
        {title: cell for title, cell in row.items() if not is_blank(cell)} for row in frame.to_dict("records")
    ]
    pairs = [(row.pop(column, None), row) for row in rows]
    if all(isinstance(cell, Atoms) for cell in cells):
        return _database(pairs, folder), {}
    if all(has_geometry(cell) for cell in cells):
        return _named("".join(_sdf(mol, tags, n) for n, (mol, tags) in enumerate(pairs)), folder, ".sdf"), {}
    if any(isinstance(cell, Atoms) or has_geometry(cell) for cell in cells):
        raise InputError("only some of these molecules have coordinates; give them for all or for none")
    if any(isinstance(cell, Chem.Mol) for cell in cells):
        properties = pd.DataFrame([_properties(cell) if isinstance(cell, Chem.Mol) else {} for cell in cells])
        others = pd.concat(
            [others.reset_index(drop=True), properties.drop(columns=frame.columns, errors="ignore")], axis=1
        )
    others.insert(
        0, column, [_smiles(cell, options) if isinstance(cell, Chem.Mol) else cell for cell in cells]
    )
    return _named(others.to_csv(index=False), folder, ".csv"), {"smiles_key": column}


def _smiles(mol: Chem.Mol, options: ReadOptions) -> str:
    if options.per_atom:
        raise InputError("labels per atom need molecules with coordinates, or SMILES, to keep their order")
    return Chem.MolToSmiles(mol)


def _properties(mol: Chem.Mol) -> dict[str, str]:
    return {key: mol.GetProp(key) for key in mol.GetPropNames()}


def _sdf(mol: Chem.Mol, tags: dict[str, Any], place: int) -> str:
    copy, stream = Chem.Mol(mol), io.StringIO()
    named = id_column(tags, None, "")
    copy.SetProp("_Name", str(tags[named]) if named else f"row {place}")
    for key, value in tags.items():
        copy.SetProp(key, " ".join(map(str, np.ravel(value))))
    with Chem.SDWriter(stream) as writer:
        writer.SetForceV3000(True)  # six decimals
        for conformer in copy.GetConformers():
            writer.write(copy, conformer.GetId())
    return stream.getvalue()


def _named(text: str, folder: Path, suffix: str) -> Path:
    write_text(path := folder / f"given-{hashlib.sha256(text.encode()).hexdigest()[:16]}{suffix}", text)
    return path


def _database(pairs: list[tuple[Any, dict[str, Any]]], folder: Path) -> Path:
    frames = [
        (atoms.copy(), from_atoms(atoms, "", "", "", ReadOptions()).tags | tags) for atoms, tags in pairs
    ]
    content = [
        (a.numbers.tolist(), a.positions.tolist(), a.cell.tolist(), a.pbc.tolist(), encode(tags))
        for a, tags in frames
    ]
    path = folder / f"given-{hashlib.sha256(repr(content).encode()).hexdigest()[:16]}.db"
    if not path.exists():  # a database holds the time of writing, so a second one would count as other data
        with whole_file(path) as partial, ase.db.connect(partial, use_lock_file=False) as database:
            for atoms, tags in frames:
                database.write(atoms, data=tags)
    return path
