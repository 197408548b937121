"""A force field as a model of LAMMPS' `pair_style mliap unified`, and the files that run it."""

import os
import pickle
from pathlib import Path
from string import Template
from typing import Any

import ase.io
import numpy as np
import torch
from ase import Atoms
from ase.data import chemical_symbols

from schnetpack_egen.atomic import whole_file, write_text
from schnetpack_egen.data.screening import check_elements
from schnetpack_egen.errors import InputError
from schnetpack_egen.inference.edges import EdgePotential
from schnetpack_egen.loading import Run
from schnetpack_egen.schema import fields

FILES = ("model.pkl", "egen.lmp", "in.lmp", "structure.data")
SKIN = 1.0  # Å
PER_ATOM_VIRIAL = 4  # a bit of LAMMPS' vflag

PAIR_STYLE = Template('''\
# Include this after the box is made. Atom types are, in order: $symbols.
# The model reads atom ids and units from LAMMPS itself.
python egen_attach input 1 SELF format p here """
def egen_attach(pointer):
    import os, sys
    # PyTorch must keep to its own BLAS. Bound to the one that LAMMPS has loaded, it can crash.
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | getattr(os, "RTLD_DEEPBIND", 0))
    import torch
    sys.setdlopenflags(flags)
    from schnetpack_egen.integrations.lammps import attach
    attach(pointer)
"""
python egen_attach invoke

neighbor $skin bin
neigh_modify every 1 delay 0 check yes
# An atom feels others $reach Angstrom away. One rank finds them among its own; several need ghosts that far.
# The compute is never evaluated. With it, LAMMPS refuses a run whose ghost cutoff is too short.
if "$$(extract_setting(world_size)) == 1" then &
  "pair_style mliap unified model.pkl 0" &
else &
  "pair_style mliap unified model.pkl 1" &
  "comm_modify cutoff $ghost_cutoff" &
  "compute egen_ghosts all rdf 1 cutoff $reach"
pair_coeff * * $symbols
''')

SCRIPT = Template("""\
# lmp -in in.lmp [-var steps 1000] [-var kelvin 300], or the same under mpirun
variable steps index 100
variable kelvin index 300

units metal
newton on
atom_style atomic
boundary $boundary
read_data structure.data
include egen.lmp

timestep 0.0005
velocity all create $${kelvin} 1 mom yes
fix thermostat all nvt temp $${kelvin} $${kelvin} 0.05
thermo_style custom step temp pe etotal press
thermo_modify format float %.12g
thermo 10
dump frames all custom 10 frames.dump id type x y z fx fy fz
dump_modify frames sort id format float %.10g
run $${steps}
""")

_session: Any = None


def attach(pointer: Any) -> None:
    """Called by egen.lmp. The data that a model is handed has no atom ids."""
    from lammps import lammps

    global _session
    _session = lammps(ptr=pointer)
    # One unless told otherwise, as in LAMMPS, since ranks share the cores.
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", 1)))


