import io
import re
import runpy
from contextlib import chdir, redirect_stdout
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem
from rdkit.Chem import Crippen, rdPartialCharges
from support import ROOT, SMILES, succeed, train, write

from schnetpack_egen import predict
from schnetpack_egen.cli.main import main
from schnetpack_egen.tasks import KINDS

# Ended by steps, so that a slow machine gets the same model
SMALL = (
    "model.representation.n_atom_basis=16",
    "model.representation.n_interactions=2",
    "globals.minutes=4",
    "logger=csv",
)


def run_example(folder, name, steps, *settings):
    """The shell lists the script's commands, and they run in this process, which saves starting each."""
    script, listing = ROOT / "examples" / name / "run.sh", ""
    for program in ("python", "spktrain", "spkegen", "cat", "head"):
        listing += f"{program}() {{ printf '%s\\t' {program} \"$@\"; echo; }}; "
    lines = succeed(
        folder, "sh", "-c", f'{listing}. "$0"', script, *SMALL, *settings, f"+trainer.max_steps={steps}"
    )
    with chdir(folder), redirect_stdout(io.StringIO()) as printed:
        for program, *arguments in (line.rstrip("\t").split("\t") for line in lines.splitlines()):
            if program == "python":
                runpy.run_path(*arguments, run_name="__main__")
            elif program == "spktrain":
                (run_id,) = (word for word in arguments if word.startswith("run.id="))
                train(folder, *arguments, name=run_id.removeprefix("run.id="), quick=[])
            elif program == "spkegen":
                assert main(arguments) == 0
    return printed.getvalue()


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


def test_values_per_atom(tmp_path):
    run_example(tmp_path, "per_atom", 200)
    answered, true = pd.read_csv(tmp_path / "predictions.csv"), []
    for molecule in Chem.SDMolSupplier(tmp_path / "new.sdf", removeHs=False):
        rdPartialCharges.ComputeGasteigerCharges(molecule)
        true += [atom.GetDoubleProp("_GasteigerCharge") for atom in molecule.GetAtoms()]
    assert (answered.gasteiger.isna() == (answered.element == "H")).all()
    assert (answered.gasteiger - true).abs().mean() < 0.02


def test_the_manuals_new_kind_of_target(tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/development.md").read_text(), re.DOTALL)
    monkeypatch.syspath_prepend(write(tmp_path / "positive.py", code).parent)
    monkeypatch.setitem(KINDS, "positive", import_module("positive").Positive)
    source = write(tmp_path / "m.csv", "smiles,rate\n" + "".join(f"{s},{2.0 ** -len(s)}\n" for s in SMILES))
    settings = (
        "data.source=m.csv",
        "globals.targets=[rate]",
        "globals.kinds={rate:positive}",
        "data.min_epoch_samples=500",
    )
    rates = predict(
        train(tmp_path, "experiment=property", *settings, "data.max_epoch_samples=500"), source
    ).rate
    assert np.abs(np.log2(rates) + [len(s) for s in SMILES]).mean() < 1


def test_simulations(tmp_path):
    printed = run_example(tmp_path, "simulation", 400, "data.batch_size=5")
    model, xtb = np.array(re.findall(r"O-H (\S+) Å, frequencies (\d+) (\d+) (\d+)", printed), float)
    np.testing.assert_allclose(model, xtb, rtol=0.05)
    model, emt = map(float, re.findall(r"lattice constant (\S+)", printed))
    assert model == pytest.approx(emt, abs=0.03)
    langevin, nve = map(float, re.findall(r"spans (\S+) meV", printed))
    assert nve < 0.01 * langevin and (tmp_path / "dynamics.png").exists()
