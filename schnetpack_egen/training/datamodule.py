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
from schnetpack_egen.assembly import target_names
from schnetpack_egen.cache_folder import build_once, digest
from schnetpack_egen.data.batches import Batches, TrainingSampler
from schnetpack_egen.data.download import fetch_archive
from schnetpack_egen.data.intake import Intake
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.data.settings import DataSettings, ForceKeys, content_key
from schnetpack_egen.data.splits import SplitSettings, make_split
from schnetpack_egen.data.statistics import reference_energies
from schnetpack_egen.data.store import LAYOUT, Store, write_store
from schnetpack_egen.errors import InputError
from schnetpack_egen.graphs.spec import GraphSpec
from schnetpack_egen.training.brief_errors import brief_errors

log = logging.getLogger(__name__)

DEMO_ARCHIVE = Path(schnetpack_egen.__file__).with_name("demo") / "phosphines.zip"


class EGenDataModule(pl.LightningDataModule):
    """Prepares, splits and serves a data set. The arguments are described in docs/configuration.md."""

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
        protocol: str = "single",
        max_conformers: int = 20,
        train_conformers: int = 6,
        split: str = "molecule",
        split_seed: int = 0,
        split_key: str = "split",
        val_fraction: float = 0.1,
        test_fraction: float = 0.2,
        id_key: str | None = None,
        label_id_key: str | None = None,
        weight_key: str | None = None,
        units: Mapping[str, str] | None = None,
        rdkit_features: bool = False,
        strip_hydrogens: bool = False,
        n_conformers: int = 1,
        conformer_seed: int = 0,
        skip_bad: bool = False,
        forces: bool = False,
        reference_energies: Mapping[str, float] | str | None = None,
        batch_size: int = 16,
        eval_atoms: int = 1500,
        min_epoch_samples: int = 2000,
        max_epoch_samples: int = 50_000,
        num_workers: int = 0,
        seed: int = 0,
        train_sampler_cls: None = None,
        **force_keys: str | None,
    ) -> None:
        super().__init__()
        if train_sampler_cls is not None:
            raise InputError(
                "data.train_sampler_cls is not supported here: data.protocol decides the sampling"
            )
        if force_keys and not forces:
            raise InputError(f"unknown setting data.{next(iter(force_keys))}")
        if batch_size < 1:
            raise InputError(f"data.batch_size must be at least 1, got {batch_size}")
        self.work_dir = Path(work_dir)
        self.data_dir = self.work_dir / Path(data_dir).expanduser()
        self.source, self.labels, self.test_source = (
            self.locate(path) for path in (source, labels, test_source)
        )
        self.dataset, self.url, self.references = dataset, url, reference_energies
        self.spec = GraphSpec(**graph)
        self.settings = DataSettings(
            targets=tuple(target_names(targets)),
            force_keys=ForceKeys(**force_keys) if forces else None,  # type: ignore[arg-type]
            dataset="kraken" if dataset == "demo" else dataset,
            group_by_name=not forces,
            id_key=id_key,
            label_id_key=label_id_key,
            weight_key=weight_key,
            split_key=split_key if split == "column" else None,
            scaffolds=split == "scaffold",
            chemistry=rdkit_features or self.spec.needs_file_bonds,
            strip_hydrogens=strip_hydrogens,
            n_conformers=n_conformers,
            conformer_seed=conformer_seed,
            skip_bad=skip_bad,
            units={str(name): str(unit) for name, unit in (units or {}).items()},
        )
        if unknown := set(self.settings.units) - set(self.settings.targets):
            raise InputError(f"data.units names {min(unknown)!r}, which is not a target")
        self.rdkit_features = rdkit_features
        self.split_settings = SplitSettings(split, split_seed, val_fraction, test_fraction, dataset is None)
        self.protocol_arguments = protocol, max_conformers, train_conformers
        self.batch_size, self.eval_atoms, self.num_workers, self.seed = (
            batch_size,
            eval_atoms,
            num_workers,
            seed,
        )
        self.epoch_samples = min(min_epoch_samples, max_epoch_samples), max_epoch_samples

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

        key = digest(LAYOUT, self._contents, asdict(self.settings))
        store = Store(build_once(self.data_dir / f"{source.name.partition('.')[0]}-{key}", prepare))
        if store.skipped:
            log.warning("Skipped %d bad records:\n%s", len(store.skipped), "\n".join(store.skipped))
        return store

    @cached_property
    def protocol(self) -> Protocol:
        return Protocol(self.store, *self.protocol_arguments)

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
        return None if self.references is None else reference_energies(self.references, self.settings)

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
        log.info("%d structures in %s", len(self.batches.store), self.store.folder / "structures.db")

    @brief_errors()
    def setup(self, stage: str) -> None:
        sizes = ", ".join(f"{len(items)} {subset}" for subset, items in self.split.items())
        if stage == "fit":
            log.info("Protocol %s on the graph '%s': %s.", self.protocol.name, self.spec, sizes)
            self.batches.read_ahead()
        if self.protocol.name == "paper":
            log.warning(
                "The paper protocol splits conformers, so its test molecules are also in training. "
                "Its errors say nothing about unseen molecules."
            )

    def train_dataloader(self) -> DataLoader:
        rank, n_ranks = self._ranks()
        items, name = self.split["train"], self.protocol.name
        one_pass = len(items) if name == "ensemble" else len(self.protocol.structures_of(items))
        n_batches = math.ceil(np.clip(one_pass, *self.epoch_samples) / (self.batch_size * n_ranks))
        return self._loader(
            TrainingSampler(self.protocol, items, self.batch_size, n_batches, self.seed, rank, n_ranks)
        )

    def val_dataloader(self) -> DataLoader:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._evaluation_loader("test")

    def _evaluation_loader(self, subset: str) -> DataLoader:
        rank, n_ranks = self._ranks()
        pieces = self.batches.split_up(self.protocol.evaluation(self.split[subset]), self.eval_atoms)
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
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0,
            pin_memory=on_gpu,
        )
