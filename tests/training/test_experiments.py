import pickle
import zipfile
from types import SimpleNamespace

import ase.io
import numpy as np
import pytest
import torch
from ase.build import bulk, molecule
from schnetpack.data import ASEAtomsData
from support import (
    BONDS,
    SMILES,
    atoms_of,
    bde_archive,
    copper_cells,
    drugs_archive,
    kraken_archive,
    labelled_sdf,
    log_of,
    metrics,
    rattled,
    sdf_record,
    size_of,
    split,
    train,
    with_emt,
    write,
)

from schnetpack_egen import EGenNet, InputError, evaluate, load_run, predict
from schnetpack_egen.data.protocols import PROTOCOLS
from schnetpack_egen.training.datamodule import EGenDataModule

ARCHIVES = {"kraken": kraken_archive, "drugs": drugs_archive, "bde": bde_archive}
OWN = "experiment=property", "data.source=mols.sdf", "globals.targets=[size]"


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("dataset", ARCHIVES)
def test_each_marcel_set_under_each_protocol(tmp_path, dataset, protocol):
    source = ARCHIVES[dataset](tmp_path / "set.zip")
    run = train(tmp_path, f"experiment={dataset}", "data.source=set.zip", f"data.protocol={protocol}")
    result, ids = metrics(run), split(run)
    assert result["protocol"] == protocol
    assert (
        ("test molecules are also in training" in log_of(run))
        == bool(set(ids["train"]) & set(ids["test"]))
        == (protocol == "paper")
    )
    if protocol != "paper":
        # The saved model, given the archive again, must reproduce the run's own test error.
        target = list(result["test"])[-1]
        labels = {
            "kraken": lambda name: pickle.loads(zipfile.ZipFile(source).read("Kraken.pickle"))[name][1][
                target
            ],
            "drugs": lambda name: int(name.split()[1]),
            "bde": lambda name: int(name.split(".")[1]) - 1,
        }[dataset]
        predicted = predict(run, source).set_index("id")[target]
        assert np.mean([abs(predicted[name] - labels(name)) for name in ids["test"]]) == pytest.approx(
            result["test"][target]["mae"], rel=1e-4
        )


@pytest.mark.parametrize("dataset", ARCHIVES)
def test_the_paper_sized_configs(tmp_path, dataset):
    ARCHIVES[dataset](tmp_path / "set.zip")
    run = train(
        tmp_path,
        f"experiment={dataset}_paper",
        "data.source=set.zip",
        quick=["trainer.max_epochs=1", "logger=csv"],
    )
    network = load_run(run).representation
    assert (network.n_atom_basis, network.n_interactions) == (256, 6)
    assert type(network.radial_basis).__name__ == "FlooredGaussians"
    checkpoint = torch.load(run / "checkpoints/last.ckpt", weights_only=False)
    assert (
        checkpoint["optimizer_states"][0]["param_groups"][0]["lr"],
        checkpoint["lr_schedulers"][0]["factor"],
    ) == (1e-4, 0.75)


@pytest.mark.parametrize(
    ("overrides", "graph"),
    [
        (["model/representation=schnet"], "radius 5 Å"),
        (
            ["model/representation=painn", "graph=bonds", "graph.power=3", "data.rdkit_features=true"],
            "bonds, power 3",
        ),
        (["model/representation=egennet", "graph=knn"], "4-nearest"),
        (["graph=radius", "graph.cutoff=3"], "radius 3 Å"),
        (
            ["graph.bonds_from=file", "data.rdkit_features=true", "data.strip_hydrogens=true"],
            "bonds, power 2",
        ),
        (["model/representation=gin"], "bonds"),
        (["model/representation=ign"], "full"),
        (["model/representation=ppgn", "trainer.precision=64"], "full"),
    ],
)
def test_representations_graphs_and_features(tmp_path, overrides, graph):
    source = labelled_sdf(tmp_path / "mols.sdf")
    run = train(tmp_path, *OWN, *overrides)
    assert str(load_run(run).graph_spec) == graph
    result = metrics(run)
    total = sum(result[subset]["size"]["mae"] * result[subset]["size"]["n"] for subset in ("val", "test"))
    table = predict(run, source).set_index("id")["size"]
    held_out = [*split(run)["val"], *split(run)["test"]]
    assert sum(abs(table[name] - size_of(SMILES[int(name[1:])])) for name in held_out) == pytest.approx(
        total, rel=1e-4
    )


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], ("EGenNetPlusBounded", 64, 4)),
        (["model/representation=egennet"], ("EGenNet", 64, 4)),
        (
            ["globals.egennet_width=48", "model.representation.n_interactions=2"],
            ("EGenNetPlusBounded", 48, 2),
        ),
    ],
)
def test_the_default_network_and_the_ways_to_size_it(tmp_path, overrides, expected):
    labelled_sdf(tmp_path / "mols.sdf")
    network = load_run(
        train(tmp_path, *OWN, *overrides, quick=["+trainer.max_steps=1", "logger=csv"])
    ).representation
    assert (type(network).__name__, network.n_atom_basis, network.n_interactions) == expected


