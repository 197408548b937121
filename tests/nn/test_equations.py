"""The sparse layers against naive transcriptions of their equations."""

import itertools

import numpy as np
import pytest
import torch
from ase.build import bulk
from support import BONDS, RADIUS, atoms_of, batch_for, untrained_property_model
from torch.nn.functional import silu
from torch.testing import assert_close

from schnetpack_egen import AddBaseline, InputError, PooledReadout
from schnetpack_egen.nn.dense import EquivariantLinear


def dense_inputs(model, atoms):
    """The batch, and N×N matrices of hop counts, x_i - x_j, radial basis and envelope."""
    batch, network = model.input_modules[0](batch_for(model, atoms)), model.representation
    hops = torch.zeros(len(atoms), len(atoms), dtype=torch.long)
    hops[batch["_idx_i"], batch["_idx_j"]] = batch.get("_hops", 1)
    differences = batch["_positions"][:, None] - batch["_positions"]
    lengths = differences.norm(dim=2)
    return batch, hops, differences, network.radial_basis(lengths), network.cutoff_fn(lengths) * (hops > 0)


def norms(vectors):
    return (vectors.square().sum(1) + 0.01).sqrt()


def pair_table(embedding, numbers, hops):
    return embedding.receiver[numbers][:, None] + embedding.sender[numbers] + embedding.kind[hops - 1]


@pytest.mark.parametrize("graph", [RADIUS, BONDS])
def test_egennet_is_the_papers_update(graph):
    model, atoms, width = untrained_property_model("egennet", graph, depth=3), atoms_of("CC(N)CO"), 16
    network, z = model.representation, atoms.numbers
    batch, hops, differences, radial, envelope = dense_inputs(model, atoms)
    v = torch.zeros(len(atoms), 3, width, dtype=torch.float64)
    for depth, block in enumerate(network.blocks):
        new, psi_e = torch.zeros_like(v), pair_table(block.psi_e, z, hops)
        for i, j in itertools.product(range(len(atoms)), repeat=2):
            gates = block.radial_gate.weight @ radial[i, j] + block.radial_gate.bias
            gates = torch.tanh(gates + block.norm_gate.weight @ norms(v)[j] if depth else gates)
            message = torch.outer(differences[i, j], gates[:width])
            if depth:
                message = message + gates[width:] * (v[j] @ block.theta.weight.T)
            new[i] += (
                network.message_scale * block.psi_n.elements[z[i]] * psi_e[i, j] * envelope[i, j] * message
            )
        v = new
    scalars = silu(
        norms(v @ network.final_mix.weight.T) @ network.dense.weight.T + network.own_features.elements[z]
    )
    result = network(batch)
    assert_close(result["vector_representation"], v, atol=1e-12, rtol=1e-10)
    assert_close(result["scalar_representation"], scalars, atol=1e-12, rtol=1e-10)


def layer_matrices(n):
    """The maps on n×n matrices that single weights of the layer give, and the matrices that its biases give."""
    layer, present = EquivariantLinear(1, 1).double().requires_grad_(False), torch.ones(n * n, n, 1).double()
    basis, maps, biases = torch.eye(n * n).double().view(n * n, n, n, 1), [], []
    for name, weight in layer.named_parameters():
        for place in range(weight.numel()):
            for other in layer.parameters():
                other.zero_()
            weight.view(-1)[place] = 1
            result = layer(basis, present).reshape(n, n, n, n).numpy()
            biases.append(result[0, 0]) if "bias" in name else maps.append(result)
    return np.array(maps), np.array(biases)


def rank(tensors):
    return np.linalg.matrix_rank(np.reshape(tensors, (len(tensors), -1)))


def invariant_tensors(order, n):
    """One indicator per pattern of equal indices: a basis of the tensors that renumbering leaves alone."""
    patterns = {}
    for index in itertools.product(range(n), repeat=order):
        patterns.setdefault(tuple(map(index.index, index)), np.zeros((n,) * order))[index] = 1
    return np.array(list(patterns.values()))


def test_the_equivariant_layer_spans_exactly_the_equivariant_maps():
    maps, biases = layer_matrices(5)
    assert (len(maps), len(biases)) == (15, 2)
    # Restricting input or output to the diagonal, or to its sum, lowers the order.
    by_order = {
        4: maps,
        3: np.einsum("miikl->mikl", maps),
        2: np.einsum("miikk->mik", maps),
        1: np.einsum("miikk->mi", maps),
    }
    for order, bell_number in {1: 1, 2: 2, 3: 5, 4: 15}.items():
        assert rank(by_order[order]) == rank([*by_order[order], *invariant_tensors(order, 5)]) == bell_number
    assert rank(biases) == rank([*biases, *invariant_tensors(2, 5)]) == 2


