"""One number per molecule: `intensive`, or `extensive` where it is a sum over atoms."""

import logging
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from schnetpack_egen.errors import InputError, symbols
from schnetpack_egen.model import EGenModel
from schnetpack_egen.nn.baseline import AddBaseline
from schnetpack_egen.nn.readout import PooledReadout
from schnetpack_egen.schema import fields
from schnetpack_egen.schema.targets import Truth
from schnetpack_egen.scoring import Outputs
from schnetpack_egen.tasks.base import HeadSettings, Task, root_mean_square

log = logging.getLogger(__name__)


class Regression(Task):
    head_type: ClassVar[Any] = PooledReadout

    @property
    def sums(self) -> list[str]:
        return [target.name for target in self.targets if target.kind != "intensive"]

    def heads(self, settings: HeadSettings) -> list[nn.Module]:
        return [PooledReadout(targets=self.names, extensive=self.sums, **settings.pooling())]

    def postprocessors(self) -> list[nn.Module]:
        return [AddBaseline(self.names, self.sums)]

    def calibrate(self, model: EGenModel, training: Truth, references: dict[int, float] | None) -> np.ndarray:
        elements, counts = training.compositions()
        baseline = np.zeros((fields.N_ELEMENTS, len(self.names)))  # row 0 holds the means
        spread, scale = np.zeros((2, len(self.names)))
        for column, name in enumerate(self.names):
            known = ~np.isnan(training.values[name])
            values, sizes = training.values[name][known], np.ones(1)
            if name in self.sums:
                baseline[elements, column] = _per_element(counts[known], values, elements, references)
                residuals, sizes = values - counts[known] @ baseline[elements, column], training.sizes[known]
            else:
                baseline[0, column], residuals = values.mean(), values - values.mean()
            residuals[np.abs(residuals) < 1e-12 * np.abs(values)] = (
                0  # a constant target has no spread at all
            )
            spread[column], scale[column] = (
                root_mean_square(residuals),
                root_mean_square(residuals / sizes**0.5),
            )
        self.head(model).scale.copy_(torch.from_numpy(scale))
        _baseline(model).assign(torch.from_numpy(baseline))
        return spread

    def inherit(self, model: EGenModel, donor: EGenModel) -> None:
        super().inherit(model, donor)
        kept = torch.cat([torch.zeros(1).long(), donor.seen_elements.nonzero()[:, 0]])
        _baseline(model).table[:, kept] = _baseline(donor).table[:, kept].to(_baseline(model).table)

    def realign(
        self,
        model: EGenModel,
        donor: EGenModel,
        predicted: Outputs,
        training: Truth,
        references: dict[int, float] | None,
    ) -> None:
        """Another level of theory shifts the references of the elements at hand, and by no more than it must."""
        elements, counts = training.compositions()
        table, is_new = _baseline(model).values(), ~donor.seen_elements.numpy()[elements]
        for name in self.sums:
            known = ~np.isnan(training.values[name])
            fractions = counts[known] / training.sizes[known, None]
            missed = ((training.values[name] - predicted[name]) / training.sizes)[known]
            shifts, column = np.zeros(len(elements)), self.names.index(name)
            if references is not None:  # the user's, plus what they leave unexplained
                shifts = (
                    np.array([references[number] for number in elements]) - table[elements, column].numpy()
                )
                shifts += np.mean(missed - fractions @ shifts)
            for free in (
                () if references else (is_new, np.ones_like(is_new))
            ):  # new elements first, to spare the donor's
                shifts += np.linalg.lstsq(fractions * free, missed - fractions @ shifts, rcond=1e-6)[0]
            table[elements, column] += torch.from_numpy(shifts)
            absent = sorted(set(donor.card.elements) - set(elements))
            moved = np.abs(shifts[~is_new]).max(initial=0)
            if absent and moved > 10 * float(self.head(model).scale[column]):
                log.warning(
                    "The references of %s moved by up to %.3g per atom. Those of %s, absent from the new data, "
                    "stay at the donor's level.",
                    name,
                    moved,
                    symbols(absent),
                )
        _baseline(model).assign(table)

    def recentre(self, model: EGenModel, predicted: Outputs, training: Truth) -> None:
        table = _baseline(model).values()
        for name in self.sums:
            table[np.unique(training.numbers).tolist(), self.names.index(name)] += np.nanmean(
                (training.values[name] - predicted[name]) / training.sizes
            )
        _baseline(model).assign(table)


def _baseline(model: EGenModel) -> AddBaseline:
    return next(module for module in model.postprocessors if isinstance(module, AddBaseline))


def _per_element(
    counts: np.ndarray, values: np.ndarray, elements: np.ndarray, given: dict[int, float] | None
) -> np.ndarray:
    fractions, per_atom = counts / counts.sum(axis=1, keepdims=True), values / counts.sum(axis=1)
    if given is None:
        # Of all least-squares fits, the one nearest to equal shares: one composition is enough.
        return per_atom.mean() + np.linalg.lstsq(fractions, per_atom - per_atom.mean(), rcond=1e-8)[0]
    if missing := [number for number in elements if number not in given]:
        raise InputError(f"data.reference_energies has no value for {symbols(missing)}")
    references = np.array([given[number] for number in elements])
    return references + np.mean(per_atom - fractions @ references)  # plus the mean binding energy
