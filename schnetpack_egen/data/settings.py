"""Everything that decides what is read from a source. Its values are part of the cache's key."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from ase import Atoms
from pandas import DataFrame
from rdkit.Chem import Mol

from schnetpack_egen.data.atom_tables import gather_atoms
from schnetpack_egen.data.download import sha256
from schnetpack_egen.data.readers.atoms import read_atoms
from schnetpack_egen.data.readers.files import is_table, read_files, structure_files
from schnetpack_egen.data.readers.marcel import open_marcel
from schnetpack_egen.data.readers.objects import as_frame, as_sequence, read_frame
from schnetpack_egen.data.records import ReadOptions, Row, Source, first_key
from schnetpack_egen.data.tables import by_id, read_table
from schnetpack_egen.errors import InputError
from schnetpack_egen.schema.conditions import CHARGE, MULTIPLICITY

type Structures = str | os.PathLike[str] | Atoms | Mol | Iterable[Atoms | Mol | str] | DataFrame


@dataclass(frozen=True)
class ForceKeys:
    """Where a file keeps energies, forces and stress. A unit left out is the file's, or else eV and Å."""

    energy_key: str = "energy"
    forces_key: str | None = "forces"
    stress_key: str | None = "stress"
    energy_unit: str | None = None
    length_unit: str | None = None
    forces_unit: str | None = None
    stress_unit: str | None = None


@dataclass(frozen=True)
class DataSettings:
    targets: tuple[str, ...] = ()
    force_keys: ForceKeys | None = None  # set for energies and forces, in place of plain targets
    dataset: str | None = None  # the MARCEL set that the source must be
    group_by_name: bool = True
    id_key: str | None = None
    label_id_key: str | None = None
    weight_key: str | None = None
    usual_id_key: str | None = None  # these two apply only where a record has the tag
    usual_weight_key: str | None = None
    split_key: str | None = None
    scaffolds: bool = False
    chemistry: bool = False
    strip_hydrogens: bool = False
    n_conformers: int = 1
    conformer_seed: int = 0
    skip_bad: bool = False
    units: dict[str, str] = field(default_factory=dict)
    # Since layout 2
    forms: dict[str, str] = field(
        default_factory=dict
    )  # the `LabelForm` of each target that is no plain number
    inputs: tuple[str, ...] = ()
    categories: dict[str, list[str]] = field(
        default_factory=dict
    )  # of targets and inputs, as a model has them
    per_atom: bool = False  # the order of the atoms matters
    charge_key: str | None = CHARGE
    multiplicity_key: str | None = MULTIPLICITY
    smiles_key: str | None = None
    atom_key: str | None = None
    first_atom: int | None = None
    fold_key: str | None = None  # applies only where a record has the tag
    compounds: bool = True  # find out which molecules are one compound, which only a split needs
    check_hydrogens: bool = True
    config_tags: bool = False  # see `force_labels`

    def __post_init__(self) -> None:
        if self.per_atom and self.strip_hydrogens:
            raise InputError(
                "targets per atom count every atom of the file, so data.strip_hydrogens must be false"
            )
        if self.first_atom not in (None, 0, 1):
            raise InputError(f"data.first_atom must be 0 or 1, got {self.first_atom!r}")
        if twice := {name.casefold() for name in self.inputs} & {
            *map(str.casefold, self.targets),
            CHARGE,
            MULTIPLICITY,
        }:
            raise InputError(
                f"globals.inputs names {min(twice)}, which is a target or is read without being named"
            )

    def hashed(self, layout: int) -> dict[str, Any]:
        """What the folders and checkpoints of a layout take their hash from. A later setting counts once it is set."""
        if layout == 1:
            return dict(takewhile(lambda item: item[0] != "forms", asdict(self).items()))
        return {key: value for key, value in asdict(self).items() if key != "config_tags" or value}

    @property
    def read_options(self) -> ReadOptions:
        columns = tuple(filter(None, (*self.targets, *self.inputs, self.split_key)))
        return ReadOptions(
            self.id_key,
            self.chemistry,
            self.scaffolds,
            self.n_conformers,
            self.conformer_seed,
            columns,
            self.usual_id_key,
            smiles_key=self.smiles_key,
            per_atom=self.per_atom,
        )

    def open(self, structures: Structures, labels: Path | None = None) -> Source:
        options = self.read_options
        if isinstance(structures, str | os.PathLike):
            path = Path(structures).expanduser()
            if self.dataset or path.suffix.lower() == ".zip":
                source = open_marcel(path, options, self.dataset)
            else:
                source = Source(str(path), read_files(path, options), has_rows=is_table(path))
        elif (frame := as_frame(listed := as_sequence(structures))) is None:
            source = Source("the list of structures", read_atoms(listed, options))
        else:
            source = Source("the table", read_frame(frame, options), has_rows=True, index=frame.index)
        if labels is not None:
            source.table, source.is_benchmark = self._table(labels), False
        return source

    def _table(self, path: Path) -> dict[str, list[Row]]:
        rows = read_table(path, self.read_options.columns, self.label_id_key)
        per_atom = [name for name, form in self.forms.items() if form == "per_atom"]
        has_atoms, has_inputs = (
            first_key(names, rows[0].tags) is not None for names in (per_atom, self.inputs)
        )
        table = by_id(rows, self.label_id_key, may_repeat=has_atoms or has_inputs)
        shared = [name for name in self.read_options.columns if name not in per_atom]
        return (
            gather_atoms(table, self.inputs, shared, self.atom_key, self.first_atom) if has_atoms else table
        )


def content_key(path: Path | None) -> list[tuple[str, str]]:
    """Names and checksums of the files behind `path`. Names count, since ids can come from them."""
    if path is None:
        return []
    return [
        (file.relative_to(path).as_posix() if path.is_dir() else file.name, sha256(file))
        for file in structure_files(path)
    ]
