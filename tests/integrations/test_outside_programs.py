"""A force field inside LAMMPS, TorchSim and OpenMM, against the calculator."""

import os
import pickle
import shutil
import subprocess
import sysconfig
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch
from ase import units
from ase.build import bulk, molecule
from ase.neighborlist import neighbor_list
from support import BONDS, ROOT, copper_cells, rattled, untrained_force_field

from schnetpack_egen import EdgePotential, EGenCalculator, InputError, load_run
from schnetpack_egen.cli.main import main
from schnetpack_egen.integrations.lammps import export

LMP = os.environ.get("SPKEGEN_LMP") or shutil.which("lmp")
needs_lammps = pytest.mark.skipif(not LMP, reason="needs lmp on the PATH or in SPKEGEN_LMP")


def lmp(folder, ranks):
    launcher = [Path(LMP).with_name("mpirun"), "--allow-run-as-root", "--oversubscribe", "-np", str(ranks)]
    paths = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    command = [*launcher * (ranks > 1), LMP, "-in", "in.lmp", "-var", "steps", "10"]
    return subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths, "PATH": f"{Path(LMP).parent}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=300,
    )


@needs_lammps
@pytest.mark.parametrize("ranks", [1, 2])
def test_lammps_gives_the_calculators_energy_forces_and_pressure(tmp_path, ranks):
    model, atoms = (
        untrained_force_field(core=True, depth=3),
        rattled(bulk("SiC", "zincblende", 4.36) * (3, 2, 2), 0.1),
    )
    model.describe(elements=[6, 14])
    export(model, atoms, tmp_path)
    script = tmp_path / "in.lmp"
    script.write_text(
        script.read_text().replace(
            "thermo_style custom step temp pe",
            "compute p all pressure NULL virial\nthermo_style custom step c_p pe",
        )
    )
    result = lmp(tmp_path, ranks)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    last = ase.io.read(tmp_path / "frames.dump", format="lammps-dump-text", specorder=["C", "Si"])
    forces, last.calc = last.get_forces(), EGenCalculator(model)
    (line,) = (line.split() for line in result.stdout.splitlines() if line.split()[:1] == ["10"])
    assert np.abs(forces).max() > 0.01
    np.testing.assert_allclose(forces, last.get_forces(), atol=1e-5)
    assert float(line[2]) == pytest.approx(last.get_potential_energy(), abs=1e-4)
    assert float(line[1]) == pytest.approx(-last.get_stress()[:3].mean() / units.bar, rel=1e-3)


@needs_lammps
def test_lammps_refuses_a_short_ghost_cutoff(tmp_path, copper_run):
    assert main(["lammps", str(copper_run), "-o", str(tmp_path)]) == 0
    included = tmp_path / "egen.lmp"
    included.write_text(included.read_text().replace("comm_modify cutoff 9.01", "comm_modify cutoff 8"))
    result = lmp(tmp_path, 2)
    assert result.returncode != 0 and "exceeds ghost atom range" in result.stdout + result.stderr


def test_the_lammps_command_keeps_an_edited_script_and_refuses_other_graphs(tmp_path, copper_run, capsys):
    arguments = ["lammps", str(copper_run), "-o", str(tmp_path)]
    assert (
        main(arguments) == 0 and main(arguments) == 1 and "may hold your changes" in capsys.readouterr().err
    )
    stored = pickle.loads((tmp_path / "model.pkl").read_bytes())
    assert (stored.element_types, stored.rcutfac) == (["Cu"], 2.0)
    written = ase.io.read(tmp_path / "structure.data", format="lammps-data")
    assert stored.potential.model.card.names == ["energy"] and written.get_volume() == pytest.approx(3.5**3)
    with pytest.raises(InputError, match="LAMMPS supplies radius lists only"):
        export(untrained_force_field(graph=BONDS), molecule("H2O"), tmp_path)


