"""The data side of a `spktrain` run."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
from torch.utils.data import DataLoader

import schnetpack_egen
from schnetpack_egen.cache_folder import build_once, digest
from schnetpack_egen.data.batches import Batches, TrainingSampler
from schnetpack_egen.data.download import fetch_archive
from schnetpack_egen.data.intake import Intake
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.data.settings import content_key
from schnetpack_egen.data.splits import make_split
from schnetpack_egen.data.statistics import reference_energies
from schnetpack_egen.data.store import LAYOUT, Store, write_store
from schnetpack_egen.errors import InputError, symbols
from schnetpack_egen.graphs.spec import GraphSpec
from schnetpack_egen.training.brief_errors import brief_errors
from schnetpack_egen.training.data_groups import POSITIONAL, Loading, Sampling, reading, splitting, take

log = logging.getLogger(__name__)

DEMO_ARCHIVE = Path(schnetpack_egen.__file__).with_name("demo") / "phosphines.zip"
# `auto`: a large set gains more from larger batches than from more steps, until their atoms hide a step's overhead.
SMALLEST_BATCH, STEPS_PER_PASS, BATCH_ATOMS = 32, 180, 3000


class EGenDataModule(pl.LightningDataModule):
    """Prepares, splits and serves a data set. The arguments are described in docs/configuration.md.

    Args:
        layout: 1 for a run of format 1, which goes on with the prepared data that it began with.
        settings: all the others, which `data_groups` sorts by what they decide.
    """

    def __init__(
        self,
        source: str | None,
        targets: str | Sequence[str],
        graph: Mapping[str, Any],
        data_dir: str = "data",
        work_dir: str = ".",
        dataset: str | None = None,
        url: str | None = None,
        labels: str | None = None,
        test_source: str | None = None,
        *by_position: Any,
        layout: int = LAYOUT,
        **settings: Any,
    ) -> None:
        super().__init__()
        settings |= zip(POSITIONAL.split()[: len(by_position)], by_position, strict=True)
        if settings.pop("train_sampler_cls", None) is not None:
            raise InputError(
                "data.train_sampler_cls is not supported here: data.protocol decides the sampling"
            )
        self.work_dir = Path(work_dir)
        self.data_dir = self.work_dir / Path(data_dir).expanduser()
        self.source, self.labels, self.test_source = (
            self.locate(path) for path in (source, labels, test_source)
        )
        self.dataset, self.url, self.layout, self.spec = dataset, url, layout, GraphSpec(**graph)
        self.references = settings.pop("reference_energies", None)
        self.rdkit_features = settings.pop("rdkit_features", False)
        self.sampling, self.loading = (
            Sampling(**take(settings, Sampling)),
            Loading(**take(settings, Loading)),
        )
        self.split_settings = splitting(settings, is_benchmark=dataset is not None)
        chemistry = self.rdkit_features or self.spec.needs_file_bonds
        self.settings = reading(targets, settings, self.split_settings, dataset, chemistry)
        if settings:
            raise InputError(f"unknown setting data.{next(iter(settings))}")

    @cached_property
    def batch_size(self) -> int:
        if self.loading.batch_size != "auto":
            return self.loading.batch_size or self._samples_with(self.loading.batch_atoms)
        units = self.protocol.training_units(self.split["train"])
        n_atoms = self.store["n_atoms"][self.protocol.draw(units, np.random.default_rng(0)).structures].sum()
        return max(SMALLEST_BATCH, int(min(len(units) / STEPS_PER_PASS, len(units) * BATCH_ATOMS / n_atoms)))

    def _samples_with(self, n_atoms: int) -> int:
        sizes = self.store["n_atoms"][self.protocol.leading_structures(self.split["train"])]
        return max(1, round(n_atoms / sizes.mean()))

    def locate(self, path: str | None) -> Path | None:
        """Paths are meant from where the command was typed, and Hydra has left that folder."""
        return None if path is None else self.work_dir / Path(str(path)).expanduser()

    @cached_property
    def source_path(self) -> Path:
        if self.source is not None:
            return self.source
        if self.dataset is None:
            raise InputError("name your structures with data.source=PATH")
        return (
            DEMO_ARCHIVE if self.dataset == "demo" else fetch_archive(self.dataset, self.data_dir, self.url)
        )

    @cached_property
    def _contents(self) -> list[list[tuple[str, str]]]:
        return [content_key(path) for path in (self.source_path, self.labels, self.test_source)]

    @cached_property
    def store(self) -> Store:
        source = self.source_path

        def prepare(folder: Path) -> None:
            log.info("Preparing %s. Later runs reuse the result.", source)
            main = self.settings.open(source, self.labels)
            test = None if self.test_source is None else self.settings.open(self.test_source, self.labels)
            write_store(folder, Intake(self.settings), main, test, with_database=True)

        key = digest(self.layout, self._contents, self.settings.hashed(self.layout))
        store = Store(build_once(self.data_dir / f"{source.name.partition('.')[0]}-{key}", prepare))
        if store.skipped:
            log.warning("Skipped %d bad records:\n%s", len(store.skipped), "\n".join(store.skipped))
        for note in store.notes:
            log.warning("%s", note)
        return store

    @cached_property
    def protocol(self) -> Protocol:
        return Protocol(self.store, *asdict(self.sampling).values())

    @cached_property
    def batches(self) -> Batches:
        double = self.trainer is not None and self.trainer.precision == "64-true"
        return Batches(self.store, self.spec, "float64" if double else "float32")

    @cached_property
    def split(self) -> dict[str, np.ndarray]:
        return make_split(self.protocol, self.split_settings)

    def reference_energies(self) -> dict[int, float] | None:
        if isinstance(self.references, str):
            path = self.work_dir / Path(self.references).expanduser()
            return reference_energies(path, replace(self.settings, split_key=None, scaffolds=False))
        if self.references is not None:
            return reference_energies(self.references, self.settings)
        found = self.store.reference_energies()
        if found and (missing := np.setdiff1d(self.store["numbers"], list(found))).size:
            log.warning(
                "There is no isolated atom of %s, so all reference energies are fitted.", symbols(missing)
            )
            return None
        return found or None

    def files(self) -> dict[str, str]:
        """A hash of each file or folder that the data comes from, by its path."""
        paths = self.source_path, self.labels, self.test_source
        hashes = {
            str(path): digest(content) for path, content in zip(paths, self._contents, strict=True) if path
        }
        if isinstance(self.references, str):
            hashes[str(self.locate(self.references))] = digest(content_key(self.locate(self.references)))
        return hashes

    def identity(self) -> dict[str, str]:
        """Hashes that tell runs apart. `source` covers files and labels, `data` also how they were read."""
        members = {
            subset: [items.tolist(), self.protocol.item_ids(items)] for subset, items in self.split.items()
        }
        checksums = [[checksum for _, checksum in files] for files in self._contents]
        return {
            "source": digest(checksums, self.settings.targets, self.store["labels"].tolist()),
            "data": self.store.folder.name.rpartition("-")[2],
            "split": digest(members),
            "protocol": self.protocol.name,
        }

    @brief_errors()
    def prepare_data(self) -> None:
        _ = self.batches  # on one rank, before the others ask

    @brief_errors()
    def setup(self, stage: str) -> None:
        sizes = ", ".join(f"{len(items)} {subset}" for subset, items in self.split.items())
        if stage == "fit":
            log.info("%d structures in %s", len(self.store), self.store.folder / "structures.db")
            log.info("Protocol %s on the graph '%s': %s.", self.protocol.name, self.spec, sizes)
            self.batches.read_ahead()
        if not self.protocol.splits_molecules:
            log.warning(
                "The paper protocol splits conformers, so its test molecules are also in training. "
                "Its errors say nothing about unseen molecules."
            )

    def train_dataloader(self) -> DataLoader:
        rank, n_ranks = self._ranks()
        items, loading, trainer = self.split["train"], self.loading, self.trainer
        shortest = loading.min_epoch_samples
        shortest = self._samples_with(loading.min_epoch_atoms) if shortest is None else shortest
        length = min(max(self.protocol.epoch_length(items), shortest), loading.max_epoch_samples)
        n_batches = math.ceil(length / (self.batch_size * n_ranks))
        # Not by epoch: a run can stop inside one, and workers fetch before Lightning has set its number.
        done = None if trainer is None else lambda: trainer.fit_loop.epoch_loop.batch_progress.total.completed
        return self._loader(
            TrainingSampler(
                self.protocol, items, self.batch_size, n_batches, loading.seed, rank, n_ranks, done
            )
        )

    def val_dataloader(self) -> DataLoader:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._evaluation_loader("test")

    def _evaluation_loader(self, subset: str) -> DataLoader:
        rank, n_ranks = self._ranks()
        pieces = self.batches.split_up(self.protocol.evaluation(self.split[subset]), self.loading.eval_atoms)
        # Every rank needs as many batches as the others; the padding counts for nothing.
        pieces += [replace(pieces[0], weights=0 * pieces[0].weights) for _ in range(-len(pieces) % n_ranks)]
        return self._loader(pieces[rank::n_ranks])

    def _ranks(self) -> tuple[int, int]:
        return (0, 1) if self.trainer is None else (self.trainer.global_rank, self.trainer.world_size)

    def _loader(self, sampler: Any) -> DataLoader:
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        return DataLoader(
            self.batches,
            batch_size=None,
            sampler=sampler,
            collate_fn=dict,
            num_workers=self.loading.num_workers,
            persistent_workers=self.loading.num_workers > 0,
            pin_memory=on_gpu,
        )
