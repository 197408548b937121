"""Fit a fresh model to its data before the first step: its card, its conditions and its heads' statistics."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from schnetpack import properties
from schnetpack.atomistic import PairwiseDistances
from torch import Tensor

from schnetpack_egen.assembly import add_conditions
from schnetpack_egen.data.statistics import observed_conditions, observed_target
from schnetpack_egen.errors import InputError, symbols
from schnetpack_egen.model import EGenModel
from schnetpack_egen.nn.contacts import RepulsiveCore
from schnetpack_egen.nn.dense import DenseRepresentation
from schnetpack_egen.nn.egennet import EGenNet
from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.schema import fields
from schnetpack_egen.schema.card import ModelCard
from schnetpack_egen.tasks import tasks_for
from schnetpack_egen.training.datamodule import EGenDataModule

log = logging.getLogger(__name__)


def calibrate(model: EGenModel, data: EGenDataModule, earlier: ModelCard | None = None) -> np.ndarray:
    """Returns the size of a typical error of each target, in the order of the tasks.

    Args:
        earlier: the card of the model whose weights this one will take. What that one knows stays known.
    """
    store, protocol, settings = data.store, data.protocol, data.settings
    _check_fit(model, data)
    training = protocol.truth(data.split["train"])
    targets = [observed_target(target, store, training) for target in model.card.targets]
    labelled = {target.name: target.elements for target in (earlier.targets if earlier else ())}
    elements = sorted({*np.unique(training.numbers).tolist(), *(earlier.elements if earlier else ())})
    model.revise(
        targets=[replace(t, elements=sorted({*t.elements, *labelled.get(t.name, ())})) for t in targets],
        elements=elements,
        rdkit_features=data.rdkit_features,
        check_hydrogens=settings.check_hydrogens or data.layout == 1,
        max_conformers=protocol.max_conformers,
        has_weights=not np.isnan(store["log_weight"]).all(),
        force_keys=vars(settings.force_keys) if settings.force_keys else None,
        started_from=earlier and earlier.started_from,
        **{name: getattr(settings, name) for name in ModelCard.READING},
    )
    structures = protocol.structures_of(data.split["train"])
    add_conditions(
        model, observed_conditions(store, structures, settings, earlier.conditions if earlier else ())
    )
    tasks, references = tasks_for(model.card.targets), data.reference_energies()
    spread = np.concatenate([task.calibrate(model, training, references) for task in tasks])
    model.describe(units={name: unit for task in tasks for name, unit in task.units().items()})
    _warn_of_unseen(model.card, data)
    for module in model.input_modules:
        if isinstance(module, RepulsiveCore):
            module.place(*_closest_approaches(data))
    return spread


def _closest_approaches(data: EGenDataModule) -> tuple[Tensor, Tensor]:
    """The shortest training edge and the number of such edges, by pair of elements."""
    shape = fields.N_ELEMENTS, fields.N_ELEMENTS
    shortest, counts = torch.full(shape, torch.inf), torch.zeros(shape)
    for piece in data.batches.split_up(data.protocol.evaluation(data.split["train"]), 20_000):
        batch = PairwiseDistances()(data.batches[piece])
        first, second = (batch[fields.numbers][batch[end]] for end in (fields.idx_i, fields.idx_j))
        pairs = first * fields.N_ELEMENTS + second
        shortest.view(-1).scatter_reduce_(0, pairs, batch[fields.vectors].norm(dim=1).float(), "amin")
        counts += torch.bincount(pairs, minlength=counts.numel()).view(shape)
    return torch.minimum(shortest, shortest.T), counts


def _check_fit(model: EGenModel, data: EGenDataModule) -> None:
    store, periodic = data.store, data.store["pbc"].any(axis=1)
    if data.protocol.splits_molecules and store.n_parts != model.n_parts:
        raise InputError("this archive holds pairs of structures; train it with experiment=bde")
    if isinstance(model.representation, DenseRepresentation):
        model.representation.check(int(store["n_atoms"].max()), bool(periodic.any()))
    for module in model.output_modules.modules():
        if periodic.any() and hasattr(module, "no_cells"):
            raise InputError(f"{store.origin(int(periodic.argmax()))}: {module.no_cells}")


def _warn_of_unseen(card: ModelCard, data: EGenDataModule) -> None:
    store = data.store
    unseen = [symbols([number]) for number in np.setdiff1d(store["numbers"], card.elements)]
    for condition in card.conditions:
        if condition.is_electronic:
            values = store[condition.name]
        elif condition.categories:
            values = store["inputs"][:, store.inputs.index(condition.name)]
        else:
            continue
        unseen += [
            f"{condition.name} {condition.text(value)}" for value in np.setdiff1d(values, condition.seen)
        ]
    if unseen:
        log.warning("%s occurs only outside the training split; it is scored untrained.", ", ".join(unseen))


def warn_if_vectors_vanish(model: EGenModel, data: EGenDataModule) -> None:
    """Plain EGenNet is blind to a structure in which every atom is a centre of symmetry."""
    if not isinstance(model.representation, EGenNet) or not data.store["pbc"].any():
        return  # a finite molecule always has atoms off centre
    samples = data.protocol.evaluation(data.split["train"])
    pieces = data.batches.split_up(samples, data.loading.eval_atoms)
    for piece in pieces[:: len(pieces) // 10 + 1]:
        batch: dict[str, Any] = {
            key: value.to(model.seen_elements.device) for key, value in data.batches[piece].items()
        }
        with torch.no_grad():
            vectors = model.representation(model.prepare_inputs(batch))["vector_representation"]
        owner, sizes = batch[properties.idx_m], batch[properties.n_atoms]
        lengths = sum_by(vectors.abs().mean((1, 2)), owner, len(sizes)) / sizes
        has_edges = torch.bincount(owner[batch[properties.idx_i]], minlength=len(sizes)) > 0
        if len(blind := torch.nonzero((lengths < 1e-4) & has_edges)):
            log.warning(
                "By symmetry, egennet's vectors vanish on %s, so it cannot see that structure's geometry. "
                "Use model/representation=egennet_plus.",
                data.store.origin(piece.structures[int(blind[0])]),
            )
            return
