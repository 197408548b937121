"""The one batch builder, and batches gathered from the cached arrays with no loop over structures."""

import mmap
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice, pairwise

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler

from schnetpack_egen.data.columns import starts_of
from schnetpack_egen.data.graph_cache import graph_columns
from schnetpack_egen.data.protocols import Protocol, Samples
from schnetpack_egen.data.store import Store
from schnetpack_egen.graphs.edges import ranges
from schnetpack_egen.graphs.spec import GraphSpec
from schnetpack_egen.schema import fields


def build_batch(arrays: Mapping[str, np.ndarray], dtype: str = "float32") -> dict[str, torch.Tensor]:
    """A batch in SchNetPack's layout, from its fields as arrays. Atom counts and edges are needed."""
    sizes, positions = arrays[fields.n_atoms], arrays[fields.positions]
    derived = {
        fields.idx_m: np.repeat(np.arange(len(sizes)), sizes),
        # Moved to the origin before rounding, so that float32 loses nothing far from it.
        fields.positions: positions - np.repeat(positions[starts_of(sizes)[:-1]], sizes, axis=0),
    }
    if fields.offsets not in arrays:
        derived[fields.offsets] = np.zeros((len(arrays[fields.idx_i]), 3), dtype)
    return {
        key: torch.from_numpy(np.require(array, fields.FIELDS[key].dtype.replace("real", dtype), "W"))
        for key, array in {**arrays, **derived}.items()
    }


class Batches(Dataset):
    """`batches[samples]` is the batch of those samples. Its edges are sorted by receiver."""

    def __init__(self, store: Store, spec: GraphSpec, dtype: str = "float32") -> None:
        self.store, self.spec, self.dtype = store, spec, dtype
        self.graphs = graph_columns(store, spec)
        self.edge_starts = starts_of(self.graphs["n_edges"])

    def __reduce__(self) -> tuple[type, tuple[Store, GraphSpec, str]]:
        return Batches, (self.store, self.spec, self.dtype)

    def read_ahead(self) -> None:
        """Touch every page in order. Fetched from disk at random, they make the first epoch many times slower."""
        for column in (*self.store.columns.values(), *self.graphs.values()):
            column.reshape(-1)[:: mmap.PAGESIZE // column.itemsize].sum()

    def __getitem__(self, samples: Samples) -> dict[str, torch.Tensor]:
        store, graphs, structures = self.store, self.graphs, samples.structures
        atoms, edges = (
            store.atoms_of(structures),
            ranges(self.edge_starts[structures], graphs["n_edges"][structures]),
        )
        rows, stored = {"atoms": atoms, "edges": edges, "structures": structures}, store.columns | graphs
        receivers = np.repeat(np.arange(len(atoms)), graphs["degrees"][atoms])
        arrays = {
            field.key: stored[field.column].take(rows[field.axis], axis=0)
            for field in fields.FIELDS.values()
            if field.column in stored
        }
        arrays |= {
            fields.idx_i: receivers,
            fields.idx_j: receivers + graphs["steps"][edges],
            fields.graph: np.tile(self.spec.signature(), (len(structures), 1)),
            fields.n_conformers: samples.counts.ravel(),
            fields.idx_ensemble: np.repeat(np.arange(samples.counts.size), samples.counts.ravel()),
            fields.labels: samples.labels,
            fields.items: samples.items,
            fields.item_weights: samples.weights,
        }
        return build_batch(arrays, self.dtype)

    def split_up(self, samples: Samples, atoms_per_batch: int) -> list[Samples]:
        """Consecutive batches of about `atoms_per_batch` atoms, or of one larger sample."""
        block = starts_of(self.store["n_atoms"][samples.structures])[samples.starts[:-1]] // atoms_per_batch
        cuts = [*np.flatnonzero(np.diff(block, prepend=-1)), len(samples)]
        return [samples.between(first, last) for first, last in pairwise(cuts)]


class TrainingSampler(Sampler):
    """Full batches from an endless run of shuffled passes, cut into epochs of a convenient length.

    A batch depends on the seed and its number alone, so a resumed run carries on where it stopped, also
    within an epoch. Ranks take alternate places of the same stream.

    Args:
        batches_done: tells where an epoch starts. By default that is after `set_epoch` whole epochs.
    """

    def __init__(
        self,
        protocol: Protocol,
        items: np.ndarray,
        batch_size: int,
        n_batches: int,
        seed: int,
        rank: int = 0,
        n_ranks: int = 1,
        batches_done: Callable[[], int] | None = None,
    ) -> None:
        self.protocol, self.units = protocol, protocol.training_units(items)
        self.batch_size, self.n_batches = batch_size, n_batches
        self.seed, self.rank, self.n_ranks = seed, rank, n_ranks
        self.epoch = 0
        self.batches_done = batches_done or (lambda: self.epoch * self.n_batches)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[Samples]:
        stretch, within = divmod(self.batches_done(), self.n_batches)
        yield from islice(
            chain(self._stretch(stretch), self._stretch(stretch + 1)), within, within + self.n_batches
        )

    def _stretch(self, number: int) -> Iterator[Samples]:
        length, size = self.n_batches * self.batch_size * self.n_ranks, len(self.units)
        start = number * length
        passes = range(start // size, (start + length - 1) // size + 1)
        stream = np.concatenate(
            [np.random.default_rng([self.seed, 0, n]).permutation(self.units) for n in passes]
        )
        own = stream[start % size :][:length][self.rank :: self.n_ranks]
        samples = self.protocol.draw(own, np.random.default_rng([self.seed, 1, number, self.rank]))
        for first in range(0, len(own), self.batch_size):
            yield samples.between(first, first + self.batch_size)
