"""Conversion of energies, forces and stresses to eV and Å, with the dimension checked."""

import re

from ase import units

from schnetpack_egen.errors import InputError

ROOM_KT = units.kB * 298.15  # eV
ENERGIES = {
    "ev": 1.0,
    "mev": 1e-3,
    "hartree": units.Hartree,
    "ha": units.Hartree,
    "eh": units.Hartree,
    "ry": units.Rydberg,
    "rydberg": units.Rydberg,
    "kcal/mol": units.kcal / units.mol,
    "kj/mol": units.kJ / units.mol,
}
LENGTHS = {"ang": 1.0, "angstrom": 1.0, "å": 1.0, "a": 1.0, "bohr": units.Bohr, "nm": 10.0, "pm": 0.01}
DIPOLES = {
    "d": units.Debye,
    "debye": units.Debye,
    "eang": 1.0,
    "eå": 1.0,
    "ebohr": units.Bohr,
    "au": units.Bohr,
}
PRESSURES = {"gpa": units.GPa, "kbar": 0.1 * units.GPa, "bar": units.bar, "pa": units.Pascal}
_QUOTIENTS = [(energy, length) for energy in ENERGIES for length in LENGTHS]
UNITS = {
    "energy": ENERGIES,
    "length": LENGTHS,
    "dipole": DIPOLES,
    "force": {f"{e}/{r}": ENERGIES[e] / LENGTHS[r] for e, r in _QUOTIENTS},
    "stress": PRESSURES | {f"{e}/{r}3": ENERGIES[e] / LENGTHS[r] ** 3 for e, r in _QUOTIENTS},
}
EXAMPLES = {
    "energy": "eV, meV, Hartree, Ry, kcal/mol, kJ/mol",
    "length": "Ang, Bohr, nm, pm",
    "dipole": "D, e*Ang, e*Bohr",
    "force": "eV/Ang, Hartree/Bohr, kcal/mol/Ang",
    "stress": "eV/Ang^3, GPa, kbar",
}


def to_ase(unit: str, dimension: str) -> float:
    """The size of `unit` in eV and Å."""
    name = re.sub(r"[\s^*]", "", unit.casefold()).replace("³", "3")
    name = re.sub(r"/(\w+)/\1/\1$", r"/\g<1>3", name)  # the host's spelling of a cube
    if name not in UNITS[dimension]:
        raise InputError(f"{unit!r} is not a unit of {dimension}; examples are {EXAMPLES[dimension]}")
    return UNITS[dimension][name]