@pytest.mark.parametrize("name", ["potential", "egennet_plus", "egennet", "painn", "schnet"])
def test_the_energies_of_two_halves_add_up_with_their_forces(name):
    chain = rattled(bulk("Cu", cubic=True) * (12, 1, 1))
    chain.pbc = False
    potential, expected = (
        EdgePotential(untrained_force_field(name), dtype="float64"),
        EGenCalculator(untrained_force_field(name), dtype="float64"),
    )
    energies, forces = np.zeros(48), np.zeros((48, 3))
    for order in (np.arange(48), np.arange(48)[::-1]):
        i, j, vectors = neighbor_list("ijD", chain[order], 4.0)
        result = potential.of_some(24, chain.numbers, i, j, vectors, {})
        energies[order] += result.energies.numpy()
        forces[order] += result.forces(i, j).numpy()
        assert not result.gradients[i > 42].any()
    np.testing.assert_allclose(energies, expected.get_property("energies", chain), atol=1e-11)
    np.testing.assert_allclose(forces, expected.get_forces(chain), atol=1e-11)


def test_torchsim_runs_cells_and_molecules_in_one_batch():
    torch_sim = pytest.importorskip("torch_sim")
    from schnetpack_egen.integrations.torchsim import EGenTorchSimModel

    model, systems = (
        untrained_force_field(),
        [rattled(bulk("SiC", "zincblende", 4.36)), molecule("CH3OH"), copper_cells(1)[0]],
    )
    systems[0].positions[1] += 2 * systems[0].cell[0]
    found = EGenTorchSimModel(model)(torch_sim.io.atoms_to_state(systems, torch.device("cpu"), torch.float64))
    calculator = EGenCalculator(model)
    np.testing.assert_allclose(
        found["energy"], [calculator.get_potential_energy(one) for one in systems], atol=1e-5
    )
    np.testing.assert_allclose(
        found["forces"], np.vstack([calculator.get_forces(one) for one in systems]), atol=1e-5
    )
    stress = found["stress"][0].numpy()[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]
    np.testing.assert_allclose(stress, calculator.get_stress(systems[0]), atol=1e-6)


def test_the_manuals_openmm_recipe(copper_run, tmp_path, monkeypatch):
    pytest.importorskip("openmmml")
    atoms = rattled(bulk("Cu", cubic=True) * 2)
    atoms.arrays["residuenumbers"] = np.arange(len(atoms))
    ase.io.write(tmp_path / "start.pdb", atoms)
    shutil.copytree(copper_run, tmp_path / "runs/ff")
    monkeypatch.chdir(tmp_path)
    manual, names = (ROOT / "docs/outside-programs.md").read_text().partition("## OpenMM")[2], {}
    exec(manual.partition("```python")[2].partition("```")[0].replace("step(1000)", "step(3)"), names)
    state = names["simulation"].context.getState(positions=True, forces=True)
    atoms.positions, atoms.calc = 10 * state.getPositions(asNumpy=True)._value, EGenCalculator(copper_run)
    np.testing.assert_allclose(
        state.getForces(asNumpy=True)._value * units.kJ / units.mol / 10, atoms.get_forces(), atol=1e-4
    )


def test_a_committee_gives_its_spread_by_every_route(copper_run, tmp_path):
    atoms, doubled = copper_cells(1)[0], load_run(copper_run)
    doubled.output_modules[0].scale *= 2
    energies = [EGenCalculator(run).get_potential_energy(atoms) for run in (copper_run, doubled)]
    atoms.calc, spread = EGenCalculator([copper_run, doubled]), np.std(energies, ddof=1)
    assert atoms.calc.get_property("energy_std", atoms) == pytest.approx(spread)
    assert atoms.get_properties(["energy", "forces", "energy_std"])["energy_std"] == pytest.approx(spread)
    for name in ("md.traj", "md.extxyz"):
        ase.io.write(tmp_path / name, atoms)
        info = ase.io.read(tmp_path / name).info
        assert info["energy_std"] == pytest.approx(spread)
        np.testing.assert_allclose(
            info["force_stds"], np.linalg.norm(atoms.calc.results["forces_std"], axis=1)
        )