@pytest.mark.parametrize("name", ["ign", "ppgn"])
def test_dense_networks_refuse_cells_and_large_molecules(name):
    model, large = untrained_property_model(name), bulk("Cu").repeat(6)
    with pytest.raises(InputError, match="periodic cell"):
        model(batch_for(model, bulk("Cu")))
    large.pbc = False
    with pytest.raises(InputError, match="limited to 200 atoms"):
        model(batch_for(model, large))


def test_ensemble_pooling_ignores_order_and_repetition():
    torch.manual_seed(0)
    readout, atoms = PooledReadout(4, ["y"], ensemble=True).double(), torch.randn(3, 4).double()
    torch.nn.init.normal_(readout.conformer_weights.score.weight)

    def pooled(*conformers):
        count = len(conformers)
        inputs = {
            "scalar_representation": atoms[list(conformers)],
            "_idx_m": torch.arange(count),
            "_n_atoms": torch.ones(count),
        }
        return readout(
            inputs | {"_idx_ensemble": torch.zeros(count).long(), "_n_conformers": torch.tensor([count])}
        )["y"]

    assert_close(pooled(0, 1, 2), pooled(2, 0, 1, 1, 0, 2))
    assert abs(pooled(0, 1, 2) - pooled(0, 1)) > 1e-6


def test_baselines_survive_a_cast_to_float32():
    baseline, table = AddBaseline(["energy"], ["energy"]), torch.zeros(119, 1).double()
    table[29] = -44650.123456
    baseline.assign(table)
    inputs = {
        "energy": torch.zeros(1).double(),
        "_atomic_numbers": torch.full([100], 29),
        "_idx_m": torch.zeros(100).long(),
        "_n_atoms": torch.tensor([100]),
    }
    assert baseline.float()(inputs)["energy"].item() == pytest.approx(-4465012.3456, abs=1e-6)


@pytest.mark.parametrize("graph", [RADIUS, BONDS])
def test_egennet_plus_against_explicit_angles(graph):
    """The moments are written here as sums of Legendre polynomials over triples of atoms."""
    model, atoms = untrained_property_model("egennet_plus", graph), atoms_of("CC(N)CO")
    network, z = model.representation, atoms.numbers
    batch, hops, differences, basis, envelope = dense_inputs(model, atoms)
    u = torch.nn.functional.normalize(differences, dim=2)
    radial = network.radial_layer(basis) * pair_table(network.edge_embedding, z, hops) * envelope[:, :, None]
    moments, cosines = network.moments, torch.einsum("ijx,klx->ijkl", u, u)
    weights, powers, projections = moments.filter(radial), [], []
    for mix, legendre in zip(
        moments.mixes, ((3 * cosines**2 - 1) / 2, (5 * cosines**3 - 3 * cosines) / 2), strict=True
    ):
        powers.append(torch.einsum("ijik,ijc,ikc->ic", legendre, mix(weights), mix(weights)))
        projections += [
            torch.einsum("ijik,ikc->ijc", legendre, weights),
            torch.einsum("ijjk,jkc->ijc", legendre, weights),
        ]
    s = network.embedding.elements[z] + moments.to_atom(torch.cat(powers, 1))
    radial, v = radial * (1 + moments.to_edge(torch.cat(projections, 2))), torch.zeros(len(z), 3, 16).double()
    for block in network.blocks:
        w, h = block.filters(radial).split(16, 2), block.sent(s).split(16, 1)
        ds, dv = torch.einsum("ijc,jc->ic", w[0], h[0]), torch.einsum("ijc,jc,ijx->ixc", w[1], h[1], u)
        if block.theta is not None:
            passed = block.theta(v) * (1 + h[2][:, None])
            ds = ds + torch.einsum("ijc,ijy,jyc->ic", w[2], u, passed)
            dv = (
                dv
                + torch.einsum("ijc,ijy,jyc,ijx->ixc", w[3], u, passed, u)
                + torch.einsum("ijc,jxc->ixc", w[4], passed)
            )
        s, v = s + network.message_scale * ds, v + network.message_scale * dv
        left, right = block.mix(v).split(16, 2)
        a, b, c = block.update(torch.cat([s, norms(right)], 1)).split(16, 1)
        s, v = s + a + b * (left * right).sum(1), v + c[:, None] * left
    result = network(batch)
    assert_close(
        (result["scalar_representation"], result["vector_representation"]), (s, v), atol=1e-10, rtol=1e-9
    )
