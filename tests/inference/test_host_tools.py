"""A saved model through each of SchNetPack's own tools."""

import ase.io
import numpy as np
import pytest
import torch
from schnetpack.data import ASEAtomsData
from schnetpack.interfaces import AtomsConverter, SpkCalculator
from schnetpack.md.data import HDF5Loader
from schnetpack.transform import MatScipyNeighborList
from schnetpack.units import convert_units
from support import BONDS, RADIUS, atoms_of, batch_for, copper_cells, succeed, untrained_force_field

from schnetpack_egen import EGenCalculator, InputError
from schnetpack_egen.integrations.spkmd import EGenMDCalculator

LAMMPS_KEYS = "_positions", "_idx_i", "_idx_j", "_idx_m", "_offsets", "_cell", "_n_atoms", "_atomic_numbers"


@pytest.fixture
def cell(copper_run):
    atoms = copper_cells(3)[1]
    atoms.calc = EGenCalculator(copper_run)
    return atoms


def agree(atoms, energy, forces, energy_tolerance=1e-4):
    assert float(energy) == pytest.approx(atoms.get_potential_energy(), abs=energy_tolerance)
    np.testing.assert_allclose(forces, atoms.get_forces(), atol=1e-4)


def as_lammps_passes(atoms, cutoff=4.0):
    batch = AtomsConverter(MatScipyNeighborList(cutoff))(atoms)
    order = torch.randperm(len(batch["_idx_i"]), generator=torch.Generator().manual_seed(0))
    return {
        key: batch[key][order] if key in ("_idx_i", "_idx_j", "_offsets") else batch[key]
        for key in LAMMPS_KEYS
    }


def test_spkcalculator(copper_run, cell):
    host = SpkCalculator(
        str(copper_run / "best_model"), MatScipyNeighborList(4.0), energy_unit="eV", stress_key="stress"
    )
    agree(cell, host.get_potential_energy(cell), host.get_forces(cell))
    np.testing.assert_allclose(host.results["stress"], cell.get_stress(voigt=False), atol=1e-5)


def test_spkpredict(tmp_path, copper_run, cell):
    ASEAtomsData.create(str(tmp_path / "cells.db"), "Ang", {}).add_system(cell.copy())
    paths = f"datapath={tmp_path}/cells.db", f"modeldir={copper_run}", f"outputdir={tmp_path}/out"
    succeed(tmp_path, "spkpredict", "--config-name", "predict_egen", *paths)
    result = torch.load(tmp_path / "out/0/0.pt")
    agree(cell, result["energy"], result["forces"])


def test_spkdeploy(tmp_path, copper_run, cell):
    succeed(tmp_path, "spkdeploy", copper_run / "best_model", "deployed")
    metadata = {"cutoff": ""}
    result = torch.jit.load(tmp_path / "deployed", _extra_files=metadata)(as_lammps_passes(cell))
    assert float(metadata["cutoff"]) == 4.0 and result["energy"].dtype == torch.float32  # what LAMMPS reads
    agree(cell, result["energy"].detach(), result["forces"].detach(), energy_tolerance=2e-3)


def test_spkmd(tmp_path, copper_run, cell):
    ase.io.write(tmp_path / "start.xyz", cell.copy())
    settings = (
        "system.molecule_file=start.xyz",
        "simulation_dir=md",
        "dynamics.n_steps=20",
        "dynamics/thermostat=langevin",
    )
    succeed(tmp_path, "spkmd", f"calculator.model_file={copper_run}", *settings)
    log = HDF5Loader(str(tmp_path / "md/simulation.hdf5"))
    last = log.convert_to_atoms()[-1]
    last.calc = cell.calc
    assert np.abs(last.positions - cell.positions).max() > 1e-3
    agree(
        last,
        log.get_potential_energy()[-1].item() * convert_units("kJ/mol", "eV"),
        log.get_property("forces", True)[-1],
    )


@pytest.mark.parametrize("name", ["egennet", "egennet_plus", "potential", "schnet", "painn"])
def test_scripted_models_agree_with_eager_ones(name):
    model, atoms = untrained_force_field(name, RADIUS, core=True).float(), atoms_of("CCO")
    atoms.set_distance(0, 1, 1.1)  # inside the core
    model.postprocessors = model.postprocessors[1:]  # as spkdeploy does
    torch.testing.assert_close(
        torch.jit.script(model)(as_lammps_passes(atoms)), model(batch_for(model, atoms))
    )


def test_on_other_graphs_each_route_agrees_or_refuses(tmp_path):
    model, atoms = untrained_force_field(graph=BONDS).float(), atoms_of("CCO")
    torch.save(model, tmp_path / "model")
    atoms.calc, host = EGenCalculator(model), SpkCalculator(model, model.neighbor_list(), energy_unit="eV")
    agree(atoms, host.get_potential_energy(atoms), host.get_forces(atoms))
    with pytest.raises(InputError, match="spkmd supplies radius lists only"):
        EGenMDCalculator(str(tmp_path / "model"))
    model.postprocessors = model.postprocessors[1:]
    with pytest.raises(torch.jit.Error, match="trained on the graph 'bonds, power 2'"):
        torch.jit.script(model)(as_lammps_passes(atoms))
