"""A model's outputs for items of a prepared data set."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from schnetpack_egen.backends.choice import states_function
from schnetpack_egen.data.batches import Batches
from schnetpack_egen.data.protocols import Protocol
from schnetpack_egen.model import EGenModel
from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.schema import fields
from schnetpack_egen.scoring import Outputs, Tally
from schnetpack_egen.tasks import output_axes, tasks_for

EMBEDDINGS = {"samples": "_embedding", "atoms": "_atom_embedding"}  # their names among the outputs


def outputs_for(
    model: EGenModel,
    batches: Batches,
    protocol: Protocol,
    items: np.ndarray,
    atoms_per_batch: int,
    compile: bool | str = "auto",
    progress: Callable[[list], Iterable] = iter,
    embeddings: Sequence[str] = (),
) -> Outputs:
    """`embeddings` are the axes whose embeddings, the first member's, join the outputs."""
    weight, sizes = next(model.parameters()), protocol.store["n_atoms"][protocol.leading_structures(items)]
    axes = output_axes(tasks_for(model.card.targets)) | {EMBEDDINGS[axis]: axis for axis in embeddings}
    states, tally = states_function(model, compile), Tally(axes, sizes, weight.device)
    for piece in progress(batches.split_up(protocol.evaluation(items), atoms_per_batch)):
        batch = {key: value.to(weight.device) for key, value in batches[piece].items()}
        # A model is cast to the trainer's precision only after it has been set up.
        batch |= {key: batch[key].to(weight.dtype) for key in batch if fields.FIELDS[key].dtype == "real"}
        with torch.set_grad_enabled(bool(model.required_derivatives)):
            state = next(members := states(batch))
            outputs = model.mean_of([model.read_out(state), *map(model.read_out, members)])
        tally.add(batch, outputs | {EMBEDDINGS[axis]: _embedding(state, axis) for axis in embeddings})
    return tally.outputs(protocol.item_ids(items))


def _embedding(state: dict[str, Tensor], axis: str) -> Tensor:
    """A molecule's is what its readout's last layer sees or, with no such readout, the mean over its atoms."""
    atoms, n_samples = state["scalar_representation"].detach(), len(state[fields.items])
    if axis == "atoms" or fields.pooled in state:
        return atoms if axis == "atoms" else state[fields.pooled]
    n_parts = len(state[fields.n_conformers]) // n_samples
    owner = state[fields.idx_ensemble][state[fields.idx_m]] // n_parts
    return sum_by(atoms, owner, n_samples) / torch.bincount(owner)[:, None]
