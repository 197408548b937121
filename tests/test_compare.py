import html
import json
import os
import re
from types import SimpleNamespace
from unittest import mock

import ase.io
import numpy as np
import pandas as pd
import pytest
from support import QUICK, SMILES, atoms_of, kraken_archive, metrics, sdf_record, split, train, write

from schnetpack_egen import predict
from schnetpack_egen.cli.main import main
from schnetpack_egen.reports.comparison import FinishedRun, group_by_settings
from schnetpack_egen.reports.forest import forest_result

OWN = "experiment=property", "data.source=mols.sdf", "globals.targets=[y]"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(
        tmp_path / "mols.sdf",
        "".join(sdf_record(s, f"<b>{n}&", {"y": len(s)}) for n, s in enumerate(SMILES[:20])),
    )
    return tmp_path


@pytest.fixture
def in_process(folder, monkeypatch):
    """Call it to have the runs that follow trained here, which saves starting each."""

    def run(command, env):
        with mock.patch.dict(os.environ, env):
            train(folder, *command[2:-1], name=command[-1].removeprefix("run.id="), quick=[])
        return SimpleNamespace(returncode=0)

    return lambda: monkeypatch.setattr("schnetpack_egen.cli.comparing.subprocess", SimpleNamespace(run=run))


def test_training_carries_on_without_repeating_finished_runs(folder, capsys, in_process):
    arguments = [
        "compare",
        *OWN,
        *QUICK,
        "--seeds",
        "1",
        "--no-forest",
        "-o",
        "my results (1)",
        "--models",
        "egennet",
    ]
    assert main(arguments) == 0
    in_process()
    (first,) = (folder / "my results (1)/runs").iterdir()
    written = (first / "metrics.json").stat().st_mtime_ns
    assert main([*arguments, "painn graph=bonds"]) == 0
    assert "egennet, seed 0: finished earlier" in capsys.readouterr().out
    assert (first / "metrics.json").stat().st_mtime_ns == written
    table = pd.read_csv(folder / "my results (1)/comparison.csv", index_col="model")
    assert table.y_mae["egennet"] == pytest.approx(metrics(first)["test"]["y"]["mae"])
    assert table.graph["painn graph=bonds"] == "bonds, power 2"

    write(
        folder / "mols.sdf",
        (folder / "mols.sdf").read_text().replace("<y>\n", "<y>\n-").replace("-1\n", "70\n"),
    )
    assert main(arguments) == 0 and "finished earlier" not in capsys.readouterr().out
    assert pd.read_csv(folder / "my results (1)/comparison.csv").y_mae[0] != table.y_mae["egennet"]


def test_gathering_averages_seeds_and_refuses_unlike_runs(folder, capsys):
    def run(name, *settings):
        return str(train(folder, *OWN, *settings, name=name))

    ours = [run(f"a{seed}", f"data.split_seed={seed}") for seed in (0, 1)]
    changed = "data.rdkit_features=true", "task.members=2"
    rivals = [run(f"b{seed}", f"data.split_seed={seed}", *changed) for seed in (0, 1)]
    before_members = metrics(folder / ours[0])
    del before_members["settings"]["members"]
    write(folder / ours[0] / "metrics.json", json.dumps(before_members))
    assert main(["compare", "--runs", *ours, *rivals]) == 0
    table, page = (
        pd.read_csv("comparison/comparison.csv"),
        (folder / "comparison/comparison.html").read_text(),
    )
    errors = [metrics(folder / path)["test"]["y"]["mae"] for path in ours]
    row = table[table.model.str.contains("rdkit_features False")].iloc[0]
    assert row.members == 1 and sorted(table.members[:2]) == [1, 2]
    assert (row.y_mae, row.y_mae_std) == pytest.approx((np.mean(errors), np.std(errors, ddof=1)))
    assert table.y_mae[:2].is_monotonic_increasing and list(table.model[2:]) == [
        "random forest",
        "predicting the mean",
    ]
    assert table.y_mae[2] < 0.7 * table.y_mae[3]
    shown = [
        case["id"]
        for path in (ours[0], rivals[0])
        for case in FinishedRun.read(folder / path).test()["worst"]
    ]
    assert shown and all(html.escape(name) in page and name not in page for name in shown)
    sources = re.findall(r"""(?:src|href)=["']?([^:"']*)|(url\(|@import|<script|<link)""", page)
    assert set(sources) == {("data", "")}  # the page loads nothing from elsewhere
    assert page.count("data:image/svg+xml") == 8 and "Published" not in page
    assert (folder / ours[0] / "parity.png").exists() and (folder / ours[0] / "learning_curve.png").exists()

    other_protocol = run("c", "data.protocol=ensemble")
    write(folder / "mols.sdf", (folder / "mols.sdf").read_text().replace("<y>\n1\n", "<y>\n7\n"))
    for other, cause in (
        (rivals[1], "different splits"),
        (other_protocol, "differ in protocol"),
        (run("d"), "differ in data"),
    ):
        assert main(["compare", "--runs", ours[0], other]) == 1
        assert cause in capsys.readouterr().err


