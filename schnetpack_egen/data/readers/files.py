"""Choose the reader for a file or a folder."""

import gzip
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from schnetpack_egen.data.readers.atoms import read_database
from schnetpack_egen.data.readers.mol2 import read_mol2
from schnetpack_egen.data.readers.sdf import read_sdf
from schnetpack_egen.data.readers.smiles import read_smi, read_smiles
from schnetpack_egen.data.readers.xyz import read_xyz
from schnetpack_egen.data.records import ReadOptions, Records
from schnetpack_egen.data.text import naming_failures
from schnetpack_egen.errors import InputError

STRUCTURES: dict[str, Callable[..., Records]] = dict.fromkeys((".sdf", ".sd", ".mol"), read_sdf) | {
    ".mol2": read_mol2
}
STRUCTURES |= dict.fromkeys((".xyz", ".extxyz"), read_xyz)
STREAMS: dict[str, Callable[..., Records]] = STRUCTURES | {".smi": read_smi}
TABLES = (".csv", ".tsv", ".txt")
# Programs that give their output the same name in every job
JOB_OUTPUTS = ("xtbopt", "xtbtopo", "crest_best", "crest_conformers", "crest_rotamers", "crest_ensemble")


def _stem_and_kind(path: Path) -> tuple[str, str]:
    plain = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    return plain.stem, plain.suffix.lower()


def is_table(path: Path) -> bool:
    return path.is_file() and _stem_and_kind(path)[1] in (*TABLES, ".xlsx", ".smi")


def structure_files(path: Path) -> list[Path]:
    """The file itself, or the SDF, MOL2 and XYZ files in a folder and below it, sorted by path."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    files = sorted(
        file
        for file in path.rglob("*")
        if _stem_and_kind(file)[1] in STRUCTURES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not files:
        raise InputError(f"{path}: the folder has no SDF, MOL2 or XYZ files")
    return files


def read_files(path: Path, options: ReadOptions) -> Records:
    options, files = replace(options, in_folder=path.is_dir()), structure_files(path)
    all_alike = len({file.name for file in files}) == 1 < len(files)
    for file in files:
        (stem, kind), compressed = _stem_and_kind(file), file.suffix.lower() == ".gz"
        if options.in_folder and file.parent != path and (all_alike or stem in JOB_OUTPUTS):
            stem = file.parent.relative_to(path).as_posix()  # a folder for each job
        if not file.stat().st_size:
            raise InputError(f"{file}: the file is empty")
        if kind in STREAMS:
            with naming_failures(str(file)), (gzip.open if compressed else open)(file, "rb") as stream:
                yield from STREAMS[kind](stream, str(file), stem, options)
        elif kind in TABLES or (kind == ".xlsx" and not compressed):
            yield from read_smiles(file, options)
        elif kind == ".db" and not compressed:
            yield from read_database(file, options)
        else:
            known = ", ".join([*STREAMS, *TABLES])
            raise InputError(
                f"{file}: unknown file type; the known ones are {known} (also gzipped), .xlsx, .db"
            )
