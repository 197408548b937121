"""Labels as numbers: blank is missing, and anything doubtful is an error."""

import math
import re
from typing import Any

import numpy as np

from schnetpack_egen.errors import InputError

BLANKS = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-"}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?")
# 1,234 is either a little over one or a little over a thousand.
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def parse_number(value: Any, name: str) -> float:
    """`value` as a float, NaN if it is blank. `name` is for the message."""
    if value is None:
        return math.nan
    if isinstance(value, str):
        text = value.strip().lower().replace("−", "-")
        if text in BLANKS:
            return math.nan
        if not NUMBER.fullmatch(text):
            raise InputError(f"{name} is {value!r}, which is not a number")
        if GROUPED.fullmatch(text):
            raise InputError(f"{name} is {value!r}: the comma could mark decimals or thousands; use a point")
        number = float(text.replace(",", ".").replace("d", "e"))
    else:
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise InputError(f"{name} is not a single number")
        number = float(array.item())
    if math.isinf(number):
        raise InputError(f"{name} is infinite")
    return number
