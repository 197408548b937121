"""Labels and inputs that are words, as the codes that arrays hold."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from schnetpack_egen.data.numbers import BLANKS, NUMBER, is_number
from schnetpack_egen.errors import InputError

MAX_CATEGORIES = 1000
# Sorted first, so that the probability of a pair of classes is that of the other one
NEGATIVES = (
    "false",
    "f",
    "no",
    "n",
    "negative",
    "neg",
    "inactive",
    "insoluble",
    "unstable",
    "absent",
    "fail",
)


def as_word(value: Any, name: str) -> str | None:
    """None for a blank. `1.0` and `1` are the same word, and `none` can be a solvent."""
    if value is not None and np.size(value) != 1:
        raise InputError(f"{name} is not a single value")
    text = "" if value is None else str(np.asarray(value).item()).strip()
    if text.lower() in BLANKS - {"none"}:
        return None
    whole, _, decimals = text.partition(".")
    if NUMBER.fullmatch(text) and not decimals.strip("0"):
        return whole if whole.strip("+-") else "0"
    return text


class Categories:
    """Gives words codes as they come, whatever their letter case. `known` words are a model's, and final."""

    def __init__(self, name: str, known: Sequence[str] | None = None) -> None:
        self.name, self.is_final, self.words = name, known is not None, list(known or ())
        self._codes = {word.casefold(): code for code, word in enumerate(self.words)}

    def code(self, word: str | None, where: str = "") -> float:
        if word is None:
            return math.nan
        if word.casefold() not in self._codes:
            found = f"{self.name}{where} is {word!r}"
            if self.is_final:
                raise InputError(f"{found}, which was absent from training; that had {', '.join(self.words)}")
            if self.words and is_number(word) != is_number(self.words[0]):
                raise InputError(f"{found}, but {self.words[0]!r} elsewhere; use either numbers or words")
            if is_number(word) and not word.lstrip("+-").isdecimal():
                raise InputError(f"{found}, but a class is a word or a whole number")
            if len(self.words) == MAX_CATEGORIES:
                raise InputError(f"{found}, which is one more than the limit of {MAX_CATEGORIES} categories")
            self._codes[word.casefold()] = len(self.words)
            self.words.append(word)
        return self._codes[word.casefold()]

    def in_order(self) -> list[str]:
        """The words in an order that does not depend on the order of the file."""

        def rank(word: str) -> tuple[float, str]:
            is_negative = word.lower() in NEGATIVES or word.lower().startswith(("non", "not "))
            return (
                int(word) if word.lstrip("+-").isdecimal() else -(is_negative and len(self.words) == 2)
            ), word.casefold()

        return self.words if self.is_final else sorted(self.words, key=rank)
