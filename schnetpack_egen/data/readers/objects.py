"""What a Python program holds: SMILES, RDKit molecules and `Atoms`, alone, in a list or in a DataFrame."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd
from ase import Atoms
from rdkit import Chem

from schnetpack_egen.data.conformers import generate, parse_smiles
from schnetpack_egen.data.parallel import on_all_cores
from schnetpack_egen.data.readers.atoms import from_atoms
from schnetpack_egen.data.readers.molecules import records_of
from schnetpack_egen.data.readers.smiles import smiles_column
from schnetpack_egen.data.records import BadRecord, ReadOptions, Record, Records, Row, attempt, find_key
from schnetpack_egen.data.tables import id_column
from schnetpack_egen.errors import InputError


def as_frame(structures: Any) -> pd.DataFrame | None:
    """None for `Atoms` alone, which are grouped by their names as the frames of a file are."""
    if isinstance(structures, pd.DataFrame):
        return structures
    if isinstance(structures, pd.Series):
        return structures.to_frame("smiles")
    if isinstance(structures, Atoms) or all(isinstance(one, Atoms) for one in structures):
        return None
    return pd.DataFrame({"smiles": pd.Series(structures, dtype=object)})


def as_sequence(structures: Any) -> Any:
    if isinstance(structures, Atoms | Chem.Mol):
        return [structures]
    if not isinstance(structures, Iterable) or isinstance(structures, dict | bytes):
        raise InputError(
            f"got {type(structures).__name__}; give a file, a DataFrame, or a list of SMILES, RDKit molecules or Atoms"
        )
    return structures if isinstance(structures, pd.DataFrame | pd.Series) else list(structures)


def with_text_titles(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.set_axis([str(title).strip() for title in frame.columns], axis=1)
    if frame.empty or frame.columns.has_duplicates:
        raise InputError(
            "the table is empty" if frame.empty else "two columns of the table have the same name"
        )
    return frame


def structure_column(frame: pd.DataFrame, options: ReadOptions) -> str:
    """The one that `smiles_key` names, or else one of molecule objects, or else that of the SMILES."""
    if len(frame.columns) == 1 and frame.columns[0] == "smiles":
        return "smiles"
    top = frame.head(20)
    objects = [title for title in top if any(isinstance(cell, Chem.Mol | Atoms) for cell in top[title])]
    if len(objects) == 1 and not options.smiles_key:
        return objects[0]
    rows = [Row("", {title: str(cell) for title, cell in row.items()}) for row in top.to_dict("records")]
    return smiles_column(rows, "the table", options)


def is_blank(cell: Any) -> bool:
    return cell is None or (pd.api.types.is_scalar(cell) and pd.isna(cell))


def read_frame(frame: pd.DataFrame, options: ReadOptions) -> Records:
    """Each row is a molecule of its own, whatever its id."""
    frame = with_text_titles(frame)
    column = structure_column(frame, options)
    ids = id_column(
        frame.columns.drop(column), options.id_key or find_key(options.usual_id_key or "", frame), "the table"
    )

    def jobs() -> Iterable[tuple]:
        for place, (label, *cells) in enumerate(frame.itertuples(name=None)):
            tags = {title: "" if is_blank(cell) else cell for title, cell in zip(frame, cells, strict=True)}
            structure = tags.pop(column)
            name = str(tags[ids]).strip() if ids else ""
            if isinstance(structure, Chem.Mol):  # properties do not survive the way to another process
                tags = {key: structure.GetProp(key) for key in structure.GetPropNames()} | tags
                name = name or (structure.GetProp("_Name") if structure.HasProp("_Name") else "")
            name = name or (structure.strip() if isinstance(structure, str) else "") or str(label)
            yield structure, place, f"row {label}", name, tags, options

    is_ready = all(isinstance(one, Atoms) or has_geometry(one) for one in frame[column])
    return on_all_cores(_read_row, jobs(), serial=is_ready)


def has_geometry(structure: Any) -> bool:
    return isinstance(structure, Chem.Mol) and structure.GetNumConformers() > 0


def _read_row(
    structure: Any, place: int, where: str, name: str, tags: dict, options: ReadOptions
) -> list[Record | BadRecord]:
    found = list(attempt(where, name[:200], _records, structure, where, name, tags, options))
    return [replace(record, row=place) if isinstance(record, Record) else record for record in found]


def _records(structure: Any, where: str, name: str, tags: dict, options: ReadOptions) -> list[Record]:
    if isinstance(structure, str):
        return generate(parse_smiles(structure.strip()), where, name, tags, options)
    if isinstance(structure, Atoms):
        record = from_atoms(structure, where, name, name, replace(options, id_key=None))
        return [replace(record, name=name, tags=record.tags | tags)]
    if not isinstance(structure, Chem.Mol):
        raise InputError(f"{type(structure).__name__} is no SMILES, RDKit molecule or Atoms object")
    if not structure.GetNumConformers():
        mol = Chem.Mol(structure)
        if not mol.GetNumAtoms() or Chem.SanitizeMol(mol, catchErrors=True):
            raise InputError("RDKit cannot make a structure of this molecule")
        return generate(mol, where, name, tags, options)
    conformers = [(Chem.Mol(structure, confId=c.GetId()), c.Is3D()) for c in structure.GetConformers()]
    return [
        r
        for mol, is_3d in conformers
        for r in records_of(mol, where, name, tags, options, "3D" if is_3d else "2D")
    ]
