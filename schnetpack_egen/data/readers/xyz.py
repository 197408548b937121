"""XYZ and extended XYZ. Frames are cut here, so that ASE's errors can name one, and parsed by ASE."""

import io
import re
from itertools import chain, islice
from typing import Any, TextIO

from ase.io.extxyz import key_val_str_to_dict, read_extxyz

from schnetpack_egen.data.readers.atoms import NAME_KEYS, from_atoms
from schnetpack_egen.data.records import BadRecord, ReadOptions, Record, Records, attempt
from schnetpack_egen.errors import InputError

ENTRY = re.compile(r'(?:^|\s)([^\s="]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|(\S+))')
GEOMETRY_KEYS = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc"}


def read_xyz(stream: TextIO, file: str, stem: str, options: ReadOptions) -> Records:
    """Without a `name`, frames take the file's name in a folder or alone, and their comment otherwise."""
    lines = iter(stream)
    count, number = next(filter(str.strip, lines), None), 0
    while count is not None:
        number += 1
        where = f"{file}, frame {number}"
        if not count.strip().isdecimal():
            raise InputError(f"{where}: expected the number of atoms, found {count.strip()[:60]!r}")
        frame = list(islice(lines, int(count) + 1))
        if len(frame) <= int(count) or _is_cut_off(frame):
            yield BadRecord(where, f"the file ends inside this frame of {int(count)} atoms")
            return
        text, comment = "".join(chain([count], frame)), frame[0].strip()
        count = next(filter(str.strip, lines), None)
        if options.in_folder or (number == 1 and count is None):
            unnamed = stem
        else:
            unnamed = comment if comment and not ENTRY.search(comment) else str(number)
        yield attempt(where, None, _read_frame, text, where, stem, unnamed, options)


def _is_cut_off(frame: list[str]) -> bool:
    """Whether the file stops within its last number, which then has fewer decimals than all above it."""
    if frame[-1].endswith("\n") or len(frame) < 3:
        return False
    *others, last = (len(line.rstrip().rpartition(" ")[2].partition(".")[2]) for line in frame[1:])
    return len(set(others)) == 1 and others[0] >= 4 and last < others[0]


def _read_frame(text: str, where: str, stem: str, unnamed: str, options: ReadOptions) -> Record:
    text_keys = {key.casefold() for key in (*NAME_KEYS, options.id_key, options.usual_id_key) if key}

    def parse_comment(comment: str) -> dict[str, Any]:
        entries = {
            key: re.sub(r"\\(.)", r"\1", quoted) or bare for key, quoted, bare in ENTRY.findall(comment)
        }
        if not entries:
            return {}
        usual = re.sub(
            r"(?i)(?<!\S)(lattice|properties|pbc)(?=\s*=)", lambda m: GEOMETRY_KEYS[m[1].lower()], comment
        )
        # ASE would read the id 007 as 7, and the label 1,5 as two numbers.
        return key_val_str_to_dict(usual) | {
            key: value
            for key, value in entries.items()
            if key.casefold() in text_keys or re.fullmatch(r"[+-]?\d+,\d+", value)
        }

    try:
        atoms = next(read_extxyz(io.StringIO(text), 0, properties_parser=parse_comment))
    except KeyError as error:
        raise InputError(f"unknown element {error}") from error
    except (ValueError, OSError, IndexError, TypeError) as error:
        raise InputError(f"not a valid XYZ frame ({error})") from error
    return from_atoms(atoms, where, stem, unnamed, options)
