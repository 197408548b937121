import multiprocessing
import os
import time

import ase.db
import ase.io
import numpy as np
import pytest
import torch
from ase import units
from schnetpack.data import ASEAtomsData
from schnetpack.interfaces import AtomsConverter
from support import (
    BONDS,
    SMILES,
    atoms_of,
    copper_cells,
    kraken_archive,
    labelled_sdf,
    network,
    prepare,
    sdf_record,
    size_of,
    write,
)

from schnetpack_egen import GraphNeighborList, InputError
from schnetpack_egen.assembly import property_model
from schnetpack_egen.cache_folder import build_once
from schnetpack_egen.data.batches import Batches, TrainingSampler
from schnetpack_egen.data.protocols import PROTOCOLS, Protocol
from schnetpack_egen.data.settings import ForceKeys
from schnetpack_egen.data.splits import SplitSettings, make_split
from schnetpack_egen.graphs.spec import GraphSpec
from schnetpack_egen.tasks import tasks_for


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kraken")
    return prepare(folder, kraken_archive(folder / "k.zip"), targets=("sterimol_B5",))


@pytest.mark.parametrize("graph", [{"base": "bonds", "power": 2}, {"base": "knn"}])
def test_cached_batches_equal_the_hosts_collation(tmp_path, graph):
    structures = [
        atoms_of("CCO"),
        atoms_of("N"),
        *copper_cells(2),
        atoms_of("[He]"),
        atoms_of("[Na+].CC(=O)[O-]"),
    ]
    store, order = prepare(tmp_path, structures), np.array([5, 2, 0, 4, 3, 1])
    ours = Batches(store, GraphSpec(**graph), "float64")[Protocol(store).evaluation(order)]
    hosts = AtomsConverter(GraphNeighborList(**graph), dtype=torch.float64)([structures[n] for n in order])
    for key in (
        "_atomic_numbers",
        "_n_atoms",
        "_idx_m",
        "_idx_i",
        "_idx_j",
        "_offsets",
        "_hops",
        "_graph",
        "_cell",
    ):
        torch.testing.assert_close(ours[key], hosts[key])
    torch.testing.assert_close(
        *(
            batch["_positions"][batch["_idx_j"]] - batch["_positions"][batch["_idx_i"]]
            for batch in (ours, hosts)
        )
    )


@pytest.mark.parametrize("name", PROTOCOLS)
def test_only_the_paper_protocol_trains_on_test_molecules(store, name):
    protocol = Protocol(store, name)
    split = make_split(protocol, SplitSettings())
    drawn = np.concatenate(
        [samples.structures for samples in TrainingSampler(protocol, split["train"], 8, 30, 0)]
    )
    tested = protocol.evaluation(split["test"]).structures
    assert not set(drawn) & set(tested)
    assert bool(set(store["molecule"][drawn]) & set(store["molecule"][tested])) == (name == "paper")


def test_what_each_protocol_shows(store):
    molecule = np.array([store.ensemble_sizes.argmax()])
    own = np.flatnonzero(store["molecule"] == molecule)  # with weights 1/6, 2/6 and 3/6
    assert Protocol(store, "single").evaluation(molecule).structures.tolist() == [own[2]]
    assert Protocol(store, "ensemble", 2).evaluation(molecule).structures.tolist() == [own[2], own[1]]
    weighted = Protocol(store, "boltzmann").evaluation(molecule)
    assert weighted.weights @ store["labels"][weighted.structures] == pytest.approx(
        store.molecule_labels[molecule[0]]
    )
    assert (
        Protocol(store, "boltzmann").draw(own, np.random.default_rng(0)).labels == store["labels"][own]
    ).all()
    drawn = Protocol(store, "single").draw(molecule.repeat(20_000), np.random.default_rng(0))
    np.testing.assert_allclose(
        np.bincount(drawn.structures)[own] / 20_000, np.sqrt([1, 2, 3]) / np.sqrt([1, 2, 3]).sum(), atol=0.01
    )
    subsets = (
        Protocol(store, "ensemble", 20, 2)
        .draw(molecule.repeat(50), np.random.default_rng(0))
        .structures.reshape(50, 2)
    )
    assert set(subsets.ravel()) == set(own) and (subsets[:, 0] != subsets[:, 1]).all()


def test_ranks_and_epochs_share_out_each_pass(store):
    def molecules(rank, epoch):
        sampler = TrainingSampler(Protocol(store), np.arange(20), 5, 1, 0, rank, 2)
        sampler.set_epoch(epoch)
        return store["molecule"][next(iter(sampler)).structures].tolist()

    assert sorted(m for rank in (0, 1) for epoch in (0, 1) for m in molecules(rank, epoch)) == list(range(20))
    assert molecules(0, 2) == molecules(0, 2) != molecules(0, 0)


def test_splits_follow_their_seed_and_fractions(store):
    first, again, other = (make_split(Protocol(store), SplitSettings(seed=seed)) for seed in (0, 0, 1))
    assert [len(items) for items in first.values()] == [14, 2, 4]
    assert first["test"].tolist() == again["test"].tolist() != other["test"].tolist()


