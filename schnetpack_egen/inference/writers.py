"""Predictions as CSV or extended XYZ."""

import io
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import ase.io
from ase import Atoms

from schnetpack_egen.atomic import check_not_among, whole_file
from schnetpack_egen.data.columns import starts_of
from schnetpack_egen.errors import InputError
from schnetpack_egen.inference.results import Predictions
from schnetpack_egen.running import EMBEDDINGS
from schnetpack_egen.spreadsheet import write_table
from schnetpack_egen.tasks import output_axes


def write_csv(result: Predictions, stream: TextIO, is_first: bool = True) -> None:
    write_table(result.table(), stream, header=is_first)


def write_extxyz(result: Predictions, stream: TextIO, is_first: bool = True) -> None:
    """One frame per structure, in the input's order, with the prediction for its molecule."""
    store, axes, atom_starts = result.protocol.store, output_axes(result.tasks), starts_of(result.truth.sizes)
    shown, flags = result.shown(), result.flags()
    rows, ids, inputs = (
        {item: row for row, item in enumerate(result.items)},
        result.protocol.item_ids(result.items),
        result.inputs(),
    )
    vectors = [target.name for target in result.card.targets if target.is_vector]
    leading = result.protocol.leading_structures(result.items)
    for structure, item in enumerate(result.protocol.item_of_structure):
        if (row := rows.get(item)) is None:
            continue
        span, pbc = slice(*store.atom_starts[structure : structure + 2]), store["pbc"][structure]
        atoms = Atoms(
            store["numbers"][span], store["positions"][span], cell=store["cell"][structure], pbc=pbc
        )
        for _, name, suffix, values in shown:
            if axes[name] == "atoms":
                title = "_".join(name.replace(":", " ").split()) + suffix  # a column's title is one word
                atoms.arrays[title] = values[atom_starts[row] : atom_starts[row + 1]]
            elif name in vectors and structure != leading[row]:
                continue  # it is in the orientation of another conformer
            elif name != "stress" or pbc.all():
                is_flattened = values[row].ndim > 1 and suffix  # ASE writes a matrix under known names only
                atoms.info[name + suffix] = values[row].ravel() if is_flattened else values[row]
        if flags is not None:
            atoms.info["unfamiliar"] = bool(flags[row])
        if result.shows_embeddings:
            atoms.info["embedding"] = result.outputs[0][EMBEDDINGS["samples"]][row]
        electrons = {name: store[name][structure] for name in ("charge", "multiplicity")}
        if electrons["charge"] or store.states_multiplicity:
            atoms.info = electrons | atoms.info
        # Text is quoted here, since ASE leaves an '=' or a backslash in it unprotected.
        texts = {name: str(values[row]) for name, values in inputs.items()} | {"id": ids[row]}
        quoted = (f"{_quoted(key) if ' ' in key else key}={_quoted(text)}" for key, text in texts.items())
        ase.io.write(frame := io.StringIO(), atoms, format="extxyz")
        count, comment, body = frame.getvalue().split("\n", 2)
        stream.write(f"{count}\n{comment} {' '.join(quoted)}\n{body}")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@contextmanager
def writing(
    output: str | os.PathLike[str] | None, inputs: Iterable[Path]
) -> Iterator[Callable[[Predictions], None]]:
    """Takes one chunk after another. The file appears whole or not at all."""
    if output is None:
        yield lambda result: None
        return
    path = Path(output)
    write = {".csv": write_csv, ".extxyz": write_extxyz, ".xyz": write_extxyz}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"{path}: the output must end in .csv, .extxyz or .xyz")
    check_not_among(path, inputs)
    with whole_file(path) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        yield lambda result: write(result, stream, not stream.tell())


def writer_for(path: Path, inputs: Iterable[Path]) -> Callable[[Predictions], None]:
    """`writing` for a result that is all in one."""

    def write_file(result: Predictions) -> None:
        with writing(path, inputs) as write:
            write(result)

    return write_file
