"""Sort the flat keys under `data` into groups: reading, splitting, sampling and loading."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from schnetpack_egen.data.settings import DataSettings, ForceKeys
from schnetpack_egen.data.splits import SplitSettings
from schnetpack_egen.errors import InputError
from schnetpack_egen.schema.targets import target_names
from schnetpack_egen.tasks import declare, label_forms

# Settings that `DataSettings` takes as they are
KEYS = ("id_key", "label_id_key", "weight_key", "smiles_key", "charge_key", "multiplicity_key", "atom_key")
STRUCTURES = ("group_by_name", "strip_hydrogens", "check_hydrogens", "n_conformers", "conformer_seed")
# The order in which the data module takes settings by position, after its named arguments
POSITIONAL = (
    "protocol max_conformers train_conformers split split_seed split_key val_fraction test_fraction id_key "
    "label_id_key weight_key units rdkit_features strip_hydrogens n_conformers conformer_seed skip_bad forces "
    "reference_energies batch_size eval_atoms min_epoch_samples max_epoch_samples num_workers seed train_sampler_cls"
)


@dataclass(frozen=True)
class Sampling:
    protocol: str = "single"
    max_conformers: int = 20
    train_conformers: int = 6


@dataclass(frozen=True)
class Loading:
    """The sizes in atoms apply where the sizes in samples are None."""

    batch_size: int | Literal["auto"] | None = 16
    eval_atoms: int = 1500
    min_epoch_samples: int | None = 2000
    max_epoch_samples: int = 50_000
    num_workers: int = 0
    seed: int = 0
    batch_atoms: int = 150
    min_epoch_atoms: int = 60_000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None or (name, value) == ("batch_size", "auto"):
                continue
            if isinstance(value, str):
                raise InputError(f"data.{name} must be a number, got {value!r}")
            if name in ("batch_size", "batch_atoms") and value < 1:
                raise InputError(f"data.{name} must be at least 1, got {value}")


def take(settings: dict[str, Any], names: Any) -> dict[str, Any]:
    """Remove the named settings, or those that a dataclass has fields for, and return them."""
    names = names if isinstance(names, tuple) else [field.name for field in fields(names)]
    return {name: settings.pop(name) for name in names if name in settings}


def splitting(settings: dict[str, Any], is_benchmark: bool) -> SplitSettings:
    return SplitSettings(
        settings.pop("split", "molecule"),
        settings.pop("split_seed", 0),
        train_on_every_element=not is_benchmark,
        **take(settings, ("val_fraction", "test_fraction", "group_by", "folds", "fold")),
    )


def reading(
    targets: str | Sequence[str],
    settings: dict[str, Any],
    split: SplitSettings,
    dataset: str | None,
    chemistry: bool,
) -> DataSettings:
    declared = declare(targets, settings.pop("kinds", None))
    forms, split_key, forces = (
        label_forms(declared),
        settings.pop("split_key", "split"),
        settings.pop("forces", False),
    )
    units = {str(name): str(unit) for name, unit in (settings.pop("units", None) or {}).items()}
    if unknown := set(units) - {target.name for target in declared}:
        raise InputError(f"data.units names {min(unknown)!r}, which is not a target")
    settings.setdefault("group_by_name", not forces)
    return DataSettings(
        targets=tuple(target.name for target in declared),
        forms=forms,
        per_atom="per_atom" in forms.values(),
        inputs=tuple(target_names(settings.pop("inputs", ()))),
        units=units,
        force_keys=ForceKeys(**take(settings, ForceKeys)) if forces else None,
        dataset="kraken" if dataset == "demo" else dataset,
        split_key=split_key if split.strategy == "column" and not split.folds else None,
        fold_key=split_key if split.folds else None,
        scaffolds=split.strategy == "scaffold",
        chemistry=chemistry,
        **take(settings, (*KEYS, *STRUCTURES, "first_atom", "skip_bad", "config_tags")),
    )
