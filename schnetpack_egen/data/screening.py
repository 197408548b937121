"""Checks and clean-up of one structure, before anything is stored."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import pdist

from schnetpack_egen.data.records import Record
from schnetpack_egen.errors import InputError, symbols
from schnetpack_egen.graphs.edges import Points
from schnetpack_egen.graphs.search import pairs_within
from schnetpack_egen.schema import fields

MAX_ATOMS = 1_000_000
MAX_COORDINATE = 1e6
CLOSEST_APPROACH = 0.1  # Å; even the repulsive end of a dimer scan stays outside this


def check_geometry(points: Points) -> None:
    if not 0 < len(points) <= MAX_ATOMS:
        raise InputError(f"the structure has {len(points)} atoms; it must have from 1 to {MAX_ATOMS:,}")
    if not np.abs(points.positions).max() < MAX_COORDINATE or not np.isfinite(points.cell).all():
        raise InputError(f"the positions or the cell contain NaN, or a value beyond {MAX_COORDINATE:g} Å")
    if points.numbers.min() < 1 or points.numbers.max() >= fields.N_ELEMENTS:
        raise InputError("the structure has a dummy atom or an R group, which is no element")
    if points.periodic:
        if np.linalg.svd(points.cell[points.pbc], compute_uv=False).min() < CLOSEST_APPROACH:
            raise InputError("the structure is periodic along a direction that has no cell vector")
    elif len(points) < 200 and pdist(points.positions).min(initial=np.inf) > CLOSEST_APPROACH:
        return
    if len(np.unique(points.positions, axis=0)) < len(points) / 2:
        raise InputError("most atoms overlap: the structure has no real coordinates")
    if len(close := pairs_within(points, CLOSEST_APPROACH)):
        raise InputError(
            f"atoms {close.i[0] + 1} and {close.j[0] + 1} overlap (closer than {CLOSEST_APPROACH} Å)"
        )


def check_elements(numbers: np.ndarray, seen: list[int]) -> None:
    if unseen := sorted(set(numbers.tolist()) - set(seen)):
        raise InputError(f"{symbols(unseen)} was absent from training, which had {symbols(seen)}")


def without_hydrogens(record: Record) -> Record:
    heavy = record.numbers != 1
    if not heavy.any():
        raise InputError("no atom is left once the hydrogens are stripped")
    stripped = replace(
        record, numbers=record.numbers[heavy], positions=record.positions[heavy], lacks_hydrogens=False
    )
    if record.bonds is not None and record.features is not None:
        bonds = record.bonds[heavy[record.bonds[:, :2]].all(axis=1)]
        stripped.bonds = np.column_stack([(np.cumsum(heavy) - 1)[bonds[:, :2]], bonds[:, 2]])
        stripped.features = record.features[heavy]
    return stripped
