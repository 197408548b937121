"""Test errors on electronic and other properties at equal minutes. The same command resumes it.

python benchmarks/properties.py DATA [--tasks esol spin] [--models egennet_plus gin forest] [--seeds 3] [--jobs 2]

`--models chemprop` needs `--chemprop PYTHON`, an interpreter that has it.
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
from rdkit import Chem
from rdkit.Chem import rdCIPLabeler

from schnetpack_egen import load_run
from schnetpack_egen.inference.intervals import Intervals
from schnetpack_egen.reports.forest import data_of, forest_result, smiles_of
from schnetpack_egen.running import outputs_for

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
    "nmr": (10, {"Shift": "atom"}, NMR),
    "esol": (2, {SOLUBILITY: None}, ["data.source={data}/moleculenet/esol.csv"]),
    "lipophilicity": (
        10,
        {"exp": None},
        ["data.source={data}/moleculenet/lipophilicity.csv", "data.skip_bad=true"],
    ),
    "bbbp": (5, {"p_np": "class"}, ["data.source={data}/moleculenet/bbbp.csv", "data.skip_bad=true"]),
    "stereocentres": (5, {"cip": "class"}, ["data.source=stereocentres.csv", "model.chiral=true"]),
}
NARROW = "model.representation.n_atom_basis=32"
MODELS = {
    "egennet_plus": (),
    "egennet": (),
    "gin": ("globals.compile=false",),
    "painn": (NARROW, "globals.lr=8e-3"),
    "schnet": (NARROW,),
}
OTHERS = ("forest", "chemprop")  # these take the split of the default network's run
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


def chemprop_scores(twin, minutes, seed, python):
    data, table = data_of(twin), twin / "for_chemprop.csv"
    smiles, (target,) = np.array(smiles_of(data)), data.store.targets
    parts = [
        {
            "smiles": smiles[data.protocol.leading_structures(items)],
            "label": data.protocol.truth(items).values[target],
            "subset": subset,
        }
        for subset, items in data.split.items()
    ]
    pd.concat(map(pd.DataFrame, parts)).to_csv(table, index=False)
    command = [python, Path(__file__).with_name("chemprop_rival.py"), table, str(minutes), str(seed)]
    printed = subprocess.run(
        command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, check=True
    )
    return {target: json.loads(printed.stdout.splitlines()[-1])}


def interval_scores(run):
    """The coverage of 90% intervals on the test set, and the error in their widest third over that in the narrowest."""
    model, data = load_run(run), data_of(run)
    intervals, items = Intervals([model], 0.9), data.split["test"]
    outputs = outputs_for(
        model, data.batches, data.protocol, items, 1000, embeddings=intervals.embedding_axes
    )
    bounds, labels, scores = intervals([outputs])[0], data.protocol.truth(items).values, {}
    for name in intervals.axes:
        known = ~np.isnan(labels[name])
        errors, radii = (
            np.abs(outputs[name] - labels[name])[known],
            (bounds["_high"][name] - outputs[name])[known],
        )
        narrow, _, wide = np.array_split(errors[np.argsort(radii)], 3)
        scores[name] = {"coverage": np.mean(errors <= radii), "wide/narrow": wide.mean() / narrow.mean()}
    return scores


def train(task, model, seed, data, folder, python=None):
    minutes, targets, source = TASKS[task]
    run = folder / "runs" / f"{task}-{model}-{seed}"
    if (run / "metrics.json").exists() or (model == "chemprop" and task not in ("esol", "lipophilicity")):
        return run
    if model in OTHERS:
        twin = train(task, "egennet_plus", seed, data, folder)
        scores = (
            forest_result(twin)["test"] if model == "forest" else chemprop_scores(twin, minutes, seed, python)
        )
        run.mkdir(exist_ok=True)
        (run / "metrics.json").write_text(json.dumps({"test": scores}))
    else:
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
        if model == "egennet_plus":
            (run / "intervals.json").write_text(json.dumps(interval_scores(run)))
    return run


def table(folder):
    """Of every finished run in the folder: MAE, or AUC and accuracy, and the scores of intervals."""
    rows = []
    for path in sorted([*folder.glob("runs/*/metrics.json"), *folder.glob("runs/*/intervals.json")]):
        (task, model, _), found = path.parent.name.split("-"), json.loads(path.read_text())
        for target, score in found.get("test", found).items():
            shown = ("mae", "auc", "accuracy", "coverage", "wide/narrow")
            rows += [(task, target[:20], m, model, score[m]) for m in shown if m in score]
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
    parser.add_argument("--models", nargs="+", default=[*MODELS, "forest"], choices=[*MODELS, *OTHERS])
    parser.add_argument("--chemprop", default=sys.executable, metavar="PYTHON")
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
    for is_other in (False, True):
        jobs = [
            (task, model, seed, data, folder, options.chemprop)
            for seed, task, model in plan
            if (model in OTHERS) == is_other
        ]
        with ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(lambda job: train(*job), jobs))
    print(table(folder).to_string())


if __name__ == "__main__":
    main()