def test_runs_that_differ_in_any_setting_are_not_taken_for_seeds(folder):
    runs = [
        train(folder, *OWN, f"task.optimizer_args.weight_decay={decay}", f"seed={seed}", name=f"r{seed}")
        for seed, decay in enumerate((0.1, 0.1, 0.2))
    ]
    assert group_by_settings(runs) == {
        "EGenNetPlusBounded, task.optimizer_args.weight_decay 0.1": runs[:2],
        "EGenNetPlusBounded, task.optimizer_args.weight_decay 0.2": runs[2:],
    }


@pytest.mark.parametrize(
    ("protocol", "shown"),
    [("lowest", ["GemNet"]), ("single", []), ("paper", ["its paper"]), ("boltzmann", [])],
)
def test_published_figures_stand_only_beside_their_protocol(folder, protocol, shown):
    kraken_archive(folder / "k.zip")
    assert (
        main(
            [
                "compare",
                "--no-forest",
                "--runs",
                str(train(folder, "experiment=kraken", "data.source=k.zip", f"data.protocol={protocol}")),
            ]
        )
        == 0
    )
    page = (folder / "comparison/comparison.html").read_text()
    assert [
        name
        for name in ("GemNet", "its paper", "Best with ensembles")
        if f"{name} " in page.replace(")", " ")
    ] == shown


def test_folds_predict_every_molecule_once_and_serve_as_a_committee(folder, in_process):
    in_process()
    assert main(["compare", *OWN, *QUICK, "--folds", "3", "--no-forest", "--models", "egennet_plus"]) == 0
    table, runs = pd.read_csv("comparison/out_of_fold.csv"), sorted(folder.glob("comparison/runs/*"))
    assert dict(zip(table.id, table.y_label, strict=True)) == {
        f"<b>{n}&": len(s) for n, s in enumerate(SMILES[:20])
    }
    assert len(table) == 20 and len(runs) == 3
    for fold, run in enumerate(runs):
        own = table[table.fold == fold]
        assert not set(own.id) & set(split(run)["train"])
        np.testing.assert_allclose(own.y, predict(run, "mols.sdf").set_index("id").y[own.id], rtol=1e-5)
    together = predict(runs, "mols.sdf", interval=0.5)
    assert (together.y_low < together.y_high).all() and (together.y_std > 0).all()


@pytest.mark.parametrize("key", ["charge", "multiplicity"])
def test_the_forest_is_given_what_the_network_is_given(folder, key):
    frames = [
        atoms_of(smiles, name=f"{smiles}{step}", y=5.0 * step, **{key: step + (key == "multiplicity")})
        for smiles in SMILES
        for step in (0, 2)
    ]
    ase.io.write(folder / "mols.xyz", frames)
    options = "experiment=property", "data.source=mols.xyz", "globals.targets=[y]"
    given, withheld = (
        forest_result(train(folder, *options, f"data.{key}_key={value}", name=f"with_{value}"))["test"]["y"]
        for value in (key, "null")
    )
    assert given["mae"] < 3.5 and withheld["mae"] > 4.5
