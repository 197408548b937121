"""One suite for every representation, in float64."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from scipy.spatial.transform import Rotation
from support import (
    BONDS,
    FOR_PROPERTIES,
    NETWORKS,
    RADIUS,
    atoms_of,
    batch_for,
    rattled,
    untrained_force_field,
    untrained_property_model,
)
from torch.testing import assert_close

from schnetpack_egen import EGenCalculator

ALL, GEOMETRIC = list(FOR_PROPERTIES), list(NETWORKS)
LOCAL = ["egennet", "egennet_plus", "potential", "schnet", "painn"]
GRAPHS = [RADIUS, BONDS, {"base": "knn", "k": 3}, {"base": "full"}]
STRUCTURES = [
    atoms_of("CC(N)CO"),
    molecule("CH4"),
    molecule("C6H6"),
    molecule("CO2"),
    atoms_of("[Na+].CC(=O)[O-]"),
]
on_graphs = pytest.mark.parametrize("graph", GRAPHS, ids=lambda graph: graph["base"])


def features(model, *structures):
    return model.representation(model.input_modules[0](batch_for(model, *structures)))


def with_calculator(atoms, model):
    atoms = atoms.copy()
    atoms.calc = EGenCalculator(model, dtype="float64", compile=False)
    return atoms


@on_graphs
@pytest.mark.parametrize("name", ALL)
def test_rotation_reflection_translation_and_permutation(name, graph):
    model, rng = untrained_property_model(name, graph), np.random.default_rng(0)
    for atoms in STRUCTURES:
        for handedness in (1, -1):
            order, rotation = rng.permutation(len(atoms)), handedness * Rotation.random(rng=rng).as_matrix()
            moved = Atoms(atoms.numbers[order], atoms.positions[order] @ rotation + rng.normal(0, 9, 3))
            before, after = features(model, atoms), features(model, moved)
            assert_close(after["scalar_representation"], before["scalar_representation"][order])
            if "vector_representation" in before:
                assert_close(
                    after["vector_representation"],
                    torch.tensor(rotation.T) @ before["vector_representation"][order],
                )
            assert_close(model(batch_for(model, moved)), model(batch_for(model, atoms)))


@pytest.mark.parametrize("name", ALL)
def test_geometry_matters_except_to_gin(name):
    model = untrained_property_model(name)
    change = (
        features(model, STRUCTURES[0])["scalar_representation"]
        - features(model, rattled(STRUCTURES[0], 0.02))["scalar_representation"]
    )
    assert (change.abs().max() > 1e-4) == (name != "gin")


@on_graphs
@pytest.mark.parametrize("name", ALL)
def test_a_batch_equals_its_members(name, graph):
    """For the dense networks this is also the test that padding changes nothing."""
    model = untrained_property_model(name, graph)
    ends = [atoms_of("C"), atoms_of("N"), atoms_of("[Na+].CC(=O)[O-]"), Atoms("He")]
    for end in ends:
        members = [end, *STRUCTURES[:2], *ends[1:3], end]
        alone = [model(batch_for(model, member)) for member in members]
        assert_close(
            model(batch_for(model, *members)),
            {key: torch.cat([one[key] for one in alone]) for key in alone[0]},
        )


@pytest.mark.parametrize("graph", GRAPHS[:3], ids=lambda graph: graph["base"])
@pytest.mark.parametrize("name", [*LOCAL, "gin", "molecular"])
def test_a_cell_equals_its_supercell_and_its_wrapped_self(name, graph):
    model, cell = (
        untrained_property_model(name, graph, 0, "attention" if name == "molecular" else "max"),
        rattled(bulk("SiC", "zincblende", 4.36)),
    )
    shifted = cell.copy()
    shifted.positions[1] += 3 * cell.cell[0] - cell.cell[2]
    result = model(batch_for(model, cell, cell.repeat((2, 1, 3)), shifted))
    assert_close(result["size"], result["size"][0].expand(3))
    assert_close(result["total"], result["total"][0] * torch.tensor([1, 6, 1]))


@pytest.mark.parametrize(
    "graph", [RADIUS, BONDS | {"join_fragments": False}], ids=lambda graph: graph["base"]
)
@pytest.mark.parametrize("name", ALL)
def test_symmetric_and_edgeless_structures_give_finite_gradients(name, graph):
    structures = [Atoms("H"), Atoms("He2", [(0, 0, 0), (0, 0, 6)]), molecule("CH4"), molecule("CO2")]
    for atoms in structures + [bulk("Cu")] * (name in LOCAL):
        for dtype in (torch.float32, torch.float64):
            model = (
                (untrained_force_field if name in NETWORKS else untrained_property_model)(name, graph)
                .to(dtype)
                .train()
            )
            outputs = model(batch_for(model, atoms))
            sum((value - 1).square().sum() for value in outputs.values()).backward()
            assert all(value.isfinite().all() for value in outputs.values())
            assert all(
                weight.grad.isfinite().all() for weight in model.parameters()
            )  # DDP needs all of them used


@on_graphs
@pytest.mark.parametrize("name", GEOMETRIC)
def test_forces_match_finite_differences(name, graph):
    atoms = with_calculator(rattled(molecule("CH3OH")), untrained_force_field(name, graph))
    forces = atoms.get_forces()
    assert np.abs(forces).max() > 1e-4
    np.testing.assert_allclose(forces, calculate_numerical_forces(atoms, 1e-5), atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize("handedness", [1, -1])
@pytest.mark.parametrize("graph", GRAPHS[:2], ids=lambda graph: graph["base"])
@pytest.mark.parametrize("name", LOCAL)
def test_stress_matches_finite_differences(name, graph, handedness):
    cell = rattled(bulk("SiC", "zincblende", 4.36), 0.1)
    cell.cell[0] *= handedness
    atoms = with_calculator(cell, untrained_force_field(name, graph))
    stress = atoms.get_stress()
    assert np.abs(stress).max() > 1e-5
    np.testing.assert_allclose(stress, calculate_numerical_stress(atoms, 1e-6), atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize("name", GEOMETRIC)
def test_energy_and_force_vanish_smoothly_at_the_cutoff(name):
    model = untrained_force_field(name)

    def beside_a_dimer(distance):
        atoms = with_calculator(Atoms("COH", [(0, 0, -1.2), (0, 0, 0), (0, 0, distance)]), model)
        return np.array([atoms.get_potential_energy(), atoms.get_forces()[2, 2]])

    outside = beside_a_dimer(4.5)
    assert outside[1] == 0
    assert (np.abs(beside_a_dimer(2.5) - outside) > 1e-5).all()
    near, nearer = (np.abs(beside_a_dimer(4.0 - gap) - outside) for gap in (2e-2, 2e-3))
    np.testing.assert_allclose(near / nearer, [1000, 100] if name == "potential" else [100, 10], rtol=0.2)


@pytest.mark.parametrize("name", LOCAL)
def test_far_fragments_add_up(name):
    model, far = untrained_force_field(name), molecule("NH3")
    far.translate((30, 0, 0))
    energies = model(batch_for(model, STRUCTURES[0], far, STRUCTURES[0] + far))["energy"]
    assert_close(energies[2], energies[0] + energies[1])


def test_only_egennet_plus_sees_the_lattice_constant_of_copper():
    for name, sees in (("egennet", False), ("egennet_plus", True), ("potential", True)):
        model = untrained_force_field(name)
        first, second = model(batch_for(model, bulk("Cu", a=3.5), bulk("Cu", a=3.7)))["energy"]
        assert (abs(first - second) > 1e-6) == sees
