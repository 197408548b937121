"""Which conformers make a sample, in training and in prediction, under each protocol.

An item is what gets split and scored: a molecule, or under `paper` a structure.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from schnetpack_egen.data.columns import starts_of
from schnetpack_egen.data.store import Store
from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.edges import ranges

PROTOCOLS = ("single", "ensemble", "boltzmann", "paper")


@dataclass(frozen=True)
class Samples:
    structures: np.ndarray
    counts: np.ndarray  # (samples, parts): how many of `structures` belong to each
    labels: np.ndarray  # (samples, targets)
    items: np.ndarray  # which of the requested items each sample is for
    weights: np.ndarray  # its share of that item's prediction

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def starts(self) -> np.ndarray:
        return starts_of(self.counts.sum(axis=1))

    def between(self, first: int, last: int) -> Samples:
        rest = (column[first:last] for column in (self.counts, self.labels, self.items, self.weights))
        return Samples(self.structures[self.starts[first] : self.starts[last]], *rest)


@dataclass(frozen=True)
class Protocol:
    store: Store
    name: str = "single"
    max_conformers: int = 20  # the most populated ones, under `ensemble`
    train_conformers: int = 6  # drawn from those for each training sample

    def __post_init__(self) -> None:
        if self.name not in PROTOCOLS:
            raise InputError(f"the protocol must be one of {', '.join(PROTOCOLS)}, got {self.name!r}")
        if min(self.max_conformers, self.train_conformers) < 1:
            raise InputError("max_conformers and train_conformers must be at least 1")

    @property
    def item_labels(self) -> np.ndarray:
        return self.store["labels"] if self.name == "paper" else self.store.molecule_labels

    @property
    def item_of_structure(self) -> np.ndarray:
        return np.arange(len(self.store)) if self.name == "paper" else self.store["molecule"]

    def complete_items(self) -> np.ndarray:
        """All items but the pairs that lack one half."""
        if self.name == "paper":
            return np.arange(len(self.store))
        return np.flatnonzero(self.store.ensemble_sizes.reshape(-1, self.store.n_parts).all(axis=1))

    def item_ids(self, items: np.ndarray) -> list[str]:
        return [self.store.ids[n] for n in (self.store["molecule"][items] if self.name == "paper" else items)]

    def structures_of(self, items: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.item_of_structure, items))

    def training_units(self, items: np.ndarray) -> np.ndarray:
        """What one pass over `items` visits once each. `draw` turns these into samples."""
        if self.name != "boltzmann":
            return items
        structures = self.structures_of(items)
        return structures[
            (self.store["part"][structures] == 0) & ~np.isnan(self.store["labels"][structures]).all(axis=1)
        ]

    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Samples:
        store = self.store
        if self.name == "paper":
            return self.evaluation(units)
        ensembles = self._ensembles(store["molecule"][units] if self.name == "boltzmann" else units)
        if self.name == "ensemble":
            sizes = np.minimum(store.ensemble_sizes[ensembles], self.max_conformers).ravel()
            counts = np.minimum(sizes, self.train_conformers)
            places = ranges(store.ensemble_starts[ensembles.ravel()], sizes)
            shuffled = places[np.lexsort((rng.random(len(places)), np.repeat(np.arange(len(sizes)), sizes)))]
            chosen = store.ranked[shuffled[ranges(starts_of(sizes)[:-1], counts)]]
            return _one_each(chosen, counts.reshape(ensembles.shape), store.molecule_labels[units])
        # By the square root of the weight: rare conformers still teach something about the molecule.
        first, last = store.ensemble_starts[ensembles], store.ensemble_starts[ensembles + 1]
        mark = rng.uniform(self._cumulative_odds[first], self._cumulative_odds[last])
        chosen = store.ranked[
            (np.searchsorted(self._cumulative_odds, mark, "right") - 1).clip(first, last - 1)
        ]
        if self.name == "boltzmann":
            chosen[:, 0] = units
        labels = store["labels"] if self.name == "boltzmann" else store.molecule_labels
        return _one_each(chosen.ravel(), np.ones_like(chosen), labels[units])

    def evaluation(self, items: np.ndarray) -> Samples:
        store, labels = self.store, self.item_labels[items]
        if self.name == "paper":
            return _one_each(items, np.ones((len(items), 1), int), labels)
        ensembles = self._ensembles(items)
        first, sizes = store.ensemble_starts[ensembles], store.ensemble_sizes[ensembles]
        if self.name != "boltzmann":
            counts = np.minimum(sizes, self.max_conformers if self.name == "ensemble" else 1)
            return _one_each(store.ranked[ranges(first.ravel(), counts.ravel())], counts, labels)
        # In a pair, the smaller ensemble is cycled through until each conformer of the larger has had its turn.
        turns = sizes.max(axis=1, initial=0)
        owner, turn = np.repeat(np.arange(len(items)), turns), ranges(np.zeros_like(turns), turns)
        chosen = store.ranked[first[owner] + turn[:, None] % sizes[owner]]
        weights = store.weights[chosen].prod(axis=1)
        weights /= np.bincount(owner, weights)[owner]
        return Samples(chosen.ravel(), np.ones_like(chosen), labels[owner], owner, weights)

    def _ensembles(self, molecules: np.ndarray) -> np.ndarray:
        return molecules[:, None] * self.store.n_parts + np.arange(self.store.n_parts)

    @cached_property
    def _cumulative_odds(self) -> np.ndarray:
        return np.concatenate([[0.0], np.cumsum(np.sqrt(self.store.weights[self.store.ranked]))])


def _one_each(structures: np.ndarray, counts: np.ndarray, labels: np.ndarray) -> Samples:
    return Samples(structures, counts, labels, np.arange(len(counts)), np.ones(len(counts)))
