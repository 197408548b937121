"""`fit`, `predict`, `evaluate` and `embed` on Python objects, and intervals."""

import json
import logging
import random
from dataclasses import replace

import ase.io
import numpy as np
import pandas as pd
import pytest
import torch
from rdkit import Chem
from scipy.special import logit
from support import ROOT, SMILES, atoms_of, metrics, mol, prepare, size_of, split, train, write

from schnetpack_egen import InputError, embed, evaluate, fit, load_run, predict
from schnetpack_egen.cli.main import main
from schnetpack_egen.data import parallel, tables
from schnetpack_egen.data.records import ReadOptions
from schnetpack_egen.data.saving import save_structures
from schnetpack_egen.inference import reading
from schnetpack_egen.inference.intervals import Intervals
from schnetpack_egen.schema.calibration import Calibration, Landmarks
from schnetpack_egen.schema.targets import Target, Truth
from schnetpack_egen.tasks.classes import Classification


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    rows = "".join(
        f"{n},{s},{len(s) + n % 3},{'yes' if 'O' in s or n % 7 == 0 else 'no'}\n"
        for n, s in enumerate(SMILES)
    )
    write(folder / "t.csv", "id,smiles,y,polar\n" + rows)
    settings = (
        "data.source=t.csv",
        "globals.targets=[y,polar]",
        "globals.kinds={polar:class}",
        "data.val_fraction=0.3",
    )
    return train(folder, "experiment=property", *settings)


def test_every_kind_of_object_gives_the_files_result(property_run, tmp_path):
    asked = ["CCO", "CCCN", "CCO"]
    expected = predict(property_run, write(tmp_path / "m.smi", "\n".join(asked)))["size"].tolist()
    frame = pd.DataFrame({"SMILES": asked, "note": [1.5, None, "x"]}, index=["b", "a", "b"])
    mols, atoms = [mol(s) for s in asked], [atoms_of(s, name="same") for s in asked]
    for given in (
        asked,
        np.array(asked),
        iter(asked),
        frame,
        frame.SMILES,
        mols,
        [*map(Chem.MolFromSmiles, asked)],
        frame.assign(m=atoms),
        [asked[0], mols[1], atoms[2]],
    ):
        table = predict(property_run, given)
        assert table["size"].tolist() == pytest.approx(expected, abs=1e-4)
        assert table.index.tolist() == (
            ["b", "a", "b"] if isinstance(given, pd.DataFrame | pd.Series) else [0, 1, 2]
        )
    assert predict(property_run, mols[1])["size"].tolist() == pytest.approx(expected[1:2], abs=1e-4)
    scores = evaluate(property_run, frame.assign(size=[size_of(asked[0]), np.nan, 0.0], polar=1))
    assert scores["size"]["n"] == 2 and scores["size"]["mae"] == pytest.approx(
        (abs(expected[0] - 9.25) + expected[2]) / 2
    )


def test_bad_rows_are_named_by_their_index_or_left_out(property_run):
    frame = pd.DataFrame({"smiles": ["CC", "C(", None, "CCBr", "CO"]}, index=[10, 20, 30, 40, 50])
    with pytest.raises(InputError, match=r"row 20 .*not a valid SMILES"):
        predict(property_run, frame)
    table = predict(property_run, frame, skip_bad=True)
    assert table.index.tolist() == [10, 50] and len(table.attrs["skipped"]) == 3
    for given, message in (
        (5, "got int"),
        ([5], "int is no SMILES"),
        (frame[:0], "empty"),
        ([], "no usable"),
    ):
        with pytest.raises(InputError, match=message):
            predict(property_run, given)


@pytest.mark.parametrize("name", ["m.csv", "m.smi"])
def test_blocks_chunks_and_processes_change_nothing(property_run, tmp_path, monkeypatch, name):
    asked = [*SMILES[:9], *["C("] * 7, *SMILES[9:20]]
    lines = [f'{s},"m{n}\nsecond line"' if name == "m.csv" else f"{s} m{n}" for n, s in enumerate(asked)]
    source = write(tmp_path / name, "\n".join(["smiles,id"] * (name == "m.csv") + lines))
    expected = predict(property_run, source, skip_bad=True)
    monkeypatch.setattr(tables, "MAX_LINES_ABOVE_HEADER", 1)
    monkeypatch.setattr(tables, "LINES_PER_BLOCK", 5)
    monkeypatch.setattr(reading, "ROWS_PER_CHUNK", 3)
    monkeypatch.setattr(parallel, "WORTH_PROCESSES", 4 if name == "m.csv" else 100)
    found = predict(property_run, source, tmp_path / "out.csv", skip_bad=True)
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected, atol=1e-5)
    assert found.attrs["skipped"] == expected.attrs["skipped"] and len(found) == 20


