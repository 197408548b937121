"""Generated structures and files, and ways to run the commands."""

import contextlib
import json
import os
import pickle
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from rdkit import Chem
from schnetpack import cli
from schnetpack.interfaces import AtomsConverter
from schnetpack.nn import CosineCutoff, GaussianRBF
from schnetpack.representation import PaiNN, SchNet

from schnetpack_egen import GIN, IGN, PPGN, EGenNet, EGenNetPlus, EGenNetPlusBounded, EGenNetPlusPotential
from schnetpack_egen.assembly import force_field, property_model
from schnetpack_egen.data.intake import Intake
from schnetpack_egen.data.readers.smiles import embed
from schnetpack_egen.data.settings import DataSettings
from schnetpack_egen.data.store import Store, write_store

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
BIN = Path(sys.executable).parent
NETWORKS = {
    "egennet": EGenNet,
    "egennet_plus": EGenNetPlus,
    "potential": EGenNetPlusPotential,
    "schnet": SchNet,
    "painn": PaiNN,
    "ign": IGN,
    "ppgn": PPGN,
}
FOR_PROPERTIES = NETWORKS | {"molecular": EGenNetPlusBounded, "gin": GIN}
RADIUS, BONDS = {"base": "radius", "cutoff": 4.0}, {"base": "bonds", "power": 2}
SMILES = ["C" * n + end for n in range(1, 9) for end in ("", "O", "N", "F", "C=O")]
QUICK = [
    "model.representation.n_atom_basis=16",
    "model.representation.n_interactions=2",
    "trainer.max_epochs=2",
    "trainer.accelerator=cpu",
    "data.min_epoch_samples=32",
    "data.max_epoch_samples=64",
    "data.batch_size=8",
    "data.num_workers=0",
    "globals.minutes=4",
    "logger=csv",
]


def network(name, width=16, depth=2, cutoff=4.0, seed=0):
    torch.manual_seed(seed)
    return (
        GIN(width, depth)
        if name == "gin"
        else FOR_PROPERTIES[name](width, depth, GaussianRBF(8, cutoff), CosineCutoff(cutoff))
    )


def untrained_force_field(name="potential", graph=RADIUS, core=False, **settings):
    return force_field(network(name, **settings), graph, core).double().eval()


def untrained_property_model(name="egennet", graph=BONDS, axes=2, pooling="max", **settings):
    model = property_model(
        network(name, **settings), graph, ["size", "total"], ["total"], axes=axes, pooling=pooling
    )
    return model.double().eval()


def batch_for(model, *structures):
    return AtomsConverter(model.neighbor_list(), dtype=next(model.parameters()).dtype)(list(structures))


def rattled(atoms, size=0.05, seed=0):
    atoms = atoms.copy()
    atoms.rattle(size, seed=seed)
    return atoms


@cache
def mol(smiles, n_conformers=1):
    return embed(smiles, n_conformers, 0)[0]


def atoms_of(smiles, **info):
    numbers = [atom.GetAtomicNum() for atom in mol(smiles).GetAtoms()]
    return Atoms(numbers, mol(smiles).GetConformer().GetPositions().round(4), info=info)


def sdf_record(molecule, name, tags=(), conformer=0, v3000=False):
    molecule = mol(molecule) if isinstance(molecule, str) else molecule
    block = Chem.MolToMolBlock(molecule, confId=conformer, forceV3000=v3000, kekulize=False)
    data = "".join(f">  <{key}>\n{value}\n\n" for key, value in dict(tags).items())
    return f"{name}\n{block.partition('\n')[2]}{data}$$$$\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def size_of(smiles):
    return mol(smiles).GetNumAtoms() + 0.25 * (len(smiles) % 2)


def labelled_sdf(path, count=30):
    """`size` is nearly the number of atoms, so not a sum of references alone. `polar` is 1 with a heteroatom."""
    tags = [{"size": size_of(s), "polar": int(set(s) != {"C"})} for s in SMILES]
    return write(path, "".join(sdf_record(SMILES[n], f"m{n}", tags[n]) for n in range(count)))


EVERY_KIND = (
    "globals.targets=[level,q,mu,polar,family,weight]",
    "globals.kinds={q:atom,mu:dipole,polar:class,family:class,weight:extensive}",
    "globals.inputs=[temperature,solvent]",
)


def every_kind(count=20):
    """Generated frames of each molecule in three charge states and conditions, with labels of every kind."""
    frames = []
    for number, smiles in enumerate(SMILES[5 : 5 + count]):
        for charge in (-1, 0, 1):
            atoms, solvent = atoms_of(smiles), ("water", "DMSO")[(number + charge) % 2]
            temperature = 280 + 10 * ((number * 3 + charge) % 7)
            bonded = atoms.get_all_distances() < 1.7
            pull = np.sqrt(atoms.numbers)
            charges = 0.1 * (bonded * (pull - pull[:, None])).sum(axis=1)
            atoms.arrays["q"] = charges + charge / len(atoms)
            atoms.info = {
                "name": f"m{number}",
                "charge": charge,
                "temperature": temperature,
                "solvent": solvent,
            }
            atoms.info |= {"level": -3.0 * charge + temperature / 50 + 2 * (solvent == "water")}
            atoms.info |= {
                "mu": charges @ atoms.positions,
                "weight": atoms.get_masses().sum() + len(smiles) % 2,
            }
            atoms.info |= {"polar": "yes" if "O" in smiles else "no", "family": smiles[-1]}
            frames.append(atoms)
    return frames


