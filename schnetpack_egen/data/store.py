"""A prepared data set: a folder with the database, and the same structures and labels as arrays."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from tqdm import tqdm

from schnetpack_egen.data import database
from schnetpack_egen.data.categories import Categories
from schnetpack_egen.data.columns import ColumnWriter, read_columns, starts_of
from schnetpack_egen.data.intake import REFERENCE, Entry, Intake
from schnetpack_egen.data.records import Source
from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.edges import ranges
from schnetpack_egen.schema.targets import LabelForm

LAYOUT = 2  # part of every cache key; raise it when the arrays or the way they are read change
ATOMS_PER_CHUNK = 100_000


def write_store(
    folder: Path,
    intake: Intake,
    source: Source,
    test: Source | None,
    with_database: bool,
    progress: bool = True,
) -> None:
    def entries() -> Iterator[Entry]:
        yield from intake.entries(source)
        if test is not None:
            yield from intake.entries(test, role="test")
        intake.check_table_is_used(source)

    settings, columns = intake.settings, ColumnWriter(folder)
    config_types: list[str] = []
    with (folder / "origins.txt").open("w", encoding="utf-8") as origins:
        for chunk in _chunks(
            tqdm(entries(), "Reading", unit=" structures", delay=1, disable=None if progress else True)
        ):
            _append(columns, chunk)
            config_types += [entry.labels.config_type for entry in chunk if settings.config_tags]
            origins.writelines(f"{entry.record.where} ({entry.record.name})\n" for entry in chunk)
            if with_database:
                database.write_entries(folder / "structures.db", chunk, intake)
    columns.close()
    classes, inputs = intake.labels.categories, intake.states.categories
    _sort_codes(folder, ("labels", "averaged"), settings.targets, classes)
    _sort_codes(folder, ("inputs",), settings.inputs, inputs)
    units = (
        database.FORCE_UNITS
        if settings.force_keys
        else {t: intake.units.get(t, "") for t in settings.targets}
    )
    if with_database:
        # The host reads every name here as an array, which the word of a class is not.
        database.write_units(
            folder / "structures.db", {name: units[name] for name in units if name not in classes}
        )
    molecules = intake.molecules
    summary = {
        "targets": settings.targets,
        "units": units,
        "n_parts": intake.n_parts,
        "ids": [molecule.name for molecule in molecules],
        "roles": [molecule.role for molecule in molecules],
        "scaffolds": [molecule.scaffold for molecule in molecules],
        "skipped": [str(bad) for bad in intake.skipped],
        "notes": intake.notes,
        "compounds": [molecule.compound for molecule in molecules],
        "forms": settings.forms,
        "inputs": settings.inputs,
        "categories": {name: words.in_order() for name, words in (classes | inputs).items()},
        "vectors": [name for name, is_vector in intake.labels.is_vector.items() if is_vector],
        "states_multiplicity": intake.states_multiplicity,
        "config_types": config_types,
    }
    (folder / "summary.json").write_text(json.dumps(summary))


def _sort_codes(
    folder: Path, arrays: Sequence[str], names: Sequence[str], categories: dict[str, Categories]
) -> None:
    """Codes were given out in the order of the file."""
    for name, words in categories.items():
        ordered = words.in_order()
        new_codes = np.array([ordered.index(word) for word in words.words])
        for array in arrays:
            codes = read_columns(folder, "r+")[array][:, names.index(name)]
            codes[~np.isnan(codes)] = new_codes[codes[~np.isnan(codes)].astype(int)]


def _chunks(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    chunk, n_atoms = [], 0
    for entry in entries:
        entry.record.tags = {}  # read by now, and most of a record's size
        chunk.append(entry)
        n_atoms += len(entry.record.numbers)
        if n_atoms >= ATOMS_PER_CHUNK:
            yield chunk
            chunk, n_atoms = [], 0
    if chunk:
        yield chunk


def _append(columns: ColumnWriter, chunk: list[Entry]) -> None:
    records, labels = [entry.record for entry in chunk], [entry.labels for entry in chunk]
    per_structure: dict[str, tuple[list, str]] = {
        "n_atoms": ([len(record.numbers) for record in records], "i8"),
        "cell": ([record.cell for record in records], "f8"),
        "pbc": ([record.pbc for record in records], "?"),
        "part": ([record.part for record in records], "u1"),
        "molecule": ([entry.molecule for entry in chunk], "i8"),
        "log_weight": ([entry.log_weight for entry in chunk], "f8"),
        "labels": ([label.own for label in labels], "f8"),
        "averaged": ([label.averaged for label in labels], "f8"),
        "charge": ([entry.state.charge for entry in chunk], "i2"),
        "multiplicity": ([entry.state.multiplicity for entry in chunk], "i2"),
    }
    if chunk[0].state.inputs:
        per_structure["inputs"] = [entry.state.inputs for entry in chunk], "f8"
    joined: dict[str, tuple[list, str]] = {
        "numbers": ([record.numbers for record in records], "u1"),
        "positions": ([record.positions for record in records], "f8"),
    }
    if records[0].bonds is not None:
        per_structure["n_bonds"] = [np.shape(record.bonds)[0] for record in records], "i8"  # type: ignore[arg-type]
        joined["bonds"] = [record.bonds for record in records], "i4"
        joined["features"] = [record.features for record in records], "u1"
    joined |= {name: ([label.arrays[name] for label in labels], "f8") for name in labels[0].arrays}
    for name, (values, dtype) in per_structure.items():
        columns.append(name, np.array(values), dtype)
    for name, (values, dtype) in joined.items():
        columns.append(name, np.concatenate(values), dtype)


class Store:
    """Read access to a prepared folder. `store["positions"]` is a memory map.

    An ensemble is the conformers of one part of one molecule, numbered `molecule * n_parts + part`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.columns = read_columns(folder)
        summary = json.loads((folder / "summary.json").read_text())
        self.targets: list[str] = summary["targets"]
        self.units: dict[str, str] = summary["units"]
        self.n_parts: int = summary["n_parts"]
        self.ids: list[str] = summary["ids"]
        self.roles: list[str] = summary["roles"]
        self.scaffolds: list[str] = summary["scaffolds"]
        self.skipped: list[str] = summary["skipped"]
        # Layout 1 has none of these.
        self.notes: list[str] = summary.get("notes", [])
        self.compounds: list[str] = summary.get("compounds", [])
        self.forms: dict[str, str] = summary.get("forms", {})
        self.inputs: list[str] = summary.get("inputs", [])
        self.categories: dict[str, list[str]] = summary.get("categories", {})
        self.vectors: list[str] = summary.get("vectors", [])
        self.states_multiplicity: bool = summary.get("states_multiplicity", False)
        self.config_types: list[str] = summary.get("config_types", [])  # of each structure, if they were read
        self.atom_starts = starts_of(self["n_atoms"])
        self.ensemble = self["molecule"] * self.n_parts + self["part"]
        self.ensemble_sizes = np.bincount(self.ensemble, minlength=len(self.ids) * self.n_parts)
        self.ensemble_starts = starts_of(self.ensemble_sizes)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.ensemble)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Store, (self.folder,)  # a worker maps the files again instead of copying them

    def targets_in_form(self, form: LabelForm) -> list[str]:
        return [target for target in self.targets if self.forms.get(target) == form]

    def atoms_of(self, structures: np.ndarray) -> np.ndarray:
        return ranges(self.atom_starts[structures], self["n_atoms"][structures])

    def reference_energies(self) -> dict[int, float]:
        """Of the lone atoms that are marked as such. Of several for an element, the lowest."""
        lone = np.flatnonzero(
            (np.array(self.roles) == REFERENCE)[self["molecule"]] & ~np.isnan(self["labels"][:, 0])
        )
        lone = lone[np.argsort(-self["labels"][lone, 0])]
        return dict(
            zip(self["numbers"][self.atom_starts[lone]].tolist(), self["labels"][lone, 0], strict=True)
        )

    def origin(self, structure: int) -> str:
        """File, record and id."""
        return (self.folder / "origins.txt").read_text("utf-8").split("\n")[structure]

    @cached_property
    def weights(self) -> np.ndarray:
        """Each conformer's share of its ensemble; equal shares where none are given."""
        given = ~np.isnan(self["log_weight"])
        if len(mixed := np.flatnonzero(~given & (np.bincount(self.ensemble, given) > 0)[self.ensemble])):
            raise InputError(f"{self.origin(mixed[0])}: no weight, though other conformers of it have one")
        logs = np.nan_to_num(self["log_weight"])
        highest = np.full(len(self.ensemble_sizes), -np.inf)
        np.maximum.at(highest, self.ensemble, logs)
        weights = np.exp(logs - highest[self.ensemble])
        return weights / np.bincount(self.ensemble, weights)[self.ensemble]

    @cached_property
    def ranked(self) -> np.ndarray:
        """Structures by ensemble, the most populated first and otherwise in the file's order."""
        return np.lexsort((-self.weights, self.ensemble))

    @cached_property
    def molecule_labels(self) -> np.ndarray:
        """The table's labels, or else the weighted mean of the labelled conformers."""
        known = ~np.isnan(self["labels"]) * np.maximum(self.weights, 1e-300)[:, None]
        sums, totals = np.zeros((2, len(self.ids), len(self.targets)))
        np.add.at(sums, self["molecule"], known * np.nan_to_num(self["labels"]))
        np.add.at(totals, self["molecule"], known)
        labels = np.divide(sums, totals, out=np.full_like(sums, np.nan), where=totals > 0)
        structures, columns = np.nonzero(~np.isnan(self["averaged"]))
        labels[self["molecule"][structures], columns] = self["averaged"][structures, columns]
        is_class = np.isin(self.targets, self.targets_in_form("category"))
        labels[:, is_class] = labels[:, is_class].round()  # conformers agree on it, but a mean is inexact
        return labels
