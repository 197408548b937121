"""Generate water.xyz with GFN2-xTB (pip install tblite) and copper.xyz with EMT."""

import ase.io
import numpy as np
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from tblite.ase import TBLite

rng = np.random.default_rng(0)
waters, cells = [molecule("H2O") for _ in range(200)], [bulk("Cu", cubic=True) for _ in range(100)]
for water in waters:
    water.rattle(0.06, rng=rng)
    water.calc = TBLite(method="GFN2-xTB", verbosity=0)
    water.get_forces()
for cell in cells:
    cell.set_cell(
        cell.cell @ (rng.uniform(0.95, 1.05) * np.eye(3) + rng.normal(0, 0.01, (3, 3))), scale_atoms=True
    )
    cell.rattle(0.05, rng=rng)
    cell.calc = EMT()
    cell.get_stress()
ase.io.write("water.xyz", waters, columns=["symbols", "positions", "forces"])
ase.io.write("copper.xyz", cells, columns=["symbols", "positions", "forces"])
