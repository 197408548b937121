"""Generate molecules.csv and new.csv. The labels are RDKit's estimates, not measurements."""

import itertools

import pandas as pd
from rdkit import Chem
from rdkit.Chem import Crippen

CORES = ["C", "CC", "CCC", "CC(C)", "CCCC", "C=CC", "C1CCCC1", "c1ccccc1", "c1ccncc1", "c1ccoc1"]
GROUPS = ["C", "O", "N", "F", "Cl", "OC", "C=O", "C#N", "C(=O)O", "C(=O)N", "N(C)C", "CO"]

smiles = sorted({Chem.CanonSmiles(core + group) for core, group in itertools.product(CORES, GROUPS)})
molecules = [Chem.MolFromSmiles(text) for text in smiles]
table = pd.DataFrame(
    {
        "id": [f"{number:03d}" for number in range(len(smiles))],
        "smiles": smiles,
        "logp": [Crippen.MolLogP(molecule) for molecule in molecules],
        "refractivity": [Crippen.MolMR(molecule) for molecule in molecules],
    }
).round(3)
table[table.index % 12 != 0].to_csv("molecules.csv", index=False)
table[["id", "smiles"]][::12].to_csv("new.csv", index=False)
