import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.calculator import PropertyNotImplementedError
from ase.md.verlet import VelocityVerlet
from support import BONDS, atoms_of, copper_cells, rattled, untrained_force_field

from schnetpack_egen import EGenCalculator, InputError, load_run, predict
from schnetpack_egen.graphs.moving import TopologyWarning


def test_results_are_in_ase_units_and_keep_mev_precision(copper_run):
    reference = copper_cells(per_atom=-4500.123)[10]
    atoms, exact = reference.repeat(3), reference.repeat(3)
    atoms.calc, exact.calc = (
        EGenCalculator(copper_run),
        EGenCalculator(str(copper_run / "best_model"), dtype="float64"),
    )
    energy = atoms.get_potential_energy()
    assert energy < -480_000 and abs(energy - exact.get_potential_energy()) < 2e-4
    assert energy / 27 == pytest.approx(reference.get_potential_energy(), abs=0.1)
    assert (
        energy
        == atoms.get_potential_energy(force_consistent=True)
        == pytest.approx(atoms.get_potential_energies().sum(), abs=2e-4)
    )
    np.testing.assert_allclose(atoms.get_forces()[:4], reference.get_forces(), atol=0.25)
    np.testing.assert_allclose(atoms.get_stress(), reference.get_stress(), atol=0.05)


def test_the_skin_list_is_reused_and_exact_under_strain_and_wrapping():
    model, atoms, rng = untrained_force_field(), rattled(bulk("Cu", cubic=True)), np.random.default_rng(0)
    atoms.calc = EGenCalculator(model, dtype="float64", skin=0.6)
    for _ in range(30):
        atoms.set_cell(atoms.cell @ (0.996 * np.eye(3) + rng.normal(0, 0.005, (3, 3))), scale_atoms=True)
        atoms.positions += rng.normal(0, 0.04, (4, 3))
        atoms.wrap()
        np.testing.assert_allclose(
            atoms.get_forces(), EGenCalculator(model, dtype="float64", skin=0).get_forces(atoms), atol=1e-10
        )
    assert 1 < atoms.calc.evaluators[0].graph.n_builds < 10


def test_one_calculator_serves_different_structures():
    model = untrained_force_field(graph=BONDS)
    shared = EGenCalculator(model)
    for atoms in (molecule("H2O"), bulk("Si"), molecule("CH4"), molecule("H2O")):
        assert shared.get_potential_energy(atoms) == EGenCalculator(model).get_potential_energy(atoms)


@pytest.mark.parametrize("graph", [BONDS, {"base": "knn", "k": 2}])
def test_a_held_topology_is_smooth_and_says_when_it_is_left(graph):
    """A proton leaves one water molecule for another."""
    positions = [(0, 0, 0), (0.96, 0, 0), (-0.3, 0.9, 0), (3.4, 0.1, 0), (3.9, 0.1, 0.8), (3.9, 0.3, -0.8)]
    atoms, energies = Atoms("OH2OH2", positions), []
    atoms.calc = EGenCalculator(untrained_force_field(graph=graph), dtype="float64")
    atoms.get_forces()
    assert not atoms.calc.topology_changed
    with pytest.warns(TopologyWarning) as caught:
        for length in np.linspace(0.96, 2.4, 100):
            atoms.positions[1, 0] = length
            energies.append(atoms.get_potential_energy())
    assert len(caught) == 1 and atoms.calc.topology_changed
    assert np.abs(np.diff(energies, 3)).max() < 0.01 * np.abs(np.diff(energies)).max()
    atoms.calc.reset()
    atoms.get_forces()
    assert not atoms.calc.topology_changed


def test_a_bond_graph_that_joins_distant_fragments_is_named_once():
    atoms = Atoms("H2", [(0, 0, 0), (0, 0, 9)], calculator=EGenCalculator(untrained_force_field(graph=BONDS)))
    with pytest.warns(UserWarning, match="joins fragments that are 9.0 Å apart") as caught:
        for _ in range(2):
            atoms.get_forces()
            atoms.positions[1, 2] += 0.1
    assert len(caught) == 1


def test_nve_error_falls_as_the_square_of_the_step(copper_run):
    def error(step):
        atoms, totals = rattled(bulk("Cu", cubic=True), 0.1), []
        atoms.calc = EGenCalculator(copper_run, dtype="float64")
        dynamics = VelocityVerlet(atoms, step * units.fs)
        dynamics.attach(lambda: totals.append(atoms.get_total_energy()))
        dynamics.run(round(160 / step))
        return np.ptp(totals)

    coarse, fine = error(4), error(2)
    assert fine < 2e-3 and coarse / fine == pytest.approx(4, rel=0.1)


def test_several_runs_report_their_spread(copper_run):
    atoms, doubled = copper_cells(1)[0], load_run(copper_run)
    doubled.output_modules[0].scale *= 2
    single, atoms.calc = EGenCalculator(copper_run).get_forces(atoms), EGenCalculator([copper_run, doubled])
    np.testing.assert_allclose(atoms.get_forces(), 1.5 * single, atol=1e-5)
    np.testing.assert_allclose(atoms.calc.results["forces_std"], np.abs(single) / 2**0.5, atol=1e-5)


def test_a_property_model_gives_its_targets(property_run):
    calculator, atoms = EGenCalculator(property_run), atoms_of("CCO")
    assert calculator.get_property("polar", atoms) == pytest.approx(
        predict(property_run, atoms).polar[0], abs=1e-6
    )
    total, references = calculator.results["size"], load_run(property_run).postprocessors[-1].values()[:, 0]
    assert (
        total
        == pytest.approx(predict(property_run, atoms)["size"][0], abs=1e-6)
        == pytest.approx(9.25, abs=0.5)
    )
    assert abs(total - references[atoms.numbers].sum()) > 1e-4  # the network has a say
    with pytest.raises(PropertyNotImplementedError):
        calculator.get_forces(atoms)


def test_clear_errors_also_in_mid_trajectory(copper_run, tmp_path):
    calculator = EGenCalculator(copper_run)
    dimer = Atoms("Cu2", [(0, 0, 0), (0, 0, 2.4)], calculator=calculator)
    energy = dimer.get_potential_energy()
    ase.io.write(tmp_path / "dimer.traj", dimer)  # ASE asks for every property, stress too
    with pytest.raises(InputError, match="stress needs a periodic structure"):
        dimer.get_stress()
    for atoms, message in (
        (Atoms("Cu2", [(0, 0, 0), (0, 0, 0)]), "atoms . and . overlap"),
        (Atoms("Cu2", [(0, 0, 0), (0, 0, np.nan)]), "NaN"),
        (Atoms("CuAg", dimer.positions), "Ag was absent from training"),
    ):
        for _ in range(2):
            with pytest.raises(InputError, match=message):
                calculator.get_potential_energy(atoms)
    assert dimer.get_potential_energy() == energy
