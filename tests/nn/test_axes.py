"""The physics suite covers the axes' invariance, since its property models have them."""

import numpy as np
import pytest
import torch
from ase.build import bulk
from support import BONDS, atoms_of, batch_for, network, untrained_property_model
from torch.testing import assert_close

from schnetpack_egen import EGenCalculator, InputError
from schnetpack_egen.assembly import property_model
from schnetpack_egen.nn.axes import LearnedAxes


@pytest.mark.parametrize("from_vectors", [True, False])
def test_an_axis_along_a_bond_gives_cylindrical_coordinates(from_vectors):
    atoms, axes = atoms_of("CC(N)CO"), LearnedAxes(2, 1, from_vectors).double()
    with torch.no_grad():
        axes.score.weight.copy_(10 * torch.eye(2)[: len(axes.score.weight)])
        if from_vectors:
            axes.mix.weight.copy_(torch.tensor([[1.0, 0.0]]))
    positions = torch.tensor(atoms.positions)
    inputs = {
        "_positions": positions,
        "_idx_m": torch.zeros(len(atoms)).long(),
        "_n_atoms": torch.tensor([len(atoms)]),
        "scalar_representation": torch.eye(len(atoms), 2).double(),  # marks atoms 0 and 1
        "vector_representation": (positions[1] - positions)[:, :, None].expand(-1, 3, 2),
    }
    found = 2 * axes(inputs).detach().numpy()[2:] + [0, 3, 4]
    others = range(2, len(atoms))
    distances, angles = atoms.get_distances(0, others), np.radians([atoms.get_angle(1, 0, n) for n in others])
    expected = np.stack([distances * np.cos(angles), distances * np.sin(angles), distances], 1)
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_gin_stays_blind_to_positions():
    model, atoms = untrained_property_model("gin"), atoms_of("CC(N)CO")
    stretched = atoms.copy()
    stretched.positions *= 1.03
    assert_close(model(batch_for(model, stretched)), model(batch_for(model, atoms)))


def test_a_cell_is_refused():
    model = untrained_property_model()
    with pytest.raises(InputError, match=r"model\.axes=0"):
        model(batch_for(model, bulk("Cu")))
    with pytest.raises(InputError, match=r"model\.axes=0"):
        EGenCalculator(model).calculate(bulk("Cu"), ["size"])


@pytest.mark.parametrize("name", ["egennet", "schnet"])
def test_the_readout_compiles_to_torchscript(name):
    model = untrained_property_model(name)
    batch = model.representation(model.input_modules[0](batch_for(model, atoms_of("CCO"))))
    readout = model.output_modules[0]
    assert_close(torch.jit.script(readout)(dict(batch))["size"], readout(dict(batch))["size"])


@pytest.mark.parametrize("axes", [-1, 2.5, True, 10**6])
def test_the_number_of_axes_is_checked(axes):
    with pytest.raises(InputError, match="whole number from 0"):
        property_model(network("egennet"), BONDS, ["y"], axes=axes)
