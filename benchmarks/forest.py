"""The cheap rival: a random forest on a finished run's own split. It needs scikit-learn."""

import numpy as np
import pandas as pd
from hydra.utils import instantiate
from omegaconf import OmegaConf
from rdkit import Chem, rdBase
from rdkit.Chem import Descriptors, rdFingerprintGenerator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from hydra_plugins.schnetpack_egen_search import RESOLVERS
from schnetpack_egen import load_run
from schnetpack_egen.data.chemistry import molecule_from_geometry
from schnetpack_egen.tasks import all_scores, tasks_for

MORGAN = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=1024)


def features(data, items):
    """Morgan counts, charge and multiplicity, and with SMILES also RDKit's descriptors."""
    store, rows = data.store, []
    smiles = pd.read_csv(data.source).smiles if data.source.suffix == ".csv" else None
    origins = (store.folder / "origins.txt").read_text().splitlines()
    for structure in data.protocol.leading_structures(items):
        if smiles is None:
            atoms = store.atoms_of(np.array([structure]))
            mol, descriptors = molecule_from_geometry(store["numbers"][atoms], store["positions"][atoms]), []
            mol.UpdatePropertyCache(strict=False)
            Chem.FastFindRings(mol)
        else:
            mol = Chem.MolFromSmiles(smiles[int(origins[structure].split(", line ")[1].split()[0]) - 2])
            descriptors = Descriptors.CalcMolDescriptors(mol).values()
        electrons = store["charge"][structure], store["multiplicity"][structure]
        rows.append([*MORGAN.GetCountFingerprintAsNumPy(mol), *descriptors, *electrons])
    return np.nan_to_num(np.array(rows, float)).clip(-1e30, 1e30)


def forest_scores(run, work_dir):
    """For the targets that are one number or one of two classes per molecule."""
    for name, resolver in RESOLVERS.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)
    config = OmegaConf.load(run / "config.yaml")
    config.run.work_dir = str(work_dir)
    data, targets = instantiate(config.data), [t for t in load_run(run).card.targets if t.kind != "atom"]
    if not targets:
        return {}
    with rdBase.BlockLogs():
        known, asked = (features(data, data.split[subset]) for subset in ("train", "test"))
    labels, predicted = data.protocol.truth(data.split["train"]).values, {}
    for target in targets:
        kind = RandomForestClassifier if target.classes else RandomForestRegressor
        forest = kind(300, max_features=0.3, random_state=0).fit(known, labels[target.name])
        predicted[target.name] = (
            forest.predict_proba(asked)[:, 1] if target.classes else forest.predict(asked)
        )
    return all_scores(tasks_for(targets), predicted, data.protocol.truth(data.split["test"]))
