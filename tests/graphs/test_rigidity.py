import networkx as nx
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk
from hypothesis import given
from hypothesis import strategies as st
from support import labelled_sdf

from schnetpack_egen import InputError, graph_report, is_globally_rigid
from schnetpack_egen.cli.main import main


def rigid(graph, dimension=3):
    return is_globally_rigid(len(graph), list(graph.edges), dimension)


@pytest.mark.parametrize("n", range(1, 9))
def test_complete_graphs_are_rigid(n):
    assert rigid(nx.complete_graph(n), 2) and rigid(nx.complete_graph(n), 3)


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize("n", [6, 12, 120])
def test_a_path_is_rigid_from_power_dimension_plus_one(n, dimension):
    found = [rigid(nx.power(nx.path_graph(n), power), dimension) for power in range(1, 6)]
    assert found == [power > dimension for power in range(1, 6)]


def test_k55_meets_hendricksons_conditions_and_is_not_rigid():
    graph = nx.complete_bipartite_graph(5, 5)
    assert nx.node_connectivity(graph) >= 4
    assert not rigid(graph)
    assert rigid(graph, 2) and rigid(nx.complete_bipartite_graph(5, 6))


@given(st.integers(0, 1000))
def test_rigidity_on_a_line_is_biconnectivity(seed):
    graph = nx.gnp_random_graph(9, 0.4, seed)
    assert rigid(graph, 1) == nx.is_biconnected(graph)


def test_large_graphs_are_refused():
    with pytest.raises(InputError, match="limited to 300"):
        is_globally_rigid(301, [])


def test_report_of_a_chain_of_fragments_and_of_a_cell():
    chain = Atoms("C9", [(1.25 * n, 0.8 * (n % 2), 0) for n in range(9)])
    row = graph_report(chain, base="bonds", power=2).iloc[0]
    assert row.edges_per_atom == pytest.approx(2 * (8 + 7) / 9)
    assert row.radius_edges_per_atom == pytest.approx(((chain.get_all_distances() <= 5).sum() - 9) / 9)
    assert (row.connected, row.globally_rigid, row.rigid_from_power, row.depth_to_span, row.diameter) == (
        True,
        False,
        4,
        2,
        4,
    )
    assert not graph_report(Atoms("He2", [(0, 0, 0), (0, 0, 9)]), join_fragments=False).connected[0]
    assert graph_report(bulk("Cu")).globally_rigid.isna().all()


def test_the_command_summarises_and_draws(tmp_path, capsys):
    source = labelled_sdf(tmp_path / "mols.sdf", 5)
    assert (
        main(
            [
                "graph",
                str(source),
                "-o",
                str(tmp_path / "g.csv"),
                "--draw",
                str(tmp_path / "g.svg"),
                "--id",
                "m1",
            ]
        )
        == 0
    )
    assert "yes (5)" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "g.csv").edges_per_atom[0] == 4  # methane squared is complete
    assert "m1: bonds, power 2" in (tmp_path / "g.svg").read_text()
