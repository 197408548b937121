"""The ASE database that records a prepared data set, in the layout that SchNetPack reads."""

import math
from pathlib import Path
from typing import Any

import ase.db
import numpy as np

from schnetpack_egen.data.intake import Entry, Intake

FORCE_UNITS = {"energy": "eV", "forces": "eV/Ang", "stress": "eV/Ang/Ang/Ang"}


def write_entries(path: Path, entries: list[Entry], intake: Intake) -> None:
    targets, categories = intake.settings.targets, intake.states.categories
    with ase.db.connect(path, use_lock_file=False) as database:  # one transaction
        for entry in entries:
            labels, record = entry.labels, entry.record
            # Not key-value pairs: ASE refuses text that looks like a number there.
            data: dict[str, Any] = {"_id": record.name, "_part": record.part}
            if not math.isnan(entry.log_weight):
                data["_log_weight"] = entry.log_weight
            for target, own, averaged in zip(targets, labels.own, labels.averaged, strict=True):
                data[target] = np.array([own])
                if own != averaged and not math.isnan(averaged):
                    data[f"{target}_averaged"] = averaged
            data |= labels.as_given
            state = entry.state
            for name, value in zip(intake.settings.inputs, state.inputs, strict=True):
                data[name] = categories[name].words[int(value)] if name in categories else value
            if state.charge:
                data["total_charge"] = np.array([state.charge])
            if state.states_multiplicity:
                data["spin_multiplicity"] = np.array([state.multiplicity])
            database.write(record.to_atoms(), data=data)


def write_units(path: Path, units: dict[str, str]) -> None:
    metadata = {"_distance_unit": "Ang", "_property_unit_dict": units, "atomrefs": {}}
    ase.db.connect(path, use_lock_file=False).metadata = metadata
