"""Choose the reader for a file or a folder."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from schnetpack_egen.data.readers.atoms import read_database
from schnetpack_egen.data.readers.sdf import read_sdf
from schnetpack_egen.data.readers.smiles import read_smiles
from schnetpack_egen.data.readers.xyz import read_xyz
from schnetpack_egen.data.records import ReadOptions, Records
from schnetpack_egen.errors import InputError

SDF, XYZ = (".sdf", ".sd", ".mol"), (".xyz", ".extxyz")
TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".smi")


def _stem_and_kind(path: Path) -> tuple[str, str]:
    plain = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    return plain.stem, plain.suffix.lower()


def structure_files(path: Path) -> list[Path]:
    """The file itself, or the SDF and XYZ files in a folder and below it, sorted by path."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    files = sorted(
        file
        for file in path.rglob("*")
        if _stem_and_kind(file)[1] in SDF + XYZ
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not files:
        raise InputError(f"{path}: the folder has no SDF or XYZ files")
    return files


@contextmanager
def naming_failures(file: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: not UTF-8 text ({error.reason})") from error
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file}: the compressed file is damaged or cut off ({error})") from error


def read_files(path: Path, options: ReadOptions) -> Records:
    options = replace(options, in_folder=path.is_dir())
    for file in structure_files(path):
        (stem, kind), compressed = _stem_and_kind(file), file.suffix.lower() == ".gz"
        if not file.stat().st_size:
            raise InputError(f"{file}: the file is empty")
        with naming_failures(str(file)):
            if kind in SDF + XYZ:
                with (gzip.open if compressed else open)(file, "rt", encoding="utf-8-sig") as stream:
                    if kind in SDF:
                        yield from read_sdf(stream, str(file), stem, options)
                    else:
                        yield from read_xyz(stream, str(file), stem, options)
            elif kind in TABLES and not compressed:
                yield from read_smiles(file, options)
            elif kind == ".db" and not compressed:
                yield from read_database(file, options)
            else:
                known = ", ".join([*SDF, *XYZ]) + " (also gzipped), " + ", ".join([".db", *TABLES])
                raise InputError(f"{file}: unknown file type; the known ones are {known}")
