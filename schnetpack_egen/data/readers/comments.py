"""The comment line of an XYZ frame: key=value pairs, or what CREST, xtb and QM9 write there."""

import re
from dataclasses import dataclass, field

from ase import units

from schnetpack_egen.errors import InputError
from schnetpack_egen.units import ROOM_KT

# ASE's parser takes the apostrophe of 2'-form for a quote, a bare word for True and the id 007 for 7.
PAIR = re.compile(
    r"""(?:^|(?<=[\s,;]))(?:"(?P<spaced_key>[^"=]+)"|(?P<key>[^\s=",;]+))\s*=(?:\s+(?![^\s="']+=))?
    (?:"(?P<quoted>(?:[^"\\]|\\.)*)" | '(?P<single>.*?)'(?=[\s,;]|$) | (?P<list>[\[{][-+\d\s.,eE\[\]]*[\]}])(?!\S)
       | (?P<bare>\S*?)(?=[,;]?(?:\s|$)|[,;][A-Za-z_]\w+=))""",
    re.VERBOSE,
)
HARTREES = re.compile(r"(?:energy:\s*)?(-\d+\.\d{5,})(?:\s+(?:gnorm:|xtb:|!|[\d.]+(?:\s|$)).*)?")
QM9_UNITS = {"A": "GHz", "B": "GHz", "C": "GHz", "mu": "D", "alpha": "Bohr^3"}
QM9_UNITS |= dict.fromkeys(("homo", "lumo", "gap"), "Hartree") | {"r2": "Bohr^2"}
QM9_UNITS |= dict.fromkeys(("zpve", "U0", "U", "H", "G"), "Hartree") | {"Cv": "cal/mol/K"}


@dataclass
class Comment:
    tags: dict[str, str] = field(default_factory=dict)  # as text
    title: str = ""  # the whole line, if it holds nothing that is understood
    units: dict[str, str] = field(default_factory=dict)
    log_weight: float | None = None  # set for the output of CREST and xtb
    is_qm9: bool = False


def parse_comment(line: str) -> Comment:
    words = line.split()
    if words[:1] == ["gdb"] and len(words) == 2 + len(QM9_UNITS):
        tags = dict(zip(QM9_UNITS, words[2:], strict=True)) | {"name": f"gdb_{words[1]}"}
        return Comment(tags, units=QM9_UNITS, is_qm9=True)
    if energy := HARTREES.fullmatch(line.strip()):
        weight = -float(energy[1]) * units.Hartree / ROOM_KT
        return Comment({"energy": energy[1]}, units={"energy": "Hartree"}, log_weight=weight)
    tags = {}
    for pair in PAIR.finditer(line.strip()):
        key = pair["key"] or pair["spaced_key"]
        value = (
            re.sub(r"\\(.)", r"\1", pair["quoted"] or "")
            or pair["single"]
            or pair["list"]
            or pair["bare"]
            or ""
        )
        if tags.setdefault(key, value) != value:
            raise InputError(f"{key} appears twice in the comment, with different values")
    return Comment(tags, "" if tags else line.strip())
