"""A trained run as the calculator of SchNetPack's `spkmd`."""

from typing import Any

from schnetpack.md import System
from schnetpack.md.calculators import SchNetPackCalculator
from schnetpack.md.neighborlist_md import NeighborListMD
from schnetpack.transform import MatScipyNeighborList

from schnetpack_egen.assembly import enable_stress
from schnetpack_egen.errors import InputError
from schnetpack_egen.inference.loading import load_run
from schnetpack_egen.model import EGenModel


def _radius_force_field(run: str) -> EGenModel:
    model = load_run(run, dtype="float64")
    if model.description["kind"] != "forcefield":
        raise InputError(f"{run} predicts properties, not forces")
    if not model.graph_spec.is_plain_radius:
        raise InputError(
            f"spkmd supplies radius lists only, and {run} was trained on the graph '{model.graph_spec}'. "
            "Use EGenCalculator with ASE's dynamics, which holds such a graph fixed"
        )
    return model


class EGenMDCalculator(SchNetPackCalculator):
    """Takes cutoff and units from the model, and keeps the reference energies that the host would drop."""

    def __init__(self, model_file: str, skin: float = 1.0, stress: bool = False) -> None:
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

    def _prepare_model(self, model_file: Any) -> EGenModel:
        return model_file

    def calculate(self, system: System) -> None:
        results = self.model(self._generate_input(system))
        self.results = {key: value.to(system.positions.dtype) for key, value in results.items()}
        self._update_system(system)
