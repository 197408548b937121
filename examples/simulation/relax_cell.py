"""Relax a stretched copper cell with the trained model and with EMT."""

from ase.build import bulk
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS

from schnetpack_egen import EGenCalculator

for name, calculator in (("model", EGenCalculator("runs/copper")), ("EMT", EMT())):
    atoms = bulk("Cu", a=3.75, cubic=True)
    atoms.calc = calculator
    BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=1e-3, steps=200)
    print(f"{name}: lattice constant {atoms.get_volume() ** (1 / 3):.3f} Å")
