"""Hydra's grammar refuses spaces, brackets and '=' in a bare value. Show the quoting that it accepts."""

import json
import re
import shlex
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import OverrideParseException


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except OverrideParseException:
        return False
    return True


def _value(text: str) -> str:
    return text.strip() if _parses(f"key=[{text}]") else json.dumps(text.strip(), ensure_ascii=False)


def _entry(text: str) -> str:
    # A dictionary's key takes no quotes, only backslashes.
    key, _, value = text.rpartition(":")
    return re.sub(r"([][(){}:=, ])", r"\\\1", key.strip().strip("\"'")) + ":" + _value(value)


def quoted(override: str) -> str:
    key, _, value = override.partition("=")
    items = re.split(r",(?![^(]*\))", value[1:-1])
    if value[:1] + value[-1:] == "[]":
        return f"{key}=[{','.join(map(_value, items))}]"
    if value[:1] + value[-1:] == "{}":
        return f"{key}={{{','.join(map(_entry, items))}}}"
    return f"{key}={json.dumps(value, ensure_ascii=False)}"


def explain_quoting(arguments: Sequence[str]) -> None:
    for argument in arguments:
        if (
            re.match(r"[+~]*[\w./@]+=", argument)
            and not _parses(argument)
            and _parses(fixed := quoted(argument))
        ):
            raise SystemExit(f"Hydra's grammar does not allow {argument}\nWrite it as: {shlex.quote(fixed)}")
