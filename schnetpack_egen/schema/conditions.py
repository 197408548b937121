"""What a model is told beside the structure: charge, multiplicity and the conditions of a measurement."""

from collections.abc import Sequence
from dataclasses import dataclass

from schnetpack_egen.errors import InputError

CHARGE, MULTIPLICITY = "charge", "multiplicity"


@dataclass(frozen=True)
class Condition:
    """One input, as training saw it.

    Attributes:
        seen: the values in the training split. For a continuous input, the lowest and the highest.
        categories: of an input given in words, in the order of their codes.
        used: whether the network is given it. One that never varied is only checked.
    """

    name: str
    seen: Sequence[float]
    used: bool
    categories: Sequence[str] = ()
    mean: float = 0.0
    spread: float = 1.0

    @property
    def is_electronic(self) -> bool:
        return self.name in (CHARGE, MULTIPLICITY)

    @property
    def levels(self) -> Sequence[float]:
        """The values that have a feature of their own."""
        return self.seen if self.used and (self.is_electronic or self.categories) else ()

    @property
    def is_numeric(self) -> bool:
        """Whether the value itself is a feature."""
        return self.used and not self.categories

    def text(self, value: float) -> str:
        return self.categories[int(value)] if self.categories else f"{value:g}"

    def features(self) -> list[str]:
        return [f"{self.name}={self.text(level)}" for level in self.levels] + [self.name] * self.is_numeric

    def check(self, value: float) -> str | None:
        """Raises for a value that the model cannot answer for, and returns a warning for a doubtful one."""
        if not (self.is_electronic or self.categories):
            low, high = self.seen[0], self.seen[-1]
            if low <= value <= high:
                return None
            return f"{self.name} {value:g} is outside the range of training, {low:g} to {high:g}"
        if value in self.seen:
            return None
        had = ", ".join(map(self.text, self.seen))
        message = f"{self.name} {self.text(value)} was absent from training, which had {had}"
        # Singlet or doublet follows from the atoms and the charge, so the network is not blind to it.
        if self.name == MULTIPLICITY and not self.used and max(value, *self.seen) <= 2:
            return message
        raise InputError(message)
