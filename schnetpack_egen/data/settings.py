"""Everything that decides what is read from a source. Its values are part of the cache's key."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ase import Atoms

from schnetpack_egen.data.download import sha256
from schnetpack_egen.data.readers.atoms import read_atoms
from schnetpack_egen.data.readers.files import read_files, structure_files
from schnetpack_egen.data.readers.marcel import open_marcel
from schnetpack_egen.data.records import ReadOptions, Source
from schnetpack_egen.data.tables import by_id, read_table

type Structures = str | os.PathLike[str] | Atoms | Sequence[Atoms]


@dataclass(frozen=True)
class ForceKeys:
    """Where a file keeps energies, forces and stress. A unit left out is the file's, or else eV and Å."""

    energy_key: str = "energy"
    forces_key: str = "forces"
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

    @property
    def read_options(self) -> ReadOptions:
        columns = tuple(filter(None, (*self.targets, self.split_key)))
        return ReadOptions(
            self.id_key,
            self.chemistry,
            self.scaffolds,
            self.n_conformers,
            self.conformer_seed,
            columns,
            self.usual_id_key,
        )

    def open(self, structures: Structures, labels: Path | None = None) -> Source:
        options = self.read_options
        if isinstance(structures, str | os.PathLike):
            path = Path(structures).expanduser()
            if self.dataset or path.suffix.lower() == ".zip":
                source = open_marcel(path, options, self.dataset)
            else:
                source = Source(str(path), read_files(path, options))
        else:
            listed = [structures] if isinstance(structures, Atoms) else structures
            source = Source("the list of structures", read_atoms(listed, options))
        if labels is not None:
            source.table = by_id(read_table(labels, options.columns, self.label_id_key), self.label_id_key)
            source.is_benchmark = False
        return source


def content_key(path: Path | None) -> list[tuple[str, str]]:
    """Names and checksums of the files behind `path`. Names count, since ids can come from them."""
    if path is None:
        return []
    return [
        (file.relative_to(path).as_posix() if path.is_dir() else file.name, sha256(file))
        for file in structure_files(path)
    ]
