"""The cheap rival: a random forest on RDKit's descriptors and fingerprints, on a finished run's own split."""

import json
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
from hydra.utils import instantiate
from omegaconf import OmegaConf
from rdkit import Chem, rdBase
from rdkit.Chem import Descriptors, rdFingerprintGenerator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from hydra_plugins.schnetpack_egen_search import register_resolvers
from schnetpack_egen.atomic import write_text
from schnetpack_egen.data.chemistry import with_bond_orders
from schnetpack_egen.data.conformers import parse_smiles
from schnetpack_egen.data.parallel import on_all_cores
from schnetpack_egen.data.readers.files import is_table
from schnetpack_egen.data.readers.smiles import smiles_by_line
from schnetpack_egen.errors import InputError
from schnetpack_egen.loading import load_run
from schnetpack_egen.schema.targets import Target
from schnetpack_egen.tasks import all_scores, tasks_for

N_TREES, MAX_TRAINING_ITEMS = 300, 20_000


def _describe(
    smiles: str | None, numbers: np.ndarray, positions: np.ndarray, charge: int
) -> list[np.ndarray]:
    with rdBase.BlockLogs():
        mol = Chem.RemoveHs(parse_smiles(smiles)) if smiles else with_bond_orders(numbers, positions, charge)
        counts = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=1024).GetCountFingerprintAsNumPy(
            mol
        )
        return [np.r_[counts, list(Descriptors.CalcMolDescriptors(mol, missingVal=0).values())]]


def smiles_of(data: Any) -> list[str | None]:
    """Of each structure, if the source is one table of SMILES."""
    if not is_table(data.source_path) or data.test_source:
        return [None] * len(data.store)
    by_line = smiles_by_line(data.source_path, data.settings.read_options)
    origins = (data.store.folder / "origins.txt").read_text("utf-8")
    return [by_line[line] for line in re.findall(r"^.*?, ((?:line|row) \d+) \(", origins, re.MULTILINE)]


def _features(data: Any, items: np.ndarray, smiles: list[str | None]) -> np.ndarray:
    """Of each part's most populated conformer, with the conditions that the run was given."""
    store, settings = data.store, data.settings
    # The store holds a file's charges and multiplicities even where the run ignores them.
    keys = {"charge": settings.charge_key, "multiplicity": settings.multiplicity_key, "inputs": True}
    given = [name for name, key in keys.items() if key and name in store.columns]
    structures = data.protocol.leading_structures(items)
    if store.n_parts > 1 and data.protocol.splits_molecules:
        structures = store.ranked[
            store.ensemble_starts[items[:, None] * store.n_parts + np.arange(store.n_parts)]
        ].ravel()

    def job(structure: int) -> tuple:
        atoms = slice(*store.atom_starts[structure : structure + 2])
        charge = int(store["charge"][structure]) if "charge" in given else 0
        return smiles[structure], store["numbers"][atoms], store["positions"][atoms], charge

    conditions = [store[name][structures] for name in given]
    rows = np.column_stack([list(on_all_cores(_describe, map(job, structures))), *conditions])
    return np.nan_to_num(rows).clip(-1e30, 1e30).reshape(len(items), -1)


def _predictions(target: Target, known: np.ndarray, labels: np.ndarray, asked: np.ndarray) -> np.ndarray:
    kind = RandomForestClassifier if target.classes else RandomForestRegressor
    forest = kind(N_TREES, max_features=0.3, random_state=0, n_jobs=-1).fit(
        known[~np.isnan(labels)], labels[~np.isnan(labels)]
    )
    if not target.classes:
        return forest.predict(asked)
    probabilities = np.zeros((len(asked), len(target.classes)))
    probabilities[:, forest.classes_.astype(int)] = forest.predict_proba(asked)
    return probabilities[:, 1] if len(target.classes) == 2 else probabilities


def forest_result(run: Path) -> dict[str, Any]:
    """`test` scores for the targets that are one number or class per molecule, and `seconds`. Kept in the run."""
    metrics, kept = json.loads((run / "metrics.json").read_text()), run / "forest.json"
    if kept.exists() and (result := json.loads(kept.read_text()))["identity"] == metrics["identity"]:
        return result
    card, result = load_run(run).card, {"identity": metrics["identity"], "test": {}, "seconds": 0.0}
    targets = [t for t in card.targets if t.kind not in ("atom", "energy") and not t.is_vector]
    if not targets:
        return result
    data, started = data_of(run), time.monotonic()
    if data.store["pbc"].any():
        return result
    smiles = smiles_of(data)
    train = np.sort(np.random.default_rng(0).permutation(data.split["train"])[:MAX_TRAINING_ITEMS])
    known, asked = (_features(data, items, smiles) for items in (train, data.split["test"]))
    labels = data.protocol.truth(train).values
    predicted = {target.name: _predictions(target, known, labels[target.name], asked) for target in targets}
    result["test"] = all_scores(tasks_for(targets), predicted, data.protocol.truth(data.split["test"]))
    write_text(kept, json.dumps(result | {"seconds": time.monotonic() - started}))
    return json.loads(kept.read_text())


def data_of(run: Path) -> Any:
    """The data module of a finished run."""
    metrics = json.loads((run / "metrics.json").read_text())
    register_resolvers()
    config = OmegaConf.load(run / "config.yaml")
    config.run.work_dir = metrics.get("work_dir", str(run.resolve().parent.parent))
    data = instantiate(config.data)
    if data.identity() != metrics["identity"]:
        raise InputError("its data has changed since it was trained")
    return data
