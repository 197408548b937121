"""Langevin dynamics of liquid water with a trained force field, beside the structure of the data.

python benchmarks/water.py RUN FRAMES.xyz [--kelvin 300] [--picoseconds 10]
"""

import argparse

import ase.io
import numpy as np
from ase import units
from ase.md import Langevin
from ase.md.velocitydistribution import MaxwellBoltzmannDistribution
from matscipy.neighbours import neighbour_list
from scipy.ndimage import gaussian_filter1d
from tqdm import trange

from schnetpack_egen import EGenCalculator

STEP, STEPS_PER_LOOK = 0.5, 20  # fs
BINS = np.arange(2, 4, 0.01)

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("run")
parser.add_argument("frames")
parser.add_argument("--kelvin", type=float, default=300)
parser.add_argument("--picoseconds", type=float, default=10)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()


def describe(title, frames):
    counts, closest, longest_bond = np.zeros(len(BINS) - 1), dict.fromkeys(["O-O", "O-H", "H-H"], np.inf), 0
    for frame in frames:
        (i, j, lengths), is_oxygen = neighbour_list("ijd", frame, BINS[-1]), frame.numbers == 8
        kinds = (~is_oxygen[i]).astype(int) + ~is_oxygen[j]
        counts += np.histogram(lengths[kinds == 0], BINS)[0] * frame.get_volume() / is_oxygen.sum() ** 2
        closest = {
            pair: min(least, lengths[kinds == n].min()) for n, (pair, least) in enumerate(closest.items())
        }
        to_oxygen = np.where(is_oxygen, 0, np.inf)
        np.minimum.at(to_oxygen, i[is_oxygen[j]], lengths[is_oxygen[j]])
        longest_bond = max(longest_bond, to_oxygen.max())
    rdf = gaussian_filter1d(counts / len(frames) / np.diff(4 / 3 * np.pi * BINS**3), 4)
    print(f"{title}: O-O peak of {rdf.max():.2f} at {BINS[rdf.argmax()] + 0.005:.2f} Å", end="; ")
    print(f"closest {', '.join(f'{pair} {least:.2f}' for pair, least in closest.items())}", end="; ")
    print(f"each H within {longest_bond:.2f} Å of an O")


data, rng = ase.io.read(arguments.frames, ":"), np.random.default_rng(arguments.seed)
atoms, visited, temperatures = data[0].copy(), [], []
atoms.calc = EGenCalculator(arguments.run)
MaxwellBoltzmannDistribution(atoms, temperature_K=arguments.kelvin, rng=rng)
dynamics = Langevin(
    atoms, STEP * units.fs, temperature_K=arguments.kelvin, friction=0.01 / units.fs, fixcm=False, rng=rng
)
for _ in trange(round(1000 * arguments.picoseconds / STEP / STEPS_PER_LOOK), disable=None):
    dynamics.run(STEPS_PER_LOOK)
    visited.append(atoms.copy())
    temperatures.append(atoms.get_temperature())
describe("the data", data)
describe(f"{arguments.picoseconds:g} ps at a mean of {np.mean(temperatures):.0f} K", visited)
