"""The default network for properties. The physics suite covers its symmetries."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule
from ase.cluster import Icosahedron
from support import BONDS, RADIUS, atoms_of, batch_for, network, untrained_property_model
from torch.nn.functional import silu
from torch.testing import assert_close

from schnetpack_egen import EGenNetPlusBounded, EGenNetPlusMolecular, InputError
from schnetpack_egen.assembly import force_field, property_model


def naive_features(net, atoms, batch, limit):
    """The equations of docs/networks.md, one atom and one edge at a time."""
    numbers, positions, width = atoms.numbers, torch.tensor(atoms.positions), net.n_atom_basis
    edges = list(zip(*(batch[key].tolist() for key in ("_idx_i", "_idx_j", "_hops")), strict=True))
    heavy, tables = np.flatnonzero(numbers > 1).tolist(), net.edge_embedding

    def hear(i, senders, layer, sent, vectors):
        scalar, vector = torch.zeros(width).double(), torch.zeros(3, width).double()
        for _, j, hops in (edge for edge in edges if edge[0] == i and edge[1] in senders):
            length = (positions[i] - positions[j]).norm()
            u = (positions[i] - positions[j]) / length
            pair = tables.receiver[numbers[i]] + tables.sender[numbers[j]] + tables.kind[hops - 1]
            f = layer(net.message_scale * net.radial_layer(net.radial_basis(length)) * pair).split(width)
            s = sent[j].split(width)
            scalar, vector = scalar + f[0] * s[0], vector + torch.outer(u, f[1] * s[1])
            if vectors:
                scalar, vector = scalar + f[3] * (u @ vectors[j]), vector + f[2] * s[2] * vectors[j]
        return scalar, vector

    everyone, own = range(len(atoms)), net.embedding.elements[numbers]
    first = {i: hear(i, everyone, net.first_filters, net.first_sent.elements[numbers], None) for i in heavy}
    s, v = {i: own[i] + first[i][0] for i in heavy}, {i: first[i][1] for i in heavy}
    for block in net.blocks:
        sent = {j: block.sent(block.before_sending(s[j])) for j in heavy}
        heard = {i: hear(i, heavy, block.filters, sent, v) for i in heavy}
        s, v = {i: s[i] + heard[i][0] for i in heavy}, {i: v[i] + heard[i][1] for i in heavy}
        mean = sum(block.before_update(s[i]) for i in heavy) / len(heavy)
        for i in heavy:
            mixed = block.mix(v[i])
            local = torch.cat([block.before_update(s[i]), (mixed.square().sum(0) + 0.01).sqrt()])
            shift, gate = block.update(silu(block.own(local) + block.whole(mean))).split(width)
            s[i], v[i] = s[i] + shift, v[i] + gate * mixed
            v[i] = v[i] / (1 + v[i].square().sum() / (3 * width * limit**2)).sqrt()
    s = [net.norm(s[i]) if i in heavy else own[i] for i in everyone]
    v = [v.get(i, torch.zeros(3, width).double()) for i in everyone]
    last = [hear(i, everyone, net.last_filters, [row.repeat(3) for row in s], v) for i in everyone]
    scalars = [s[i] if i in heavy else s[i] + last[i][0] for i in everyone]
    return torch.stack(scalars), torch.stack([v[i] if i in heavy else last[i][1] for i in everyone])


def model_of(kind, **settings):
    torch.manual_seed(0)
    return property_model(kind(16, **settings), BONDS, ["size"]).double()


@pytest.mark.parametrize(("kind", "limit"), [(EGenNetPlusBounded, 4), (EGenNetPlusMolecular, np.inf)])
def test_against_the_equations(kind, limit):
    model, atoms = model_of(kind, n_interactions=2), atoms_of("NCC=O")[[3, 0, 5, 1, 8, 2, 4, 6, 7]]
    batch = model.representation(model.prepare_inputs(batch_for(model, atoms)))
    found = batch["scalar_representation"], batch["vector_representation"]
    assert_close(found, naive_features(model.representation, atoms, batch, limit))


def test_the_vectors_of_a_cage_stay_bounded():
    cage = Icosahedron("B", 2, latticeconstant=2.45)[1:]

    def largest(kind):
        model = model_of(kind, message_scale=1.0)  # for the filters of a trained network
        batch = model.representation(model.prepare_inputs(batch_for(model, cage)))
        return batch["vector_representation"].square().mean([1, 2]).sqrt().max()

    assert largest(EGenNetPlusBounded) < 4 and largest(EGenNetPlusMolecular) > 1e6


def test_a_hydrogens_place_matters_also_without_a_heavy_atom():
    model = untrained_property_model("molecular", pooling="attention")
    for atoms in (molecule("CH3OH"), Atoms("H2", [(0, 0, 0), (0, 0, 0.74)])):
        moved = atoms.copy()
        moved.positions[-1, 2] += 0.05
        before, after = (model(batch_for(model, one))["size"] for one in (atoms, moved))
        assert abs(after - before) > 1e-6


def test_attention_pooling_against_a_softmax():
    model, atoms = untrained_property_model("molecular", BONDS, axes=0, pooling="attention"), atoms_of("CCO")
    batch, head = model.representation(model.prepare_inputs(batch_for(model, atoms))), model.output_modules[0]
    features, scores = (
        head.atom_net(batch["scalar_representation"]),
        head.attention(batch["scalar_representation"]),
    )
    expected = head.head(torch.cat([(scores.softmax(0) * features).sum(0), features.sum(0) / 30]))
    assert_close(head(batch)["size"], expected)


def test_it_is_no_force_field():
    with pytest.raises(InputError, match="a force field must be local"):
        force_field(network("molecular"), RADIUS)
