"""Predictions as CSV or extended XYZ."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from schnetpack_egen.errors import InputError
from schnetpack_egen.inference.prediction import Predictions
from schnetpack_egen.spreadsheet import check_not_input, write_table


def write_csv(result: Predictions, stream: TextIO) -> None:
    write_table(result.table(), stream)


def write_extxyz(result: Predictions, stream: TextIO) -> None:
    """One frame per structure, in the input's order, with the prediction for its molecule."""
    store, table = result.protocol.store, result.table()
    rows = dict(zip(result.items.tolist(), table.to_dict("records"), strict=True))
    for structure, item in enumerate(result.protocol.item_of_structure.tolist()):
        if item not in rows:
            continue
        span = slice(*store.atom_starts[structure : structure + 2])
        pbc = store["pbc"][structure]
        atoms = Atoms(
            store["numbers"][span], store["positions"][span], cell=store["cell"][structure], pbc=pbc
        )
        atoms.info = dict(rows[item])
        if result.forces is not None and result.stress is not None:
            stress = {"stress": result.stress[:, structure].mean(axis=0)} if pbc.all() else {}
            forces = result.forces[:, span]
            atoms.calc = SinglePointCalculator(
                atoms, energy=atoms.info.pop("energy"), forces=forces.mean(axis=0), **stress
            )
            if len(forces) > 1:
                atoms.arrays["forces_std"] = np.std(forces, axis=0, ddof=1)
        # The id is quoted here, since ASE leaves an '=' or a backslash in it unprotected.
        name, frame = json.dumps(atoms.info.pop("id"), ensure_ascii=False), io.StringIO()
        ase.io.write(frame, atoms, format="extxyz")
        count, comment, body = frame.getvalue().split("\n", 2)
        stream.write(f"{count}\n{comment} id={name}\n{body}")


def writer_for(path: Path, source: object) -> Callable[[Predictions], None]:
    """Check the destination before any work is done. The file appears whole or not at all."""
    write = {".csv": write_csv, ".extxyz": write_extxyz, ".xyz": write_extxyz}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"{path}: the output must end in .csv, .extxyz or .xyz")
    check_not_input(path, source)

    def write_file(result: Predictions) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        with partial.open("w", encoding="utf-8", newline="") as stream:
            write(result, stream)
        partial.replace(path)

    return write_file
