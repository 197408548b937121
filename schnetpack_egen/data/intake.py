"""Turn sources into a stream of sound, labelled structures, grouped into molecules."""

import difflib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from schnetpack_egen.data import labels as labelling
from schnetpack_egen.data.chemistry import scaffold_from_geometry
from schnetpack_egen.data.records import BadRecord, Record, Source, find_key, lookup
from schnetpack_egen.data.screening import check_geometry, without_hydrogens
from schnetpack_egen.data.settings import DataSettings
from schnetpack_egen.errors import InputError
from schnetpack_egen.units import to_ase

log = logging.getLogger(__name__)

ROLES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
ROLES |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")


@dataclass
class Molecule:
    name: str
    where: str
    composition: bytes
    role: str  # train, val, test, or empty if the split decides
    scaffold: str
    parts: int = 0  # one bit for each part that has a structure


@dataclass
class Entry:
    record: Record
    molecule: int
    labels: labelling.Labels
    log_weight: float


class Intake:
    """Screens and groups records. `check` is a further test of each structure, which raises `InputError`."""

    def __init__(self, settings: DataSettings, check: Callable[[Record], None] | None = None) -> None:
        self.settings, self.check = settings, check
        self.molecules: list[Molecule] = []
        self.skipped: list[BadRecord] = []
        self.units = dict(settings.units)
        self.n_parts = 1
        self._numbers: dict[str, int] = {}
        self._first_with_hydrogens: dict[bool, str] = {}

    def reject(self, bad: BadRecord) -> None:
        if not self.settings.skip_bad:
            raise InputError(
                f"{bad}. To leave out bad records, set data.skip_bad=true (--skip-bad in spkegen)."
            )
        self.skipped.append(bad)

    def log_skipped(self) -> None:
        for bad in self.skipped:
            log.warning("Skipped %s", bad)

    def entries(self, source: Source, role: str = "") -> Iterator[Entry]:
        self.n_parts = source.n_parts
        self.units = source.units | self.units
        names: dict[str, None] = dict.fromkeys(next(iter(source.table.values())).tags) if source.table else {}
        if source.is_benchmark:
            self._check_targets(source, list(names))
        before = len(self.molecules)
        for record in source.records:
            if isinstance(record, BadRecord):
                self.reject(record)
                continue
            names.update(dict.fromkeys(record.tags))
            try:
                yield self._admit(record, source, role)
            except InputError as error:
                self.reject(BadRecord(record.where, str(error), record.name))
        if len(self.molecules) == before:
            cause = f"; the first bad record is {self.skipped[0]}" if self.skipped else ""
            raise InputError(f"{source.name}: no usable structure{cause}")
        self._check_targets(source, list(names))
        for molecule in self.molecules[before:]:
            if molecule.parts != 2**source.n_parts - 1:
                self.reject(
                    BadRecord(molecule.where, "the other structure of this pair is missing", molecule.name)
                )

    def check_table_is_used(self, source: Source) -> None:
        known = {molecule.name for molecule in self.molecules} | {bad.name for bad in self.skipped}
        spare = [(name, row) for name, row in (source.table or {}).items() if name not in known]
        if spare and source.is_benchmark:
            log.info("%d labels have no structure in %s.", len(spare), source.name)
            return
        for name, row in spare:
            self.reject(BadRecord(row.where, f"no structure in {source.name} has this id", name))

    def _check_targets(self, source: Source, names: list[str]) -> None:
        keys = self.settings.force_keys
        wanted = list(self.settings.targets) if keys is None else []
        if keys and keys.stress_key not in (None, "stress"):
            wanted.append(str(keys.stress_key))
        for target in wanted:
            if find_key(target, names) is None:
                guess = "".join(
                    f" Did you mean {name!r}?" for name in difflib.get_close_matches(target, names, 1)
                )
                listed = ", ".join(name for name in names if not name.startswith("_")) or "none"
                raise InputError(
                    f"{source.name}: no label is called {target!r}; the names are {listed}.{guess}"
                )

    def _admit(self, record: Record, source: Source, role: str) -> Entry:
        settings = self.settings
        if (scale := to_ase(labelling.length_unit(record, settings.force_keys), "length")) != 1:
            record = replace(record, positions=record.positions * scale, cell=record.cell * scale)
        check_geometry(record.points)
        if settings.chemistry and record.bonds is None:
            raise InputError("bonds from the file and RDKit features need an SDF or a table of SMILES")

        row = None if source.table is None else source.table.get(record.name)
        if source.table is not None and row is None:
            examples = ", ".join(map(repr, list(source.table)[:3]))
            raise InputError(f"this id is not in the table of labels, which has ids such as {examples}")
        if settings.force_keys and settings.targets:
            labels = labelling.force_labels(record, settings.force_keys)
        else:
            labels = labelling.property_labels(record, row, settings.targets, source.is_benchmark)
            self._note_units(record)
        log_weight = labelling.log_weight(record, settings.weight_key, settings.usual_weight_key)
        if settings.split_key and not role:
            given = lookup(record.tags | (row.tags if row else {}), settings.split_key)
            role = ROLES.get(str(given).strip().lower(), "")
            if not role:
                raise InputError(f"{settings.split_key} is {given!r}; it must be train, val or test")

        if settings.strip_hydrogens:
            record = without_hydrogens(record)
        elif not source.is_benchmark:
            self._check_hydrogens(record)
        if self.check:
            self.check(record)
        return Entry(record, self._molecule_of(record, source, role), labels, log_weight)

    def _note_units(self, record: Record) -> None:
        for target in self.settings.targets:
            stated = lookup(record.units, target)
            if stated and self.units.setdefault(target, stated) != stated:
                raise InputError(f"the file states {target} in {stated}, not in {self.units[target]}")

    def _check_hydrogens(self, record: Record) -> None:
        if record.lacks_hydrogens or 1 in record.numbers:
            if other := self._first_with_hydrogens.get(record.lacks_hydrogens):
                raise InputError(
                    f"only one of this structure and {other} has its hydrogens; add them everywhere, or "
                    "train with data.strip_hydrogens=true"
                )
            self._first_with_hydrogens.setdefault(not record.lacks_hydrogens, record.where)

    def _molecule_of(self, record: Record, source: Source, role: str) -> int:
        composition = b"" if source.is_benchmark else np.bincount(record.numbers).astype(np.int32).tobytes()
        number = self._numbers.get(record.name) if self.settings.group_by_name else None
        if number is None:
            number = self._numbers[record.name] = len(self.molecules)
            if self.settings.scaffolds and record.scaffold is None:
                record.scaffold = scaffold_from_geometry(record)
            self.molecules.append(
                Molecule(record.name, record.where, composition, role, record.scaffold or "")
            )
        molecule = self.molecules[number]
        if composition != molecule.composition:
            raise InputError(
                f"duplicate id: {molecule.where} has it too, with other atoms. Structures of one name are "
                "taken as conformers; data.id_key (--id-key) takes ids from a tag, or from the 'filename'"
            )
        if role != molecule.role:
            raise InputError(f"this molecule is in two parts of the split: see also {molecule.where}")
        molecule.parts |= 1 << record.part
        return number
