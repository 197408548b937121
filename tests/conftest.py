import os
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads; the commands that tests start inherit it

import ase.io
import pytest
import torch
from hypothesis import settings
from support import copper_cells, labelled_sdf, train

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def real_data():
    if not os.environ.get("SPKEGEN_DATA"):
        pytest.skip("SPKEGEN_DATA does not name a folder with Kraken.zip and BDE.zip")
    return Path(os.environ["SPKEGEN_DATA"])


@pytest.fixture(scope="session")
def property_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("property")
    labelled_sdf(folder / "mols.sdf")
    options = "globals.targets=[size,polar]", "globals.extensive=[size]", "data.units={size:atoms}"
    return train(folder, "experiment=property", "data.source=mols.sdf", *options)


@pytest.fixture(scope="session")
def copper_run(tmp_path_factory):
    """Total energies are near -18,000 eV, to expose any rounding."""
    folder = tmp_path_factory.mktemp("copper")
    ase.io.write(folder / "cu.xyz", copper_cells(per_atom=-4500.123))
    options = (
        "graph.cutoff=4.0",
        "trainer.max_epochs=3",
        "data.min_epoch_samples=200",
        "data.max_epoch_samples=200",
    )
    return train(folder, "experiment=forcefield", "data.source=cu.xyz", "data.batch_size=2", *options)
