"""Every kind of target and input in one model, from training to each way of using it."""

import ase.io
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.transform import Rotation
from sklearn.metrics import log_loss, roc_auc_score, roc_curve
from support import CASES, EVERY_KIND, atoms_of, batch_for, every_kind, metrics, split, train

from schnetpack_egen import EGenCalculator, InputError, evaluate, load_run, predict
from schnetpack_egen.cli.main import main
from schnetpack_egen.reports import plots
from schnetpack_egen.schema.targets import Target, Truth
from schnetpack_egen.tasks import tasks_for
from schnetpack_egen.training.task import EGenTask

SETTINGS = "experiment=property", "data.source=kinds.xyz", *EVERY_KIND
FRAMES = every_kind()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    ase.io.write(folder / "kinds.xyz", FRAMES)
    longer = (
        "data.min_epoch_samples=800",
        "data.max_epoch_samples=800",
        "trainer.max_epochs=6",
        "globals.lr=0.01",
    )
    return train(folder, *SETTINGS, *longer)


def in_subset(run, subset):
    return [frame for frame in FRAMES if frame.info["name"] in split(run)[subset]]


def test_each_kind_is_learned(run):
    scores, trivial = metrics(run)["test"], metrics(run)["test_of_training_mean"]
    for name in ("level", "q", "mu"):
        assert scores[name]["mae"] < 0.5 * trivial[name]["mae"], name
    assert scores["polar"]["auc"] > 0.9 and scores["family"]["accuracy"] > 0.7
    assert trivial["polar"]["auc"] == 0.5


@pytest.mark.parametrize(("settings", "radius"), [({}, 0.75), ({"atom_smoothing": 0.0}, 0.0)])
def test_targets_per_atom_can_have_a_smoothing_of_their_own(run, settings, radius):
    weights = EGenTask(load_run(run), smoothing=0.75, optimizer_args={"lr": 0.1}, **settings).loss.weights
    (task,) = tasks_for([Target("q", "atom")])
    loss = task.loss(
        {"_atom_labels": torch.tensor([[3.0]])}, {"q": torch.ones(1)}, torch.tensor([2.0]), weights
    )
    assert float(loss) == pytest.approx(np.hypot(1, radius) - radius)


def test_the_rows_of_one_molecule_stay_together(run):
    ids = split(run)
    assert sum(len(set(ids[subset])) for subset in ("train", "val", "test")) == 20
    assert len(ids["test"]) == 3 * len(set(ids["test"]))


def test_the_table_and_the_scores_against_plain_numpy_and_scikit_learn(run):
    frames = in_subset(run, "test")
    table, scores = predict(run, frames), evaluate(run, frames)
    assert list(table) == [
        *["id", "temperature", "solvent", "atom", "element", "level", "q", "mu_x", "mu_y", "mu_z", "polar"],
        *["family_C", "family_F", "family_N", "family_O", "weight"],
    ]
    assert table.element.tolist() == [symbol for frame in frames for symbol in frame.symbols]
    assert scores["q"]["mae"] == pytest.approx(
        np.abs(table.q - np.concatenate([f.arrays["q"] for f in frames])).mean()
    )
    molecules, labels = table[table.atom == 0], pd.DataFrame([frame.info for frame in frames])
    assert molecules.solvent.tolist() == labels.solvent.tolist()
    vectors = molecules[["mu_x", "mu_y", "mu_z"]].to_numpy()
    assert scores["mu"]["mae"] == pytest.approx(np.abs(vectors - np.stack(labels.mu)).mean())
    families = molecules.filter(like="family_").to_numpy()
    assert scores["family"]["log_loss"] == pytest.approx(
        log_loss(labels.family, families, labels=list("CFNO")), abs=1e-6
    )
    assert scores["polar"]["auc"] == pytest.approx(roc_auc_score(labels.polar == "yes", molecules.polar))
    for name, score in metrics(run)["test"].items():
        assert scores[name] == pytest.approx(score, rel=1e-3, abs=1e-6)


def test_auc_and_the_roc_curve_with_ties_and_several_classes():
    rng = np.random.default_rng(0)
    codes, probabilities = rng.integers(3, size=60), rng.multinomial(5, [1 / 3] * 3, 60) / 5
    (task,) = tasks_for([Target("y", "class", classes=["a", "b", "c"])])
    labels = np.append(codes[:50], [np.nan] * 10)
    score = task.scores({"y": probabilities}, Truth({"y": labels}, np.ones(60, int), np.ones(60, int)))["y"]
    assert (score["auc"], score["n"]) == pytest.approx(
        (roc_auc_score(codes[:50], probabilities[:50], multi_class="ovr"), 50)
    )
    expected = roc_curve(codes == 1, probabilities[:, 1], drop_intermediate=False)[:2]
    np.testing.assert_allclose(plots.roc_curve(probabilities[:, 1], codes == 1), expected)


