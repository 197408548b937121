"""Turn sources into a stream of sound, labelled structures, grouped into molecules."""

import difflib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from schnetpack_egen.data.categories import as_word
from schnetpack_egen.data.conditions import State, StateReader
from schnetpack_egen.data.force_labels import ForceCensus, force_labels, length_unit
from schnetpack_egen.data.hydrogens import atoms_lacking_hydrogens
from schnetpack_egen.data.identity import Skeleton
from schnetpack_egen.data.labels import LabelReader, Labels, log_weight
from schnetpack_egen.data.molecules import Molecules
from schnetpack_egen.data.records import BadRecord, Record, Row, Source, first_key, lookup
from schnetpack_egen.data.screening import check_geometry, without_hydrogens
from schnetpack_egen.data.settings import DataSettings, ForceKeys
from schnetpack_egen.errors import InputError, symbols
from schnetpack_egen.schema.conditions import Condition
from schnetpack_egen.schema.targets import component_names
from schnetpack_egen.units import to_ase

log = logging.getLogger(__name__)

ROLES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
ROLES |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
REFERENCE = "lone"  # the role of a lone atom that gives its element's reference energy, and always trains


class NothingUsable(InputError):
    pass


@dataclass
class Entry:
    record: Record
    molecule: int
    labels: Labels
    log_weight: float
    state: State


