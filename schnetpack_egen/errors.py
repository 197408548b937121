"""The error that users are meant to read."""

from collections.abc import Iterable


class InputError(ValueError):
    """A file, structure or setting cannot be used. The message says which and why."""


def symbols(numbers: Iterable[int]) -> str:
    """Elements as a message names them."""
    from ase.data import chemical_symbols  # `spkegen --help` starts without ASE

    return ", ".join(chemical_symbols[number] for number in numbers)