def archive(path, members):
    with zipfile.ZipFile(path, "w") as zipped:
        for name, content in members.items():
            zipped.writestr(name, content)
    return path


def conformers(smiles):
    """Up to three, each with its span in Å as a label."""
    molecule = mol(smiles, 3)
    for conformer in molecule.GetConformers():
        positions = conformer.GetPositions()
        yield molecule, conformer.GetId(), float(np.linalg.norm(positions[:, None] - positions, axis=2).max())


def kraken_archive(path):
    def labels(span):
        return {f"sterimol_{name}": span + shift for shift, name in enumerate(("B5", "L", "burB5", "burL"))}

    ligands = {}
    for number, smiles in enumerate(SMILES[5:25]):
        found = list(conformers(smiles))
        weights = np.arange(1.0, len(found) + 1) / sum(range(len(found) + 1))
        entries = {
            f"{number}_{n}": (Chem.MolToMolBlock(molecule, confId=n), float(weight), labels(span))
            for (molecule, n, span), weight in zip(found, weights, strict=True)
        }
        ligands[f"{number:08d}"] = (smiles, labels(float(weights @ [span for *_, span in found])), entries)
    return archive(path, {"Kraken.pickle": pickle.dumps(ligands)})


def drugs_archive(path):
    records, rows = [], ["name,smiles,energy,ip,ea,chi"]
    for number, smiles in enumerate(SMILES[5:25]):
        for molecule, n, span in conformers(smiles):
            tags = {"ID": n, "smiles": smiles, "energy": -1000 - 0.02 * n, "ip": span, "ea": 1, "chi": number}
            records.append(sdf_record(molecule, f"drug {number}", tags, n))
        rows.append(f"drug {number},{smiles},-1000,{len(smiles)},1,{number}")
    return archive(path, {"Drugs.sdf": "".join(records), "Drugs.csv": "\n".join(rows)})


def bde_archive(path):
    names = [f"Ag_0.{n}" for n in range(1, 21)]  # 0.1 and 0.10 are different reactions
    members = {
        "BDE.txt": "Name  BindingEnergy(kcal/mol)\r\nAu_9.9  0\r\n"
        + "".join(f"{name}  {n}\r\n" for n, name in enumerate(names))
    }
    for member, prefix in (("ligands.sdf", ""), ("substrates.sdf", "C=C")):
        members[member] = "".join(
            sdf_record(molecule, "", {"Name": name, "Index": n}, n)
            for name, smiles in zip(names, SMILES, strict=False)
            for molecule, n, _ in conformers(prefix + smiles)
        )
    return archive(path, members)


def with_emt(atoms, per_atom=0.0):
    atoms.calc = EMT()
    results = {"energy": atoms.get_potential_energy() + per_atom * len(atoms), "forces": atoms.get_forces()}
    atoms.calc = SinglePointCalculator(
        atoms, **results, **({"stress": atoms.get_stress()} if atoms.pbc.all() else {})
    )
    return atoms


def copper_cells(count=30, per_atom=0.0):
    cells = (bulk("Cu", a=3.5 + 0.2 * n / count, cubic=True) for n in range(count))
    return [with_emt(rattled(cell, 0.08, n), per_atom) for n, cell in enumerate(cells)]


def prepare(folder, source, labels=None, **settings):
    """The store that training would read."""
    settings = DataSettings(**settings)
    place = Path(tempfile.mkdtemp(dir=folder))
    write_store(place, Intake(settings), settings.open(source, labels), None, with_database=True)
    return Store(place)


def train(folder, *overrides, name="run", quick=QUICK):
    """Run spktrain in this process, and return the run's folder."""
    given = {override.partition("=")[0] for override in overrides}
    defaults = [default for default in quick if default.partition("=")[0] not in given]
    with (
        contextlib.chdir(folder),
        mock.patch.object(sys, "argv", ["spktrain", *defaults, *overrides, f"run.id={name}"]),
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1", PWD=str(folder)),
    ):
        cli.train()
    return folder / "runs" / name


def command(folder, program, *arguments, **environment):
    """Run an installed command, or Python, in a process of its own."""
    variables = (
        os.environ | {"PWD": str(folder), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | environment
    )
    return subprocess.run(
        [program, *map(str, arguments)],
        cwd=folder,
        env=variables,
        capture_output=True,
        text=True,
        timeout=500,
    )


def succeed(folder, program, *arguments, **environment):
    result = command(folder, program, *arguments, **environment)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def split(run):
    return json.loads((run / "split.json").read_text())


def log_of(run):
    return "".join(path.read_text() for path in run.glob("*.log"))