@pytest.mark.parametrize(
    ("n_training", "n_atoms", "expected"),
    [(900, 10, 32), (18_000, 10, 100), (18_000, 50, 60), (18_000, 500, 32)],
)
def test_a_large_set_of_small_molecules_gets_larger_batches(n_training, n_atoms, expected):
    data = EGenDataModule(None, ["y"], BONDS, batch_size="auto")
    data.store, data.split = {"n_atoms": np.full(n_training, n_atoms)}, {"train": np.arange(n_training)}
    data.protocol = SimpleNamespace(
        training_units=lambda items: items, draw=lambda units, _: SimpleNamespace(structures=units)
    )
    assert data.batch_size == expected


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("batch_size", "many", "a number"),
        ("batch_size", 0, "at least 1"),
        ("batch_atoms", "auto", "a number"),
        ("eval_atoms", "auto", "a number"),
    ],
)
def test_a_bad_size_is_refused_by_name(key, value, message):
    with pytest.raises(InputError, match=f"data.{key} must be {message}"):
        EGenDataModule(None, ["y"], BONDS, **{key: value})


def test_the_demo_learns_and_prints_its_error_beside_the_means(tmp_path, capsys):
    run = train(
        tmp_path, "experiment=demo", quick=["+trainer.max_steps=250", "globals.minutes=9", "logger=csv"]
    )
    result = metrics(run)
    for target, score in result["test"].items():
        assert score["mae"] < 0.8 * result["test_of_training_mean"][target]["mae"]
    assert "predicting the mean" in capsys.readouterr().out


def test_a_constant_target_is_predicted_exactly(tmp_path):
    source = write(
        tmp_path / "mols.sdf", "".join(sdf_record(s, s, {"size": 5}) for s in ("O", "C", "c1ccccc1"))
    )
    assert predict(train(tmp_path, *OWN), source)["size"].tolist() == [5, 5, 5]


def test_an_extensive_target_extrapolates(property_run):
    assert predict(property_run, atoms_of("C" * 15))["size"][0] == pytest.approx(47.25, abs=1)
    model, far = load_run(property_run), atoms_of("CCO")
    model.postprocessors[-1].table.zero_()  # what is left is the network's part
    far.translate((0, 0, 50))
    alone, both = predict(model, [atoms_of("CCO"), atoms_of("CCO") + far])["size"]
    assert abs(alone) > 1e-4 and both != pytest.approx(alone, rel=0.3)


def test_blank_labels_are_masked(tmp_path):
    """Taken for zeros, or for the mean, the blanks would pull the predictions for large molecules down."""
    rows = [
        f"m{n},{smiles},{'' if n % 3 else 100 + len(smiles)},{'' if n % 10 == 1 else n}"
        for n, smiles in enumerate(SMILES)
    ]
    source = write(tmp_path / "t.csv", "\n".join(["id,smiles,third,most", *rows]))
    settings = "data.source=t.csv", "globals.targets=[third,most]", "data.min_epoch_samples=400"
    run = train(tmp_path, "experiment=property", *settings, "data.max_epoch_samples=400", "globals.lr=0.01")
    lengths = np.array([len(smiles) for smiles in SMILES])
    errors = np.abs(predict(run, source).third - 100 - lengths)
    assert errors.mean() < 0.6 * np.abs(lengths - lengths.mean()).mean()
    scores = evaluate(run, source)
    assert (scores["third"]["n"], scores["most"]["n"]) == (14, 36)
    assert scores["third"]["mae"] == pytest.approx(errors[::3].mean())
    assert sum(len(split(run)[subset]) for subset in ("train", "val", "test")) == 37


def test_a_grown_file_gets_a_new_cache_and_split(tmp_path):
    labelled_sdf(tmp_path / "mols.sdf", 30)
    first, again = train(tmp_path, *OWN, name="first"), train(tmp_path, *OWN, name="again")
    assert "Preparing" in log_of(first) and "Preparing" not in log_of(again)
    assert metrics(first)["test"] == metrics(again)["test"]
    labelled_sdf(tmp_path / "mols.sdf", 40)
    grown = split(train(tmp_path, *OWN, name="grown"))
    assert sorted(grown["train"] + grown["val"] + grown["test"]) == sorted(f"m{n}" for n in range(40))
    with pytest.raises(InputError, match="cannot be resumed, because its data and split changed"):
        train(tmp_path, *OWN, name="first")
    assert len(split(first)["train"]) == 21


def test_resuming_continues_and_refuses_another_cutoff(tmp_path):
    labelled_sdf(tmp_path / "mols.sdf")
    before = metrics(train(tmp_path, *OWN, "graph=radius"))
    after = metrics(train(tmp_path, *OWN, "graph=radius", "trainer.max_epochs=4"))
    assert after["history"][:2] == before["history"] and after["steps"] == 2 * before["steps"]
    with pytest.raises(InputError, match="graph and model changed"):
        train(tmp_path, *OWN, "graph=radius", "graph.cutoff=4")


