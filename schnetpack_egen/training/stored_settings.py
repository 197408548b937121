"""The settings that a run takes from an earlier one: its own when it resumes, a donor's when it starts from one.

What the command line names comes first in both cases.
"""

import re
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

# What tells two choices within a config group apart. With another choice the earlier settings do not apply.
CHOICES = {
    "experiment": "run.experiment",
    "model": "model._target_",
    "model/representation": "model.representation._target_",
    "graph": "graph.base",
}
NETWORK = (
    "model.representation",
    "graph",
    "model.axes",
    "model.chiral",
    "model.core",
    "model.pooling",
    "data.rdkit_features",
    "data.strip_hydrogens",
)
# The other globals size the network or its graph.
OWN_GLOBALS = (
    "format",
    "minutes",
    "lr",
    "compile",
    "init_from",
    "model_path",
    "targets",
    "extensive",
    "kinds",
    "inputs",
)
SIZES = ("data.batch_size", "data.batch_atoms", "data.min_epoch_atoms", "data.max_epoch_samples")
ABSENT = object()


def flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    return {
        key: leaf
        for name, value in tree.items()
        for key, leaf in (
            flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + str(name): value}
        ).items()
    }


def as_written(config: DictConfig) -> dict[str, Any]:
    """Without Hydra's own part, and with interpolations left as they are."""
    tree: Any = OmegaConf.to_container(config)
    return {key: value for key, value in tree.items() if key != "hydra"}


def settle_sizes(config: DictConfig) -> None:
    """Write out the sizes that follow the device, so that a run keeps them when it moves to another machine."""
    for key in SIZES:
        if "egen.cuda_or" in str(_get(as_written(config), key)):
            OmegaConf.update(config, key, OmegaConf.select(config, key))


def resume(config: DictConfig, folder: Path) -> list[str]:
    """Returns the keys whose stored value differs from today's default."""
    fresh, stored = as_written(config), _upgraded(_load(folder))
    defaults = {key: OmegaConf.select(config, key) for key in SIZES}
    if _chooses_otherwise(config, stored, list(CHOICES)):
        return []
    groups, _ = _named(config)
    chosen_anew = {group.partition("/")[0] for group in groups - set(CHOICES)}
    # Whole sections: a key that is newer than the run keeps its constructor's default, which never changes.
    taken = {key: value for key, value in stored.items() if key not in ("run", *chosen_anew)}
    newer = {key: value for key, value in fresh["globals"].items() if not _mentions(stored, key)}
    _overlay(config, taken | {"globals": newer | stored["globals"]})
    before, after = (
        flat(fresh) | {k: v for k, v in defaults.items() if not isinstance(_get(stored, k), str)},
        flat(as_written(config)),
    )
    return [key for key in after if before.get(key, after[key]) != after[key]]


def inherit(config: DictConfig, donor: Path) -> None:
    """Take the donor's network, graph and features, so that its weights fit."""
    fresh, stored = as_written(config), _upgraded(_load(donor))
    if _chooses_otherwise(config, stored, ["model/representation"]):
        return
    keys = [key for key in NETWORK if _get(fresh, key) is not ABSENT and _get(stored, key) is not ABSENT]
    if _chooses_otherwise(config, stored, ["graph"]):
        keys.remove("graph")
    sizing = {key: value for key, value in stored["globals"].items() if key not in OWN_GLOBALS}
    own = {
        key: value
        for key, value in fresh["globals"].items()
        if key in OWN_GLOBALS or not _mentions(stored, key)
    }
    _overlay(config, {key: _get(stored, key) for key in keys} | {"globals": own | sizing})


def _mentions(stored: dict[str, Any], name: str) -> bool:
    return f"globals.{name}" in str([stored["globals"], *(_get(stored, key) for key in NETWORK)])


def _load(folder: Path) -> dict[str, Any]:
    return as_written(DictConfig(OmegaConf.load(folder / "config.yaml")))


def _upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    if "format" not in stored["globals"]:
        # Format 1 split by id, read neither charge nor multiplicity, and checked hydrogens less closely.
        stored["globals"]["format"] = 2
        stored["data"] |= {"layout": 1, "group_by": "id", "check_hydrogens": False}
        stored["data"] |= {"charge_key": None, "multiplicity_key": None}
        stored["model"] |= {"pooling": "max"} if "axes" in stored["model"] else {}
        stored["task"]["resumed_from"] = "${run.ckpt_path}"
        for callback in stored["callbacks"].values():
            if callback.get("_target_") == "schnetpack.train.ModelCheckpoint":
                callback["_target_"] = "schnetpack_egen.training.checkpoints.ModelCheckpoint"
    if stored["model"]["_target_"].endswith(".force_field"):
        stored["model"].setdefault("core", False)
    return stored


def _named(config: DictConfig) -> tuple[set[str], list[str]]:
    """The config groups and the keys on the command line."""
    overrides = OverridesParser.create().parse_overrides(list(config.hydra.overrides.task))
    names = [override.key_or_group for override in overrides]
    groups = {name for name in names if name in config.hydra.runtime.choices}
    return groups, [name for name in names if name not in groups]


def _chooses_otherwise(config: DictConfig, stored: dict[str, Any], groups: list[str]) -> bool:
    named, _ = _named(config)
    keys = [CHOICES[group] for group in groups if group in named]
    # `egennet_plus` means whichever of its forms the run has.
    ours, theirs = (
        [re.sub("(Bounded|Molecular|Potential)$", "", str(OmegaConf.select(tree, key))) for key in keys]
        for tree in (config, DictConfig(stored))
    )
    return ours != theirs


def _get(tree: Any, key: str) -> Any:
    for name in key.split("."):
        tree = tree.get(name, ABSENT) if isinstance(tree, dict) else ABSENT
    return tree


def _overlay(config: DictConfig, values: dict[str, Any]) -> None:
    fresh = as_written(config)
    named = [(key, _get(fresh, key)) for key in _named(config)[1] if not key.startswith("hydra.")]
    for key, value in [*values.items(), *named]:
        if value is not ABSENT:
            OmegaConf.update(config, key, value, merge=False, force_add=True)
        elif _get(as_written(config), key) is not ABSENT:  # removed with ~key
            parent, _, name = key.rpartition(".")
            OmegaConf.set_struct(node := OmegaConf.select(config, parent), False)
            del node[name]
