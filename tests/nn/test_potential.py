"""The network for force fields, the core that keeps atoms apart, and the fence."""

import warnings

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule
from ase.calculators.fd import calculate_numerical_forces
from ase.data import covalent_radii
from scipy.interpolate import BSpline
from scipy.special import eval_legendre
from support import RADIUS, batch_for, copper_cells, rattled, split, train, untrained_force_field

from schnetpack_egen import EGenCalculator, EGenNetPlusPotential, ExtrapolationWarning, Fence, load_run
from schnetpack_egen.assembly import force_field
from schnetpack_egen.nn.convolution import convolve


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_messages_are_the_manuals_sum_with_scipys_splines(degree):
    network, rng = EGenNetPlusPotential(4, 1, degree=degree).double(), np.random.default_rng(0)
    i, j, vectors = rng.integers(3, size=7), rng.integers(3, size=7), rng.uniform(-2.5, 2.5, (7, 3))
    geometry = network.geometry(
        {"_Rij": torch.tensor(vectors), "_idx_i": torch.tensor(i), "_idx_j": torch.tensor(j)}
    )
    table, sent = rng.normal(size=(51, 3 * degree + 1, 4)), rng.normal(size=((degree + 1) ** 2, 3, 4))
    lengths, shapes = np.linalg.norm(vectors, axis=1), np.c_[np.ones(7), geometry.shapes]
    spans, expected = [slice(n * n, (n + 1) ** 2) for n in range(degree + 1)], np.zeros_like(sent)
    for n, span in enumerate(spans):  # the addition theorem
        cosines = vectors @ vectors.T / np.outer(lengths, lengths)
        np.testing.assert_allclose(shapes[:, span] @ shapes[:, span].T, eval_legendre(n, cosines), atol=1e-12)
    for edge, f in enumerate(BSpline(np.arange(-3, 52) * 5 / 48, table, 3)(lengths)):
        x, y = sent[:, j[edge]], shapes[edge, :, None]
        p = x[0] + sum(f[degree + n] * (y * x)[spans[n]].sum(0) for n in range(1, degree + 1))
        for n, span in enumerate(spans):
            expected[span, i[edge]] += f[n] * p * y[span] + (f[2 * degree + n] * x[span] if n else 0)
    np.testing.assert_allclose(
        convolve(geometry, torch.tensor(table), torch.tensor(sent)), expected, atol=1e-10
    )


@pytest.mark.parametrize("degree", [1, 3])
def test_other_degrees_are_invariant_too(degree):
    model, atoms = (
        force_field(EGenNetPlusPotential(8, 2, degree=degree), RADIUS | {"cutoff": 5.0, "power": 2}).double(),
        molecule("CH3OH"),
    )
    turned = atoms.copy()
    turned.rotate(70, (1, 2, 3))
    first, second = model(batch_for(model, atoms, turned))["energy"]
    assert first.item() == pytest.approx(second.item(), abs=1e-10)


def wild(name):
    """Weights far larger than training gives."""
    model = untrained_force_field(name, core=True, depth=3)
    for weight in model.parameters():
        weight.data *= 2
    return model


@pytest.mark.parametrize("name", ["potential", "painn"])
@pytest.mark.parametrize("pair", ["H2", "O2", "OH", "CuH", "UF"])
def test_every_dimer_rises_monotonically_at_short_range(name, pair):
    model, numbers = (
        wild(name) if name == "potential" else untrained_force_field(name, core=True),
        Atoms(pair).numbers,
    )
    lengths = np.linspace(0.6 * covalent_radii[numbers].sum(), 0.11, 30)
    found = model(batch_for(model, *(Atoms(pair, [(0, 0, 0), (0, 0, d)]) for d in lengths)))
    assert (found["energy"].diff() > 0).all() and (found["forces"][1::2, 2] > 0).all()


