"""What a saved model says about itself, and the upgrade from each earlier format."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar

from schnetpack_egen.schema.conditions import CHARGE, MULTIPLICITY, Condition
from schnetpack_egen.schema.targets import Target

# Raise this when the card, a module's arguments or its weights change meaning, and add an upgrade below.
FORMAT = 4


@dataclass(frozen=True)
class ModelCard:
    """The fields from `elements` on are filled in by training."""

    kind: str  # of experiment: property or forcefield
    targets: Sequence[Target]
    graph: dict[str, Any]
    representation: str
    protocol: str = "single"
    chiral: bool = False
    elements: Sequence[int] = ()
    conditions: Sequence[Condition] = ()
    rdkit_features: bool = False
    strip_hydrogens: bool = False
    check_hydrogens: bool = True
    group_by_name: bool = True
    max_conformers: int = 20
    n_conformers: int = 1
    conformer_seed: int = 0
    id_key: str | None = None
    weight_key: str | None = None
    charge_key: str | None = CHARGE
    multiplicity_key: str | None = MULTIPLICITY
    has_weights: bool = False
    force_keys: dict[str, Any] | None = None
    started_from: str | None = None

    # The data settings of training that prediction reads its input with
    READING: ClassVar = (
        "strip_hydrogens",
        "group_by_name",
        "n_conformers",
        "conformer_seed",
        "id_key",
        "weight_key",
        "charge_key",
        "multiplicity_key",
    )

    @property
    def names(self) -> list[str]:
        return [target.name for target in self.targets]

    @property
    def inputs(self) -> list[Condition]:
        """The conditions named in `globals.inputs`."""
        return [condition for condition in self.conditions if not condition.is_electronic]

    def description(self) -> dict[str, Any]:
        """As plain data. `targets`, `extensive` and `units` are by name, and `details` has the rest."""
        return asdict(self) | {
            "format": FORMAT,
            "targets": self.names,
            "extensive": [target.name for target in self.targets if target.kind in ("extensive", "energy")],
            "units": {target.name: target.unit for target in self.targets},
            "details": {
                target.name: {k: v for k, v in asdict(target).items() if k not in ("name", "unit")}
                for target in self.targets
            },
        }

    @classmethod
    def from_description(cls, facts: dict[str, Any]) -> "ModelCard":
        known = {field.name: facts[field.name] for field in fields(cls) if field.name in facts}
        known["targets"] = [
            Target(name, unit=facts["units"].get(name, ""), **facts["details"][name])
            for name in facts["targets"]
        ]
        known["conditions"] = [Condition(**condition) for condition in facts.get("conditions", ())]
        return cls(**known)


def _from_format_1(facts: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had three kinds of target, and read neither charge nor multiplicity."""
    has_forces = facts["kind"] == "forcefield"
    kinds = dict.fromkeys(facts["targets"], "intensive")
    kinds |= dict.fromkeys(facts["extensive"], "energy" if has_forces else "extensive")
    ignored = {"charge_key": None, "multiplicity_key": None}
    details = {name: {"kind": kind} for name, kind in kinds.items()}
    return (
        {"units": {}} | facts | ignored | {"format": 2, "details": details, "group_by_name": not has_forces}
    )


# Formats 3 and 4 added modules and arguments, and changed nothing of the card.
UPGRADES: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {
    1: _from_format_1,
    2: lambda facts: facts | {"format": 3},
    3: lambda facts: facts | {"format": 4},
}


def upgrade(facts: dict[str, Any]) -> dict[str, Any]:
    while facts["format"] < FORMAT:
        facts = UPGRADES[facts["format"]](facts)
    return facts
