"""Training, validation and test items."""

import logging
from dataclasses import dataclass

import numpy as np

from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.errors import InputError

log = logging.getLogger(__name__)

STRATEGIES = ("molecule", "scaffold", "column")
SUBSETS = ("train", "val", "test")


@dataclass(frozen=True)
class SplitSettings:
    strategy: str = "molecule"
    seed: int = 0
    val_fraction: float = 0.1
    test_fraction: float = 0.2
    train_on_every_element: bool = True  # off for benchmarks, whose splits are purely random

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise InputError(f"data.split must be one of {', '.join(STRATEGIES)}, got {self.strategy!r}")
        if min(self.val_fraction, self.test_fraction) < 0 or self.val_fraction + self.test_fraction >= 1:
            raise InputError(
                "data.val_fraction and data.test_fraction must not be negative, and add up to below 1"
            )


def make_split(protocol: Protocol, settings: SplitSettings) -> dict[str, np.ndarray]:
    """Items without any label are left out. Items that the data assigns to a subset stay there."""
    store, items = protocol.store, protocol.complete_items()
    items = items[~np.isnan(protocol.item_labels[items]).all(axis=1)]
    molecules = store["molecule"][items] if protocol.name == "paper" else items
    roles = np.array(store.roles, "U5")[molecules]
    groups = items
    if settings.strategy == "scaffold":
        groups = np.unique(store.scaffolds, return_inverse=True)[1][molecules]
    # A column that names no validation items gives up some of its training items.
    free = (roles == "") | ((roles == "train") & ("val" not in roles))
    fractions = {"val": settings.val_fraction}
    if "test" not in roles and settings.strategy != "column":
        fractions["test"] = settings.test_fraction
    if free.any():
        roles[free] = _assign(protocol, items[free], groups[free], fractions, settings)
    split = {subset: items[roles == subset] for subset in SUBSETS}
    if not len(split["train"]):
        raise InputError("no labelled structure is left for training")
    if not len(split["val"]):
        log.warning("Nothing is left for validation, so the training set stands in for it.")
        split["val"] = split["train"]
    if not len(split["test"]):
        log.warning("There is no test set, so this run reports no test error.")
    return split


def _assign(
    protocol: Protocol,
    items: np.ndarray,
    groups: np.ndarray,
    fractions: dict[str, float],
    settings: SplitSettings,
) -> np.ndarray:
    """Hand whole groups, in random order, to the held-out subsets while they fit."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(settings.seed).permutation(len(sizes))
    room = {name: max(1, round(share * len(items))) for name, share in fractions.items() if share > 0}
    # What training must not run out of: labels of each target and, since a model refuses others, elements.
    holds = ~np.isnan(protocol.item_labels[items])
    if settings.train_on_every_element:
        first_structures = np.unique(protocol.item_of_structure, return_index=True)[1][items]
        holds = np.column_stack([holds, protocol.store.compositions(first_structures)[1] > 0])
    holdings = np.zeros((len(sizes), holds.shape[1]), int)
    np.add.at(holdings, groups, holds)
    remaining = holdings.sum(axis=0)
    roles = np.full(len(sizes), "train")
    for group in order:
        subset = next((name for name in room if sizes[group] <= room[name]), None)
        if subset and not ((holdings[group] == remaining) & (remaining > 0)).any():
            roles[group] = subset
            room[subset] -= sizes[group]
            remaining -= holdings[group]
    return roles[groups]
