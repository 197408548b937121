"""The energy, forces and stress of each record, in eV and Å, with the `config_` tags of MACE's files."""

import math
import re
from collections import Counter, defaultdict

import numpy as np
from ase.stress import voigt_6_to_full_3x3_stress

from schnetpack_egen.data.labels import Labels
from schnetpack_egen.data.numbers import parse_number, parse_numbers
from schnetpack_egen.data.records import Record, find_key, first_key, lookup
from schnetpack_egen.data.settings import ForceKeys
from schnetpack_egen.errors import InputError
from schnetpack_egen.units import to_ase

# What a default key also stands for, the first choice first. MACE's files use `REF_`.
USUAL_KEYS = {
    "energy": ("energy", "REF_energy"),
    "forces": ("forces", "REF_forces"),
    "stress": ("stress", "REF_stress", "REF_virials", "REF_virial"),
}
WEIGHT_KEYS = (
    ["config_energy_weight"],
    ["config_forces_weight"],
    ["config_stress_weight", "config_virials_weight"],
)
LOOKS_LIKE_A_LABEL = re.compile("energ|force|stress|virial|gradient|dipole", re.IGNORECASE)


def length_unit(record: Record, keys: ForceKeys | None) -> str:
    return _unit(keys.length_unit if keys else None, record.units.get("_length"), "Ang", "length")


def _unit(given: str | None, stated: str | None, default: str, dimension: str) -> str:
    if given and stated and not math.isclose(to_ase(given, dimension), to_ase(stated, dimension)):
        raise InputError(f"the {dimension} unit is set to {given}, but the file states {stated}")
    return given or stated or default


def _key(record: Record, setting: str | None, prefer_reference: bool = False) -> str:
    setting = setting or ""
    candidates = sorted(
        USUAL_KEYS.get(setting, [setting]), key=lambda key: prefer_reference and key == setting
    )
    return first_key(candidates, record.tags) or setting


def force_labels(record: Record, keys: ForceKeys, config_tags: bool = False) -> Labels:
    """`record` already has its cell in Å. With `config_tags`, what it lacks is NaN and no error."""
    energy_key = _key(record, keys.energy_key)
    # Beside a reference label, a plain `energy` or `forces` may be some model's.
    is_reference = energy_key.upper().startswith("REF_")
    forces_key = _key(record, keys.forces_key, is_reference)
    if energy_key.lower() == "energy" and find_key("REF_energy", record.tags):
        record.note = "it has both energy and REF_energy; energy is used, and data.energy_key chooses"
    energy_unit = _unit(keys.energy_unit, record.units.get(energy_key), "eV", "energy")
    per_length = f"{energy_unit}/{length_unit(record, keys)}"
    present = f"the names here are {', '.join(record.tags) or 'none'}"

    energy = parse_number(lookup(record.tags, energy_key), energy_key) * to_ase(energy_unit, "energy")
    forces = _array(record, forces_key, [3 * len(record.numbers)])
    if math.isnan(energy) and (forces is None or not config_tags):
        raise InputError(f"no energy under {energy_key!r}; {present}")
    if forces is None and len(record.numbers) > 1 and not config_tags:
        raise InputError(f"no forces under {forces_key!r}; {present}")
    used = {"energy": energy_key} if not math.isnan(energy) else {}
    if forces is None:
        forces = np.full(record.positions.size, 0.0 if len(record.numbers) == 1 else np.nan)
    else:
        used["forces"] = forces_key
        forces = forces * to_ase(
            _unit(keys.forces_unit, record.units.get(forces_key), per_length, "force"), "force"
        )

    stress, key = np.full((3, 3), np.nan), _key(record, keys.stress_key, is_reference)
    if record.pbc.all() and (tensor := _array(record, key, [6, 9])) is not None:
        used["stress"] = key
        tensor = voigt_6_to_full_3x3_stress(tensor) if len(tensor) == 6 else tensor.reshape(3, 3)
        if "virial" in key.lower():
            stress = -tensor * to_ase(energy_unit, "energy") / abs(np.linalg.det(record.cell))
        else:
            unit = _unit(keys.stress_unit, record.units.get(key), f"{per_length}^3", "stress")
            stress = tensor * to_ase(unit, "stress")
    arrays = {"forces": forces.reshape(-1, 3), "stress": stress[None]}
    labels = Labels([energy], [energy], arrays, as_given=dict(arrays), keys=used)
    if config_tags:
        _add_config_tags(record, labels)
    return labels


def _add_config_tags(record: Record, labels: Labels) -> None:
    weights = _weight(record, ["config_weight"]) * np.array([_weight(record, keys) for keys in WEIGHT_KEYS])
    # Files hold placeholders under a weight of zero, which must not be scored either.
    energy, forces, stress = np.where(weights > 0, 1.0, np.nan)
    labels.own = labels.averaged = [labels.own[0] * energy]
    labels.arrays = {
        "forces": labels.arrays["forces"] * forces,
        "stress": labels.arrays["stress"] * stress,
        "frame_weights": weights[None],
    }
    kind = lookup(record.tags, "config_type")
    labels.config_type = "" if kind is None else str(kind).strip()


def _weight(record: Record, keys: list[str]) -> float:
    key = first_key(keys, record.tags)
    weight = math.nan if key is None else parse_number(record.tags[key], key)
    if weight < 0:
        raise InputError(f"{key} is {weight:g}, and a weight cannot be negative")
    return 1.0 if math.isnan(weight) else weight


def _array(record: Record, name: str, sizes: list[int]) -> np.ndarray | None:
    given = lookup(record.tags, name) if name else None
    if given is None or np.isnan(array := parse_numbers(given, name)).all():
        return None
    if len(array) not in sizes or np.isnan(array).any():
        raise InputError(f"{name} must be {' or '.join(map(str, sizes))} finite numbers")
    return array


class ForceCensus:
    """Which labels the frames of one source had, and which of those were read."""

    def __init__(self, keys: ForceKeys) -> None:
        self.keys, self.n_frames = keys, 0
        self.lacking: Counter[str] = Counter()
        self.unused: Counter[str] = Counter()
        self.read: dict[str, set[str]] = defaultdict(set)

    def count(self, record: Record, labels: Labels) -> None:
        if len(record.numbers) > 1:
            self.n_frames += 1
            self.lacking.update(name for name in ("energy", "forces") if name not in labels.keys)
        for name, key in labels.keys.items():
            self.read[name].add(key)
        spare = set(record.tags) - set(labels.keys.values())
        self.unused.update(
            n for n in spare if LOOKS_LIKE_A_LABEL.search(n) and not n.lower().endswith("weight")
        )

    def notes(self, source: str, names: list[str]) -> list[str]:
        """Raises if no frame at all has a label, since its key must be wrong then."""
        notes = []
        for name, count in sorted(self.lacking.items()):
            key = getattr(self.keys, f"{name}_key")
            if key and count == self.n_frames:
                raise InputError(f"{source}: no {name} under {key!r}; the names here are {', '.join(names)}")
            if key:
                notes.append(
                    f"{source}: {count} of {self.n_frames} frames have no {name}, and count without."
                )
        notes += [
            f"{source}: {name} is read from {' in some frames and from '.join(sorted(keys))} in others."
            for name, keys in self.read.items()
            if len(keys) > 1
        ]
        if self.unused:
            listed = ", ".join(f"{name} ({count} frames)" for name, count in sorted(self.unused.items()))
            notes.append(f"{source}: these labels are not used: {listed}.")
        return notes
