"""What a kind of target has to say about itself. The defaults suit one number per molecule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from schnetpack_egen.errors import InputError
from schnetpack_egen.model import Batch, EGenModel
from schnetpack_egen.schema import fields
from schnetpack_egen.schema.targets import LabelForm, Target, Truth
from schnetpack_egen.scoring import Outputs, Scores, errors_of


@dataclass(frozen=True)
class HeadSettings:
    width: int
    has_vectors: bool = False  # the representation writes `vector_representation`
    ensemble: bool = False
    n_parts: int = 1
    n_axes: int = 0
    pooling_kind: str = "max"

    def pooling(self) -> dict[str, Any]:
        """The arguments of a `PooledReadout` that do not depend on its targets."""
        shared = {
            "ensemble": self.ensemble,
            "n_parts": self.n_parts,
            "n_axes": self.n_axes,
            "pooling": self.pooling_kind,
        }
        return shared | {"n_in": self.width, "axes_from_vectors": self.has_vectors}

    def require_single_structures(self, target: Target) -> None:
        if self.ensemble or self.n_parts > 1:
            raise InputError(
                f"the {target.kind} target {target.name} belongs to one structure, so it cannot be learned "
                "from pairs or with data.protocol=ensemble"
            )


class Task:
    """All the targets of a model that share one head.

    Args:
        columns: their places among the model's targets, and so in a batch's labels.
    """

    head_type: ClassVar[type[nn.Module]]
    form: ClassVar[LabelForm] = "number"
    axis: ClassVar[str] = "samples"  # what the rows of an output stand for
    smoothing_key: ClassVar[str] = "smoothing"  # among the loss's weights

    def __init__(self, targets: Sequence[Target], columns: list[int]) -> None:
        self.targets, self.columns = list(targets), columns
        self.names = [target.name for target in targets]

    def heads(self, settings: HeadSettings) -> list[nn.Module]:
        """Output modules, the first of them a `head_type`."""
        raise NotImplementedError

    def postprocessors(self) -> list[nn.Module]:
        return []

    def head(self, model: EGenModel) -> Any:
        return next(module for module in model.output_modules if isinstance(module, self.head_type))

    def axes(self) -> dict[str, str]:
        """The outputs that are gathered and scored."""
        return dict.fromkeys(self.names, self.axis)

    def units(self) -> dict[str, str]:
        return {target.name: target.unit for target in self.targets}

    def calibrate(self, model: EGenModel, training: Truth, references: dict[int, float] | None) -> np.ndarray:
        """Fit the head's offsets and scales, and return the size of a typical error of each target."""
        raise NotImplementedError

    def inherit(self, model: EGenModel, donor: EGenModel) -> None:
        """Take over the head of a model with the same targets."""
        self.head(model).load_state_dict(self.head(donor).state_dict())

    def realign(
        self,
        model: EGenModel,
        donor: EGenModel,
        predicted: Outputs,
        training: Truth,
        references: dict[int, float] | None,
    ) -> None:
        """Adapt what `inherit` took to new labels, given what the model now predicts for them."""

    def recentre(self, model: EGenModel, predicted: Outputs, training: Truth) -> None:
        """Remove a constant error that the model has on these training labels."""

    def prepare(self, model: EGenModel, periodic: bool) -> None:
        """Make a trained model ready for structures with or without a cell."""

    def labels(self, batch: Batch) -> Tensor:
        return torch.stack([batch[fields.labels][:, column] for column in self.columns], 1)

    def loss(self, batch: Batch, outputs: Batch, spread: Tensor, weights: Mapping[str, float]) -> Tensor:
        """The mean absolute error, with each target in units of its `spread`, and rounded off near zero."""
        predicted = torch.stack([outputs[name] for name in self.names], 1)
        errors, count = masked_errors(predicted, self.labels(batch))
        return rounded_off(errors / spread, weights.get(self.smoothing_key, 0.0)).sum() / count

    def validation_losses(
        self, scores: Scores, spread: list[float], weights: Mapping[str, float]
    ) -> list[float]:
        """Like `loss`, for each target that has a score. Their mean picks the best epoch."""
        return [
            scores[name]["mae"] / size
            for name, size in zip(self.names, spread, strict=True)
            if name in scores
        ]

    def scores(self, predicted: Outputs, truth: Truth) -> Scores:
        return errors_of({name: predicted[name] for name in self.names}, truth.values)

    def interval_targets(self) -> list[str]:
        """Those that are one number a row."""
        return [target.name for target in self.targets if not target.is_vector and not target.classes]

    def temperatures(self, predicted: Outputs, truth: Truth) -> dict[str, float]:
        """What calibrates each target's probabilities on these held-out labels."""
        return {}

    def temper(self, model: EGenModel, temperatures: Mapping[str, float]) -> None:
        """Apply them."""

    def guess(self, training: Truth, truth: Truth) -> Outputs:
        """The prediction that needs no model, which a model has to beat."""
        return {
            name: np.broadcast_to(np.nanmean(training.values[name], axis=0), truth.values[name].shape)
            for name in self.names
        }

    def shown(self, predicted: Outputs, numbers: np.ndarray) -> Outputs:
        """The outputs as users get them. `numbers` are the atoms' elements."""
        return {name: predicted[name] for name in self.axes() if name in predicted}

    def titles(self, target: Target) -> list[str]:
        """Of the target's columns in a table."""
        return [target.name]

    def comparable(
        self, target: Target, predicted: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Label and prediction as one number a row, whose difference ranks the worst cases."""
        return labels, predicted


def masked_errors(predicted: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Absolute errors, zero where the label is blank, and the number of labels."""
    known = ~labels.isnan()
    return (predicted - labels.nan_to_num()).abs() * known, known.sum().clamp(min=1)


def rounded_off(errors: Tensor, radius: float) -> Tensor:
    """A small error pulls less than a large one, which quiets the gradient once most labels are fitted."""
    return (errors.square() + radius**2).sqrt() - radius if radius else errors


def root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean(np.square(values))))
