"""An energy with its forces and stress, in eV and Å."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from schnetpack.atomistic import Strain
from torch import Tensor, nn

from schnetpack_egen.data.database import FORCE_UNITS
from schnetpack_egen.model import Batch, EGenModel
from schnetpack_egen.nn.baseline import AddBaseline
from schnetpack_egen.nn.derivatives import Derivatives
from schnetpack_egen.nn.readout import EnergyReadout
from schnetpack_egen.schema import fields
from schnetpack_egen.schema.targets import Truth
from schnetpack_egen.scoring import Outputs, Scores, errors_of
from schnetpack_egen.tasks.base import HeadSettings, masked_errors, root_mean_square
from schnetpack_egen.tasks.regression import Regression


def enable_stress(model: EGenModel) -> None:
    if "stress" not in model.model_outputs:
        model.input_modules.insert(0, Strain())
        model.output_modules[-1] = Derivatives(calc_stress=True).train(model.training)
        model.collect_derivatives()
        model.model_outputs = sorted([*model.model_outputs, "stress"])


class ForceField(Regression):
    head_type: ClassVar[Any] = EnergyReadout

    def heads(self, settings: HeadSettings) -> list[nn.Module]:
        return [EnergyReadout(settings.width), Derivatives()]

    def postprocessors(self) -> list[nn.Module]:
        return [AddBaseline(["energy"], ["energy"], per_atom_key="energies")]

    def axes(self) -> dict[str, str]:
        return {"energy": "samples", "energies": "atoms", "forces": "atoms", "stress": "samples"}

    def units(self) -> dict[str, str]:
        return FORCE_UNITS | {"energy_per_atom": "eV"}

    def calibrate(self, model: EGenModel, training: Truth, references: dict[int, float] | None) -> np.ndarray:
        spread = super().calibrate(model, training, references)
        # Forces set the scale unless they all vanish, as in an equation of state.
        if not np.isnan(training.values["forces"]).all():
            self.head(model).scale.clamp_(min=root_mean_square(training.values["forces"]))
        self.prepare(model, periodic=not np.isnan(training.values["stress"]).all())
        return spread

    def prepare(self, model: EGenModel, periodic: bool) -> None:
        if periodic:
            enable_stress(model)

    def loss(self, batch: Batch, outputs: Batch, spread: Tensor, weights: Mapping[str, float]) -> Tensor:
        """Mean length of the force errors, plus weighted mean absolute errors of energy per atom and stress."""
        sizes, labels = batch[fields.n_atoms], batch[fields.force_labels]
        frames = batch.get(fields.frame_weights, labels.new_ones(sizes.shape[0], 3))
        by_atom = frames[:, 1][batch[fields.idx_m]] if fields.frame_weights in batch else 1.0
        known = ~labels[:, 0].isnan()
        lengths = ((outputs["forces"] - labels.nan_to_num()).square().sum(1) + 1e-8).sqrt()
        loss = (lengths * known * by_atom).sum() / known.sum().clamp(min=1)
        errors, count = masked_errors(outputs["energy"], batch[fields.labels][:, 0])
        loss = loss + weights["energy"] * (errors / sizes * frames[:, 0]).sum() / count
        if "stress" in outputs:
            errors, count = masked_errors(outputs["stress"], batch[fields.stress_labels])
            loss = loss + weights["stress"] * (errors * frames[:, 2, None, None]).sum() / count
        return loss

    def validation_losses(
        self, scores: Scores, spread: list[float], weights: Mapping[str, float]
    ) -> list[float]:
        # A vector's mean length is twice its components' mean size. An RMSE would let one frame pick the epoch.
        factors = {"forces": 2, "energy_per_atom": weights["energy"], "stress": weights["stress"]}
        return [sum(factor * scores[name]["mae"] for name, factor in factors.items() if name in scores)]

    def guess(self, training: Truth, truth: Truth) -> Outputs:
        return super().guess(training, truth) | {"forces": 0 * truth.values["forces"]}

    def scores(self, predicted: Outputs, truth: Truth) -> Scores:
        found, labels = (
            {"energy": values["energy"], "energy_per_atom": values["energy"] / truth.sizes}
            | {name: values[name] for name in ("forces", "stress") if name in predicted}
            for values in (predicted, truth.values)
        )
        return errors_of(found, labels)
