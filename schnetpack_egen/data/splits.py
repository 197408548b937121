"""Training, validation and test items."""

import logging
from dataclasses import dataclass

import numpy as np

from schnetpack_egen.data.intake import REFERENCE
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.errors import InputError
from schnetpack_egen.schema.targets import Truth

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
    group_by: str = "compound"  # or `id`, which lets one compound under two ids be split
    folds: int | None = None
    fold: int = 0

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise InputError(f"data.split must be one of {', '.join(STRATEGIES)}, got {self.strategy!r}")
        if self.group_by not in ("compound", "id"):
            raise InputError(f"data.group_by must be compound or id, got {self.group_by!r}")
        if not (self.fold == 0 if self.folds is None else self.folds > 1 and 0 <= self.fold < self.folds):
            raise InputError("data.folds must be at least 2, and data.fold from 0 to one less than that")
        if min(self.val_fraction, self.test_fraction) < 0 or self.val_fraction + self.test_fraction >= 1:
            raise InputError(
                "data.val_fraction and data.test_fraction must not be negative, and add up to below 1"
            )


def make_split(protocol: Protocol, settings: SplitSettings) -> dict[str, np.ndarray]:
    """Items without any label are left out. Items that the data assigns to a subset stay there."""
    store, items = protocol.store, protocol.labelled_items()
    is_reference = np.array(store.roles)[protocol.molecules_of(items)] == REFERENCE
    items, references = items[~is_reference], items[is_reference]
    if not len(items):
        raise InputError(f"every label of {', '.join(store.targets)} is blank")
    molecules, groups = protocol.molecules_of(items), _compounds(protocol, items, settings)
    roles = np.array(store.roles, "U8")[molecules]
    units = groups
    if settings.strategy == "scaffold":
        units = np.unique(store.scaffolds, return_inverse=True)[1][molecules]
    if settings.folds:
        roles = _fold_roles(roles, units, _strata(protocol, items), settings)
    # A column that names no validation items gives up some of its training items.
    fractions = {"val": settings.val_fraction} if "val" not in roles else {}
    if "test" not in roles and settings.strategy != "column":
        fractions["test"] = settings.test_fraction
    _leave_out_overlap(roles, groups, protocol.item_ids(items))
    if (free := np.isin(roles, ["", "train"])).any():
        roles[free] = _assign(protocol, items[free], units[free], fractions, settings)
    split = {subset: items[roles == subset] for subset in SUBSETS}
    if not len(split["train"]):
        raise InputError("no labelled structure is left for training")
    split["train"] = np.concatenate([split["train"], references])
    if not len(split["val"]):
        log.warning("Nothing is left for validation, so the training set stands in for it.")
        split["val"] = split["train"]
    if not len(split["test"]):
        log.warning("There is no test set, so this run reports no test error.")
    return split


def _compounds(protocol: Protocol, items: np.ndarray, settings: SplitSettings) -> np.ndarray:
    """For each item, the first item of its compound."""
    if settings.group_by == "id" or not protocol.splits_molecules:
        return items
    keys = np.array(protocol.store.compounds)[items]
    _, firsts, compound = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) < len(SUBSETS) <= len(items):
        log.warning(
            "With only %d compounds, their structures are split. Errors say nothing of others.", len(firsts)
        )
        return items
    return items[firsts][compound]


def _leave_out_overlap(roles: np.ndarray, compounds: np.ndarray, ids: list[str]) -> None:
    """A compound that the data puts in a held-out subset is taken out of the others."""
    for subset, others in (("test", ["", "train", "val"]), ("val", ["", "train"])):
        rest = np.isin(roles, others)
        if not (shared := rest & np.isin(compounds, compounds[roles == subset])).any():
            continue
        # Where that would leave little, the same compounds on both sides must be what the user wants.
        is_meant = shared.sum() > rest.sum() / 2
        log.warning(
            "The %s set overlaps the rest of the data: %d of %d items there are compounds that it has too (%s). %s",
            subset,
            shared.sum(),
            rest.sum(),
            ", ".join(ids[place] for place in np.flatnonzero(shared)[:5]),
            "They stay, so its errors say nothing of new compounds." if is_meant else "They are left out.",
        )
        roles[shared & (not is_meant)] = "left out"


