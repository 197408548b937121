"""Baselines and scales of the targets, from the training split alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase.data import atomic_numbers

from schnetpack_egen import keys
from schnetpack_egen.data.intake import Intake
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.data.records import Record
from schnetpack_egen.data.screening import symbols
from schnetpack_egen.data.settings import DataSettings
from schnetpack_egen.errors import InputError
from schnetpack_egen.units import to_ase


@dataclass
class TargetStatistics:
    elements: list[int]
    mean: np.ndarray
    baseline: np.ndarray  # (elements, targets); row 0 holds the means of the intensive targets
    spread: np.ndarray  # root mean square of the labels about their baseline
    scale: np.ndarray  # the size of what the network has to put out, per atom for an extensive target


def target_statistics(
    protocol: Protocol, items: np.ndarray, extensive: list[str], references: dict[int, float] | None = None
) -> TargetStatistics:
    store, structures = protocol.store, protocol.structures_of(items)
    elements, counts = store.compositions(structures)
    counts = counts[np.unique(protocol.item_of_structure[structures], return_index=True)[1]]
    labels = protocol.item_labels[np.sort(items)]
    baseline = np.zeros((keys.N_ELEMENTS, len(store.targets)))
    mean, spread, scale = np.zeros((3, len(store.targets)))
    for column, target in enumerate(store.targets):
        known = ~np.isnan(labels[:, column])
        if not known.any():
            raise InputError(f"{target} has no label in the training split")
        values, sizes = labels[known, column], 1.0
        mean[column] = values.mean()
        if target in extensive:
            baseline[elements, column] = _per_element(counts[known], values, elements, references)
            residuals, sizes = values - counts[known] @ baseline[elements, column], counts[known].sum(axis=1)
        else:
            baseline[0, column], residuals = mean[column], values - mean[column]
        residuals[np.abs(residuals) < 1e-12 * np.abs(values)] = 0  # a constant target has no spread at all
        spread[column], scale[column] = np.sqrt(np.mean(residuals**2)), np.sqrt(np.mean(residuals**2 / sizes))
    return TargetStatistics(elements.tolist(), mean, baseline, spread, scale)


def _per_element(
    counts: np.ndarray, values: np.ndarray, elements: np.ndarray, given: dict[int, float] | None
) -> np.ndarray:
    fractions, per_atom = counts / counts.sum(axis=1, keepdims=True), values / counts.sum(axis=1)
    if given is None:
        # Of all least-squares fits, the one nearest to equal shares: one composition is enough.
        return per_atom.mean() + np.linalg.lstsq(fractions, per_atom - per_atom.mean(), rcond=1e-8)[0]
    if missing := [number for number in elements if number not in given]:
        raise InputError(f"data.reference_energies has no value for {symbols(missing)}")
    references = np.array([given[number] for number in elements])
    return references + np.mean(per_atom - fractions @ references)  # plus the mean binding energy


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
