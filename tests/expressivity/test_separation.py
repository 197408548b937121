import ase.io
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from schnetpack_egen.cli.main import main
from schnetpack_egen.expressivity import pairs, wl
from schnetpack_egen.expressivity.contenders import batch_of, make_network
from schnetpack_egen.expressivity.experiments import TABLES
from schnetpack_egen.expressivity.pairs import Shape
from schnetpack_egen.expressivity.separation import Trial

seeds = st.integers(0, 10_000)


def abstract(*graphs):
    return tuple(
        Shape.joined(np.zeros((len(g), 3)), list(nx.convert_node_labels_to_integers(g).edges)) for g in graphs
    )


@given(seeds)
def test_one_wl_agrees_with_networkx(seed):
    graphs = [nx.gnm_random_graph(6, 5, seed + n) for n in (0, 1)]
    for graph in graphs:
        nx.set_node_attributes(graph, "C", "label")
    for rounds in (1, 2, 4):
        first, second = (
            nx.weisfeiler_lehman_graph_hash(g, node_attr="label", iterations=rounds) for g in graphs
        )
        assert wl.one_wl(abstract(*graphs), rounds) == (first != second)


@given(seeds)
def test_two_fwl_decides_isomorphism_of_small_regular_graphs(seed):
    graphs = [nx.random_regular_graph(3, 8, seed + n) for n in (0, 1)]
    assert not wl.one_wl(abstract(*graphs))
    assert wl.two_fwl(abstract(*graphs)) != nx.is_isomorphic(*graphs)


def test_two_fwl_fails_on_the_rook_and_shrikhande_graphs():
    rook = nx.cartesian_product(nx.complete_graph(4), nx.complete_graph(4))
    shrikhande = nx.Graph(
        ((x, y), ((x + a) % 4, (y + b) % 4)) for x, y in rook for a, b in ((0, 1), (1, 0), (1, 1))
    )
    assert not nx.is_isomorphic(rook, shrikhande) and not wl.two_fwl(abstract(rook, shrikhande))


@pytest.mark.parametrize(
    ("name", "first_round"), [("Hard 1", 2), ("Hard 2", 2), ("Hard 3", 1), ("Harder", None)]
)
def test_the_round_in_which_distances_separate_a_hard_pair(name, first_round):
    pair = pairs.hard_pair(name)
    assert next((n for n in range(1, 8) if wl.one_wl(pair, n, distances=True)), None) == first_round
    assert wl.two_fwl(pair, distances=True) and not wl.two_fwl(pairs.congruent(pair), distances=True)


@torch.no_grad()
def gap(model, pair, depth=4):
    torch.manual_seed(0)
    features = (
        make_network(model, pair, 16, depth)(batch_of(pair))["scalar_representation"].view(2, -1, 16).sum(1)
    )
    return float((features[0] - features[1]).abs().max() / features.abs().max())


def two_branches(seed):
    """Random points, and the links of two random connected graphs on the first and the last five."""
    rng, links = np.random.default_rng(seed), []
    for start in (0, 5):
        branch = nx.compose(
            nx.random_labeled_tree(5, seed=seed + start), nx.gnp_random_graph(5, 0.2, seed + start)
        )
        links += [(start + i, start + j) for i, j in branch.edges]
    return rng, rng.normal(0, 1.2, (10, 3)), links


@given(seeds)
def test_egennet_sees_a_twisted_branch_and_schnet_does_not(seed):
    rng, positions, links = two_branches(seed)
    axis, twisted = positions[5] - positions[4], positions.copy()
    twist = Rotation.from_rotvec(rng.uniform(1, 3) * axis / np.linalg.norm(axis))
    twisted[5:] = positions[5] + twist.apply(positions[5:] - positions[5])
    pair = tuple(Shape.joined(points, [*links, (4, 5)]) for points in (positions, twisted))
    assert gap("egennet", pair) > 1e-8 and gap("schnet", pair) < 1e-13


@given(seeds)
def test_no_message_passing_sees_a_moved_component(seed):
    rng, positions, links = two_branches(seed)
    moved = np.vstack([positions[:5], Rotation.random(rng=rng).apply(positions[5:]) + rng.normal(size=3)])
    pair = Shape.joined(positions, links), Shape.joined(moved, links)
    assert max(gap(model, pair) for model in ("egennet", "egennet_plus", "painn", "schnet", "gin")) < 1e-11


@pytest.mark.parametrize("table", TABLES)
def test_quick_tables_reach_the_limit_and_the_paper(table):
    results = TABLES[table]().run(2, ["egennet", "schnet"] if table != "rings" else None)
    assert (results["mean"] == results["limit"]).all(), results
    assert (results["mean"] == results["paper"])[results["paper"].notna()].all()
    assert (results["mean"][results["column"] == "control"] == 50).all()
    assert (results["mean"][results["model"] == "egennet"] == 100).any()


@pytest.mark.parametrize(("model", "accuracy"), [("ppgn", 100), ("ign", 50), ("gin", 50)])
def test_only_ppgn_separates_harder_and_the_rings(model, accuracy):
    assert [Trial(model, pair, 3, 32).accuracy(0) for pair in (pairs.hard_pair("Harder"), pairs.rings())] == [
        accuracy
    ] * 2


def test_a_users_pair_and_a_rounded_copy(tmp_path, capsys):
    gauche, anti = (
        Atoms("C4", [(1.4, 0, -0.5), (0, 0, 0), (0, 0, 1.5), (1.4 * np.cos(a), 1.4 * np.sin(a), 2)])
        for a in (1.1, np.pi)
    )
    copy = Atoms("C4", Rotation.from_rotvec([1, 2, 3]).apply(gauche.positions).round(4))
    options = ["--models", "egennet", "schnet", "--seeds", "1", "-o", str(tmp_path)]
    ase.io.write(tmp_path / "pair.xyz", [gauche, anti])
    assert main(["separation", str(tmp_path / "pair.xyz"), *options]) == 0
    printed = capsys.readouterr().out
    assert (
        "egennet separates them on: bonds; " in printed
        and "schnet separates them on: bonds, power 3; " in printed
    )
    ase.io.write(tmp_path / "pair.xyz", [gauche, copy])
    assert main(["separation", str(tmp_path / "pair.xyz"), *options]) == 0
    assert capsys.readouterr().out.count("no graph") == 2
    assert pd.read_csv(tmp_path / "pair.csv")["mean"].max() < 80 and (tmp_path / "pair.png").exists()
