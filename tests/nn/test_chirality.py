import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from support import BONDS, CASES, FOR_PROPERTIES, RADIUS, atoms_of, batch_for, network

from schnetpack_egen import predict
from schnetpack_egen.assembly import property_model


@pytest.mark.parametrize("graph", [BONDS, RADIUS], ids=lambda graph: graph["base"])
@pytest.mark.parametrize("name", FOR_PROPERTIES)
def test_only_a_chiral_model_tells_mirror_images_apart(name, graph):
    atoms = atoms_of("C[C@H](N)CO")
    turned, mirrored = atoms.copy(), atoms.copy()
    turned.positions = atoms.positions @ Rotation.random(rng=0).as_matrix() + 3
    mirrored.positions[:, 1] *= -1
    for chiral in (True, False):
        model = property_model(network(name), graph, ["y"], axes=2, chiral=chiral).double().eval()
        own, after_turning, after_mirroring = (
            model(batch_for(model, one))["y"] for one in (atoms, turned, mirrored)
        )
        torch.testing.assert_close(after_turning, own, rtol=0, atol=1e-10)
        assert abs(after_mirroring - own) > 1e-6 if chiral else abs(after_mirroring - own) < 1e-14


def test_a_chiral_model_gives_both_spellings_of_r_one_value():
    model = property_model(network("egennet"), BONDS, ["y"], chiral=True)
    r, s, respelled = predict(model, CASES / "structure/same_molecule.csv", dtype="float64").y
    assert np.isclose(r, respelled, rtol=0, atol=1e-12) and abs(r - s) > 1e-6
