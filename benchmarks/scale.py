"""Prepare a generated archive with the size and layout of Drugs-75K, and time reading batches from it.

    OMP_NUM_THREADS=1 python benchmarks/scale.py [--conformers 558000]

It needs about 5 GB in the temporary folder.
"""

import argparse
import itertools
import resource
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from measuring import hardware, seconds
from rdkit import Chem
from schnetpack.data import ASEAtomsData, AtomsLoader
from schnetpack.transform import CastTo32, MatScipyNeighborList

from schnetpack_egen.data.readers.smiles import embed
from schnetpack_egen.training.datamodule import EGenDataModule

HEADS = ["COc1ccccc1N", "CC(C)N(C)", "Clc1ccc(cc1)CN", "O1CCN(CC1)CCN"]
CORES = ["C(=O)c1ccc(cc1)", "C(=O)CSc1nnc(n1C)", "S(=O)(=O)c1ccc(C)c(c1)"]
TAILS = ["NC(=O)C1CCCCC1", "C(=O)N1CCC(C)CC1", "CCOc1ccc(F)cc1C"]
PER_MOLECULE = 7.43  # conformers, as in Drugs-75K


def generate(path: Path, n_conformers: int) -> None:
    """A few dozen drug-like structures, repeated under different names. The labels are arbitrary."""
    smiles = ["".join(pieces) for pieces in itertools.product(HEADS, CORES, TAILS)]
    blocks = [Chem.MolToMolBlock(embed(text, 1, 0)[0]) for text in smiles]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("Drugs.sdf", "w", force_zip64=True) as sdf:
            for number in range(n_conformers):
                molecule = int(number / PER_MOLECULE)
                kind = molecule % len(smiles)
                tags = {
                    "ID": number,
                    "smiles": smiles[kind],
                    "energy": -2000 - number % 7 / 100,
                    "ip": 6.1,
                    "ea": 1.2,
                    "chi": 3.6,
                }
                data = "".join(f">  <{key}>\n{value}\n\n" for key, value in tags.items())
                sdf.write(f"drug{molecule}{blocks[kind]}{data}$$$$\n".encode())
        rows = "".join(f"drug{number},-2000,6.1,1.2,3.6\n" for number in range(molecule + 1))
        archive.writestr("Drugs.csv", f"name,energy,ip,ea,chi\n{rows}")


def bare_read(path: Path) -> None:
    with zipfile.ZipFile(path) as archive, archive.open("Drugs.sdf") as sdf:
        for _ in Chem.ForwardSDMolSupplier(sdf, removeHs=False):
            pass


def samples_per_second(loader, n_batches: int) -> float:
    batches = iter(loader)
    next(batches)
    return 16 / seconds(lambda: next(batches), n_batches)


def main(folder: Path, n_conformers: int) -> None:
    source = folder / "Drugs.zip"
    generate(source, n_conformers)

    def start() -> EGenDataModule:
        data = EGenDataModule(
            str(source), ["ip", "ea", "chi"], {"base": "bonds", "power": 2}, str(folder), dataset="drugs"
        )
        data.prepare_data()
        data.setup("fit")
        return data

    bare, first = seconds(lambda: bare_read(source)), seconds(start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kB, mapped files included
    second, data = seconds(start), start()
    host = ASEAtomsData(
        str(data.store.folder / "structures.db"), transforms=[MatScipyNeighborList(5.0), CastTo32()]
    )
    ours, hosts = (
        samples_per_second(data.train_dataloader(), 100),
        samples_per_second(AtomsLoader(host, 16, shuffle=True), 100),
    )
    print(f"{len(data.store):,} conformers of {np.mean(data.store['n_atoms']):.1f} atoms; {hardware('cpu')}")
    print(
        f"bare RDKit read {bare:.0f} s; preparation {first:.0f} s ({first / bare:.1f} times); peak memory {peak:.1f} GB"
    )
    print(f"second start {second:.1f} s")
    print(
        f"samples per second: {ours:,.0f}, against {hosts:,.0f} through the host ({ours / hosts:.0f} times)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--conformers", type=int, default=558_000)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().conformers)
