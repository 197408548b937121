"""Langevin dynamics with a trained force field: does the molecule stay whole?

python benchmarks/stability.py RUN START.xyz [--kelvin 600] [--picoseconds 50]
"""

import argparse

import ase.io
import numpy as np
from ase import units
from ase.md import Langevin
from tqdm import trange

from schnetpack_egen import EGenCalculator
from schnetpack_egen.graphs.base import covalent_bonds
from schnetpack_egen.graphs.edges import Points

STEP, STEPS_PER_LOOK = 0.5, 20  # fs

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("run")
parser.add_argument("start")
parser.add_argument("--kelvin", type=float, default=600)
parser.add_argument("--picoseconds", type=float, default=50)
arguments = parser.parse_args()

atoms, rng = ase.io.read(arguments.start, 0), np.random.default_rng(0)
atoms.calc = EGenCalculator(arguments.run, compile=True)
atoms.set_momenta(
    rng.normal(size=(len(atoms), 3)) * np.sqrt(arguments.kelvin * units.kB * atoms.get_masses())[:, None]
)
dynamics = Langevin(
    atoms, STEP * units.fs, temperature_K=arguments.kelvin, friction=0.01 / units.fs, fixcm=False, rng=rng
)
bonds, hydrogen = covalent_bonds(Points.from_atoms(atoms)), atoms.numbers == 1
skeleton = bonds[~hydrogen[bonds.i] & ~hydrogen[bonds.j]]

# A proton may hop between atoms, so a hydrogen is measured to whichever heavy atom is nearest.
heavy_bonds, hydrogen_bonds, temperatures = [], [], []
for _ in trange(round(1000 * arguments.picoseconds / STEP / STEPS_PER_LOOK), disable=None):
    dynamics.run(STEPS_PER_LOOK)
    distances = atoms.get_all_distances()
    heavy_bonds.append(distances[skeleton.i, skeleton.j])
    hydrogen_bonds.append(distances[hydrogen][:, ~hydrogen].min(axis=1))
    temperatures.append(atoms.get_temperature())
print(f"{arguments.picoseconds:g} ps at a mean of {np.mean(temperatures):.0f} K")
print(f"bonds between heavy atoms: {np.min(heavy_bonds):.2f} to {np.max(heavy_bonds):.2f} Å")
print(f"hydrogen to nearest heavy atom: {np.min(hydrogen_bonds):.2f} to {np.max(hydrogen_bonds):.2f} Å")
