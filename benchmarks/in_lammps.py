"""Ten steps of a force field in LAMMPS on one and two ranks, and the last frame against the calculator.

python benchmarks/in_lammps.py RUN FRAMES.xyz [--lmp PATH]
"""

import argparse
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase import units

from schnetpack_egen import EGenCalculator
from schnetpack_egen.integrations.lammps import export

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("run")
parser.add_argument("frames")
parser.add_argument("--lmp", type=Path, default=shutil.which("lmp"), required=not shutil.which("lmp"))
arguments = parser.parse_args()

start, calculator = ase.io.read(arguments.frames, 0), EGenCalculator(arguments.run)
environment = os.environ | {
    "PATH": f"{arguments.lmp.parent}{os.pathsep}{os.environ['PATH']}",  # where its Python finds its library
    "PYTHONPATH": os.pathsep.join([str(Path(__file__).resolve().parents[1]), sysconfig.get_path("purelib")]),
}
with tempfile.TemporaryDirectory() as folder:
    export(arguments.run, start, Path(folder))
    script = Path(folder, "in.lmp")
    script.write_text(
        script.read_text().replace(
            "thermo_style custom step temp pe",
            "compute p all pressure NULL virial\nthermo_style custom step c_p pe",
        )
    )
    symbols = script.with_name("egen.lmp").read_text().split("pair_coeff * *")[1].split()
    for ranks in (1, 2):
        launcher = [arguments.lmp.with_name("mpirun"), "--oversubscribe", "-np", str(ranks)]
        command = [*launcher * (ranks > 1), arguments.lmp, "-in", script, "-var", "steps", "10"]
        lines = subprocess.check_output(command, cwd=folder, env=environment, text=True).splitlines()
        pressure, energy = map(float, next(line.split()[1:3] for line in lines if line.split()[:1] == ["10"]))
        last = ase.io.read(Path(folder, "frames.dump"), format="lammps-dump-text", specorder=symbols)
        forces, last.calc = last.get_forces(), calculator
        print(
            f"{len(last)} atoms on {ranks}: forces differ by {np.abs(forces - last.get_forces()).max():.0e} eV/Å,",
            f"energy by {abs(energy - last.get_potential_energy()) / len(last):.0e} eV/atom,",
            f"pressure by {abs(pressure + last.get_stress()[:3].mean() / units.bar):.2g} of {pressure:.0f} bar",
        )
