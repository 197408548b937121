"""What readers are asked for and what they give."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms

from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.edges import Points


@dataclass(frozen=True)
class ReadOptions:
    id_key: str | None = None  # tag or column with the molecule's name, or "filename"
    chemistry: bool = False  # read bonds and RDKit features
    scaffolds: bool = False
    n_conformers: int = 1  # per SMILES
    conformer_seed: int = 0
    columns: tuple[str, ...] = ()  # names that help to find a table's header
    usual_id_key: str | None = None  # stands in for `id_key` where a record has it
    in_folder: bool = False
    smiles_key: str | None = None
    per_atom: bool = False  # generated structures keep the order of their atoms as written


@dataclass
class Record:
    """One structure."""

    where: str  # file and record, for messages
    name: str
    numbers: np.ndarray
    positions: np.ndarray
    tags: dict[str, Any] = field(default_factory=dict)
    cell: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))
    pbc: np.ndarray = field(default_factory=lambda: np.zeros(3, bool))
    bonds: np.ndarray | None = None  # rows of (atom, atom, type)
    features: np.ndarray | None = None
    scaffold: str | None = None
    lacks_hydrogens: bool = False  # it should have hydrogens, and has none
    part: int = 0  # place in a sample of several molecules
    log_weight: float | None = None  # of this conformer in its ensemble, up to a constant
    units: dict[str, str] = field(default_factory=dict)  # as the file states them
    is_generated: bool = False  # from a SMILES or a drawing
    is_numbered: bool = False  # its name is merely its place in the file
    row: int | None = None  # its place in a DataFrame or a list, where each entry is a molecule of its own
    note: str = ""  # something that the user should hear of
    # What the file's bonds say, if it has any
    charge: int | None = None
    multiplicity: int | None = None
    short_of_hydrogens: list[int] | None = None  # atoms
    implicit_hydrogens: int = 0
    has_bond_orders: bool = False  # and not merely connections, nor metals, whose bonds are drawn at will

    @property
    def points(self) -> Points:
        return Points(self.numbers, self.positions, np.zeros(len(self.numbers), int), self.cell, self.pbc)

    def to_atoms(self) -> Atoms:
        return Atoms(numbers=self.numbers, positions=self.positions, cell=self.cell, pbc=self.pbc)


@dataclass(frozen=True)
class BadRecord:
    where: str
    cause: str
    name: str | None = None

    def __str__(self) -> str:
        return f"{self.where}{f' ({self.name})' if self.name else ''}: {self.cause}"


@dataclass(frozen=True)
class Row:
    """One line of a table."""

    where: str
    tags: dict[str, Any]
    # In a table of atoms, the lines of one molecule by index, and the index of its first atom
    atoms: list[tuple[int, "Row"]] = field(default_factory=list)
    first_atom: int = 0


type Records = Iterator[Record | BadRecord]


@dataclass
class Source:
    """A stream of structures and, if there is one, a table with the rows of each id."""

    name: str
    records: Records
    table: dict[str, list[Row]] | None = None
    n_parts: int = 1
    is_benchmark: bool = False  # names are trusted, conformers have labels, and the table has spare rows
    units: dict[str, str] = field(default_factory=dict)
    has_rows: bool = False  # each is a molecule of its own
    index: Any = None  # of the DataFrame that it is


def attempt(where: str, name: str | None, read: Callable[..., list[Record]], *arguments: Any) -> Records:
    try:
        return iter(read(*arguments))
    except InputError as error:
        return iter([BadRecord(where, str(error), name)])


def find_key(wanted: str, names: Iterable[str]) -> str | None:
    """`wanted` among `names`, in another letter case if that is unambiguous."""
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    if wanted in alike:
        return wanted
    if len(alike) > 1:
        raise InputError(f"{wanted!r} could mean any of {', '.join(alike)}")
    return alike[0] if alike else None


def first_key(candidates: Iterable[str], names: Iterable[str]) -> str | None:
    names = list(names)
    return next(filter(None, (find_key(candidate, names) for candidate in candidates)), None)


def lookup(tags: dict[str, Any], wanted: str) -> Any:
    """The tag's value, or None."""
    if wanted in tags:
        return tags[wanted]
    key = find_key(wanted, tags)
    return None if key is None else tags[key]


def chosen_name(tags: dict[str, Any], options: ReadOptions, stem: str, default: str) -> str:
    key = options.id_key or options.usual_id_key
    if key == "filename" and (options.id_key or options.in_folder):
        return stem
    value = None if key is None else lookup(tags, key)
    if value is not None and str(value).strip():
        return str(value).strip()
    if options.id_key:
        raise InputError(f"no id under {key!r}; the names here are {', '.join(tags) or 'none'}")
    return default
