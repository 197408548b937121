import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from store_format import RUNS, SETTINGS, predictions
from support import log_of, metrics, split, train

from schnetpack_egen.pickling import FORMAT


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stored" / f"format{request.param}.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_model_gives_the_numbers_that_it_gave(stored, name):
    expected, found = json.loads((stored / "predictions.json").read_text())[name], predictions(stored, name)
    assert expected
    for column, values in expected.items():
        np.testing.assert_allclose(found[column], values, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_resumes_in_another_folder_with_its_split(stored, name):
    before = split(stored / "runs" / name)
    run = train(stored, *RUNS[name], "trainer.max_epochs=2", name=name, quick=SETTINGS)
    assert "Resuming" in log_of(run) and split(run) == before
    assert [entry["step"] for entry in metrics(run)["history"]] == [4, 8]