def test_embeddings_are_what_the_last_layer_sees(property_run, tmp_path, capsys):
    model, frame = load_run(property_run), pd.DataFrame({"smiles": SMILES[:4]}, index=list("wxyz"))
    vectors, head = embed(model, frame), model.output_modules[0]
    expected = (
        head.head(torch.tensor(vectors.to_numpy()).float())[:, 0] * head.scale[1]
        + model.postprocessors[-1].values()[0, 1]
    )
    np.testing.assert_allclose(predict(model, frame).polar, expected.detach(), atol=1e-5)
    frame.to_csv(tmp_path / "m.csv", index=False)
    assert (
        main(
            [
                "predict",
                str(property_run),
                str(tmp_path / "m.csv"),
                "--embeddings",
                "-o",
                str(tmp_path / "o.csv"),
            ]
        )
        == 0
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "o.csv").filter(like="embedding_"), vectors, atol=1e-6)
    assert vectors.index.tolist() == list("wxyz")


def test_intervals_cover_their_own_validation_set_as_conformal_ranks_say(calibrated, tmp_path):
    data = pd.read_csv(calibrated.parents[1] / "t.csv")
    held = data[data.id.astype(str).isin(split(calibrated)["val"])]
    count, model = len(held), load_run(calibrated / "best_model")
    table = predict(model, held, interval=0.7)
    inside = (table.y_low - 1e-4 <= held.y) & (held.y <= table.y_high + 1e-4)
    assert inside.sum() == np.ceil(0.7 * (count + 1)) and "polar_low" not in table
    assert evaluate(model, held, interval=0.7)["y"]["coverage"] == pytest.approx(
        inside.mean(), abs=1.01 / count
    )
    with pytest.raises(InputError, match=f"needs 99 validation labels of y, and training had {count}"):
        predict(model, held, interval=0.99)

    known = data.smiles[int(split(calibrated)["train"][0])]
    both = predict(
        model, [known, "FC(F)(F)C(N)(N)C(F)(F)OC1OC(F)(F)OC1(N)C(F)(F)F"], tmp_path / "o.xyz", interval=0.7
    )
    widths = (both.y_high - both.y_low).tolist()
    assert both.unfamiliar.tolist() == [False, True] and widths[1] > 3 * widths[0] > 0
    assert ase.io.read(tmp_path / "o.xyz").info["y_high"] == pytest.approx(both.y_high[1])


def test_intervals_have_their_coverage_for_a_run_and_a_committee(calibrated):
    """On generated errors that grow with the distance from the training set."""
    rng, model = np.random.default_rng(0), load_run(calibrated)
    landmarks = Landmarks.of(rng.normal(size=(50, 2)))

    def draw(count):
        points = rng.normal(0, 2, (count, 2))
        return points, rng.standard_t(3, count) * (0.1 + landmarks.distances(points))

    def member():
        points, errors = draw(1500)
        own = Calibration({"samples": landmarks}, {"samples": np.sort(landmarks.distances(points))}, {}, {})
        scores = np.sort(np.abs(errors) / own.difficulty("samples", landmarks.distances(points)))
        copy = load_run(model)
        copy.calibration_data = replace(own, scores={"y": scores}).as_data()
        return copy

    points, labels = draw(4000)
    for count in (1, 3):
        bounds, flags = Intervals([member() for _ in range(count)], 0.9)(
            [{"y": 0 * labels, "_embedding": points}] * count
        )
        assert np.mean((bounds["_low"]["y"] < labels) & (labels < bounds["_high"]["y"])) == pytest.approx(
            0.9, abs=0.02
        )
        assert flags["samples"].mean() == pytest.approx(0.05, abs=0.02)


