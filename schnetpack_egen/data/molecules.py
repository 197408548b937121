"""Group structures into molecules: the same name, the same bonds, the same charge and the same conditions."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from schnetpack_egen.data.chemistry import scaffold_from_geometry
from schnetpack_egen.data.conditions import State
from schnetpack_egen.data.identity import Skeleton, geometry_key
from schnetpack_egen.data.records import Record, Source
from schnetpack_egen.data.settings import DataSettings
from schnetpack_egen.errors import InputError

# A whole library may have one title. All but its latest molecules are looked up by their key, in linear time.
COMPARED_CLOSELY = 4


@dataclass
class Molecule:
    """What gets one prediction. A compound that was measured twice is two of these."""

    name: str
    where: str
    role: str  # train, val, test, a fold, or empty if the split decides
    scaffold: str
    compound: str  # all of one compound stay on one side of a split
    classes: tuple[str | None, ...] = ()
    row: int | None = None  # see `Record`
    parts: int = 0  # one bit for each part that has a structure


@dataclass
class _Namesake:
    where: str
    skeleton: Skeleton
    electrons: tuple[int | None, int | None]
    molecules: dict[tuple, int]


class Molecules(list[Molecule]):
    def __init__(self, settings: DataSettings) -> None:
        super().__init__()
        self.settings = settings
        self._namesakes: dict[tuple[str, str], list[_Namesake]] = defaultdict(list)
        self._earlier: dict[tuple[tuple[str, str], str], _Namesake] = {}

    def place(
        self,
        record: Record,
        skeleton: Skeleton,
        source: Source,
        state: State,
        measurement: str,
        role: str,
        classes: tuple[str | None, ...],
    ) -> int:
        """The number of the record's molecule. Records of another `measurement` are never its conformers."""
        settings = self.settings
        electrons = (
            state.charge if settings.charge_key and not source.is_benchmark else None,
            state.multiplicity if settings.multiplicity_key and not source.is_benchmark else None,
        )
        namesake = _Namesake(record.where, skeleton, electrons, {})
        if settings.group_by_name:
            namesake = self._namesake(namesake, record, source)
        number = namesake.molecules.setdefault((source.name, measurement, electrons, state.inputs), len(self))
        if number == len(self):
            if settings.scaffolds and record.scaffold is None:
                record.scaffold = scaffold_from_geometry(record)
            compound = ""
            if settings.compounds and source.is_benchmark:
                compound = record.name
            elif settings.compounds:
                # The frames of a trajectory are one compound, and are meant to be split.
                compound = geometry_key(skeleton.points) if settings.force_keys else namesake.skeleton.key
            self.append(
                Molecule(
                    record.name, record.where, role, record.scaffold or "", compound, classes, record.row
                )
            )
        molecule = self[number]
        if role != molecule.role:
            raise InputError(f"this molecule is in two parts of the split: see also {molecule.where}")
        if any(
            None not in pair and pair[0] != pair[1] for pair in zip(classes, molecule.classes, strict=True)
        ):
            raise InputError(f"its class differs from that of its conformer at {molecule.where}")
        molecule.classes = tuple(old or new for old, new in zip(molecule.classes, classes, strict=True))
        molecule.parts |= 1 << record.part
        return number

    def _namesake(self, new: _Namesake, record: Record, source: Source) -> _Namesake:
        """The first structure of this name and these bonds."""
        # A table has one row for an id, whichever file the id comes from.
        scope = "" if source.table else source.name if record.row is None else str(record.row), record.name
        known = self._namesakes[scope]
        recent = reversed(known[-COMPARED_CLOSELY:])
        same = next(
            (one for one in recent if source.is_benchmark or new.skeleton.is_conformer_of(one.skeleton)), None
        )
        if same is None and len(known) > COMPARED_CLOSELY:
            same = self._earlier.get((scope, new.skeleton.key))
        shares_labels = source.table is not None or not record.is_generated
        if known and same is None and self.settings.targets and shares_labels:
            raise InputError(
                f"duplicate id: {known[0].where} has it too, with other atoms or bonds. Structures of one name are "
                "taken as conformers; data.id_key (--id-key) takes ids from a tag or from the 'filename', and "
                "data.group_by_name=false (--per-structure) takes each structure on its own"
            )
        if same is None:
            known.append(new)
            if len(known) > COMPARED_CLOSELY:
                earlier = known[-COMPARED_CLOSELY - 1]
                self._earlier[scope, earlier.skeleton.key] = earlier
            return new
        if source.table is not None and same.electrons != new.electrons:
            raise InputError(
                f"duplicate id: {same.where} has it too, with another charge or multiplicity, so the table's row "
                "cannot be for both"
            )
        in_order = np.array_equal(same.skeleton.points.numbers, record.numbers)
        if (
            self.settings.per_atom
            and not record.is_generated
            and not (in_order and new.skeleton.keeps(same.skeleton))
        ):
            raise InputError(
                f"its atoms are in another order than at {same.where}, which targets per atom rule out"
            )
        return same