def test_a_run_can_start_from_anothers_weights(tmp_path, property_run):
    source = labelled_sdf(tmp_path / "mols.sdf")
    same = "globals.targets=[size,polar]", "globals.extensive=[size]", "data.units={size:atoms}"
    start = f"globals.init_from={property_run}", "globals.lr=0"
    run = train(tmp_path, *OWN[:2], *same, *start, "data.split_seed=1")
    np.testing.assert_allclose(predict(run, source).polar, predict(property_run, source).polar, atol=1e-6)
    other_target = train(tmp_path, *OWN, *start, name="other")
    torch.testing.assert_close(
        *(load_run(r).representation.state_dict() for r in (other_target, property_run))
    )
    with pytest.raises(InputError, match="of width 16 on the graph 'bonds, power 2'"):
        train(tmp_path, *OWN, *start, "graph=knn", name="mismatch")


def test_a_force_field_learns_forces_and_stress(copper_run):
    scores = metrics(copper_run)["test"]
    assert scores["forces"]["rmse"] < 0.2 * np.std([cell.get_forces() for cell in copper_cells()])
    assert scores["stress"]["rmse"] < 0.5 * np.std([cell.get_stress(voigt=False) for cell in copper_cells()])
    assert scores["energy_per_atom"]["mae"] < 0.02


def test_given_reference_energies_a_test_file_and_mixed_periodicity(tmp_path):
    frames = [*copper_cells(6), *(with_emt(rattled(molecule("H2O"), seed=n)) for n in range(6))]
    ase.io.write(tmp_path / "train.xyz", frames)
    ase.io.write(tmp_path / "test.xyz", [with_emt(rattled(molecule("H2O"), seed=9)), copper_cells(7)[3]])
    given = "data.reference_energies={H:-1,O:-3,Cu:-7}"
    run = train(
        tmp_path, "experiment=forcefield", "data.source=train.xyz", "data.test_source=test.xyz", given
    )
    references = load_run(run).postprocessors[-1].table.sum(0)[[1, 8, 29], 0]
    assert (references - references[0]).tolist() == pytest.approx([0, -2, -6], abs=1e-5)
    again = evaluate(run, tmp_path / "test.xyz")
    assert (again["energy"]["n"], again["stress"]["n"]) == (2, 9)
    for name, score in metrics(run)["test"].items():
        assert again[name] == pytest.approx(score, rel=1e-3)


def test_plain_egennet_warns_where_its_vectors_vanish(tmp_path):
    ase.io.write(tmp_path / "eos.xyz", [with_emt(bulk("Cu", a=a)) for a in np.linspace(3.4, 3.8, 10)])
    run = train(tmp_path, "experiment=forcefield", "data.source=eos.xyz", "model/representation=egennet")
    assert "Use model/representation=egennet_plus" in log_of(run)


def test_the_hosts_md17_experiment_on_a_generated_database(tmp_path):
    (tmp_path / "data").mkdir()
    database = ASEAtomsData.create(
        str(tmp_path / "data/aspirin.db"), "Ang", {"energy": "kcal/mol", "forces": "kcal/mol/Ang"}
    )
    database.update_metadata(molecule="aspirin")
    frames = [with_emt(rattled(molecule("CH3OH"), seed=n)) for n in range(16)]
    database.add_systems(
        [{"energy": np.array([f.get_potential_energy()]), "forces": f.get_forces()} for f in frames], frames
    )
    small = [
        "data.num_train=10",
        "data.num_val=3",
        "data.num_workers=0",
        "trainer.max_epochs=2",
        "trainer.accelerator=cpu",
    ]
    run = train(tmp_path, "experiment=md17", "model/representation=egennet", quick=small)
    network = torch.load(run / "best_model", weights_only=False).representation
    assert isinstance(network, EGenNet) and network.cutoff == 5
    with pytest.raises(InputError, match="SpkCalculator"):
        load_run(run)


def test_a_step_limit_inside_an_epoch_still_validates_the_last_weights(tmp_path):
    labelled_sdf(tmp_path / "mols.sdf")
    run = train(tmp_path, *OWN, "trainer.max_epochs=5", "+trainer.max_steps=6")
    assert [entry["step"] for entry in metrics(run)["history"]] == [4, 6]


def test_axes_refuse_cells_before_training(tmp_path):
    cells = copper_cells(12)
    for cell in cells:
        cell.info["y"] = cell.get_volume()
    ase.io.write(tmp_path / "cu.xyz", cells)
    with pytest.raises(InputError, match=r"cu\.xyz.*model\.axes=0"):
        train(tmp_path, "experiment=property", "data.source=cu.xyz", "globals.targets=[y]", "model.axes=2")
