"""A structure's charge and multiplicity, and the conditions of its measurement."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from schnetpack_egen.data.categories import Categories, as_word
from schnetpack_egen.data.numbers import is_number, parse_number
from schnetpack_egen.data.records import Record, find_key, lookup
from schnetpack_egen.errors import InputError
from schnetpack_egen.schema import fields
from schnetpack_egen.schema.card import ModelCard
from schnetpack_egen.schema.conditions import CHARGE, MULTIPLICITY, Condition

ALIASES = {CHARGE: (CHARGE, "total_charge"), MULTIPLICITY: (MULTIPLICITY, "spin_multiplicity", "mult")}
LARGEST = 1000


@dataclass(frozen=True)
class State:
    charge: int
    multiplicity: int
    states_multiplicity: bool  # or else it is the lowest that the electrons allow
    inputs: tuple[float, ...]  # numbers, or codes of categories

    def arrays(self) -> dict[str, np.ndarray]:
        """As the fields of a batch of one structure."""
        values = {
            fields.charge: self.charge,
            fields.multiplicity: self.multiplicity,
            fields.inputs: self.inputs,
        }
        return {key: np.array([value]) for key, value in values.items() if value != ()}

    def check(self, conditions: Sequence[Condition]) -> list[str]:
        """Raises if a model with these conditions cannot answer, and returns what it should warn of."""
        known, warnings = {condition.name: condition for condition in conditions}, []
        inputs = [condition for condition in conditions if not condition.is_electronic]
        for name, value, is_usual in (
            (CHARGE, self.charge, self.charge == 0),
            (MULTIPLICITY, self.multiplicity, self.multiplicity <= 2),
        ):
            if name not in known and not is_usual:
                warnings.append(f"its {name} is {value}, which this model ignores, as its training did")
            elif name in known:
                warning = known[name].check(value)
                warnings += [warning] if warning and self.states_multiplicity else []
        checked = (condition.check(value) for condition, value in zip(inputs, self.inputs, strict=True))
        return [*warnings, *filter(None, checked)]


class StateReader:
    """Reads tags first, and else the formal charges and radicals that a record's bonds gave.

    Args:
        charge_key, multiplicity_key: None for a model that ignores it. A bad value is then no error.
        categories: the words of each input, empty for a number, if a model has settled them.
        targets: labels, which must not be taken for a charge.
    """

    def __init__(
        self,
        charge_key: str | None,
        multiplicity_key: str | None,
        inputs: Sequence[str] = (),
        categories: Mapping[str, Sequence[str]] | None = None,
        targets: Sequence[str] = (),
    ) -> None:
        self.keys, self.inputs = {CHARGE: charge_key, MULTIPLICITY: multiplicity_key}, inputs
        self.targets = targets
        settled = {name: words for name, words in (categories or {}).items() if name in inputs}
        self.categories = {name: Categories(name, words) for name, words in settled.items() if words}
        self.numeric = {name for name, words in settled.items() if not words}

    @classmethod
    def for_model(cls, card: ModelCard) -> "StateReader":
        categories = {condition.name: condition.categories for condition in card.inputs}
        return cls(card.charge_key, card.multiplicity_key, list(categories), categories, card.names)

    def read(self, record: Record, tags: dict[str, Any]) -> State:
        charge, multiplicity = (self._whole_number(name, tags) for name in (CHARGE, MULTIPLICITY))
        if charge is None:
            total = float(np.sum(tags.get("initial_charges", 0.0)))  # where ASE's own calculators look
            charge = (
                round(total) if record.charge is None and abs(total - round(total)) < 0.01 else record.charge
            )
        charge, multiplicity = charge or 0, multiplicity or record.multiplicity
        electrons = int(record.numbers.sum()) + record.implicit_hydrogens - charge
        lowest = 1 if record.pbc.any() else 1 + electrons % 2
        inputs = tuple(self._input(name, tags) for name in self.inputs)
        return State(charge, multiplicity or lowest, multiplicity is not None, inputs)

    def _whole_number(self, name: str, tags: dict[str, Any]) -> int | None:
        setting = self.keys[name]
        keys = [setting or name, *ALIASES[name]]
        key = next((key for key in keys if find_key(key, tags) and not find_key(key, self.targets)), None)
        if key is None:
            return None
        try:
            value = parse_number(lookup(tags, key), key)
            if math.isnan(value):
                return None
            if (
                abs(value - round(value)) > 0.01
                or not (1 if name == MULTIPLICITY else -LARGEST) <= value <= LARGEST
            ):
                raise InputError(f"{key} is {value:g}, which cannot be a total {name}")
            return round(value)
        except InputError as error:
            if setting is None:
                return None
            raise InputError(f"{error}; data.{name}_key names another tag, or null for none") from error

    def _input(self, name: str, tags: dict[str, Any]) -> float:
        word = as_word(lookup(tags, name), name)
        if word is None:
            raise InputError(
                f"the input {name!r} is blank or missing; the names here are {', '.join(tags) or 'none'}"
            )
        if name not in self.categories and (name in self.numeric or is_number(word)):
            self.numeric.add(name)
            if math.isnan(value := parse_number(word, f"the input {name}")):
                raise InputError(f"the input {name} is {word!r}, which is not a number")
            return value
        return self.categories.setdefault(name, Categories(name)).code(word)
