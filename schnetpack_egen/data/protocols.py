"""Which conformers make a sample, in training and in prediction, under each protocol.

An item is what gets split and scored: a molecule, or under `paper` a structure.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from schnetpack_egen.data.columns import starts_of
from schnetpack_egen.data.store import Store
from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.edges import ranges
from schnetpack_egen.schema.targets import Truth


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
    """`Protocol(store, name)` is the subclass of that name. By itself, it keeps to the most populated conformer."""

    store: Store
    name: str = "single"
    max_conformers: int = 20  # the most populated ones, under `ensemble`
    train_conformers: int = 6  # drawn from those for each training sample

    splits_molecules: ClassVar[bool] = True
    without_weights: ClassVar[str | None] = "the first of each molecule is used"  # what becomes of conformers

    def __new__(cls, store: Any = None, name: str = "single", *others: Any, **named: Any) -> Protocol:
        if name not in PROTOCOLS:
            raise InputError(f"the protocol must be one of {', '.join(PROTOCOLS)}, got {name!r}")
        return super().__new__(PROTOCOLS[name] if cls is Protocol else cls)

    def __post_init__(self) -> None:
        if min(self.max_conformers, self.train_conformers) < 1:
            raise InputError("max_conformers and train_conformers must be at least 1")

    @property
    def item_labels(self) -> np.ndarray:
        return self.store.molecule_labels

    @property
    def item_of_structure(self) -> np.ndarray:
        return self.store["molecule"]

    def molecules_of(self, items: np.ndarray) -> np.ndarray:
        return items

    def complete_items(self) -> np.ndarray:
        """All items but the pairs that lack one half."""
        return np.flatnonzero(self.store.ensemble_sizes.reshape(-1, self.store.n_parts).all(axis=1))

    def labelled_items(self) -> np.ndarray:
        store, is_labelled = self.store, ~np.isnan(self.item_labels).all(axis=1)
        if "forces" in store.columns:
            is_labelled[self.item_of_structure[~np.isnan(store["forces"][store.atom_starts[:-1], 0])]] = True
        return np.intersect1d(self.complete_items(), np.flatnonzero(is_labelled))

    def config_types(self, items: np.ndarray) -> np.ndarray:
        return np.array(self.store.config_types or [""] * len(self.store))[self.leading_structures(items)]

    def inputs_of(self, items: np.ndarray) -> dict[str, np.ndarray]:
        """What tells the items of one id apart."""
        store, columns = self.store, {}
        for place, name in enumerate(store.inputs):
            values = store["inputs"][self.leading_structures(items), place]
            columns[name] = (
                np.array(store.categories[name])[values.astype(int)] if name in store.categories else values
            )
        return columns

    def item_ids(self, items: np.ndarray) -> list[str]:
        return [self.store.ids[n] for n in self.molecules_of(items)]

    def structures_of(self, items: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.item_of_structure, items))

    def leading_structures(self, items: np.ndarray) -> np.ndarray:
        """The most populated conformer of each item, or of its first part."""
        return self.store.ranked[self.store.ensemble_starts[items * self.store.n_parts]]

    def training_units(self, items: np.ndarray) -> np.ndarray:
        """What one pass over `items` visits once each. `draw` turns these into samples."""
        return items

    def epoch_length(self, items: np.ndarray) -> int:
        """The samples that it takes to see about all the data."""
        return len(items)

    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Samples:
        return self.evaluation(units)

    def evaluation(self, items: np.ndarray) -> Samples:
        return self._most_populated(items, 1)

    def truth(self, items: np.ndarray) -> Truth:
        store, leading = self.store, self.leading_structures(items)
        sizes, atoms = store["n_atoms"][leading], store.atoms_of(leading)
        values = dict(zip(store.targets, np.array(self.item_labels[items]).T, strict=True))
        for place, name in enumerate(store.targets_in_form("per_atom")):
            values[name] = self._atom_labels(items, sizes, place)
        for place, name in enumerate(store.targets_in_form("vector")):
            if name in store.vectors:
                values[name] = store["vector_labels"][leading, place]
        if "forces" in store.columns:
            values |= {"forces": store["forces"][atoms], "stress": store["stress"][leading]}
        return Truth(values, sizes, store["numbers"][atoms])

    def _atom_labels(self, items: np.ndarray, sizes: np.ndarray, place: int) -> np.ndarray:
        """Averaged over the conformers that a prediction is averaged over."""
        samples = self.evaluation(items)
        labels = self.store["atom_labels"][self.store.atoms_of(samples.structures), place]
        rows = ranges(starts_of(sizes)[samples.items], sizes[samples.items])
        weights = np.repeat(samples.weights, sizes[samples.items]) * ~np.isnan(labels)
        sums, totals = np.bincount(rows, weights * np.nan_to_num(labels)), np.bincount(rows, weights)
        return np.divide(sums, totals, out=np.full(len(sums), np.nan), where=totals > 0)

    def _most_populated(self, items: np.ndarray, limit: int) -> Samples:
        store, ensembles = self.store, self._ensembles(items)
        counts = np.minimum(store.ensemble_sizes[ensembles], limit)
        chosen = store.ranked[ranges(store.ensemble_starts[ensembles].ravel(), counts.ravel())]
        return _one_each(chosen, counts, self.item_labels[items])

    def _ensembles(self, molecules: np.ndarray) -> np.ndarray:
        return molecules[:, None] * self.store.n_parts + np.arange(self.store.n_parts)


class Single(Protocol):
    """Trains on every conformer with its molecule's label, and predicts from the most populated."""

    def epoch_length(self, items: np.ndarray) -> int:
        return len(self.structures_of(items))

    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Samples:
        chosen = self._random_conformers(units, rng)
        return _one_each(chosen.ravel(), np.ones_like(chosen), self.item_labels[units])

    def _random_conformers(self, molecules: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """By the square root of the weight: rare conformers still teach something about the molecule."""
        store, ensembles, odds = self.store, self._ensembles(molecules), self._cumulative_odds
        first, last = store.ensemble_starts[ensembles], store.ensemble_starts[ensembles + 1]
        marks = rng.uniform(odds[first], odds[last])
        return store.ranked[(np.searchsorted(odds, marks, "right") - 1).clip(first, last - 1)]

    @cached_property
    def _cumulative_odds(self) -> np.ndarray:
        return np.concatenate([[0.0], np.cumsum(np.sqrt(self.store.weights[self.store.ranked]))])


class Ensemble(Protocol):
    """Shows the model several conformers at once, without their weights."""

    without_weights = None

    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Samples:
        store, ensembles = self.store, self._ensembles(units)
        sizes = np.minimum(store.ensemble_sizes[ensembles], self.max_conformers).ravel()
        counts = np.minimum(sizes, self.train_conformers)
        places = ranges(store.ensemble_starts[ensembles.ravel()], sizes)
        shuffled = places[np.lexsort((rng.random(len(places)), np.repeat(np.arange(len(sizes)), sizes)))]
        chosen = store.ranked[shuffled[ranges(starts_of(sizes)[:-1], counts)]]
        return _one_each(chosen, counts.reshape(ensembles.shape), self.item_labels[units])

    def evaluation(self, items: np.ndarray) -> Samples:
        return self._most_populated(items, self.max_conformers)


class Boltzmann(Single):
    """Trains on each conformer's own label, and averages the predictions with the conformers' weights."""

    without_weights = "they count equally"

    def training_units(self, items: np.ndarray) -> np.ndarray:
        structures = self.structures_of(items)
        is_labelled = ~np.isnan(self.store["labels"][structures]).all(axis=1)
        return structures[(self.store["part"][structures] == 0) & is_labelled]

    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Samples:
        chosen = self._random_conformers(self.store["molecule"][units], rng)
        chosen[:, 0] = units
        return _one_each(chosen.ravel(), np.ones_like(chosen), self.store["labels"][units])

    def evaluation(self, items: np.ndarray) -> Samples:
        store, ensembles = self.store, self._ensembles(items)
        first, sizes = store.ensemble_starts[ensembles], store.ensemble_sizes[ensembles]
        # In a pair, the smaller ensemble is cycled through until each conformer of the larger has had its turn.
        turns = sizes.max(axis=1, initial=0)
        owner, turn = np.repeat(np.arange(len(items)), turns), ranges(np.zeros_like(turns), turns)
        chosen = store.ranked[first[owner] + turn[:, None] % sizes[owner]]
        weights = store.weights[chosen].prod(axis=1)
        weights /= np.bincount(owner, weights)[owner]
        return Samples(chosen.ravel(), np.ones_like(chosen), self.item_labels[items][owner], owner, weights)


class PerStructure(Protocol):
    """Takes each structure as an item of its own, as the paper's code does."""

    splits_molecules, without_weights = False, None

    @property
    def item_labels(self) -> np.ndarray:
        return self.store["labels"]

    @property
    def item_of_structure(self) -> np.ndarray:
        return np.arange(len(self.store))

    def molecules_of(self, items: np.ndarray) -> np.ndarray:
        return self.store["molecule"][items]

    def complete_items(self) -> np.ndarray:
        return np.arange(len(self.store))

    def leading_structures(self, items: np.ndarray) -> np.ndarray:
        return items

    def evaluation(self, items: np.ndarray) -> Samples:
        return _one_each(items, np.ones((len(items), 1), int), self.item_labels[items])


PROTOCOLS: dict[str, type[Protocol]] = {
    "single": Single,
    "lowest": Protocol,
    "ensemble": Ensemble,
    "boltzmann": Boltzmann,
    "paper": PerStructure,
}


def _one_each(structures: np.ndarray, counts: np.ndarray, labels: np.ndarray) -> Samples:
    return Samples(structures, counts, labels, np.arange(len(counts)), np.ones(len(counts)))