def test_the_temperature_undoes_overconfidence_and_is_in_the_saved_model(calibrated):
    rng = np.random.default_rng(0)
    logits, task = rng.normal(0, 1.5, 5000), Classification([Target("a", "class", classes=["0", "1"])], [0])
    truth = Truth({"a": (rng.random(5000) < 1 / (1 + np.exp(-logits))) * 1.0}, np.ones(5000), np.ones(5000))
    assert task.temperatures({"a": 1 / (1 + np.exp(-3 * logits))}, truth)["a"] == pytest.approx(3, rel=0.1)

    model, data = load_run(calibrated), pd.read_csv(calibrated.parents[1] / "t.csv")
    best = torch.load(next(calibrated.glob("checkpoints/epoch*")), weights_only=False)
    plain = load_run(model)
    plain.load_state_dict({key.removeprefix("model."): value for key, value in best["state_dict"].items()})
    temperature = model.calibration.temperatures["polar"]
    assert abs(temperature - 1) > 0.01
    np.testing.assert_allclose(
        *(logit(predict(m, data[:5]).polar) / t for m, t in ((model, 1), (plain, temperature))), atol=1e-4
    )
    tested = evaluate(model, data[data.id.astype(str).isin(split(calibrated)["test"])])
    assert tested["polar"] == pytest.approx(metrics(calibrated)["test"]["polar"], rel=1e-4)


def test_a_run_without_calibration_says_how_to_get_one(tmp_path, copper_run):
    write(tmp_path / "t.csv", "smiles,y\n" + "".join(f"{s},{len(s)}\n" for s in SMILES[:20]))
    settings = "experiment=property", "data.source=t.csv", "globals.targets=[y]", "data.test_fraction=0"
    run = train(tmp_path, *settings, "task.calibrate=false")
    with pytest.raises(InputError, match=r"\+\+task.calibrate=true"):
        predict(run, ["CCO"], interval=0.5)
    before, after = (
        predict(run, ["CCO"]),
        predict(train(tmp_path, *settings, "++task.calibrate=true"), ["CCO"], interval=0.5),
    )
    assert after.y_low[0] < before.y[0] == after.y[0]
    with pytest.raises(InputError, match="a force field has no intervals"):
        predict(copper_run, ["[Cu]"], interval=0.9)


def test_objects_are_saved_with_all_their_labels(tmp_path):
    asked, labels = SMILES[5:8], [1 / 3, np.nan, -2e-9]
    frame, tagged = (
        pd.DataFrame({"y": labels}, index=["a", "b, c", "007"]),
        [atoms_of(s, y=y) for s, y in zip(asked, labels, strict=True)],
    )
    for given in (
        *(
            frame.assign(m=column)
            for column in (
                asked,
                [*map(Chem.MolFromSmiles, asked)],
                [*map(mol, asked)],
                [*map(atoms_of, asked)],
            )
        ),
        tagged,
    ):
        path, settings = save_structures(given, tmp_path, ReadOptions(columns=("y",)))
        store = prepare(tmp_path, path, targets=("y",), **settings)
        np.testing.assert_array_equal(store["labels"][:, 0], labels)
        assert (
            store["n_atoms"].tolist() == [8, 9, 10]
            and save_structures(given, tmp_path, ReadOptions())[0] == path
        )
        assert given is tagged or store.ids == frame.index.tolist()


def test_the_example_notebook(tmp_path, monkeypatch):
    """And a second fit, which is refused. Neither may touch this process."""
    monkeypatch.chdir(tmp_path)

    def state():
        randoms = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return randoms, list(logging.root.handlers), logging.root.level, tmp_path.cwd()

    before, names, by_steps = state(), {}, 'minutes=4, members=2, **{"+trainer.max_steps": 60}'
    for cell in json.loads((ROOT / "examples/notebook.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]).replace("minutes=1", by_steps), names)
    table, new = names["predictions"], names["new"]
    assert (table["log P"] - new["log P"]).abs().mean() < 0.6 * new["log P"].std()
    assert (table["log P_low"] < table["log P"]).all() and metrics(names["run"])["steps"] == 60
    assert len(load_run(names["run"]).members) == 2
    with pytest.raises(InputError, match=r"^/.*csv: no label is called 'log, p'.*Did you mean 'log P'"):
        fit(new, targets=["log, p"], folder="odd (1), it's", progress=False)
    assert state() == before
