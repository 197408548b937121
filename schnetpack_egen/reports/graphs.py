"""What a graph does to the structures of a file: a table, its summary, and a drawing."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ase.data import chemical_symbols
from ase.data.colors import jmol_colors
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from tqdm import tqdm

from schnetpack_egen.atomic import whole_file
from schnetpack_egen.data.intake import Intake
from schnetpack_egen.data.records import Record
from schnetpack_egen.data.settings import DataSettings, Structures
from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.diagnosis import diagnose
from schnetpack_egen.graphs.spec import GraphSpec

MAX_DRAWN_ATOMS = 1000


def first_conformers(structures: Structures, spec: GraphSpec, **reading: Any) -> Iterator[Record]:
    """The first structure of each id."""
    settings = DataSettings(
        chemistry=spec.needs_file_bonds, compounds=False, check_hydrogens=False, **reading
    )
    intake, seen = Intake(settings), set()
    for entry in intake.entries(settings.open(structures)):
        if (key := (entry.molecule, entry.record.part)) not in seen:
            seen.add(key)
            yield entry.record
    intake.log_skipped()


def graph_report(
    structures: Structures,
    limit: int | None = None,
    id_key: str | None = None,
    skip_bad: bool = False,
    **graph: Any,
) -> pd.DataFrame:
    """A row per molecule, for the first `limit` molecules.

    Args:
        graph: the arguments of `GraphNeighborList`.
    """
    spec, rows = GraphSpec(**graph), []
    if limit is not None and limit < 1:
        raise InputError(f"the limit must be at least 1, got {limit}")
    records = islice(first_conformers(structures, spec, id_key=id_key, skip_bad=skip_bad), limit)
    for record in tqdm(records, "Graphs", unit=" molecules", delay=1, disable=None, leave=False):
        try:
            rows.append({"id": record.name} | asdict(diagnose(spec, record.points, record.bonds)))
        except InputError as error:
            raise InputError(f"{record.where} ({record.name}): {error}") from error
    return pd.DataFrame(rows).convert_dtypes()


def summary(report: pd.DataFrame, spec: GraphSpec) -> str:
    def tally(column: str) -> str:
        counts = report[column].value_counts(dropna=False).sort_index()
        names = [
            "not determined" if value is pd.NA else {"True": "yes", "False": "no"}.get(str(value), str(value))
            for value in counts.index
        ]
        return (
            names[0]
            if len(report) == 1
            else ", ".join(f"{name} ({n})" for name, n in zip(names, counts, strict=True))
        )

    ours, usual = (
        np.average(report[c].astype(float), weights=report["atoms"])
        for c in ("edges_per_atom", "radius_edges_per_atom")
    )
    lines = {
        "graph": str(spec),
        "molecules": f"{len(report)}, with {report['atoms'].mean():.1f} atoms on average",
        "edges per atom": f"{ours:.2f}, against {usual:.2f} on the 5 Å radius graph",
        "connected (EGenNet needs this)": tally("connected"),
        "globally rigid (SchNet needs this)": tally("globally_rigid"),
        "smallest rigid power": tally("rigid_from_power"),
        "blocks to span the molecule": tally("depth_to_span"),
    }
    return "\n".join(f"{name:36}{text}" for name, text in lines.items())


def draw_graph(record: Record, spec: GraphSpec, path: Path) -> None:
    """The structure in its flattest projection, with the edges coloured by hop count."""
    if len(record.numbers) > MAX_DRAWN_ATOMS:
        raise InputError(
            f"drawings are limited to {MAX_DRAWN_ATOMS} atoms, and {record.name} has {len(record.numbers)}"
        )
    edges, centred = spec.build(record.points, record.bonds), record.positions - record.positions.mean(axis=0)
    plane = np.linalg.eigh(centred.T @ centred)[1][:, :0:-1]
    segments = np.stack([centred[edges.i], centred[edges.j] + edges.shifts @ record.cell], axis=1) @ plane
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    for hops in np.unique(edges.hops)[::-1]:
        colour, width = ("0.15", 2.0) if hops == 1 else (f"C{hops - 2}", 0.7)
        label = f"{hops} hop{'s' * int(hops > 1)}"
        axes.add_collection(
            LineCollection(list(segments[edges.hops == hops]), colors=colour, linewidths=width, label=label)
        )
    places = centred @ plane
    axes.scatter(
        places[:, 0],
        places[:, 1],
        s=np.where(record.numbers == 1, 90, 220),
        c=jmol_colors.take(record.numbers, 0, mode="clip"),
        edgecolors="0.2",
        zorder=3,
    )
    for place, number in zip(places, record.numbers, strict=True):
        axes.text(place[0], place[1], chemical_symbols[number], ha="center", va="center", size=7, zorder=4)
    axes.set_title(f"{record.name}: {spec}", parse_math=False)
    axes.set_aspect("equal")
    axes.axis("off")
    if len(edges):
        axes.legend(frameon=False, reverse=True)
    with whole_file(path) as partial:
        figure.savefig(partial, dpi=130)
