"""A dipole moment about the centre of mass, labelled as a vector or by its length."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from schnetpack_egen.errors import InputError
from schnetpack_egen.model import Batch, EGenModel
from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.nn.readout import MIN_POOLED, mlp
from schnetpack_egen.pickling import Storable
from schnetpack_egen.schema import fields
from schnetpack_egen.schema.targets import Target, Truth, component_names
from schnetpack_egen.scoring import Outputs, Scores, errors_of
from schnetpack_egen.tasks.base import HeadSettings, Task, masked_errors, root_mean_square


class DipoleReadout(Storable):
    """The dipole of atomic charges that add up to zero, plus a dipole on each atom from its vectors.

    An ion's net charge, placed at the centre of mass, has no dipole about that point. So this is the
    dipole about the centre of mass, and moving the structure does not change it.

    Args:
        as_vector: for each target, whether to give the vector or its length.
    """

    scale: Tensor

    def __init__(
        self, n_in: int, targets: Sequence[str], as_vector: Sequence[bool], from_vectors: bool
    ) -> None:
        super().__init__()
        self.n_in, self.from_vectors = n_in, from_vectors
        self.targets, self.as_vector, self.model_outputs = list(targets), list(as_vector), list(targets)
        self.net = mlp(n_in, max(n_in, MIN_POOLED), len(targets) * (1 + n_in * from_vectors))
        self.no_cells = "a periodic cell has no dipole that its positions alone define"
        self.register_buffer("scale", torch.ones(len(targets)))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        if not self.training and fields.pbc in inputs and bool(inputs[fields.pbc].any()):
            raise InputError(self.no_cells)
        owner, sizes, positions = inputs[fields.idx_m], inputs[fields.n_atoms], inputs[fields.positions]
        n_structures, n_targets = sizes.shape[0], len(self.targets)
        # About the centroid, charges have the dipole that they would have with their mean taken off.
        arms = positions - (sum_by(positions, owner, n_structures) / sizes[:, None]).index_select(0, owner)
        outputs = self.net(inputs["scalar_representation"])
        shares = arms[:, :, None] * outputs[:, None, :n_targets]
        if self.from_vectors:
            gates = outputs[:, n_targets:].reshape(-1, 1, n_targets, self.n_in)
            shares = shares + (inputs["vector_representation"][:, :, None] * gates).sum(3) / self.n_in**0.5
        dipoles = sum_by(shares, owner, n_structures)
        for column, name in enumerate(self.targets):
            dipole = dipoles[:, :, column]
            value = dipole if self.as_vector[column] else torch.sqrt(dipole.square().sum(1) + 1e-12)
            inputs[name] = value * self.scale[column]
        return inputs


class Dipole(Task):
    head_type, form = DipoleReadout, "vector"

    def heads(self, settings: HeadSettings) -> list[nn.Module]:
        settings.require_single_structures(self.targets[0])
        return [DipoleReadout(settings.width, self.names, [False] * len(self.names), settings.has_vectors)]

    def calibrate(self, model: EGenModel, training: Truth, references: dict[int, float] | None) -> np.ndarray:
        head, values = self.head(model), [training.values[name] for name in self.names]
        head.as_vector = [target.is_vector for target in self.targets]
        if any(head.as_vector) and model.card.protocol == "boltzmann":
            raise InputError(
                "dipole vectors of different conformers cannot be averaged; use data.protocol=single"
            )
        head.scale.copy_(
            torch.tensor([root_mean_square(column) / training.sizes.mean() for column in values])
        )
        return np.array([np.nanstd(column) for column in values])

    def loss(self, batch: Batch, outputs: Batch, spread: Tensor, weights: Mapping[str, float]) -> Tensor:
        lengths, losses = self.labels(batch), []
        for place, target in enumerate(self.targets):
            if target.is_vector:
                components, count = masked_errors(outputs[target.name], batch[fields.vector_labels][:, place])
                # By the error's length, which no rotation changes; that is twice a component's mean size.
                errors = 1.5 * (components.square().sum(1) + 1e-12).sqrt()
            else:
                errors, count = masked_errors(outputs[target.name], lengths[:, place])
            losses.append(errors.sum() / count / spread[place])
        return torch.stack(losses).mean()

    def scores(self, predicted: Outputs, truth: Truth) -> Scores:
        """A model of vectors can be scored on lengths, and the reverse by the labels' lengths."""
        found, labels = dict(predicted), dict(truth.values)
        for target in self.targets:
            if found[target.name].ndim != labels[target.name].ndim:
                labels[target.name], found[target.name] = self.comparable(
                    target, found[target.name], labels[target.name]
                )
        return errors_of({name: found[name] for name in self.names}, labels)

    def titles(self, target: Target) -> list[str]:
        return component_names(target.name) if target.is_vector else [target.name]

    def comparable(
        self, target: Target, predicted: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return _lengths(labels), _lengths(predicted)


def _lengths(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 1 else np.linalg.norm(values, axis=1)
