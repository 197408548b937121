"""What the training split says about targets and conditions, and the reference energies that users give."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from ase.data import atomic_numbers

from schnetpack_egen.data.intake import Intake
from schnetpack_egen.data.records import Record
from schnetpack_egen.data.settings import DataSettings
from schnetpack_egen.data.store import Store
from schnetpack_egen.errors import InputError
from schnetpack_egen.schema.conditions import CHARGE, MULTIPLICITY, Condition
from schnetpack_egen.schema.targets import Target, Truth
from schnetpack_egen.units import to_ase


def observed_target(target: Target, store: Store, training: Truth) -> Target:
    known = ~np.isnan(training.values[target.name])
    if not known.any():
        raise InputError(f"{target.name} has no label in the training split")
    per_atom = target.name in store.targets_in_form("per_atom")
    return replace(
        target,
        unit=store.units[target.name],
        classes=store.categories.get(target.name, []),
        is_vector=target.name in store.vectors,
        elements=np.unique(training.numbers[known]).tolist() if per_atom else [],
    )


def observed_conditions(
    store: Store, structures: np.ndarray, settings: DataSettings, inherited: Sequence[Condition] = ()
) -> list[Condition]:
    """`inherited` are a donor's conditions, whose charges stay known and whose scales its weights expect."""
    earlier, conditions = {condition.name: condition for condition in inherited}, []
    for name, key in ((CHARGE, settings.charge_key), (MULTIPLICITY, settings.multiplicity_key)):
        if key is not None:
            old = earlier.get(name, Condition(name, [], used=False))
            seen = sorted({*np.unique(store[name][structures]).tolist(), *old.seen})
            # Unless someone states it, the multiplicity only tells whether the electrons are odd in number.
            used = old.used or (len(seen) > 1 and (name == CHARGE or store.states_multiplicity))
            conditions.append(Condition(name, seen, used, mean=float(name == MULTIPLICITY)))
    for place, name in enumerate(store.inputs):
        values = store["inputs"][structures, place]
        seen, categories = np.unique(values).tolist(), store.categories.get(name, [])
        condition = Condition(name, seen, len(seen) > 1, categories)
        if not categories:
            condition = replace(
                condition,
                seen=[seen[0], seen[-1]],
                mean=float(values.mean()),
                spread=float(values.std()) or 1.0,
            )
            if (old := earlier.get(name, condition)).is_numeric:
                condition = replace(condition, used=True, mean=old.mean, spread=old.spread)
        conditions.append(replace(condition, used=condition.used or earlier.get(name, condition).used))
    return conditions


def reference_energies(given: Mapping[str, float] | Path, settings: DataSettings) -> dict[int, float]:
    """Energies in eV by atomic number, from symbols and values or from a file of lone atoms."""
    if isinstance(given, Path):
        entries = Intake(settings, _check_lone_atom).entries(settings.open(given))
        return {int(entry.record.numbers[0]): entry.labels.own[0] for entry in entries}
    if unknown := [symbol for symbol in given if symbol not in atomic_numbers]:
        raise InputError(f"data.reference_energies: {unknown[0]!r} is not an element")
    unit = to_ase((settings.force_keys and settings.force_keys.energy_unit) or "eV", "energy")
    return {atomic_numbers[symbol]: unit * float(energy) for symbol, energy in given.items()}


def _check_lone_atom(record: Record) -> None:
    if len(record.numbers) != 1:
        raise InputError("a file of reference energies holds lone atoms only")