class UnifiedModel:
    """Stored models name this class. Its attributes and `compute_` methods are those that LAMMPS asks for."""

    ndescriptors = nparams = 1

    def __init__(self, model: Run, conditions: dict[str, np.ndarray], device: str, dtype: str) -> None:
        # Never traced: the compiler would start processes of its own from within every rank.
        self.potential, self.conditions = EdgePotential(model, device, dtype, patience=np.inf), conditions
        self.numbers = np.array(self.potential.elements)
        self.element_types = [chemical_symbols[number] for number in self.numbers]
        self.rcutfac = self.potential.cutoff / 2

    def compute_descriptors(self, data: Any) -> None:
        """`compute_forces` does all the work."""

    compute_gradients = compute_descriptors

    def compute_forces(self, data: Any) -> None:
        is_alone, n_owned = self._check(data), data.nlistatoms
        data.energy = 0.0
        if not n_owned:
            return
        i = j = np.zeros(0, int)
        vectors, numbers = np.zeros((0, 3)), self.numbers[data.elems]
        if data.npairs:  # LAMMPS cannot make empty arrays
            i, j, vectors = data.pair_i.astype(int), data.pair_j.astype(int), data.rij
        if is_alone:
            ids = _session.numpy.extract_atom("id", nelem=data.ntotal)
            order = np.argsort(ids[:n_owned])
            owners, is_own = order[np.searchsorted(ids[order], ids)], i < n_owned
            i, j, vectors = i[is_own], j[is_own], vectors[is_own]
            result = self.potential(numbers[:n_owned], i, owners[j], vectors, self.conditions)
        else:
            result = self.potential.of_some(n_owned, numbers, i, j, vectors, self.conditions)
        energies = result.energies.cpu().numpy()
        data.eatoms, data.energy = energies[data.iatoms[:n_owned]], energies.sum()
        # LAMMPS takes the pairs of its own atoms, which come first, and may pass over those of ghosts.
        gradients, n_own = np.zeros((data.npairs, 3)), int((i < n_owned).sum())
        gradients[:n_own] = result.gradients[:n_own].cpu().numpy()
        if data.npairs:
            data.update_pair_forces(gradients)
        data.f[: len(energies)] += (
            result._replace(gradients=result.gradients[n_own:]).forces(i[n_own:], j[n_own:]).cpu().numpy()
        )

    def _check(self, data: Any) -> bool:
        """Returns whether one rank holds every atom."""
        if _session is None:
            raise InputError("set up this model with `include egen.lmp`")
        if _session.extract_global("units") != "metal":
            raise InputError("this model needs `units metal`")
        if data.ntotal and data.elems.min() < 0:
            raise InputError("this model must cover every atom type, so pair_coeff cannot have NULL")
        if _session.extract_setting("world_size") == 1:
            return True
        if not _session.has_id("compute", "egen_ghosts") or data.natomneigh < data.ntotal:
            raise InputError("several ranks need the pair style, ghost cutoff and compute that egen.lmp sets")
        if data.vflag & PER_ATOM_VIRIAL:
            raise InputError("the stress per atom is available on one rank only")
        return False


class _Stored:
    """Pickles as a `UnifiedModel`, without building one on a device that this machine may lack."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __reduce__(self) -> tuple[type, tuple]:
        return UnifiedModel, self.arguments


def export(run: Run, structure: Atoms, folder: Path, device: str = "cpu", dtype: str = "float32") -> None:
    """Write `FILES`. The model keeps the charge and multiplicity in `structure.info`."""
    potential = EdgePotential(run, dtype=dtype)
    potential.require_radius_graph("LAMMPS")
    check_elements(structure.numbers, potential.elements)
    reach = potential.n_hops * potential.cutoff
    batch = {
        fields.numbers: structure.numbers,
        fields.n_atoms: np.array([len(structure)]),
        fields.pbc: structure.pbc,
    }
    conditions = potential.conditions(batch, [structure.info])
    symbols, boxed = [chemical_symbols[number] for number in potential.elements], structure.copy()
    boxed.set_cell(boxed.cell * boxed.pbc[:, None])
    boxed.center(vacuum=potential.cutoff, axis=tuple(np.flatnonzero(~boxed.pbc)))
    boxed.wrap()
    with whole_file(folder / "model.pkl") as partial:
        partial.write_bytes(pickle.dumps(_Stored(potential.model, conditions, device, dtype)))
    with whole_file(folder / "structure.data") as partial:
        ase.io.write(
            partial, boxed, "lammps-data", specorder=symbols, masses=True, reduce_cell=bool(boxed.pbc.all())
        )
    lengths = {"skin": SKIN, "reach": f"{reach:g}", "ghost_cutoff": f"{reach + SKIN + 0.01:g}"}
    write_text(folder / "egen.lmp", PAIR_STYLE.substitute(lengths, symbols=" ".join(symbols)))
    write_text(
        folder / "in.lmp", SCRIPT.substitute(boundary=" ".join("p" if pbc else "m" for pbc in boxed.pbc))
    )
