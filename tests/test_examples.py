import re

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem
from rdkit.Chem import Crippen
from support import ROOT, succeed

# Ended by steps, so that a slow machine gets the same model
SMALL = (
    "model.representation.n_atom_basis=16",
    "model.representation.n_interactions=2",
    "globals.minutes=4",
    "logger=csv",
)


def run_example(folder, name, steps):
    return succeed(folder, "sh", ROOT / "examples" / name / "run.sh", *SMALL, f"+trainer.max_steps={steps}")


def test_from_a_smiles_table(tmp_path):
    run_example(tmp_path, "smiles_table", 200)
    asked, answered = (
        pd.read_csv(tmp_path / name, dtype={"id": str}) for name in ("new.csv", "predictions.csv")
    )
    true = np.array([Crippen.MolLogP(Chem.MolFromSmiles(smiles)) for smiles in asked.smiles])
    assert answered.id.tolist() == asked.id.tolist()
    assert np.abs(answered.logp - true).mean() < 0.5 * true.std()


def test_from_an_sdf_and_a_spreadsheet(tmp_path):
    run_example(tmp_path, "sdf", 150)
    answered = pd.read_csv(tmp_path / "predictions.csv")
    assert answered.id.tolist() == [f"chain-{n}" for n in range(0, 64, 10)]
    assert answered.gyration[6] > answered.gyration[0] + 0.3  # eight heavy atoms against four


def test_simulations(tmp_path):
    printed = run_example(tmp_path, "simulation", 400)
    model, xtb = np.array(re.findall(r"O-H (\S+) Å, frequencies (\d+) (\d+) (\d+)", printed), float)
    np.testing.assert_allclose(model, xtb, rtol=0.05)
    model, emt = map(float, re.findall(r"lattice constant (\S+)", printed))
    assert model == pytest.approx(emt, abs=0.03)
    langevin, nve = map(float, re.findall(r"spans (\S+) meV", printed))
    assert nve < 0.01 * langevin and (tmp_path / "dynamics.png").exists()