@pytest.mark.parametrize("from_file", [True, False])
def test_a_scaffold_stays_in_one_subset(tmp_path, from_file):
    smiles = [f"{'C' * n}C1{'C' * size}1" for size in range(2, 7) for n in range(4)]
    source = [atoms_of(s, y=1) for s in smiles]
    if from_file:
        source = write(tmp_path / "m.sdf", "".join(sdf_record(s, s, {"y": 1}) for s in smiles))
    split = make_split(
        Protocol(prepare(tmp_path, source, targets=("y",), scaffolds=True)),
        SplitSettings("scaffold", 0, 0.2, 0.2),
    )
    assert [len(items) for items in split.values()] == [12, 4, 4]
    assert [len(set(items // 4)) for items in split.values()] == [3, 1, 1]


def test_a_split_from_a_column(tmp_path):
    structures = [atoms_of("C", y=1, fold=fold) for fold in ("Test", "train", "validation", "train")]
    split = make_split(
        Protocol(prepare(tmp_path, structures, targets=("y",), split_key="fold")), SplitSettings("column")
    )
    assert {name: items.tolist() for name, items in split.items()} == {
        "train": [1, 3],
        "val": [2],
        "test": [0],
    }
    with pytest.raises(InputError, match=r"structure 5.*must be train, val or test"):
        prepare(tmp_path, [*structures, atoms_of("C", y=1, fold="x")], targets=("y",), split_key="fold")


def test_statistics_come_from_the_training_split_alone(tmp_path):
    store = prepare(tmp_path, labelled_sdf(tmp_path / "m.sdf"), targets=("size", "polar"))
    model = property_model(network("egennet"), BONDS, ["size", "polar"], ["size"])
    (task,) = tasks_for(model.card.targets)
    task.calibrate(model, Protocol(store).truth(np.arange(7)), None)
    baseline, scale = model.postprocessors[-1].values(), model.output_modules[0].scale
    fitted = [float(baseline[atoms_of(smiles).numbers, 0].sum()) for smiles in SMILES[:7]]
    counts = [np.bincount(atoms_of(smiles).numbers, minlength=10) for smiles in SMILES[:7]]
    shares, per_atom = (
        counts / np.sum(counts, 1, keepdims=True),
        list(map(size_of, SMILES[:7])) / np.sum(counts, 1),
    )
    np.testing.assert_allclose(fitted, counts @ np.linalg.lstsq(shares, per_atom)[0])
    assert (baseline[0, 1], scale[1]) == pytest.approx((5 / 7, np.std([0, 1, 1, 1, 1, 0, 1])))


def test_force_labels_are_converted_to_ev_and_angstrom(tmp_path):
    (cell,) = copper_cells(1)
    other = cell.copy()
    other.set_cell(cell.cell / units.Bohr, scale_atoms=True)
    other.arrays["F"] = cell.get_forces() / (units.Hartree / units.Bohr)
    other.info = {"E": cell.get_potential_energy() / units.Hartree, "S": cell.get_stress() / units.GPa}
    other.info["virial"] = -cell.get_stress(voigt=False) * cell.get_volume() / units.Hartree
    ase.io.write(tmp_path / "cu.xyz", other)
    for stress_key in ("S", "virial"):
        keys = ForceKeys("E", "F", stress_key, "hartree", "Bohr", None, "GPa")
        store = prepare(tmp_path, tmp_path / "cu.xyz", targets=("energy",), force_keys=keys)
        for name, expected in (
            ("positions", cell.positions),
            ("forces", cell.get_forces()),
            ("stress", cell.get_stress(voigt=False)),
            ("labels", cell.get_potential_energy()),
        ):
            np.testing.assert_allclose(store[name].squeeze(), expected, atol=1e-6)
    for keys, message in (
        (ForceKeys("E", "F", energy_unit="Bohr"), "not a unit of energy"),
        (ForceKeys("E"), "no forces under 'forces'; the names here are F"),
    ):
        with pytest.raises(InputError, match=message):
            prepare(tmp_path, tmp_path / "cu.xyz", targets=("energy",), force_keys=keys)


def test_force_labels_from_databases(tmp_path):
    (cell,), kcal = copper_cells(1), units.kcal / units.mol
    ase.db.connect(tmp_path / "plain.db").write(cell)
    hosts = ASEAtomsData.create(
        str(tmp_path / "host.db"), "Ang", {"energy": "kcal/mol", "forces": "kcal/mol/Ang"}
    )
    hosts.add_system(
        cell.copy(), energy=np.array([cell.get_potential_energy() / kcal]), forces=cell.get_forces() / kcal
    )
    source = None
    for path in (
        tmp_path / "plain.db",
        tmp_path / "host.db",
        None,
    ):  # last, the database written from the host's
        store = prepare(tmp_path, path or source, targets=("energy",), force_keys=ForceKeys())
        source = store.folder / "structures.db"
        np.testing.assert_allclose(store["forces"], cell.get_forces())
        assert store["labels"].item() == pytest.approx(cell.get_potential_energy())
    with pytest.raises(InputError, match="set to eV, but the file states kcal/mol"):
        prepare(tmp_path, tmp_path / "host.db", targets=("energy",), force_keys=ForceKeys(energy_unit="eV"))


def slow_build(folder, die):
    def build(scratch):
        with (folder.parent / "builds").open("a") as log:
            log.write("x")
        (scratch / "first").touch()
        time.sleep(0.3)
        if die:
            os._exit(1)
        (scratch / "second").touch()

    build_once(folder, build)


def test_a_killed_build_leaves_nothing_and_parallel_builds_do_not_collide(tmp_path):
    def run(*fates):
        processes = [
            multiprocessing.get_context("fork").Process(target=slow_build, args=(tmp_path / "set", die))
            for die in fates
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        return [process.exitcode for process in processes]

    assert run(True) == [1] and not (tmp_path / "set").exists()
    assert run(False, False) == [0, 0]
    assert sorted(path.name for path in (tmp_path / "set").iterdir()) == ["first", "second"]
    assert (tmp_path / "builds").read_text() == "xx"
