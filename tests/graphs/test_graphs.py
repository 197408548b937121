import pickle
from collections import Counter

import networkx as nx
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.neighborlist import natural_cutoffs, neighbor_list
from hypothesis import given
from hypothesis import strategies as st
from schnetpack.interfaces import AtomsConverter
from support import atoms_of, rattled

from schnetpack_egen import GraphNeighborList, InputError
from schnetpack_egen.graphs.edges import Points
from schnetpack_egen.graphs.spec import GraphSpec

seeds = st.integers(0, 10_000)


def build(atoms, *arguments, **settings):
    return GraphSpec(*arguments, **settings).build(Points.from_atoms(atoms))


def triples(i, j, shifts):
    return sorted(zip(i.tolist(), j.tolist(), map(tuple, shifts.tolist()), strict=True))


def as_networkx(edges, n_atoms):
    graph = nx.empty_graph(n_atoms)
    graph.add_edges_from(zip(edges.i.tolist(), edges.j.tolist(), strict=True))
    return graph


def cloud(seed, n_atoms=14, size=6.0, **cell):
    rng = np.random.default_rng(seed)
    return Atoms(rng.choice([6, 8, 15], n_atoms), rng.uniform(-1, size, (n_atoms, 3)), **cell)


@given(seeds, st.tuples(st.booleans(), st.booleans(), st.booleans()))
def test_radius_and_bonds_match_ase(seed, pbc):
    atoms = cloud(seed, cell=[[4, 0, 0], [1, 3.5, 0], [0.5, -1, 5]], pbc=pbc)
    for edges, reach in (
        (build(atoms, "radius", cutoff=4.2), 4.2),
        (build(atoms, "bonds", join_fragments=False), natural_cutoffs(atoms, mult=1.2)),
    ):
        assert triples(edges.i, edges.j, edges.shifts) == triples(*neighbor_list("ijS", atoms, reach))
        assert (np.diff(edges.i) >= 0).all()


def test_a_slab_needs_no_third_cell_vector():
    slab = fcc111("Cu", (2, 2, 3))
    edges = build(slab, "radius", cutoff=3.0)
    assert sorted(np.bincount(edges.i)) == [9] * 8 + [12] * 4


@given(seeds, st.integers(1, 4), st.sampled_from(["bonds", "knn"]))
def test_powers_and_hops_match_networkx(seed, power, base):
    atoms = cloud(seed)
    distances = nx.all_pairs_shortest_path_length(as_networkx(build(atoms, base, k=2), len(atoms)), power)
    expected = {(i, j): hops for i, row in distances for j, hops in row.items() if hops}
    edges = build(atoms, base, power, k=2)
    assert dict(zip(zip(edges.i, edges.j, strict=True), edges.hops, strict=True)) == expected


def test_powers_pass_through_periodic_images():
    edges = build(bulk("Si"), "bonds", 3)
    assert Counter(edges.hops[edges.i == 0].tolist()) == {
        1: 4,
        2: 12,
        3: 24,
    }  # diamond's coordination sequence


@given(seeds, st.integers(1, 20))
def test_nearest_neighbors_match_brute_force(seed, k):
    atoms = cloud(seed)
    distances = atoms.get_all_distances()
    near = distances <= np.sort(distances, axis=1)[:, [min(k, len(atoms) - 1)]] + 1e-3
    np.fill_diagonal(near, False)
    edges = build(atoms, "knn", k=k, join_fragments=False)
    assert (edges.adjacency(len(atoms)).toarray() == near | near.T).all()


def test_tied_neighbors_are_all_kept():
    assert len(build(bulk("Cu"), "knn", k=1)) == 12
    assert len(build(molecule("CH4"), "knn", k=2)) == 20


@given(seeds)
def test_fragments_are_joined_by_a_minimum_spanning_tree(seed):
    atoms = cloud(seed, size=(6.0, 12.0, 40.0)[seed % 3])  # in contact, mixed, and far apart
    bonded, distances = (
        as_networkx(build(atoms, "bonds", join_fragments=False), len(atoms)),
        atoms.get_all_distances(),
    )
    complete = nx.complete_graph(len(atoms))
    for i, j in complete.edges:
        complete[i][j]["weight"] = 0 if bonded.has_edge(i, j) else distances[i, j]
    expected, joined = (
        nx.compose(bonded, nx.minimum_spanning_tree(complete)),
        as_networkx(build(atoms, "bonds"), len(atoms)),
    )
    assert not nx.difference(expected, joined).edges
    lengths = np.array([distances[edge] for edge in expected.edges])
    assert all(
        np.abs(lengths - distances[edge]).min() <= 1e-3 for edge in nx.difference(joined, expected).edges
    )


