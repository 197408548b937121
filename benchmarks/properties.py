"""Test errors on electronic and other properties at equal minutes. The same command resumes it.

python benchmarks/properties.py DATA [--tasks esol spin] [--models egennet_plus gin forest] [--seeds 3] [--jobs 2]
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from forest import forest_scores
from rdkit import Chem
from rdkit.Chem import rdCIPLabeler

SPIN = "data.source={data}/complexes/spin.xyz.gz", "data.folds=10", "data.split_key=fold", "data.fold={seed}"
QM9 = "data.source={data}/qm9/qm9_25k.xyz.gz"
NMR = "data.source={data}/nmr/structures.sdf.gz", "data.labels={data}/nmr/shifts.csv.gz"
SOLUBILITY = "measured log solubility in mols per litre"
# Minutes, targets with their kinds, and what names the data
TASKS = {
    "kraken_electronic": (
        5,
        dict.fromkeys(["ip", "ea", "chi"]),
        ["data.source=electronic.zip", "data.dataset=drugs"],
    ),
    "qm9": (10, {"gap": None, "mu": "dipole"}, [QM9]),
    "mu": (5, {"mu": "dipole"}, [QM9]),
    "mulliken": (5, {"mulliken": "atom"}, [QM9]),
    "spin": (5, dict.fromkeys(["splitting", "homo", "lumo", "gap"]) | {"dipole": "dipole"}, SPIN),
    "spin_unknown": (5, {"splitting": None}, [*SPIN, "data.multiplicity_key=null"]),
    "nmr": (5, {"Shift": "atom"}, NMR),
    "nmr_long": (10, {"Shift": "atom"}, NMR),
    "esol": (2, {SOLUBILITY: None}, ["data.source={data}/moleculenet/esol.csv"]),
    "lipophilicity": (
        10,
        {"exp": None},
        ["data.source={data}/moleculenet/lipophilicity.csv", "data.skip_bad=true"],
    ),
    "bbbp": (5, {"p_np": "class"}, ["data.source={data}/moleculenet/bbbp.csv", "data.skip_bad=true"]),
    "stereocentres": (5, {"cip": "class"}, ["data.source=stereocentres.csv", "model.chiral=true"]),
}
# Tracing would spend half of these budgets on compiling, so the networks without a kernel run eagerly.
NARROW = "model.representation.n_atom_basis=32", "globals.compile=false"
MODELS = {
    "egennet_plus": (),
    "egennet": (),
    "gin": ("globals.compile=false",),
    "painn": NARROW,
    "schnet": NARROW,
}
SUBSTITUENTS = "[H] C CC C(C)C CCC C=C C#N CO C(=O)O C(=O)N CN CCl CF C1CC1 c1ccccc1 O OC N NC F Cl Br S"


def write_stereocentres(path, count=1500):
    """Generated: a carbon with four different substituents in both hands, labelled by RDKit's CIP rules."""
    choices, rows = list(itertools.combinations(SUBSTITUENTS.split(), 4)), []
    for place in np.random.default_rng(0).permutation(len(choices))[:count]:
        for mark in ("@", "@@"):
            mol = Chem.MolFromSmiles("[C{}]({})({})({}){}".format(mark, *choices[place]))
            rdCIPLabeler.AssignCIPLabels(mol)
            rows.append((Chem.MolToSmiles(mol), mol.GetAtomWithIdx(0).GetProp("_CIPCode")))
    pd.DataFrame(rows, columns=["smiles", "cip"]).to_csv(path, index=False)


def train(task, model, seed, data, folder):
    minutes, targets, source = TASKS[task]
    run = folder / "runs" / f"{task}-{model}-{seed}"
    if model == "forest":  # on the split of the default network's run
        twin = train(task, "egennet_plus", seed, data, folder)
        if not (run / "metrics.json").exists():
            run.mkdir(exist_ok=True)
            (run / "metrics.json").write_text(json.dumps({"test": forest_scores(twin, folder)}))
    elif not (run / "metrics.json").exists():
        kinds = ",".join(f"{name}:{kind}" for name, kind in targets.items() if kind)
        settings = [
            *(setting.format(data=data, seed=seed) for setting in source),
            f"globals.targets={json.dumps(list(targets))}",
            f"globals.kinds={{{kinds}}}",
            *(f"globals.minutes={minutes}", f"seed={seed}", f"data.split_seed={seed}", f"run.id={run.name}"),
            *(f"model/representation={model}", *MODELS[model]),
        ]
        with (folder / f"{run.name}.log").open("a") as log:
            command = [Path(sys.executable).with_name("spktrain"), "experiment=property", *settings]
            environment = os.environ | {"OMP_NUM_THREADS": "1", "PWD": str(folder)}
            subprocess.run(command, cwd=folder, env=environment, stdout=log, stderr=log, check=True)
    return run


def table(folder):
    """Of every finished run in the folder: MAE, or AUC and accuracy."""
    rows = []
    for path in sorted(folder.glob("runs/*/metrics.json")):
        task, model, _ = path.parent.name.split("-")
        for target, score in json.loads(path.read_text())["test"].items():
            rows += [
                (task, target[:20], m, model, score[m]) for m in ("mae", "auc", "accuracy") if m in score
            ]
    scores = pd.DataFrame(rows, columns=["task", "target", "metric", "model", "value"])
    cells = scores.groupby(list(scores)[:-1]).value.agg(
        lambda values: (
            f"{values.mean():.4g}" + (f" ± {values.std():.2g} ({len(values)})" if len(values) > 1 else "")
        )
    )
    return cells.unstack(fill_value="")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="*", default=list(TASKS), choices=TASKS)
    parser.add_argument("--models", nargs="+", default=[*MODELS, "forest"], choices=[*MODELS, "forest"])
    parser.add_argument(
        "--seeds", type=int, default=3, help="a seed sets the weights, and the split or the fold"
    )
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each on one core")
    parser.add_argument("-o", "--output", type=Path, default=Path("properties"))
    options = parser.parse_args()
    data, folder = options.data.resolve(), options.output.resolve()
    folder.mkdir(exist_ok=True)
    if "kraken_electronic" in options.tasks and not (folder / "electronic.zip").exists():
        subprocess.run(
            [sys.executable, data / "kraken_electronic/make_archive.py", folder / "electronic.zip"],
            check=True,
        )
    if "stereocentres" in options.tasks:
        write_stereocentres(folder / "stereocentres.csv")
    plan = list(itertools.product(range(options.seeds), options.tasks, options.models))
    for is_forest in (False, True):
        jobs = [
            (task, model, seed, data, folder)
            for seed, task, model in plan
            if (model == "forest") == is_forest
        ]
        with ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(lambda job: train(*job), jobs))
    print(table(folder).to_string())


if __name__ == "__main__":
    main()
