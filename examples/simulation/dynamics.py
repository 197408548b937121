"""Langevin dynamics of copper at 300 K, then NVE from its end, with the energies plotted in dynamics.png."""

import numpy as np
from ase import units
from ase.build import bulk
from ase.md import Langevin, VelocityVerlet
from matplotlib.figure import Figure

from schnetpack_egen import EGenCalculator

STEP, N_STEPS = 2.0, 300  # fs

atoms = bulk("Cu", cubic=True).repeat((2, 1, 1))
atoms.calc = EGenCalculator("runs/copper")
runs = {
    "Langevin": Langevin(
        atoms,
        STEP * units.fs,
        temperature_K=300,
        friction=0.01 / units.fs,
        fixcm=False,
        rng=np.random.default_rng(0),
    ),
    "NVE": VelocityVerlet(atoms, STEP * units.fs),
}
figure = Figure(figsize=(9, 3.5), layout="constrained")
for axes, (name, dynamics) in zip(figure.subplots(1, 2, sharey=True), runs.items(), strict=True):
    energies = np.array(
        [(atoms.get_potential_energy(), atoms.get_total_energy()) for _ in dynamics.irun(N_STEPS)]
    )
    axes.plot(STEP * np.arange(len(energies)), energies, label=["potential", "total"])
    axes.set(title=name, xlabel="time (fs)", ylabel="energy (eV)")
    axes.legend()
    print(f"{name}: the total energy spans {1000 * np.ptp(energies[:, 1]):.2f} meV")
figure.savefig("dynamics.png", dpi=130)
