"""What is added to a model once its weights are final: a calibration or, for a force field, a fence."""

import hashlib
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch

from schnetpack_egen.atomic import whole_file
from schnetpack_egen.model import EGenModel
from schnetpack_egen.nn.fence import Fence
from schnetpack_egen.running import EMBEDDINGS, outputs_for
from schnetpack_egen.training import held_out
from schnetpack_egen.training.datamodule import EGenDataModule

ATOMS_TO_ENCLOSE = 100_000
# The host saves the final model from its best checkpoint, in a task that has no data.
PENDING = Path(".calibration.pending")

type Finish = Callable[[EGenModel], None]


def measure(model: EGenModel, data: EGenDataModule, compile: bool | str) -> Finish | None:
    """None if the model has it already, or cannot have it."""
    if model.required_derivatives:
        # A fine-tuned model knows more than its own training frames.
        if model.card.started_from or any(isinstance(module, Fence) for module in model.output_modules):
            return None
        return partial(_put_up, fence=_fence(model, data, compile))
    calibration = None if model.calibration_data else held_out.measure(model, data, compile)
    return partial(held_out.install, calibration=calibration) if calibration else None


def _fence(model: EGenModel, data: EGenDataModule, compile: bool | str) -> Fence:
    items, protocol = np.random.default_rng(0).permutation(data.split["train"]), data.protocol
    sizes = data.store["n_atoms"][protocol.leading_structures(items)]
    order = np.argsort(sizes > 2, kind="stable")  # lone atoms and dimers are few, and lie furthest out
    items = items[order][: np.searchsorted(np.cumsum(sizes[order]), ATOMS_TO_ENCLOSE) + 1]
    outputs = outputs_for(
        model, data.batches, protocol, items, data.loading.eval_atoms, compile, embeddings=["atoms"]
    )
    fence = Fence(cast(int, model.representation.n_atom_basis))
    fence.enclose(
        torch.tensor(protocol.truth(items).numbers).long(), torch.tensor(outputs[EMBEDDINGS["atoms"]])
    )
    return fence


def _put_up(model: EGenModel, fence: Fence) -> None:
    before_derivatives = len(model.output_modules) - 1
    model.output_modules.insert(before_derivatives, fence.to(next(model.parameters())).train(model.training))


def _fingerprint(model: EGenModel) -> str:
    return hashlib.sha256(
        b"".join(w.detach().cpu().float().numpy().tobytes() for w in model.parameters())
    ).hexdigest()


def leave_pending(model: EGenModel, finish: Finish) -> None:
    with whole_file(PENDING) as unfinished:
        unfinished.write_bytes(pickle.dumps((_fingerprint(model), finish)))


def apply_pending(model: EGenModel) -> None:
    if PENDING.exists():
        fingerprint, finish = pickle.loads(PENDING.read_bytes())
        if fingerprint == _fingerprint(model):
            finish(model)
        PENDING.unlink()
