"""Batches in SchNetPack's layout, gathered from the cached arrays with no loop over structures."""

import mmap
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from schnetpack import properties
from torch.utils.data import Dataset, Sampler

from schnetpack_egen import keys
from schnetpack_egen.data.columns import read_columns, starts_of
from schnetpack_egen.data.graph_cache import graph_folder
from schnetpack_egen.data.protocols import Protocol, Samples
from schnetpack_egen.data.store import Store
from schnetpack_egen.graphs.edges import ranges
from schnetpack_egen.graphs.spec import GraphSpec


class Batches(Dataset):
    """`batches[samples]` is the batch of those samples. Its edges are sorted by receiver."""

    def __init__(self, store: Store, spec: GraphSpec, dtype: str = "float32") -> None:
        self.store, self.spec, self.dtype = store, spec, dtype
        self.graphs = read_columns(graph_folder(store, spec))
        self.edge_starts = starts_of(self.graphs["n_edges"])

    def __reduce__(self) -> tuple[type, tuple[Store, GraphSpec, str]]:
        return Batches, (self.store, self.spec, self.dtype)

    def read_ahead(self) -> None:
        """Touch every page in order. Fetched from disk at random, they make the first epoch many times slower."""
        for column in (*self.store.columns.values(), *self.graphs.values()):
            column.reshape(-1)[:: mmap.PAGESIZE // column.itemsize].sum()

    def __getitem__(self, samples: Samples) -> dict[str, torch.Tensor]:
        store, graphs, structures = self.store, self.graphs, samples.structures
        sizes, atoms = store["n_atoms"][structures], store.atoms_of(structures)
        edges = ranges(self.edge_starts[structures], graphs["n_edges"][structures])
        owner = np.repeat(np.arange(len(structures)), sizes)
        receivers = np.repeat(np.arange(len(atoms)), graphs["degrees"][atoms])
        # Moved to the origin before rounding, so that float32 loses nothing far from it.
        origins = store["positions"][store.atom_starts[structures]]
        reals = {
            properties.R: store["positions"].take(atoms, axis=0) - np.repeat(origins, sizes, axis=0),
            properties.cell: store["cell"][structures],
            properties.offsets: graphs["offsets"][edges]
            if "offsets" in graphs
            else np.zeros((len(edges), 3), self.dtype),
        }
        integers = {
            properties.Z: store["numbers"][atoms],
            properties.n_atoms: sizes,
            properties.idx_m: owner,
            properties.idx_i: receivers,
            properties.idx_j: receivers + graphs["steps"][edges],
            keys.hops: graphs["hops"][edges],
            keys.graph: np.tile(self.spec.signature(), (len(structures), 1)),
            keys.n_conformers: samples.counts.ravel(),
            keys.idx_ensemble: np.repeat(np.arange(samples.counts.size), samples.counts.ravel()),
        }
        if "features" in store.columns:
            integers |= {
                keys.atom_features: store["features"][atoms],
                keys.bond_types: graphs["bond_types"][edges],
            }
        if "forces" in store.columns:
            reals |= {
                keys.force_labels: store["forces"][atoms],
                keys.stress_labels: store["stress"][structures],
            }
        arrays = {properties.pbc: store["pbc"][structures], keys.labels: np.array(samples.labels)}
        arrays |= {keys.items: samples.items, keys.item_weights: samples.weights}
        arrays |= {key: array.astype(self.dtype, copy=False) for key, array in reals.items()}
        arrays |= {key: array.astype(np.int64, copy=False) for key, array in integers.items()}
        return {key: torch.from_numpy(array) for key, array in arrays.items()}

    def split_up(self, samples: Samples, atoms_per_batch: int) -> list[Samples]:
        """Consecutive batches of about `atoms_per_batch` atoms, or of one larger sample."""
        block = starts_of(self.store["n_atoms"][samples.structures])[samples.starts[:-1]] // atoms_per_batch
        cuts = [*np.flatnonzero(np.diff(block, prepend=-1)), len(samples)]
        return [samples.between(first, last) for first, last in pairwise(cuts)]


class TrainingSampler(Sampler):
    """Full batches from an endless run of shuffled passes, cut into epochs of a convenient length.

    An epoch depends on the seed and its number alone, so a resumed run carries on where it stopped.
    Ranks take alternate places of the same stream.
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
    ) -> None:
        self.protocol, self.units = protocol, protocol.training_units(items)
        self.batch_size, self.n_batches = batch_size, n_batches
        self.seed, self.rank, self.n_ranks = seed, rank, n_ranks
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[Samples]:
        length, size = self.n_batches * self.batch_size * self.n_ranks, len(self.units)
        start = self.epoch * length
        passes = range(start // size, (start + length - 1) // size + 1)
        stream = np.concatenate(
            [np.random.default_rng([self.seed, 0, n]).permutation(self.units) for n in passes]
        )
        own = stream[start % size :][:length][self.rank :: self.n_ranks]
        samples = self.protocol.draw(own, np.random.default_rng([self.seed, 1, self.epoch, self.rank]))
        for first in range(0, len(own), self.batch_size):
            yield samples.between(first, first + self.batch_size)
