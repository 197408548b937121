"""The constant part of an energy, which a loss that is mostly forces leaves slightly off."""

import copy
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from schnetpack_egen.backends.tracing import full_precision
from schnetpack_egen.running import outputs_for

ATOMS_TO_FIT = 8000


class OffsetRefit(pl.Callback):
    """Fits it to training frames for each validation, and so for the saved model. Training goes on without."""

    def __init__(self) -> None:
        self.trained: dict[str, Any] | None = (
            None  # the offsets of training, while the model holds fitted ones
        )

    def state_dict(self) -> dict[str, Any]:
        return {"trained": self.trained}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trained = state["trained"]

    def on_train_batch_start(self, trainer: pl.Trainer, task: Any, *_: Any) -> None:
        if self.trained is not None:
            task.model.postprocessors.load_state_dict(self.trained)
            self.trained = None

    def on_validation_epoch_start(self, trainer: pl.Trainer, task: Any) -> None:
        if trainer.sanity_checking or self.trained is not None:
            return
        data, model, protocol = task.data, task.model, task.data.protocol
        items = np.random.default_rng(0).permutation(data.split["train"])
        sizes = data.store["n_atoms"][protocol.leading_structures(items)]
        # A lone atom is far from the others in energy, and says nothing of their offset.
        is_usable = ~np.isnan(protocol.item_labels[items]).all(axis=1) & (sizes > 1)
        items = items[is_usable][: np.searchsorted(np.cumsum(sizes[is_usable]), ATOMS_TO_FIT) + 1]
        if len(items):
            with torch.autocast(task.device.type, enabled=False), full_precision():
                predicted = outputs_for(
                    model, data.batches, protocol, items, data.loading.eval_atoms, task.compile_setting
                )
            self.trained = copy.deepcopy(model.postprocessors.state_dict())
            for own in task.loss.tasks:
                own.recentre(model, predicted, protocol.truth(items))
