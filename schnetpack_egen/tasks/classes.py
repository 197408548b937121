"""One of two or more classes per molecule, predicted as probabilities."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import rankdata
from torch import Tensor, nn

from schnetpack_egen.errors import InputError
from schnetpack_egen.model import Batch, EGenModel
from schnetpack_egen.nn.readout import PooledReadout
from schnetpack_egen.pickling import Storable
from schnetpack_egen.schema.targets import Target, Truth
from schnetpack_egen.scoring import Outputs, Scores
from schnetpack_egen.tasks.base import HeadSettings, Task

SMALLEST_PROBABILITY = 1e-15


class ClassReadout(Storable):
    """A probability per class, or that of the second class where there are two.

    Args:
        logits: a readout with one output for each class of each target in turn.
        sizes: the number of classes of each target.
    """

    def __init__(self, logits: PooledReadout, targets: Sequence[str], sizes: Sequence[int]) -> None:
        super().__init__()
        self.logits, self.sizes = logits, list(sizes)
        self.targets, self.model_outputs = list(targets), list(targets)
        logits.model_outputs = []  # the host collects these from every submodule

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        # In float64, one minus a probability near 1 keeps the digits that the loss needs.
        logits = self.logits.values(inputs).double().split(self.sizes, 1)
        for place, name in enumerate(self.targets):
            probabilities = logits[place].softmax(1)
            inputs[name] = probabilities[:, 1] if self.sizes[place] == 2 else probabilities
        return inputs


class Classification(Task):
    head_type, form = ClassReadout, "category"

    def heads(self, settings: HeadSettings) -> list[nn.Module]:
        sizes = [2] * len(self.names)  # until the data tells
        return [
            ClassReadout(PooledReadout(targets=_numbered(sizes), **settings.pooling()), self.names, sizes)
        ]

    def calibrate(self, model: EGenModel, training: Truth, references: dict[int, float] | None) -> np.ndarray:
        head, shares = self.head(model), self._shares(training)
        for target, own in zip(self.targets, shares, strict=True):
            if np.count_nonzero(own) < 2:
                raise InputError(
                    f"{target.name} has only the class {target.classes[int(own.argmax())]!r} in training"
                )
        head.sizes = [len(target.classes) for target in self.targets]
        head.logits = PooledReadout(**head.logits.arguments() | {"targets": _numbered(head.sizes)})
        head.logits.model_outputs = []
        head.logits.head.bias.data.copy_(torch.from_numpy(np.concatenate(shares)).clamp(min=1e-4).log())
        return np.ones(len(self.names))

    def _shares(self, training: Truth) -> list[np.ndarray]:
        return [
            _one_hot(training.values[target.name], len(target.classes))[1].mean(axis=0)
            for target in self.targets
        ]

    def loss(self, batch: Batch, outputs: Batch, spread: Tensor, weights: Mapping[str, float]) -> Tensor:
        """The cross-entropy."""
        labels, chances = self.labels(batch), []
        codes = labels.nan_to_num().long()
        for place, name in enumerate(self.names):
            given = outputs[name]
            given = torch.stack([1 - given, given], 1) if given.ndim == 1 else given
            chances.append(
                (given * (codes[:, place, None] == torch.arange(given.shape[1], device=given.device))).sum(1)
            )
        known = ~labels.isnan()
        return -((torch.stack(chances, 1) + SMALLEST_PROBABILITY).log() * known).sum() / known.sum().clamp(
            min=1
        )

    def validation_losses(
        self, scores: Scores, spread: list[float], weights: Mapping[str, float]
    ) -> list[float]:
        return [scores[name]["log_loss"] for name in self.names if name in scores]

    def scores(self, predicted: Outputs, truth: Truth) -> Scores:
        """`auc` is the mean over classes of one against the rest. It is left out if all labels are alike."""
        scores: Scores = {}
        for target in self.targets:
            known, is_member = _one_hot(truth.values[target.name], len(target.classes))
            if not known.any():
                continue
            given = _per_class(predicted[target.name][known])
            rated = [n for n, members in enumerate(is_member.T) if 0 < members.sum() < len(members)]
            areas = [_area(given[:, n], is_member[:, n]) for n in rated if n or len(target.classes) > 2]
            scores[target.name] = ({"auc": float(np.mean(areas))} if areas else {}) | {
                "accuracy": float(np.mean(given.argmax(axis=1) == is_member.argmax(axis=1))),
                "log_loss": float(-np.log(given[is_member] + SMALLEST_PROBABILITY).mean()),
                "n": int(known.sum()),
            }
        return scores

    def temperatures(self, predicted: Outputs, truth: Truth) -> dict[str, float]:
        """The likeliest, under a prior that keeps a few labels from moving it far from 1."""
        found = {}
        for target in self.targets:
            known, is_member = _one_hot(truth.values[target.name], len(target.classes))
            logits = np.log(_per_class(predicted[target.name][known]) + SMALLEST_PROBABILITY)
            best = minimize_scalar(_tempered_loss, bounds=(-3, 3), args=(logits, is_member))
            found[target.name] = float(np.exp(best.x))
        return found

    def temper(self, model: EGenModel, temperatures: Mapping[str, float]) -> None:
        head = self.head(model)
        for weights in head.logits.head.parameters():
            for name, rows in zip(self.names, weights.detach().split(head.sizes), strict=True):
                rows /= temperatures.get(name, 1.0)

    def guess(self, training: Truth, truth: Truth) -> Outputs:
        return {
            name: np.repeat([shares[1] if len(shares) == 2 else shares], len(truth.sizes), axis=0)
            for name, shares in zip(self.names, self._shares(training), strict=True)
        }

    def titles(self, target: Target) -> list[str]:
        return (
            [f"{target.name}_{name}" for name in target.classes] if len(target.classes) > 2 else [target.name]
        )

    def comparable(
        self, target: Target, predicted: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """With several classes, 1 against the probability of the right one."""
        if predicted.ndim == 1:
            return labels, predicted
        return 1 + 0 * labels, predicted[np.arange(len(labels)), np.nan_to_num(labels).astype(int)]


def _per_class(probabilities: np.ndarray) -> np.ndarray:
    return np.column_stack([1 - probabilities, probabilities]) if probabilities.ndim == 1 else probabilities


def _tempered_loss(log_temperature: float, logits: np.ndarray, is_member: np.ndarray) -> float:
    return 2 * log_temperature**2 - log_softmax(logits / np.exp(log_temperature), axis=1)[is_member].sum()


def _numbered(sizes: list[int]) -> list[str]:
    return [f"logit {number}" for number in range(sum(sizes))]


def _one_hot(codes: np.ndarray, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Which labels are known, and for those whether they belong to each class."""
    known = ~np.isnan(codes)
    return known, codes[known, None] == np.arange(n_classes)


def _area(probabilities: np.ndarray, is_member: np.ndarray) -> float:
    """Under the ROC curve: the chance that a member outranks a non-member, with ties counted as half."""
    members = is_member.sum()
    wins = rankdata(probabilities)[is_member].sum() - members * (members + 1) / 2
    return wins / (members * (len(is_member) - members))