def test_the_calculator_agrees_and_notices_a_new_charge_or_input(run):
    atoms, calculator = FRAMES[7].copy(), EGenCalculator(run)
    levels = []
    for change in ({}, {"charge": 1}, {"solvent": "dmso"}, {"temperature": 295}):
        atoms.info |= change
        table = predict(run, atoms)
        np.testing.assert_allclose(calculator.get_property("q", atoms), table.q, atol=1e-5)
        np.testing.assert_allclose(
            calculator.results["mu"], table.loc[0, "mu_x":"mu_z"].astype(float), atol=1e-5
        )
        assert calculator.results["family"].sum() == pytest.approx(1)
        levels.append(calculator.results["level"])
    assert np.abs(np.diff(levels)).min() > 0.05


def test_three_charges_give_three_numbers(run):
    frames = ase.io.read(CASES / "structure/charged.xyz", ":")
    for frame in frames:
        frame.info |= {"temperature": 300, "solvent": "water"}
    table = predict(run, frames)
    np.testing.assert_allclose(table.level[table.atom == 0], [8, 5, 11], atol=1)


def test_an_ions_dipole_turns_with_it_and_ignores_where_it_is(run):
    calculator, atoms = EGenCalculator(run, dtype="float64"), FRAMES[5].copy()
    dipole, turn = calculator.get_property("mu", atoms), -Rotation.random(rng=0).as_matrix()
    atoms.positions = atoms.positions @ turn + 40
    assert atoms.info["charge"] == 1 and np.linalg.norm(dipole) > 0.01
    np.testing.assert_allclose(calculator.get_property("mu", atoms), dipole @ turn, atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"charge": 2}, "charge 2 was absent from training, which had -1, 0, 1"),
        ({"multiplicity": 3}, "multiplicity 3 was absent from training"),
        (
            {"solvent": "toluene"},
            "solvent is 'toluene', which was absent from training; that had DMSO, water",
        ),
        ({"temperature": "warm"}, "temperature is 'warm', which is not a number"),
        ({"temperature": ""}, "the input 'temperature' is blank or missing"),
    ],
)
def test_what_training_never_saw_is_refused_by_name(run, change, message):
    atoms = atoms_of("CCO", **{"temperature": 300, "solvent": "water"} | change)
    for use in (lambda: predict(run, atoms), lambda: EGenCalculator(run).get_property("level", atoms)):
        with pytest.raises(InputError, match=message):
            use()


def test_a_number_outside_the_range_of_training_is_flagged(run):
    (note,) = predict(run, atoms_of("CCO", temperature=500, solvent="water")).attrs["notes"]
    assert "temperature 500 is outside the range of training, 280 to 340" in note


def test_extxyz_output_is_a_labelled_input(run, tmp_path):
    table = predict([run, run], FRAMES[:6], tmp_path / "out.xyz")
    written = ase.io.read(tmp_path / "out.xyz", ":")
    np.testing.assert_allclose(np.concatenate([frame.arrays["q"] for frame in written]), table.q, atol=1e-7)
    np.testing.assert_allclose(predict(run, tmp_path / "out.xyz").level, table.level, atol=1e-4)
    assert (table.q_std == 0).all()


def test_a_batch_without_the_conditions_is_refused(run):
    model = load_run(run)
    with pytest.raises(ValueError, match="depends on charge, temperature, solvent"):
        model(batch_for(model, FRAMES[0]))


def test_compare_ranks_each_kind_by_its_own_metric(run, tmp_path, capsys):
    ase.io.write(tmp_path / "kinds.xyz", FRAMES)
    untrained = train(tmp_path, *SETTINGS, "globals.lr=0")
    assert main(["compare", "--runs", str(untrained), str(run), "-o", str(tmp_path / "out")]) == 0
    table = pd.read_csv(tmp_path / "out/comparison.csv")
    assert (
        table.polar_auc[0] == pytest.approx(metrics(run)["test"]["polar"]["auc"]) and "polar_mae" not in table
    )
    assert "polar (AUC)" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["egennet", "schnet", "painn", "gin", "ppgn"])
def test_every_representation_takes_every_kind_and_input(tmp_path, name):
    ase.io.write(tmp_path / "kinds.xyz", FRAMES[:30])
    run = train(tmp_path, *SETTINGS, f"model/representation={name}", "model.chiral=true")
    base = {"charge": 0, "temperature": 300, "solvent": "water"}
    changes = {}, {"charge": 1}, {"temperature": 320}, {"solvent": "DMSO"}
    table = predict(run, [atoms_of("CCO", **base | change) for change in changes])
    assert table.level.round(7).nunique() == 4
    frames = [frame for frame in FRAMES[:30] if frame.info["name"] in split(run)["test"]]
    assert evaluate(run, frames)["mu"] == pytest.approx(metrics(run)["test"]["mu"], rel=1e-3)


def test_fine_tuning_on_one_charge_keeps_the_donors_others(run, tmp_path):
    ase.io.write(tmp_path / "kinds.xyz", [frame for frame in FRAMES if frame.info["charge"] == 0])
    tuned = train(tmp_path, *SETTINGS, f"globals.init_from={run}", "globals.lr=0")
    found, expected = (torch.tensor(predict(one, FRAMES[:9]).level.to_numpy()) for one in (tuned, run))
    torch.testing.assert_close(found, expected)
