"""The archives of the MARCEL benchmark. Nothing is extracted, and no code in them can run."""

import io
import math
import pickle
import re
import zipfile
from dataclasses import replace
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Any, NoReturn

from schnetpack_egen.data.numbers import parse_number
from schnetpack_egen.data.readers.molecules import records_of
from schnetpack_egen.data.readers.sdf import parse_mol_block, read_sdf
from schnetpack_egen.data.records import ReadOptions, Record, Records, Row, Source, attempt, lookup
from schnetpack_egen.data.tables import by_id, parse_table
from schnetpack_egen.data.text import naming_failures, text_blocks
from schnetpack_egen.errors import InputError
from schnetpack_egen.units import ROOM_KT

MEMBERS = {
    "kraken": ("Kraken.pickle",),
    "drugs": ("Drugs.sdf", "Drugs.csv"),
    "bde": ("BDE.txt", "ligands.sdf", "substrates.sdf"),
}
STERIMOL = ("sterimol_B5", "sterimol_L", "sterimol_burB5", "sterimol_burL")
DRUGS_TARGETS = ("ip", "ea", "chi", "energy")
MAX_BYTES_IN_MEMORY = 2**30
MAX_MEMBER_BYTES = 2**35


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names the global {module}.{name}, and only plain data is loaded")


class _Archive:
    """Members by file name, in any folder of the archive and any letter case."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such archive")
        self.path = path
        self.members: dict[str, zipfile.ZipInfo] = {}
        with naming_failures(str(path)), zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                place = PureWindowsPath(member.filename)  # knows both separators, and drives
                if place.anchor or ".." in place.parts:
                    raise InputError(
                        f"{path}: the member {member.filename!r} points outside the archive's folder"
                    )
                if member.file_size > MAX_MEMBER_BYTES:
                    raise InputError(f"{path}: {member.filename} is larger than the limit of 32 GiB")
                self.members[place.name.lower()] = member

    def has(self, dataset: str) -> bool:
        return all(name.lower() in self.members for name in MEMBERS[dataset])

    def read(self, name: str) -> bytes:
        if self.members[name.lower()].file_size > MAX_BYTES_IN_MEMORY:
            raise InputError(f"{self.path}: {name} is larger than the limit of 1 GiB")
        with naming_failures(str(self.path)), zipfile.ZipFile(self.path) as archive:
            return archive.read(self.members[name.lower()])

    def text(self, name: str) -> str:
        return "".join(text_blocks(io.BytesIO(self.read(name))))

    def read_sdf(self, name: str, options: ReadOptions) -> Records:
        with (
            naming_failures(f"{self.path}/{name}"),
            zipfile.ZipFile(self.path) as archive,
            archive.open(self.members[name.lower()]) as stream,
        ):
            yield from read_sdf(stream, f"{self.path}/{name}", name, options)


def open_marcel(path: Path, options: ReadOptions, expected: str | None = None) -> Source:
    archive = _Archive(path)
    candidates = [expected] if expected else list(MEMBERS)
    dataset = next(filter(archive.has, candidates), None)
    if dataset is None:
        needed = " or ".join(f"{name} ({', '.join(MEMBERS[name])})" for name in candidates)
        raise InputError(f"{path}: not MARCEL's archive of {needed}")
    return {"kraken": _kraken, "drugs": _drugs, "bde": _bde}[dataset](archive, options)


def _kraken(archive: _Archive, options: ReadOptions) -> Source:
    file = f"{archive.path}/Kraken.pickle"
    content = archive.read("Kraken.pickle")
    try:
        ligands = _PlainDataUnpickler(io.BytesIO(content)).load()
        table = {
            str(name): [Row(f"{file}, ligand {name}", dict(entry[1]))] for name, entry in ligands.items()
        }
        conformers = [
            (f"{file}, conformer {key}", str(name), str(block), float(weight), dict(labels))
            for name, entry in ligands.items()
            for key, (block, weight, labels) in entry[2].items()
        ]
    except (pickle.UnpicklingError, EOFError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{file}: refused, since it is not Kraken's layout of plain data: {error}"
        ) from error

    def read(where: str, name: str, block: str, weight: float, labels: dict[str, Any]) -> list[Record]:
        if not weight >= 0:
            raise InputError(f"the Boltzmann weight is {weight}")
        mol, dimension = parse_mol_block(block)
        records = records_of(mol, where, name, labels, options, dimension)
        return [replace(record, log_weight=math.log(max(weight, 1e-300))) for record in records]

    records = chain.from_iterable(attempt(entry[0], entry[1], read, *entry) for entry in conformers)
    return Source(str(archive.path), records, table, is_benchmark=True, units=dict.fromkeys(STERIMOL, "Ang"))


def _drugs(archive: _Archive, options: ReadOptions) -> Source:
    def weigh(record: Record) -> list[Record]:
        energy = parse_number(lookup(record.tags, "energy"), "energy")
        if math.isnan(energy):
            raise InputError("no energy tag, which the conformer's weight needs")
        record.log_weight = -energy / ROOM_KT
        return [record]

    rows = parse_table(archive.text("Drugs.csv"), f"{archive.path}/Drugs.csv", DRUGS_TARGETS, "name")
    records = chain.from_iterable(
        attempt(record.where, record.name, weigh, record) if isinstance(record, Record) else [record]
        for record in archive.read_sdf("Drugs.sdf", options)
    )
    units = dict.fromkeys(DRUGS_TARGETS, "eV")
    return Source(str(archive.path), records, by_id(rows, "name"), is_benchmark=True, units=units)


def _bde(archive: _Archive, options: ReadOptions) -> Source:
    def records() -> Records:
        for part, member in enumerate(("ligands.sdf", "substrates.sdf")):
            for record in archive.read_sdf(member, replace(options, id_key="Name")):
                if isinstance(record, Record):
                    record.part = part
                yield record

    # Two columns, whatever spaces or tabs part them and the words of the second title
    text = re.sub(
        r"(?i)Binding\s*Energy\s*\(\s*kcal\s*/\s*mol\s*\)", "binding_energy", archive.text("BDE.txt")
    )
    rows = parse_table(text.replace("\t", " "), f"{archive.path}/BDE.txt", ["binding_energy"], "Name")
    units = {"binding_energy": "kcal/mol"}
    return Source(
        str(archive.path), records(), by_id(rows, "Name"), n_parts=2, is_benchmark=True, units=units
    )
