"""A trained run as the calculator of SchNetPack's `spkmd`."""

from typing import Any

import numpy as np
from schnetpack.md import System
from schnetpack.md.calculators import SchNetPackCalculator
from schnetpack.md.neighborlist_md import NeighborListMD
from schnetpack.transform import MatScipyNeighborList

from schnetpack_egen.inference.edges import EdgePotential
from schnetpack_egen.model import EGenModel
from schnetpack_egen.schema import fields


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
        potential = EdgePotential(model_file, dtype="float64")
        potential.require_radius_graph("spkmd")
        super().__init__(
            potential.model,  # as a submodule, it follows the simulator's device and precision
            force_key="forces",
            energy_unit="eV",
            position_unit="Angstrom",
            neighbor_list=NeighborListMD(potential.cutoff, skin, MatScipyNeighborList),
            energy_key="energy",
            stress_key="stress" if stress else None,
        )
        self.potential, self.stated = potential, {"charge": charge, "multiplicity": multiplicity}
        self.states: dict[str, np.ndarray] = {}

    def _prepare_model(self, model_file: Any) -> EGenModel:
        return model_file

    def calculate(self, system: System) -> None:
        batch = self._generate_input(system)
        if not self.states:
            stated = [self.stated] * len(batch[fields.n_atoms])
            self.states = self.potential.conditions(batch, stated)
        results = self.potential.of_batch(batch | self.states)
        self.results = {key: value.to(system.positions.dtype) for key, value in results.items()}
        self._update_system(system)