class Intake:
    """Screens and groups records.

    Args:
        check: a further test of each structure, which raises `InputError`.
        conditions: of each model that is to answer for the structures.
    """

    def __init__(
        self,
        settings: DataSettings,
        check: Callable[[Record], None] | None = None,
        conditions: Sequence[Sequence[Condition]] = (),
    ) -> None:
        self.settings, self.check, self.conditions = settings, check, conditions
        self.molecules = Molecules(settings)
        self.labels = LabelReader(settings.targets, settings.forms, settings.categories)
        self.states = StateReader(
            settings.charge_key,
            settings.multiplicity_key,
            settings.inputs,
            settings.categories,
            settings.targets,
        )
        self.skipped: list[BadRecord] = []
        self.units = dict(settings.units)
        self.n_parts = 1
        self.states_multiplicity = False
        self._notes: dict[str, dict[str, str]] = {}  # by kind, and then by the place that it is about
        self._first_with_hydrogens: dict[bool, str] = {}

    @property
    def notes(self) -> list[str]:
        """One line for each kind of doubt about records that were used all the same."""
        return [
            next(iter(lines.values())) + (f" (and {len(lines) - 1} more like it)" if len(lines) > 1 else "")
            for lines in self._notes.values()
        ]

    def reject(self, bad: BadRecord) -> None:
        if not self.settings.skip_bad:
            raise InputError(
                f"{bad}. To leave out bad records, set data.skip_bad=true (--skip-bad in spkegen)."
            )
        self.skipped.append(bad)

    def log_skipped(self) -> None:
        for bad in self.skipped:
            log.warning("Skipped %s", bad)
        for note in self.notes:
            log.warning("%s", note)

    def entries(self, source: Source, role: str = "") -> Iterator[Entry]:
        self.n_parts = source.n_parts
        self.units = source.units | self.units
        names: dict[str, None] = dict.fromkeys(
            next(iter(source.table.values()))[0].tags if source.table else ()
        )
        if source.is_benchmark:
            self._check_names(source, list(names))
        before, census = len(self.molecules), ForceCensus(self.settings.force_keys or ForceKeys())
        for record in source.records:
            if isinstance(record, BadRecord):
                self.reject(record)
                continue
            names.update(dict.fromkeys(record.tags))
            if role and record.is_numbered and self.settings.group_by_name:
                record.name = f"{role}-{record.name}"  # the other file counts its frames from 1 too
            rows: Sequence[Row | None] = (source.table or {}).get(record.name) or [None]
            for row in rows:
                try:
                    entry = self._admit(replace(record), row, source, role)
                    if entry.labels.keys:
                        census.count(record, entry.labels)
                    yield entry
                except InputError as error:
                    self.reject(BadRecord(record.where, str(error), record.name))
        if len(self.molecules) == before:
            cause = f"; the first bad record is {self.skipped[0]}" if self.skipped else ""
            raise NothingUsable(f"{source.name}: no usable structure{cause}")
        self._check_names(source, list(names))
        self._notes |= {note: {source.name: note} for note in census.notes(source.name, list(names))}
        for molecule in self.molecules[before:]:
            if molecule.parts != 2**source.n_parts - 1:
                self.reject(
                    BadRecord(molecule.where, "the other structure of this pair is missing", molecule.name)
                )

    def check_table_is_used(self, source: Source) -> None:
        known = {molecule.name for molecule in self.molecules} | {bad.name for bad in self.skipped}
        spare = [(name, rows[0]) for name, rows in (source.table or {}).items() if name not in known]
        if spare and source.is_benchmark:
            log.info("%d labels have no structure in %s.", len(spare), source.name)
            return
        if spare and spare[0][1].atoms and len(spare) < len(known) / 20:  # gaps, and no mismatch of ids
            message = f"no structure in {source.name} has this id, so its labels are unused"
            self._notes[message] = {name: f"{row.where} ({name}): {message}" for name, row in spare}
            return
        for name, row in spare:
            self.reject(BadRecord(row.where, f"no structure in {source.name} has this id", name))

    def _check_names(self, source: Source, names: list[str]) -> None:
        settings, keys = self.settings, self.settings.force_keys
        wanted = list(settings.targets) if keys is None else []
        if keys and settings.targets and keys.stress_key not in (None, "stress"):
            wanted.append(str(keys.stress_key))
        if settings.targets:
            electronic = {settings.charge_key, settings.multiplicity_key} - {"charge", "multiplicity"}
            wanted += filter(None, electronic)
        for target in wanted:
            spellings = (
                [target, *component_names(target)] if settings.forms.get(target) == "vector" else [target]
            )
            if first_key(spellings, names) is None:
                guess = "".join(
                    f" Did you mean {name!r}?" for name in difflib.get_close_matches(target, names, 1)
                )
                listed = ", ".join(name for name in names if not name.startswith("_")) or "none"
                raise InputError(
                    f"{source.name}: no label is called {target!r}; the names are {listed}.{guess}"
                )

    def _admit(self, record: Record, row: Row | None, source: Source, role: str) -> Entry:
        settings = self.settings
        if (scale := to_ase(length_unit(record, settings.force_keys), "length")) != 1:
            record = replace(record, positions=record.positions * scale, cell=record.cell * scale)
        check_geometry(record.points)
        if settings.chemistry and record.bonds is None:
            raise InputError("bonds from the file and RDKit features need an SDF or a table of SMILES")
        # A table of atoms has gaps, and may lack a whole molecule.
        if source.table is not None and row is None and not next(iter(source.table.values()))[0].atoms:
            examples = ", ".join(map(repr, list(source.table)[:3]))
            raise InputError(f"this id is not in the table of labels, which has ids such as {examples}")

        if settings.force_keys and settings.targets:
            labels = force_labels(record, settings.force_keys, settings.config_tags)
        else:
            labels = self.labels.read(record, row, source.is_benchmark)
            self._note_units(record)
        tags = record.tags | (row.tags if row else {})
        state, skeleton = self.states.read(record, tags), Skeleton(record.points)
        weight = log_weight(record, settings.weight_key, settings.usual_weight_key)
        is_reference = (
            len(record.numbers) == 1 and re.sub("[_ -]", "", labels.config_type).lower() == "isolatedatom"
        )
        role = role or (REFERENCE if is_reference else self._role(tags))

        if settings.strip_hydrogens:
            record = without_hydrogens(record)
        elif settings.check_hydrogens and not source.is_benchmark and not settings.force_keys:
            self._check_hydrogens(record, skeleton, state)
        if self.check:
            self.check(record)
        notes = [record.note, *(note for conditions in self.conditions for note in state.check(conditions))]

        # Each row of SMILES is a measurement of its own, and so is each row of a table with inputs.
        measurement = (record.where * record.is_generated if record.row is None else str(record.row)) + (
            row.where if row else ""
        )
        classes = tuple(word and word.casefold() for word in map(labels.as_given.get, self.labels.categories))
        molecule = self.molecules.place(record, skeleton, source, state, measurement, role, classes)
        self.states_multiplicity |= state.states_multiplicity
        for note in filter(None, notes):
            kind = self._notes.setdefault(re.sub(r"[-+\d.]+", "", note), {})
            kind[record.where] = f"{record.where} ({record.name}): {note}"
        return Entry(record, molecule, labels, weight, state)

    def _role(self, tags: dict) -> str:
        if key := self.settings.split_key:
            given = lookup(tags, key)
            if (role := ROLES.get(str(given).strip().lower())) is None:
                raise InputError(
                    f"{key} is {given!r}; it must be train, val or test, unless data.folds is set"
                )
            return role
        if (key := self.settings.fold_key) and (fold := as_word(lookup(tags, key), key)) is not None:
            if not fold.isdecimal():
                raise InputError(f"{key} is {fold!r}; with data.folds it must be the number of a fold")
            return str(int(fold))
        return ""

    def _note_units(self, record: Record) -> None:
        for target in self.settings.targets:
            stated = lookup(record.units, target)
            if stated and self.units.setdefault(target, stated) != stated:
                raise InputError(f"the file states {target} in {stated}, not in {self.units[target]}")

    def _check_hydrogens(self, record: Record, skeleton: Skeleton, state: State) -> None:
        """A data set may leave out all hydrogens everywhere, but not some."""
        unpaired = state.multiplicity - 1 if state.states_multiplicity else 0
        unpaired += abs(state.charge - (record.charge or 0))
        atoms = atoms_lacking_hydrogens(record, skeleton, unpaired)
        record.lacks_hydrogens = bool(atoms)
        if atoms and 1 in record.numbers:
            listed = ", ".join(f"{symbols([record.numbers[atom]])}{atom + 1}" for atom in atoms[:5])
            # Whoever states a multiplicity has computed this very structure, carbenes and all.
            is_computed = state.states_multiplicity and record.short_of_hydrogens is None
            if is_computed and 4 * len(atoms) < (record.numbers == 6).sum():
                record.note, record.lacks_hydrogens = f"hydrogens seem to be missing on {listed}", False
                return
            raise InputError(
                f"hydrogens are missing on {listed}{' and others' * (len(atoms) > 5)}. Add them, or state the "
                "charge or multiplicity that explains it; data.check_hydrogens=false (--no-hydrogen-check) "
                "takes structures as they are"
            )
        if atoms or 1 in record.numbers:
            if other := self._first_with_hydrogens.get(record.lacks_hydrogens):
                raise InputError(
                    f"only one of this structure and {other} has its hydrogens; add them everywhere, or "
                    "train with data.strip_hydrogens=true"
                )
            self._first_with_hydrogens.setdefault(not record.lacks_hydrogens, record.where)
