"""Generate structures.sdf, new.sdf and charges.csv. The labels are RDKit's Gasteiger charges of the heavy atoms."""

import itertools

import pandas as pd
from rdkit import Chem
from rdkit.Chem import AllChem

rows = []
with Chem.SDWriter("structures.sdf") as known, Chem.SDWriter("new.sdf") as new:
    for number, (left, link, right) in enumerate(
        itertools.product(["C", "CC", "OCC", "FC"], ["O", "N", "C(=O)", "C"], ["C", "CCN", "C=O", "CC#N"])
    ):
        molecule = Chem.AddHs(Chem.MolFromSmiles(left + link + right))
        molecule.SetProp("_Name", f"m{number}")
        AllChem.EmbedMolecule(molecule, randomSeed=2**20 + number)
        (known if number % 15 else new).write(molecule)
        AllChem.ComputeGasteigerCharges(molecule)
        rows += [
            (f"m{number}", atom.GetIdx(), atom.GetSymbol(), atom.GetDoubleProp("_GasteigerCharge"))
            for atom in molecule.GetAtoms()
            if number % 15 and atom.GetAtomicNum() > 1
        ]
pd.DataFrame(rows, columns=["id", "atom", "element", "gasteiger"]).to_csv("charges.csv", index=False)
