"""The ASE calculator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.outputs import Properties, all_outputs
from ase.stress import full_3x3_to_voigt_6_stress

from schnetpack_egen.backends.choice import check_setting
from schnetpack_egen.data.conditions import State
from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.edges import Points
from schnetpack_egen.inference.evaluator import Evaluator
from schnetpack_egen.loading import Run, load_runs
from schnetpack_egen.tasks import output_axes
from schnetpack_egen.units import to_ase

# ASE takes a number called energy and a vector called dipole to be in its own units.
ASE_QUANTITIES = (("energy", 1), ("dipole", 2))


class StressNeedsCell(InputError, PropertyNotImplementedError):
    """Also ASE's own error, which its trajectory writers expect and pass over."""


class EGenCalculator(Calculator):
    """A trained run as an ASE calculator. Graph and units come from the model.

    A force field gives energies, forces and stress in eV and Å. A property model gives its targets, in
    their own units, through `get_property(name, atoms)` and `results`. Charge, multiplicity and the
    model's other inputs come from `atoms.info`.

    Args:
        run: a run's folder, a model file or a model. A list gives the mean, and `<name>_std` in `results`.
        skin: margin in Å that lets a radius list be reused.
        compile: `auto` compiles a force field once that would have paid off; True at once; False never.
    """

    def __init__(
        self,
        run: Run | Sequence[Run],
        device: str | torch.device = "cpu",
        dtype: str | torch.dtype = "float32",
        skin: float = 1.0,
        compile: bool | str = "auto",
        **ase_arguments: Any,
    ) -> None:
        check_setting(compile)
        if not 0 <= skin <= 10:
            raise InputError(f"the skin must be from 0 to 10 Å, got {skin}")
        self.evaluators = [Evaluator(model, skin, compile) for model in load_runs(run, device, dtype)]
        self.description = self.evaluators[0].model.description
        self.is_force_field = self.evaluators[0].has_derivatives
        self.axes = output_axes(self.evaluators[0].tasks)
        self.implemented_properties = [*self.axes, *["free_energy"] * self.is_force_field]
        if len(self.evaluators) > 1:
            self.implemented_properties += [f"{name}_std" for name in self.implemented_properties]
        self._states: list[State] = []
        self._system: tuple[bytes, bytes] | None = None
        self.results: dict[str, Any] = {}
        super().__init__(**ase_arguments)

    @property
    def topology_changed(self) -> bool:
        """Whether the last structure has left the bond or k-nearest graph that is being held."""
        return any(
            evaluator.graph is not None and evaluator.graph.topology_changed for evaluator in self.evaluators
        )

    def reset(self) -> None:
        """Forget the results, and take the graph anew from the next structure."""
        super().reset()
        self._system = None

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        # Exact and on these only: ASE's general comparison takes longer than a small model.
        if self.atoms is None:
            return list(all_changes)
        return [
            key
            for key in ("positions", "numbers", "cell", "pbc")
            if not np.array_equal(getattr(atoms, key), getattr(self.atoms, key))
        ] + ["initial_charges"] * (self._states_of(atoms) != self._states)

    def _states_of(self, atoms: Atoms) -> list[State]:
        tags = {"initial_charges": atoms.arrays.get("initial_charges", 0.0)} | atoms.info
        return [evaluator.state_of(atoms.numbers, atoms.pbc, tags) for evaluator in self.evaluators]

    def get_property(self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True) -> Any:
        # ASE calls reset() whenever the atoms have moved, which would drop the neighbour lists.
        if atoms is not None and self.check_state(atoms):
            self.results = {}
        if (
            name in ("stress", "stress_std")
            and "stress" in self.axes
            and not _has_volume(self.atoms if atoms is None else atoms)
        ):
            raise StressNeedsCell("stress needs a periodic structure with three cell vectors")
        if name in self.implemented_properties and not self.results and allow_calculation:
            self.calculate(atoms)
        return super().get_property(name, None, allow_calculation)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = (),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        self.results = {}
        if atoms is not None:
            self.atoms = atoms.copy()
        if self.atoms is None:
            raise InputError("the calculator has no structure yet; pass one")
        points = Points.from_atoms(self.atoms)
        if (system := (points.numbers.tobytes(), points.pbc.tobytes())) != self._system:
            self._system = system
            for evaluator in self.evaluators:
                evaluator.forget()
        self._states = self._states_of(self.atoms)
        outputs = [
            self._in_ase_form(evaluator(points, state))
            for evaluator, state in zip(self.evaluators, self._states, strict=True)
        ]
        if len(outputs) == 1:
            self.results = outputs[0]
            return
        for name in outputs[0]:
            values = np.array([output[name] for output in outputs])
            self.results[name], self.results[f"{name}_std"] = values.mean(axis=0), values.std(axis=0, ddof=1)
        if atoms is not None and self.is_force_field:
            # ASE's writers drop the results that they have no name for, and keep `info`.
            atoms.info["energy_std"] = float(self.results["energy_std"])
            atoms.info["force_stds"] = np.linalg.norm(self.results["forces_std"], axis=1)
            atoms.info["max_force_std"] = float(atoms.info["force_stds"].max())

    def calculate_properties(self, atoms: Atoms, properties: Sequence[str]) -> Mapping[str, Any]:
        """For `atoms.get_properties`. ASE's own refuses every name outside its list."""
        for name in properties:
            self.get_property(name, atoms)
        return Properties(self.results) if self.results.keys() <= all_outputs.keys() else dict(self.results)

    def _in_ase_form(self, outputs: dict[str, np.ndarray]) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for name, values in outputs.items():
            if (name, values.ndim) in ASE_QUANTITIES and (unit := self.description["units"].get(name)):
                values = values * to_ase(unit, name)
            results[name] = (
                values if self.axes[name] == "atoms" else values[0] if values.ndim > 1 else values.item()
            )
        if self.is_force_field:
            results["free_energy"], stress = results["energy"], results.pop("stress", None)
            if _has_volume(self.atoms):
                results["stress"] = full_3x3_to_voigt_6_stress(stress)
        return results


def _has_volume(atoms: Atoms | None) -> bool:
    return atoms is not None and bool(atoms.pbc.any()) and atoms.cell.rank == 3
