"""The energy, forces and stress of one record, in eV and Å."""

import math

import numpy as np
from ase.stress import voigt_6_to_full_3x3_stress

from schnetpack_egen.data.labels import Labels
from schnetpack_egen.data.numbers import parse_number, parse_numbers
from schnetpack_egen.data.records import Record, find_key, lookup
from schnetpack_egen.data.settings import ForceKeys
from schnetpack_egen.errors import InputError
from schnetpack_egen.units import to_ase

# What a default key also stands for, the first choice first. MACE's files use `REF_`.
USUAL_KEYS = {
    "energy": ("energy", "REF_energy"),
    "forces": ("forces", "REF_forces"),
    "stress": ("stress", "REF_stress", "REF_virials", "REF_virial"),
}


def length_unit(record: Record, keys: ForceKeys | None) -> str:
    return _unit(keys.length_unit if keys else None, record.units.get("_length"), "Ang", "length")


def _unit(given: str | None, stated: str | None, default: str, dimension: str) -> str:
    if given and stated and not math.isclose(to_ase(given, dimension), to_ase(stated, dimension)):
        raise InputError(f"the {dimension} unit is set to {given}, but the file states {stated}")
    return given or stated or default


def _key(record: Record, setting: str, prefer_reference: bool = False) -> str:
    candidates = sorted(
        USUAL_KEYS.get(setting, [setting]), key=lambda key: prefer_reference and key == setting
    )
    return next((key for key in candidates if find_key(key, record.tags)), setting)


def force_labels(record: Record, keys: ForceKeys) -> Labels:
    """`record` already has its cell in Å."""
    energy_key = _key(record, keys.energy_key)
    is_reference = energy_key.upper().startswith("REF_")  # then plain `forces` may be some model's
    forces_key = _key(record, keys.forces_key, is_reference)
    if energy_key == "energy" and find_key("REF_energy", record.tags):
        record.note = "it has both energy and REF_energy; energy is used, and data.energy_key chooses"
    energy_unit = _unit(keys.energy_unit, record.units.get(energy_key), "eV", "energy")
    per_length = f"{energy_unit}/{length_unit(record, keys)}"
    present = f"the names here are {', '.join(record.tags) or 'none'}"

    energy = parse_number(lookup(record.tags, energy_key), energy_key) * to_ase(energy_unit, "energy")
    if math.isnan(energy):
        raise InputError(f"no energy under {energy_key!r}; {present}")
    given = lookup(record.tags, forces_key)
    if given is None and len(record.numbers) > 1:
        raise InputError(f"no forces under {forces_key!r}; {present}")
    forces = np.zeros(3) if given is None else _finite(given, forces_key, [3 * len(record.numbers)])
    forces_unit = _unit(keys.forces_unit, record.units.get(forces_key), per_length, "force")

    stress, key = np.full((3, 3), np.nan), _key(record, keys.stress_key or "", is_reference)
    given = lookup(record.tags, key) if key and record.pbc.all() else None
    if given is not None and not np.isnan(parse_numbers(given, key)).all():
        tensor = _finite(given, key, [6, 9])
        tensor = voigt_6_to_full_3x3_stress(tensor) if len(tensor) == 6 else tensor.reshape(3, 3)
        if "virial" in key.lower():
            stress = -tensor * to_ase(energy_unit, "energy") / abs(np.linalg.det(record.cell))
        else:
            unit = _unit(keys.stress_unit, record.units.get(key), f"{per_length}^3", "stress")
            stress = tensor * to_ase(unit, "stress")
    arrays = {"forces": forces.reshape(-1, 3) * to_ase(forces_unit, "force"), "stress": stress[None]}
    return Labels([energy], [energy], arrays, as_given=dict(arrays))


def _finite(value: object, name: str, sizes: list[int]) -> np.ndarray:
    array = parse_numbers(value, name)
    if len(array) not in sizes or np.isnan(array).any():
        raise InputError(f"{name} must be {' or '.join(map(str, sizes))} finite numbers")
    return array
