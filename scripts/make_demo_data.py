"""Generate the demo set: phosphines from RDKit, with Sterimol values from morfeus, in Kraken's layout.

    python scripts/make_demo_data.py

As in Kraken, the values are measured from a point 2.28 Å along the phosphorus lone pair, where a metal
would sit. Weights are Boltzmann factors of MMFF energies.
"""

import itertools
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
from morfeus import Sterimol
from rdkit import Chem
from tqdm import tqdm

from schnetpack_egen.data.readers.smiles import ROOM_KT, embed

OUTPUT = Path(__file__).parents[1] / "schnetpack_egen" / "demo" / "phosphines.zip"
N_LIGANDS, N_CONFORMERS = 500, 4
SUBSTITUENTS = [
    *("[H]", "C", "CC", "CCC", "CCCC", "C(C)C", "C(C)(C)C", "CC(C)C", "C=C", "C1CC1", "C1CCCC1"),
    *("F", "C(F)(F)F", "OC", "OCC", "OC(C)C", "N(C)C", "CC#N"),
    *("c1ccccc1", "c1ccccc1C", "c1ccc(F)cc1", "c1ccco1", "Cc1ccccc1"),
]


def sterimol(mol: Chem.Mol, positions: np.ndarray) -> dict[str, float]:
    phosphorus = next(atom for atom in mol.GetAtoms() if atom.GetSymbol() == "P")
    centre = positions[phosphorus.GetIdx()]
    bonds = positions[[atom.GetIdx() for atom in phosphorus.GetNeighbors()]] - centre
    lone_pair = -(bonds / np.linalg.norm(bonds, axis=1, keepdims=True)).sum(axis=0)
    metal = centre + 2.28 * lone_pair / np.linalg.norm(lone_pair)
    elements = [atom.GetAtomicNum() for atom in mol.GetAtoms()] + [1]
    result = Sterimol(elements, np.vstack([positions, metal]), len(elements), phosphorus.GetIdx() + 1)
    values = {"sterimol_B5": result.B_5_value, "sterimol_L": result.L_value}
    result.bury(method="delete", sphere_radius=5.5)
    values |= {"sterimol_burB5": result.B_5_value, "sterimol_burL": result.L_value}
    return {name: round(float(value), 4) for name, value in values.items()}


def main() -> None:
    triples = random.Random(0).sample(
        list(itertools.combinations_with_replacement(SUBSTITUENTS, 3)), N_LIGANDS
    )
    ligands = {}
    for number, triple in enumerate(tqdm(triples)):
        smiles = Chem.CanonSmiles("P({})({}){}".format(*triple))
        mol, energies = embed(smiles, N_CONFORMERS, seed=0)
        weights = np.exp(-(np.array(energies) - min(energies)) / ROOM_KT)
        conformers = {
            f"{number}_{c.GetId()}": (
                Chem.MolToMolBlock(mol, confId=c.GetId()),
                float(w),
                sterimol(mol, c.GetPositions()),
            )
            for c, w in zip(mol.GetConformers(), weights / weights.sum(), strict=True)
        }
        names = next(iter(conformers.values()))[2]
        averages = {
            name: sum(weight * values[name] for _, weight, values in conformers.values()) for name in names
        }
        ligands[f"phosphine-{number:03d}"] = (smiles, averages, conformers)
    OUTPUT.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(OUTPUT, "w") as archive:
        # A fixed date makes the archive the same on every run.
        archive.writestr(
            zipfile.ZipInfo("Kraken.pickle"), pickle.dumps(ligands, protocol=4), zipfile.ZIP_DEFLATED
        )


if __name__ == "__main__":
    main()
