import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from store_format import RUNS, SETTINGS, SOURCES, predictions
from support import CASES, atoms_of, log_of, metrics, split, train

from schnetpack_egen import EGenCalculator, predict
from schnetpack_egen.schema.card import FORMAT

STORED = [
    (version, name) for version in range(1, FORMAT + 1) for name in RUNS if (version, name) != (1, "kinds")
]


@pytest.fixture
def stored(version, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stored" / f"format{version}.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize(("version", "name"), STORED)
def test_a_stored_model_gives_the_numbers_that_it_gave(stored, name):
    expected, found = json.loads((stored / "predictions.json").read_text())[name], predictions(stored, name)
    assert expected
    for column, values in expected.items():
        np.testing.assert_allclose(found[column], values, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("version", "name"), STORED)
def test_a_stored_run_resumes_in_another_folder_with_its_split(stored, name):
    before = split(stored / "runs" / name)
    # Nothing else is named, so the width, the batch size and the rest are the run's own and not the defaults.
    run = train(stored, RUNS[name][0], "trainer.max_epochs=2", name=name, quick=[])
    assert "Resuming" in log_of(run) and split(run) == before
    assert [entry["step"] for entry in metrics(run)["history"]] == [4, 8]


@pytest.mark.parametrize(("version", "name"), STORED)
def test_a_stored_run_is_a_donor_without_its_network_being_named(stored, name):
    settings = [
        setting for setting in [*SETTINGS, *RUNS[name]] if not setting.startswith(("model.", "graph."))
    ]
    train(
        stored,
        *settings,
        f"globals.init_from=runs/{name}",
        "globals.lr=0",
        *["task.calibrate=false"] * (name == "kinds"),
        name="tuned",
        quick=[],
    )
    found, expected = (predict(stored / "runs" / run, stored / SOURCES[name]) for run in ("tuned", name))
    for column in expected.select_dtypes("number"):  # a sum over atoms has its references refitted
        shift = (found[column] - expected[column]).mean() if column == "energy" else 0
        np.testing.assert_allclose(found[column] - shift, expected[column], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("version", [4])
def test_a_run_keeps_its_form_of_egennet_plus_when_that_is_named(stored):
    options = "experiment=property", "model/representation=egennet_plus", "trainer.max_epochs=2"
    run = train(stored, *options, name="property", quick=[])
    assert metrics(run)["representation"] == "EGenNetPlusMolecular" and metrics(run)["steps"] == 8


@pytest.mark.parametrize("version", [4])
def test_an_unbounded_run_moves_over_to_the_bounded_form(stored):
    options = "globals.init_from=runs/property", "globals.plus_network=schnetpack_egen.EGenNetPlusBounded"
    run = train(stored, *RUNS["property"], *SETTINGS, *options, "globals.lr=0", name="moved", quick=[])
    assert metrics(run)["representation"] == "EGenNetPlusBounded"
    found, expected = (predict(one, stored / "mols.sdf")["size"] for one in (run, stored / "runs/property"))
    np.testing.assert_allclose(found, expected, atol=0.1 * expected.std())


@pytest.mark.parametrize("version", [1])
def test_a_model_that_never_read_charges_warns_once(stored, caplog):
    run = stored / "runs/property"
    table = predict(run, CASES / "structure/charged.xyz")
    assert table.polar.nunique() == 1 and caplog.text.count("which this model ignores") == 1
    calculator = EGenCalculator(run)
    with pytest.warns(UserWarning, match="its charge is 1, which this model ignores") as caught:
        for charge in (0, 1, -1):
            calculator.get_property("polar", atoms_of("CCO", charge=charge))
    assert len(caught) == 1
