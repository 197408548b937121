"""Fit a fresh model to its data before the first step: statistics, description and starting weights."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from schnetpack import properties

from schnetpack_egen.assembly import enable_stress
from schnetpack_egen.data.screening import symbols
from schnetpack_egen.data.statistics import TargetStatistics, target_statistics
from schnetpack_egen.errors import InputError
from schnetpack_egen.inference.loading import load_run
from schnetpack_egen.model import EGenModel
from schnetpack_egen.nn.dense import DenseRepresentation
from schnetpack_egen.nn.egennet import EGenNet
from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.training.datamodule import EGenDataModule

log = logging.getLogger(__name__)


def calibrate(model: EGenModel, data: EGenDataModule) -> TargetStatistics:
    store, protocol, settings = data.store, data.protocol, data.settings
    readout = model.output_modules[0]
    if protocol.name != "paper" and store.n_parts != getattr(readout, "n_parts", 1):
        raise InputError("this archive holds pairs of structures; train it with experiment=bde")
    if isinstance(model.representation, DenseRepresentation):
        model.representation.check(int(store["n_atoms"].max()), bool(store["pbc"].any()))
    if (axes := getattr(readout, "axes", None)) is not None and store["pbc"].any():
        raise InputError(f"{store.origin(int(store['pbc'].any(axis=1).argmax()))}: {axes.no_cells}")
    train = data.split["train"]
    statistics = target_statistics(protocol, train, model.description["extensive"], data.reference_energies())
    scale = statistics.scale
    if settings.force_keys:
        structures = protocol.structures_of(train)
        # Forces set the scale unless they all vanish, as in an equation of state.
        scale = np.maximum(scale, np.sqrt(np.mean(store["forces"][store.atoms_of(structures)] ** 2)))
        if not np.isnan(store["stress"][structures]).all():
            enable_stress(model)
    readout.scale.copy_(torch.from_numpy(scale))
    model.postprocessors[-1].assign(torch.from_numpy(statistics.baseline))
    model.describe(
        elements=statistics.elements,
        units=store.units | ({"energy_per_atom": "eV"} if settings.force_keys else {}),
        rdkit_features=data.rdkit_features,
        strip_hydrogens=settings.strip_hydrogens,
        max_conformers=protocol.max_conformers,
        n_conformers=settings.n_conformers,
        conformer_seed=settings.conformer_seed,
        id_key=settings.id_key,
        weight_key=settings.weight_key,
        has_weights=not np.isnan(store["log_weight"]).all(),
        force_keys=vars(settings.force_keys) if settings.force_keys else None,
    )
    if unseen := sorted(set(np.unique(store["numbers"]).tolist()) - set(statistics.elements)):
        log.warning("%s occurs only outside the training split; it is scored untrained.", symbols(unseen))
    return statistics


def start_from(model: EGenModel, run: Path) -> None:
    """Take over a trained model's representation, and its readout if that predicts the same things."""
    donor = load_run(run)
    old, new = donor.description, model.description
    ours, theirs = model.representation, donor.representation
    shapes = [{name: value.shape for name, value in part.state_dict().items()} for part in (ours, theirs)]
    if (
        donor.signature != model.signature
        or shapes[0] != shapes[1]
        or not all(torch.allclose(a, b.to(a)) for a, b in zip(ours.buffers(), theirs.buffers(), strict=True))
        or getattr(ours, "message_scale", None) != getattr(theirs, "message_scale", None)
    ):
        raise InputError(
            f"{run} is a {old['representation']} of width {theirs.n_atom_basis} on the graph '{donor.graph_spec}'. "
            "To start from it, use the model, graph and feature settings in its config.yaml"
        )
    ours.load_state_dict(theirs.state_dict())
    readout, old_readout = model.output_modules[0], donor.output_modules[0]
    same_targets = all(old.get(key) == new[key] for key in ("kind", "targets", "extensive", "units"))
    if same_targets and repr(readout) == repr(old_readout):
        readout.load_state_dict(old_readout.state_dict())
        # Per-element references are fitted afresh, since a new level of theory shifts them.
        model.postprocessors[-1].table[:, 0] = donor.postprocessors[-1].table[:, 0]
    model.describe(elements=sorted({*old.get("elements", []), *new["elements"]}), started_from=run.name)


def warn_if_vectors_vanish(model: EGenModel, data: EGenDataModule) -> None:
    """Plain EGenNet is blind to a structure in which every atom is a centre of symmetry."""
    if not isinstance(model.representation, EGenNet) or not data.store["pbc"].any():
        return  # a finite molecule always has atoms off centre
    samples = data.protocol.evaluation(data.split["train"])
    pieces = data.batches.split_up(samples, data.eval_atoms)
    for piece in pieces[:: len(pieces) // 10 + 1]:
        batch: dict[str, Any] = {
            key: value.to(model.seen_elements.device) for key, value in data.batches[piece].items()
        }
        with torch.no_grad():
            vectors = model.representation(model.input_modules[-1](batch))["vector_representation"]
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
