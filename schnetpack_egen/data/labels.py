"""The labels of one record, from its tags and its row of the table."""

import math
from dataclasses import dataclass

import numpy as np
from ase.stress import voigt_6_to_full_3x3_stress

from schnetpack_egen.data.numbers import parse_number
from schnetpack_egen.data.records import Record, Row, find_key, lookup
from schnetpack_egen.data.settings import ForceKeys
from schnetpack_egen.errors import InputError
from schnetpack_egen.units import to_ase


@dataclass
class Labels:
    own: list[float]  # of this conformer
    averaged: list[float]  # of its molecule, where a table gives them
    forces: np.ndarray | None = None
    stress: np.ndarray | None = None


def property_labels(record: Record, row: Row | None, targets: tuple[str, ...], tags_first: bool) -> Labels:
    """A column of the table wins over a tag of the same name, unless `tags_first` says both are meant."""
    labels = Labels([], [])
    for target in targets:
        averaged = math.nan
        column = None if row is None else find_key(target, row.tags)
        if row is not None and column is not None:
            averaged = parse_number(row.tags[column], f"{column} at {row.where}")
        tag = lookup(record.tags, target) if column is None or tags_first else None
        labels.own.append(averaged if tag is None else parse_number(tag, target))
        labels.averaged.append(averaged)
    return labels


def length_unit(record: Record, keys: ForceKeys | None) -> str:
    return _unit(keys.length_unit if keys else None, record.units.get("_length"), "Ang", "length")


def _unit(given: str | None, stated: str | None, default: str, dimension: str) -> str:
    if given and stated and not math.isclose(to_ase(given, dimension), to_ase(stated, dimension)):
        raise InputError(f"the {dimension} unit is set to {given}, but the file states {stated}")
    return given or stated or default


def force_labels(record: Record, keys: ForceKeys) -> Labels:
    """Energy, forces and stress in eV and Å. `record` already has its cell in Å."""
    energy_unit = _unit(keys.energy_unit, record.units.get(keys.energy_key), "eV", "energy")
    per_length = f"{energy_unit}/{length_unit(record, keys)}"
    present = f"the names here are {', '.join(record.tags) or 'none'}"

    energy = parse_number(lookup(record.tags, keys.energy_key), keys.energy_key) * to_ase(
        energy_unit, "energy"
    )
    if math.isnan(energy):
        raise InputError(f"no energy under {keys.energy_key!r}; {present}")
    given = lookup(record.tags, keys.forces_key)
    if given is None and len(record.numbers) > 1:
        raise InputError(f"no forces under {keys.forces_key!r}; {present}")
    forces = np.zeros((1, 3)) if given is None else _finite(given, keys.forces_key, [3 * len(record.numbers)])
    forces_unit = _unit(keys.forces_unit, record.units.get(keys.forces_key), per_length, "force")
    labels = Labels(
        [energy], [energy], forces.reshape(-1, 3) * to_ase(forces_unit, "force"), np.full((3, 3), np.nan)
    )

    given = lookup(record.tags, keys.stress_key) if keys.stress_key and record.pbc.all() else None
    is_blank = given is None or (np.asarray(given).dtype.kind == "f" and np.isnan(given).all())
    if keys.stress_key and not is_blank:
        tensor = _finite(given, keys.stress_key, [6, 9])
        tensor = voigt_6_to_full_3x3_stress(tensor) if len(tensor) == 6 else tensor.reshape(3, 3)
        if "virial" in keys.stress_key.lower():
            labels.stress = -tensor * to_ase(energy_unit, "energy") / abs(np.linalg.det(record.cell))
        else:
            unit = _unit(keys.stress_unit, record.units.get(keys.stress_key), f"{per_length}^3", "stress")
            labels.stress = tensor * to_ase(unit, "stress")
    return labels


def _finite(value: object, name: str, sizes: list[int]) -> np.ndarray:
    array = np.asarray(value).ravel()
    if array.dtype.kind not in "iuf" or len(array) not in sizes or not np.isfinite(array).all():
        raise InputError(f"{name} must be {' or '.join(map(str, sizes))} finite numbers")
    return array.astype(float)


def log_weight(record: Record, weight_key: str | None, usual_key: str | None) -> float:
    """NaN for a conformer without a weight."""
    weight_key = weight_key or (usual_key and find_key(usual_key, record.tags))
    if weight_key is None:
        return math.nan if record.log_weight is None else record.log_weight
    weight = parse_number(lookup(record.tags, weight_key), weight_key)
    if not weight >= 0:
        raise InputError(
            f"no weight of 0 or more under {weight_key!r}; the names here are {', '.join(record.tags)}"
        )
    return math.log(max(weight, 1e-300))
