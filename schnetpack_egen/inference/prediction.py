"""Predictions for files and Python objects, through the same readers, graphs and protocol as in training."""

import logging
import os
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from schnetpack_egen.data.batches import Batches
from schnetpack_egen.data.intake import NothingUsable
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.data.readers.files import structure_files
from schnetpack_egen.data.settings import Structures
from schnetpack_egen.data.store import Store, write_store
from schnetpack_egen.errors import InputError
from schnetpack_egen.inference.intervals import Intervals
from schnetpack_egen.inference.reading import in_chunks, intake_for, shared_settings
from schnetpack_egen.inference.results import Predictions, joined
from schnetpack_egen.inference.writers import writing
from schnetpack_egen.loading import Run, files_of, load_runs
from schnetpack_egen.model import EGenModel
from schnetpack_egen.running import outputs_for
from schnetpack_egen.schema.card import ModelCard
from schnetpack_egen.scoring import Outputs
from schnetpack_egen.tasks import tasks_for

log = logging.getLogger(__name__)


def predict(
    runs: Run | Sequence[Run],
    structures: Structures,
    output: str | os.PathLike[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """A table with the column `id` and one per target, in the order of the input and with a DataFrame's index.

    Args:
        runs: a run's folder, a model, or a list of them. Several give their mean and `<target>_std`.
        structures: a file, a folder, a DataFrame, or a list of SMILES, RDKit molecules or `Atoms`.
        output: also write a .csv or .extxyz file.
        options: `interval`, `embeddings`, `id_key`, `weight_key`, `per_structure`, `skip_bad`, `device`, `dtype`
            and the others of `spkegen predict --help`.
    """
    return joined([result.table() for result in written(runs, structures, output, **options)])


def embed(run: Run, structures: Structures, **options: Any) -> pd.DataFrame:
    """A vector per molecule, in the columns `embedding_0` and so on. The arguments are those of `predict`."""
    results = written(run, structures, None, embeddings=True, **options)
    return joined([result.embedding_table() for result in results])


def written(
    runs: Run | Sequence[Run], structures: Structures, output: str | os.PathLike[str] | None, **options: Any
) -> Iterator[Predictions]:
    """Chunk by chunk, each valid until the next. `output` appears once all are done."""
    inputs = [] if output is None else input_files(runs, structures, options.get("labels"))
    with writing(output, inputs) as write, closing(chunks(runs, structures, **options)) as results:
        for result in results:
            write(result)
            yield result


def input_files(runs: Run | Sequence[Run], *sources: object) -> list[Path]:
    """What an output must not replace."""
    paths = [Path(source).expanduser() for source in sources if isinstance(source, str | os.PathLike)]
    return [*files_of(runs), *(file for path in paths for file in structure_files(path))]


@contextmanager
def predictions(runs: Run | Sequence[Run], structures: Structures, **options: Any) -> Iterator[Predictions]:
    """All in one. The arrays behind the result live in a temporary folder for the length of the `with` block."""
    with closing(chunks(runs, structures, whole=True, **options)) as results:
        yield next(results)


def chunks(
    runs: Run | Sequence[Run],
    structures: Structures,
    *,
    whole: bool = False,
    per_structure: bool = False,
    device: str = "cpu",
    dtype: str = "float32",
    labelled: bool = False,
    labels: str | os.PathLike[str] | None = None,
    interval: float | None = None,
    embeddings: bool = False,
    **reading: Any,
) -> Generator[Predictions, None, None]:
    models = load_runs(runs, device, dtype, copy=False)
    card, is_file = models[0].card, isinstance(structures, str | os.PathLike)
    intervals = None if interval is None else Intervals(models, interval)
    if embeddings and len(models) > 1:
        raise InputError("each run has embeddings of its own, so name one run only")
    axes = sorted({*(intervals.embedding_axes if intervals else ()), *["samples"] * embeddings})
    settings = shared_settings(models, is_file, per_structure, labelled, reading)
    source = settings.open(structures, None if labels is None else Path(labels))
    name, n_parts = "paper" if per_structure else card.protocol, models[0].n_parts
    if n_parts != (1 if name == "paper" else source.n_parts):
        raise InputError(
            "this model predicts from pairs of catalyst and complex, given as an archive in BDE's layout"
            if n_parts > 1
            else f"{source.name} holds pairs of structures, and this model takes single molecules"
        )
    source.records = iter(tqdm(source.records, "Reading", unit=" structures", delay=1, disable=None))
    unusable, has_results, skipped = None, False, list[str]()
    for part in [source] if whole else in_chunks(source):
        with tempfile.TemporaryDirectory(prefix="spkegen-") as folder:
            intake = intake_for(models, settings)
            try:
                write_store(Path(folder), intake, part, None, with_database=False, progress=False)
            except NothingUsable as error:
                unusable, skipped = unusable or error, skipped + [str(bad) for bad in intake.skipped]
                continue
            finally:
                intake.log_skipped()
            protocol = Protocol(Store(Path(folder)), name, card.max_conformers)
            protocol.store.skipped[:0], skipped = skipped, []
            if not has_results:
                _explain(card, protocol)
            items, has_results = protocol.complete_items(), True
            outputs = [_run(model, protocol, items, dtype, axes) for model in models]
            result = Predictions(
                protocol, items, protocol.truth(items), outputs, models[0].description, embeddings
            )
            if intervals:
                result.bounds, result.unfamiliar = intervals(outputs)
            if source.index is not None:
                result.index = source.index[[intake.molecules[n].row for n in protocol.molecules_of(items)]]
            yield result
    if unusable and not has_results:
        raise unusable


def _explain(card: ModelCard, protocol: Protocol) -> None:
    unweighted = np.isnan(protocol.store["log_weight"]).all() and protocol.store.ensemble_sizes.max() > 1
    if unweighted and card.has_weights and protocol.without_weights:
        log.warning(
            "These conformers have no weights, so %s. --weight-key names a tag that holds them.",
            protocol.without_weights,
        )
    for target in card.targets:
        if len(target.classes) == 2 and list(target.classes) != ["0", "1"]:
            log.warning("%s is the probability of %r, against %r.", target.name, *target.classes[::-1])


def _run(model: EGenModel, protocol: Protocol, items: np.ndarray, dtype: str, axes: list[str]) -> Outputs:
    for task in tasks_for(model.card.targets):
        task.prepare(model, periodic=True)
    batches = Batches(protocol.store, model.graph_spec, str(dtype).removeprefix("torch."))
    bar = partial(tqdm, desc="Predicting", unit=" batches", delay=1, disable=None, leave=False)
    size = 1000 if model.seen_elements.is_cpu else 10_000
    return outputs_for(model, batches, protocol, items, size, progress=bar, embeddings=axes)
