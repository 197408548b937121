import numpy as np
import pytest
import torch
from ase import Atoms
from schnetpack.nn import GaussianRBF
from support import BONDS, NETWORKS, batch_for, untrained_property_model

from schnetpack_egen import EGenNetPlusMolecular, FlooredGaussians, RelativeGaussians
from schnetpack_egen.assembly import property_model

LENGTHS = torch.linspace(0, 8, 400)


def has_subnormals(values):
    return bool(((values > 0) & (values < torch.finfo(values.dtype).tiny)).any())


@pytest.mark.parametrize("trainable", [False, True])
def test_the_floor_keeps_the_hosts_values(trainable):
    host = GaussianRBF(20, 5.0, start=0.5, trainable=trainable).double()
    floored = FlooredGaussians.like(host)
    torch.testing.assert_close(floored(LENGTHS.double()), host(LENGTHS.double()), rtol=1e-12, atol=1e-17)
    assert len(list(floored.parameters())) == 2 * trainable


@pytest.mark.parametrize("name", NETWORKS)
def test_no_network_is_fed_subnormals(name):
    assert has_subnormals(GaussianRBF(8, 4.0)(LENGTHS))
    assert not has_subnormals(untrained_property_model(name).float().representation.radial_basis(LENGTHS))


@pytest.mark.parametrize(
    ("pair", "radii"), [("CO", 0.76 + 0.66), ("HI", 0.31 + 1.39)]
)  # Cordero et al., 2008
def test_a_relative_basis_sees_a_length_against_the_covalent_radii(pair, radii):
    network = EGenNetPlusMolecular(8, 1, RelativeGaussians(3, cutoff=2.0, start=0.5))
    model = property_model(network, BONDS, ["y"])
    batch = model.prepare_inputs(batch_for(model, Atoms(pair, [(0, 0, 0), (0, 0, 1.1 * radii)])))
    expected = np.exp(-0.5 * (np.log2(1.1) - np.array([-1, 0, 1])) ** 2)
    np.testing.assert_allclose(network.edge_inputs(batch).radial, [expected] * 2, rtol=1e-5)