def _strata(protocol: Protocol, items: np.ndarray) -> np.ndarray:
    """The rarest class that each item has, numbered across the class targets. All 0 without any."""
    store, strata, rarity = protocol.store, np.zeros(len(items), int), np.full(len(items), np.inf)
    for name in store.targets_in_form("category"):
        codes = protocol.item_labels[items, store.targets.index(name)]
        _, code, counts = np.unique(codes, return_inverse=True, return_counts=True)
        rarer = (counts[code] < rarity) & ~np.isnan(codes)
        strata[rarer], rarity[rarer] = strata.max() + 1 + code[rarer], counts[code][rarer]
    return strata


def _fold_roles(
    given: np.ndarray, groups: np.ndarray, strata: np.ndarray, settings: SplitSettings
) -> np.ndarray:
    """`test` for one fold: the file's if it numbers them, from 0 or from 1, and else a random one."""
    numbered, n_folds = np.char.isdecimal(given), settings.folds or 1
    if "test" in given:
        raise InputError("data.folds chooses the test set, so it cannot be combined with data.test_source")
    if numbered.any():
        folds = np.unique(given[numbered].astype(int))
        if len(folds) != n_folds or not numbered.all():
            raise InputError(
                f"data.folds is {n_folds}, but the file has {len(folds)} folds and {(~numbered).sum()} items in none"
            )
        return np.where(given.astype(int) == folds[settings.fold], "test", "").astype(given.dtype)
    _, firsts, group, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    order = np.random.default_rng(settings.seed).permutation(len(sizes))
    fold_of, filled = np.zeros(len(sizes), int), np.zeros(n_folds, int)
    for chosen in order[np.lexsort((strata[firsts][order], -sizes[order]))]:
        fold_of[chosen] = filled.argmin()
        filled[fold_of[chosen]] += sizes[chosen]
    return np.where(fold_of[group] == settings.fold, "test", "").astype(given.dtype)


def _needs(protocol: Protocol, items: np.ndarray, settings: SplitSettings) -> np.ndarray:
    """For each item, which of the things it has that training must not run out of."""
    store, leading = protocol.store, protocol.leading_structures(items)
    labels = protocol.item_labels[items]
    holds = [~np.isnan(labels)]
    values = [labels[:, store.targets.index(name)] for name in store.targets_in_form("category")]
    values += [store["inputs"][leading, n] for n, name in enumerate(store.inputs) if name in store.categories]
    # A model refuses the elements, charges and multiplicities that it has not seen.
    if settings.train_on_every_element:
        atoms = Truth({}, store["n_atoms"][leading], store["numbers"][store.atoms_of(leading)])
        holds.append(atoms.compositions()[1] > 0)
        if settings.group_by == "compound":
            values += [store[name][leading] for name in ("charge", "multiplicity")]
    return np.column_stack([*holds, *(column[:, None] == np.unique(column) for column in values)])


def _assign(
    protocol: Protocol,
    items: np.ndarray,
    groups: np.ndarray,
    fractions: dict[str, float],
    settings: SplitSettings,
) -> np.ndarray:
    """Hand whole groups, in random order, to the held-out subsets while they fit, class by class."""
    _, firsts, groups, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    order, strata = (
        np.random.default_rng(settings.seed).permutation(len(sizes)),
        _strata(protocol, items)[firsts],
    )
    wanted = [name for name, share in fractions.items() if share > 0]
    rooms = [
        {name: max(1, round(fractions[name] * total)) for name in wanted}
        for total in np.bincount(strata, sizes)
    ]
    holds = _needs(protocol, items, settings)
    holdings = np.zeros((len(sizes), holds.shape[1]), int)
    np.add.at(holdings, groups, holds)
    remaining, roles = holdings.sum(axis=0), np.full(len(sizes), "train")

    def hand_over(group: int, subset: str | None) -> None:
        if (
            subset
            and roles[group] == "train"
            and not ((holdings[group] == remaining) & (remaining > 0)).any()
        ):
            roles[group] = subset
            rooms[strata[group]][subset] -= sizes[group]
            remaining[:] -= holdings[group]

    # A compound with many rows fits if half of it does. Format 1 and scaffolds take no more than their share.
    rounds_up = settings.group_by == "compound" and settings.strategy != "scaffold"
    needed = sizes // 2 + 1 if rounds_up else sizes
    for group in order:
        hand_over(group, next((name for name in wanted if needed[group] <= rooms[strata[group]][name]), None))
    # Even so, a small subset may have room for none.
    for subset in wanted if rounds_up else ():
        for group in order[np.argsort(sizes[order], kind="stable")]:
            if subset in roles:
                break
            hand_over(group, subset)
    return roles[groups]
