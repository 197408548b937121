import pytest
import torch
from schnetpack.nn import GaussianRBF
from support import NETWORKS, untrained_property_model

from schnetpack_egen import FlooredGaussians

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