@pytest.mark.parametrize("base", ["bonds", "knn"])
@pytest.mark.parametrize(
    "cell",
    [
        Atoms("N2", [(0, 0, 0), (1.1, 0.1, 0)], cell=[4.3, 3.7, 4.0], pbc=True),
        Atoms("C2He", [(0, 0, 0), (1.3, 0.4, 0), (0.3, 2.2, 2)], cell=[2.6, 4.4, 4.7], pbc=True),
        rattled(bulk("Ar", "fcc", 5.3, cubic=True)),
    ],
)
def test_a_joined_cell_equals_its_supercell(cell, base):
    def lengths(atoms):
        return np.sort(Points.from_atoms(atoms).lengths(build(atoms, base, 2, k=1)))

    supercell = cell.repeat((2, 3, 1))
    np.testing.assert_allclose(np.repeat(lengths(cell), 6), lengths(supercell))
    assert nx.is_connected(as_networkx(build(supercell, base, k=1), len(supercell)))


def test_a_boxed_molecule_is_not_tied_to_its_images():
    assert len(build(molecule("H2O", vacuum=6, pbc=True), "bonds")) == 4


@pytest.mark.parametrize("base", ["bonds", "knn", "radius", "full"])
def test_molecules_built_together_equal_those_built_alone(base):
    members = [atoms_of("[Na+].CC(=O)[O-]"), Atoms("He"), atoms_of("CCO"), cloud(1, size=20.0), atoms_of("N")]
    whole, sizes = sum(members, Atoms()), [len(member) for member in members]
    edges = GraphSpec(base, 2).build(Points(whole.numbers, whole.positions, np.repeat(range(5), sizes)))
    alone = nx.disjoint_union_all([as_networkx(build(member, base, 2), len(member)) for member in members])
    assert nx.utils.edges_equal(as_networkx(edges, len(whole)).edges, alone.edges)


def test_phosphine_has_three_bonds_and_hydrogen_one():
    phosphine = molecule("PH3")
    for hydrogen in (1, 2, 3):
        phosphine.set_distance(0, hydrogen, 1.43, fix=0)
    assert len(build(phosphine, "bonds", join_fragments=False)) == 2 * 3
    assert len(build(Atoms("H2", [(0, 0, 0), (0, 0, 0.76)]), "bonds", join_fragments=False)) == 2


def test_file_bonds_override_the_geometry_and_carry_their_type():
    edges = GraphSpec("bonds", 2, bonds_from="file").build(
        Points.from_atoms(molecule("H2O")), np.array([[0, 1, 2], [1, 2, 1]])
    )
    found = set(zip(edges.i, edges.j, edges.hops, edges.bond_types, strict=True))
    assert {edge for edge in found if edge[0] < edge[1]} == {(0, 1, 1, 2), (1, 2, 1, 1), (0, 2, 2, 0)}


def test_the_transform_gives_the_hosts_layout_and_pickles():
    atoms = rattled(bulk("Si"))
    batch = AtomsConverter(pickle.loads(pickle.dumps(GraphNeighborList(base="radius", cutoff=4.0))))(
        [atoms, atoms]
    )
    vectors = batch["_positions"][batch["_idx_j"]] - batch["_positions"][batch["_idx_i"]] + batch["_offsets"]
    np.testing.assert_allclose(
        np.sort(vectors.norm(dim=1)), np.sort(neighbor_list("d", atoms, 4.0)).repeat(2), atol=1e-5
    )


@pytest.mark.parametrize(
    ("atoms", "settings", "message"),
    [
        (bulk("Cu"), {"base": "full"}, "periodic cell has no full graph"),
        (Atoms("H2001"), {"base": "full"}, "limited to 2000 atoms"),
        (Atoms("H", pbc=True), {}, "no cell vector"),
        (Atoms("H", [(np.nan, 0, 0)]), {}, "NaN"),
        (Atoms(), {}, "no atoms"),
        (Atoms("H"), {"bonds_from": "file"}, "SDF or SMILES"),
        (Atoms("H"), {"base": "bond"}, "must be one of"),
        (Atoms("H"), {"power": 0}, "power must be"),
    ],
)
def test_refusals(atoms, settings, message):
    with pytest.raises(InputError, match=message):
        build(atoms, **settings)
