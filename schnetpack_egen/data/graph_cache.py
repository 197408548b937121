"""The graphs of a store's structures, built once per kind of graph."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from schnetpack_egen.cache_folder import build_once, digest
from schnetpack_egen.data.columns import ColumnWriter, read_columns, starts_of
from schnetpack_egen.data.store import Store
from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.edges import Edges, Points
from schnetpack_egen.graphs.spec import GraphSpec

ATOMS_PER_CALL = 4000  # enough to hide the calls' overhead, and few enough to stay in the cache


def graph_folder(store: Store, spec: GraphSpec) -> Path:
    def write(folder: Path) -> None:
        columns = ColumnWriter(folder)
        _build(store, spec, columns.append)
        columns.close()

    return build_once(store.folder / f"graph-{digest(spec.signature())}", write)


def graph_columns(store: Store, spec: GraphSpec) -> dict[str, np.ndarray]:
    if len(store) > 1:
        return read_columns(graph_folder(store, spec))
    columns: dict[str, np.ndarray] = {}  # one structure is built sooner than it is stored
    _build(store, spec, lambda name, rows, dtype: columns.update({name: rows.astype(dtype)}))
    return columns


def _runs(store: Store) -> Iterator[tuple[int, int]]:
    """Ranges of structures: many free molecules, or one cell."""
    periodic = store["pbc"].any(axis=1)
    block = store.atom_starts[:-1] // ATOMS_PER_CALL
    cuts = np.flatnonzero(periodic[1:] | periodic[:-1] | (block[1:] != block[:-1])) + 1
    return zip([0, *cuts], [*cuts, len(store)], strict=True)


def _build(store: Store, spec: GraphSpec, append: Callable[[str, np.ndarray, str], None]) -> None:
    any_periodic = store["pbc"].any()
    bond_starts = starts_of(store["n_bonds"]) if "bonds" in store.columns else None

    def build(first: int, last: int) -> tuple[Points, Edges]:
        atoms = slice(store.atom_starts[first], store.atom_starts[last])
        owner = np.repeat(np.arange(last - first), store["n_atoms"][first:last])
        points = Points(
            store["numbers"][atoms],
            store["positions"][atoms],
            owner,
            store["cell"][first],
            store["pbc"][first],
        )
        bonds = None
        if bond_starts is not None:
            bonds = store["bonds"][bond_starts[first] : bond_starts[last]].astype(int)
            bonds[:, :2] += np.repeat(
                store.atom_starts[first:last] - atoms.start, store["n_bonds"][first:last]
            )[:, None]
        try:
            return points, spec.build(points, bonds)
        except InputError as error:
            largest = first + int(store["n_atoms"][first:last].argmax())
            raise InputError(f"{store.origin(largest)}: {error}") from error

    with tqdm(desc="Graphs", total=len(store), unit=" structures", delay=1, disable=None) as progress:
        for first, last in _runs(store):
            points, edges = build(first, last)
            append("n_edges", np.bincount(points.owner[edges.i], minlength=last - first), "i8")
            append("degrees", np.bincount(edges.i, minlength=len(points)), "i4")
            append("steps", edges.j - edges.i, "i4")  # the same wherever the structure lands in a batch
            append("hops", edges.hops, "u1")
            if bond_starts is not None:
                append("bond_types", edges.bond_types, "u1")
            if any_periodic:
                append("offsets", edges.shifts @ points.cell, "f8")
            progress.update(last - first)
