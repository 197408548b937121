"""One number per atom, such as a partial charge or a chemical shift."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from schnetpack_egen.model import Batch, EGenModel
from schnetpack_egen.nn.readout import MIN_POOLED, mlp
from schnetpack_egen.pickling import Storable
from schnetpack_egen.schema import fields
from schnetpack_egen.schema.targets import Truth
from schnetpack_egen.scoring import Outputs
from schnetpack_egen.tasks.base import HeadSettings, Task, root_mean_square


class AtomReadout(Storable):
    """Each atom's value, as its element's mean plus `scale` times the network's output."""

    scale: Tensor
    means: Tensor

    def __init__(self, n_in: int, targets: Sequence[str]) -> None:
        super().__init__()
        self.n_in, self.targets, self.model_outputs = n_in, list(targets), list(targets)
        self.net = mlp(n_in, max(n_in, MIN_POOLED), len(targets))
        self.register_buffer("scale", torch.ones(len(targets)))
        self.register_buffer("means", torch.zeros(fields.N_ELEMENTS, len(targets)))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        values = self.net(inputs["scalar_representation"]) * self.scale + self.means[inputs[fields.numbers]]
        for column, name in enumerate(self.targets):
            inputs[name] = values[:, column]
        return inputs


class PerAtom(Task):
    head_type, form, axis = AtomReadout, "per_atom", "atoms"
    smoothing_key = "atom_smoothing"

    def heads(self, settings: HeadSettings) -> list[nn.Module]:
        settings.require_single_structures(self.targets[0])
        return [AtomReadout(settings.width, self.names)]

    def calibrate(self, model: EGenModel, training: Truth, references: dict[int, float] | None) -> np.ndarray:
        means = np.column_stack([_element_means(training, name) for name in self.names])
        residuals = np.column_stack([training.values[name] for name in self.names]) - means[training.numbers]
        spread = np.array([root_mean_square(column) for column in residuals.T])
        self.head(model).means.copy_(torch.from_numpy(means))
        self.head(model).scale.copy_(torch.from_numpy(spread))
        return spread

    def inherit(self, model: EGenModel, donor: EGenModel) -> None:
        fitted = self.head(model).means.clone()
        super().inherit(model, donor)
        labelled = {target.name: target.elements for target in donor.card.targets}
        for column, target in enumerate(self.targets):
            new = sorted(set(target.elements) - set(labelled[target.name]))
            self.head(model).means[new, column] = fitted[new, column]

    def labels(self, batch: Batch) -> Tensor:
        return batch[fields.atom_labels]

    def guess(self, training: Truth, truth: Truth) -> Outputs:
        return {name: _element_means(training, name)[truth.numbers] for name in self.names}

    def shown(self, predicted: Outputs, numbers: np.ndarray) -> Outputs:
        """Blank for an element that had no label: a model of carbon shifts knows nothing of protons."""
        return {
            target.name: np.where(
                np.isin(numbers, target.elements or numbers), predicted[target.name], np.nan
            )
            for target in self.targets
            if target.name in predicted
        }


def _element_means(training: Truth, name: str) -> np.ndarray:
    known = ~np.isnan(training.values[name])
    values, numbers = training.values[name][known], training.numbers[known]
    counts = np.bincount(numbers, minlength=fields.N_ELEMENTS)
    sums = np.bincount(numbers, values, minlength=fields.N_ELEMENTS)
    return np.where(counts > 0, sums / counts.clip(min=1), values.mean())
