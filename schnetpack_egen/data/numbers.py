"""Labels as numbers: blank is missing, and anything doubtful is an error."""

import math
import re
from typing import Any

import numpy as np

from schnetpack_egen.errors import InputError

BLANKS = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-"}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(([ed]|\*\^)[+-]?\d+)?")
# 1,234 is either a little over one or a little over a thousand.
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
BOUND = re.compile(r"[<>≤≥]=?\s*[+-]?[\d.]")
SEVERAL = "is not a single number; globals.kinds declares targets per atom and dipole vectors"
TRUTH_VALUES = {"T": 1.0, "True": 1.0, "true": 1.0, "F": 0.0, "False": 0.0, "false": 0.0}


def is_number(word: str) -> bool:
    return bool(NUMBER.fullmatch(word.lower().replace("−", "-")))


def parse_number(value: Any, name: str) -> float:
    """`value` as a float, NaN if it is blank. `name` is for the message."""
    if value is None:
        return math.nan
    if isinstance(value, str):
        text = value.strip().lower().replace("−", "-")
        if text in BLANKS or value in TRUTH_VALUES:
            return TRUTH_VALUES.get(value, math.nan)
        if len(parts := text.split()) > 2 and all(map(NUMBER.fullmatch, parts)):
            raise InputError(f"{name} {SEVERAL}")
        if not NUMBER.fullmatch(text):
            advice = (
                " but a bound. Leave the cell blank to train without it, write the bound alone to take it for the "
                "value, or learn 'beyond the bound' as a class (globals.kinds)"
            )
            raise InputError(
                f"{name} is {value!r}, which is not a number{advice if BOUND.match(text) else ''}"
            )
        if GROUPED.fullmatch(text):
            raise InputError(f"{name} is {value!r}: the comma could mark decimals or thousands; use a point")
        number = float(text.replace(",", ".").replace("d", "e").replace("*^", "e"))
    else:
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise InputError(f"{name} {SEVERAL}")
        number = float(array.item())
    if math.isinf(number):
        raise InputError(f"{name} is infinite")
    return number


def parse_numbers(value: Any, name: str) -> np.ndarray:
    """An array or a list in text, flattened. Commas part the numbers unless something else does."""
    if isinstance(value, str):
        text = re.sub(r"[][(){}]|^_JSON", " ", value).strip()
        is_parted = re.search(r"[\s;]", text) or text.count(",") == 1
        value = re.split(r",?[\s;]+" if is_parted else ",", text)
    array = np.asarray(value).ravel()
    if array.dtype.kind in "biuf" and not np.isinf(array).any():
        return array.astype(float)
    return np.array([parse_number(item, name) for item in array.tolist()])
