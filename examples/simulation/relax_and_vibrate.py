"""Relax water with the trained model, and compare its frequencies with those of GFN2-xTB."""

import tempfile

from ase.build import molecule
from ase.optimize import BFGS
from ase.vibrations import Vibrations
from tblite.ase import TBLite

from schnetpack_egen import EGenCalculator

for name, calculator in (
    ("model", EGenCalculator("runs/water", dtype="float64")),
    ("GFN2-xTB", TBLite(verbosity=0)),
):
    water = molecule("H2O", calculator=calculator)
    BFGS(water, logfile=None).run(fmax=1e-3, steps=200)
    with tempfile.TemporaryDirectory() as folder:
        vibrations = Vibrations(water, name=folder)
        vibrations.run()
        frequencies = " ".join(f"{frequency.real:.0f}" for frequency in vibrations.get_frequencies()[-3:])
    print(f"{name}: O-H {water.get_distance(0, 1):.3f} Å, frequencies {frequencies} 1/cm")