def test_the_core_is_zbl_and_its_forces_are_its_slope():
    calculator = EGenCalculator(untrained_force_field(core=True), dtype="float64")
    near, far = (calculator.get_potential_energy(Atoms("Si2", [(0, 0, 0), (0, 0, d)])) for d in (0.5, 1.0))
    assert near - far == pytest.approx(470.4931 - 50.974362, rel=1e-6)  # from LAMMPS' pair_style zbl
    for length in (0.6, 0.75, 0.8, 0.86):  # inside, and across the hand-over
        atoms = rattled(molecule("H2O"), 0.01)
        atoms.set_distance(0, 1, length)
        atoms.calc = calculator
        np.testing.assert_allclose(
            atoms.get_forces(), calculate_numerical_forces(atoms, 1e-6), atol=1e-5, rtol=1e-6
        )


def test_the_core_sets_in_without_a_spike_that_a_time_step_would_miss():
    model = untrained_force_field(core=True)
    model.output_modules[0].scale.zero_()
    dimers = [Atoms("OH", [(0, 0, 0), (0, 0, d)]) for d in np.linspace(1.0, 0.5, 100)]
    forces = model(batch_for(model, *dimers))["forces"][1::2, 2]
    assert forces[0] == 0 and (forces.diff() >= 0).all()


def test_a_crushed_cell_has_a_finite_energy_that_is_not_a_hole():
    grid = np.array(list(np.ndindex(4, 4, 4)))
    for spacing in (0.11, 0.4):
        atoms = Atoms("O64", spacing * grid, calculator=EGenCalculator(wild("potential")))
        assert 1e3 < atoms.get_potential_energy() < 1e8 and np.isfinite(atoms.get_forces()).all()


def test_the_core_of_a_trained_model_begins_short_of_its_data(copper_run):
    cells, core = copper_cells(), load_run(copper_run).input_modules[-1]
    shortest = min(np.sort(cell.get_all_distances(mic=True), axis=1)[:, 1].min() for cell in cells)
    assert 0.89 * shortest < core.outer[29, 29] < 0.95 * shortest


def test_the_fence_is_a_smooth_rise_beyond_three_radii_of_each_known_element():
    fence, numbers = Fence(2), torch.tensor([1] * 100 + [8] * 99)
    fence.enclose(numbers, torch.tensor([[5.0, 2.0], [5.0, -2.0]]).repeat(100, 1)[:199])
    inputs = {
        "_atomic_numbers": torch.tensor([1, 1, 1, 1, 8]),
        "_idx_m": torch.tensor([0, 0, 1, 1, 1]),
        "scalar_representation": torch.tensor([[5, 0], [-0.9, 0], [5, 6.06], [5, -15], [500, 0]]),
        "energies": torch.ones(5),
        "energy": torch.tensor([2.0, 3.0]),
    }
    found = fence(inputs)
    assert (found["energies"] - 1).tolist() == pytest.approx([0, 0, 1.76e-4, 1.0125, 0], abs=1e-6)
    assert found["energy"].tolist() == pytest.approx([2, 4.01268], abs=1e-5)


def test_a_run_is_fenced_beyond_its_data_and_says_when_that_acts(tmp_path):
    ase.io.write(tmp_path / "cu.xyz", cells := copper_cells(40))
    settings = "experiment=forcefield", "data.source=cu.xyz", "graph.cutoff=4"
    run = train(tmp_path, *settings)
    model, bare = load_run(run), load_run(run)
    del bare.output_modules[1]
    fenced, unfenced = (EGenCalculator(own, dtype="float64") for own in (model, bare))
    with warnings.catch_warnings(action="error", category=ExtrapolationWarning):
        for cell in (cells[int(name) - 1] for name in split(run)["train"]):
            assert fenced.get_potential_energy(cell) == unfenced.get_potential_energy(cell)

    model.output_modules[1].closeness *= 1000  # so that an ordinary frame is far out
    atoms = rattled(cells[0], 0.1)
    atoms.calc = EGenCalculator(model, dtype="float64")
    with pytest.warns(ExtrapolationWarning):
        assert atoms.get_potential_energy() > unfenced.get_potential_energy(atoms) + 0.1
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-5)

    tuned = load_run(train(tmp_path, *settings, "globals.init_from=runs/run", name="tuned"))
    assert not any(isinstance(module, Fence) for module in tuned.output_modules)
