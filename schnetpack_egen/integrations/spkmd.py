"""A trained run as the calculator of SchNetPack's `spkmd`."""

import logging
from typing import Any

import numpy as np
import torch
from schnetpack.md import System
from schnetpack.md.calculators import SchNetPackCalculator
from schnetpack.md.neighborlist_md import NeighborListMD
from schnetpack.transform import MatScipyNeighborList

from schnetpack_egen.data.conditions import StateReader
from schnetpack_egen.data.records import Record
from schnetpack_egen.errors import InputError
from schnetpack_egen.loading import load_run
from schnetpack_egen.model import EGenModel
from schnetpack_egen.tasks.forces import enable_stress

log = logging.getLogger(__name__)


def _radius_force_field(run: str) -> EGenModel:
    model = load_run(run, dtype="float64")
    if not model.required_derivatives:
        raise InputError(f"{run} predicts properties, not forces")
    if not model.graph_spec.is_plain_radius:
        raise InputError(
            f"spkmd supplies radius lists only, and {run} was trained on the graph '{model.graph_spec}'. "
            "Use EGenCalculator with ASE's dynamics, which holds such a graph fixed"
        )
    return model


class EGenMDCalculator(SchNetPackCalculator):
    """Takes cutoff and units from the model, and keeps the reference energies that the host would drop.

    Args:
        charge, multiplicity: of every molecule. The host's systems have neither.
    """

    def __init__(
        self,
        model_file: str,
        skin: float = 1.0,
        stress: bool = False,
        charge: int = 0,
        multiplicity: int | None = None,
    ) -> None:
        model = _radius_force_field(model_file)
        if stress:
            enable_stress(model)
        super().__init__(
            model,
            force_key="forces",
            energy_unit="eV",
            position_unit="Angstrom",
            neighbor_list=NeighborListMD(model.graph_spec.cutoff, skin, MatScipyNeighborList),
            energy_key="energy",
            stress_key="stress" if stress else None,
        )
        self.stated = {"charge": charge, "multiplicity": multiplicity}
        self.states: dict[str, torch.Tensor] = {}

    def _prepare_model(self, model_file: Any) -> EGenModel:
        return model_file

    def _read_states(self, system: System) -> dict[str, torch.Tensor]:
        card, arrays = self.model.card, []
        for numbers, pbc in zip(system.atom_types.split(system.n_atoms.tolist()), system.pbc[0], strict=True):
            record = Record("", "", numbers.cpu().numpy(), np.empty(0), pbc=pbc.cpu().numpy())
            state = StateReader.for_model(card).read(record, self.stated)
            for warning in state.check(card.conditions):
                log.warning("This system: %s.", warning)
            arrays.append(state.arrays())
        return {
            key: torch.as_tensor(np.concatenate([own[key] for own in arrays] * system.n_replicas)).to(
                system.positions
            )
            for key in arrays[0]
        }

    def calculate(self, system: System) -> None:
        self.states = self.states or self._read_states(system)
        results = self.model(self._generate_input(system) | self.states)
        self.results = {key: value.to(system.positions.dtype) for key, value in results.items()}
        self._update_system(system)
