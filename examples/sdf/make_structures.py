"""Generate conformers.sdf, new.sdf and labels.xlsx. The label is the mean radius of gyration, from RDKit."""

import itertools

import numpy as np
import pandas as pd
from rdkit import Chem
from rdkit.Chem import AllChem, Descriptors3D

labels = {}
with Chem.SDWriter("conformers.sdf") as known, Chem.SDWriter("new.sdf") as new:
    for number, (left, link, right) in enumerate(
        itertools.product(range(1, 5), ["O", "N", "C(=O)", "S"], range(1, 5))
    ):
        molecule = Chem.AddHs(Chem.MolFromSmiles("C" * left + link + "C" * right + "O"))
        molecule.SetProp("_Name", f"chain-{number}")
        conformers = list(AllChem.EmbedMultipleConfs(molecule, 3, randomSeed=2**20 + number))
        for conformer in conformers:
            (known if number % 10 else new).write(molecule, confId=conformer)
        if number % 10:
            labels[f"chain-{number}"] = np.mean(
                [Descriptors3D.RadiusOfGyration(molecule, confId=c) for c in conformers]
            )
pd.Series(labels, name="gyration").rename_axis("name").to_excel("labels.xlsx")
