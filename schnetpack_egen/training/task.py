"""The host's task, with masked labels, protocol-aware scores and the tuned path."""

import math
from collections.abc import Callable
from typing import Any

import torch
from schnetpack import AtomisticTask
from torch import Tensor

from schnetpack_egen.cache_folder import digest
from schnetpack_egen.errors import InputError
from schnetpack_egen.model import EGenModel
from schnetpack_egen.scoring import Scores, Tally
from schnetpack_egen.speed.switch import check_setting, forward_function, uses_kernels
from schnetpack_egen.training.brief_errors import brief_errors
from schnetpack_egen.training.calibration import calibrate, start_from, warn_if_vectors_vanish
from schnetpack_egen.training.datamodule import EGenDataModule
from schnetpack_egen.training.losses import ForceLoss, PropertyLoss
from schnetpack_egen.training.optimizer import Soap
from schnetpack_egen.training.step import TracedStep, plain_step

# Tracing takes a minute or two, so `auto` leaves shorter runs alone.
MINUTES_WORTH_TRACING = 5


class EGenTask(AtomisticTask):
    """Trains an `EGenModel` on an `EGenDataModule`.

    Args:
        compile: `auto`, true or false.
        minutes: the run's time budget, which tells `auto` whether compiling pays.
        init_from: a run or model whose weights this one starts from.
        energy_weight, stress_weight: of a force field's loss, beside 1 for the forces.
    """

    optimizer_cls: Any

    def __init__(
        self,
        model: EGenModel,
        outputs: Any = (),
        compile: bool | str = "auto",
        minutes: float | None = None,
        init_from: str | None = None,
        energy_weight: float = 1.0,
        stress_weight: float = 1.0,
        **host_arguments: Any,
    ) -> None:
        super().__init__(model, outputs, **host_arguments)
        check_setting(compile)
        self.compile_setting, self.minutes, self.init_from = compile, minutes, init_from
        self.targets: list[str] = model.description["targets"]
        is_property = model.description["kind"] == "property"
        self.loss = PropertyLoss(self.targets) if is_property else ForceLoss(energy_weight, stress_weight)
        self.identity: dict[str, str] = {}
        self.scores: dict[str, Scores] = {}
        self.path = "eager"
        self._step: Callable[[dict[str, Tensor]], Tensor] | None = None

    @property
    def data(self) -> EGenDataModule:
        return self.trainer.datamodule

    @brief_errors()
    def setup(self, stage: str | None = None) -> None:
        if stage != "fit":
            return
        self.statistics = calibrate(self.model, self.data)
        if isinstance(self.loss, PropertyLoss):
            spread = torch.from_numpy(self.statistics.spread)
            self.loss.spread.copy_(torch.where(spread > 0, spread, 1.0))
        if start := self.data.locate(self.init_from):
            start_from(self.model, start)
        network = self.model.representation
        constants = [buffer.tolist() for buffer in network.buffers()], getattr(network, "message_scale", None)
        shapes = {name: tuple(value.shape) for name, value in self.model.state_dict().items()}
        self.identity = self.data.identity() | {
            "graph": str(self.model.signature),
            "model": digest(shapes, constants),
        }
        del self.identity["source"]  # `data` covers it

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["identity"] = self.identity

    @brief_errors()
    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if changed := [
            name for name, value in self.identity.items() if checkpoint["identity"][name] != value
        ]:
            raise InputError(
                f"this run cannot be resumed, because its {' and '.join(changed)} changed. "
                "Choose a new run.id; globals.init_from=RUN starts it from the old weights"
            )

    def configure_optimizers(self) -> Any:
        optimizer_cls: Any = self.optimizer_cls
        if issubclass(optimizer_cls, Soap):
            # The host passes a flat list of weights, in which dense layers cannot be told from tables.
            self.optimizer_cls = lambda params, **arguments: optimizer_cls(Soap.groups(self), **arguments)
        try:
            return super().configure_optimizers()
        finally:
            self.optimizer_cls = optimizer_cls

    def on_fit_start(self) -> None:
        warn_if_vectors_vanish(self.model, self.data)
        setting = self.compile_setting
        worth_tracing = setting is True or (
            setting == "auto" and (self.minutes or math.inf) >= MINUTES_WORTH_TRACING
        )
        if uses_kernels(self.model, setting):
            self.path = "kernels"
        elif worth_tracing and getattr(self.model.representation, "traceable", True):
            self.path = "traced"
        self._step = (
            TracedStep(self.model, self.loss)
            if self.path == "traced"
            else plain_step(self.model, self.loss, setting)
        )

    def on_fit_end(self) -> None:
        if isinstance(self._step, TracedStep) and self._step.traced.failed:
            self.path = "eager"
        self._step = None

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        assert self._step is not None
        loss = self._step(batch)
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:
            self.log("train_loss", loss, batch_size=1)
        return loss

    def on_validation_epoch_start(self) -> None:
        self._start_scoring("val")

    def on_test_epoch_start(self) -> None:
        self._start_scoring("test")

    def validation_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        with torch.set_grad_enabled(self.grad_enabled):
            self._tally.add(batch, forward_function(self.model, self.compile_setting)(batch))

    test_step = validation_step

    @brief_errors()
    def on_validation_epoch_end(self) -> None:
        loss = self.loss.of_scores(self._finish_scoring("val"))
        if not math.isfinite(loss):
            raise InputError("training diverged: the validation error is not finite. Try a lower globals.lr")
        self.log("val_loss", loss, prog_bar=True, sync_dist=True)

    def on_test_epoch_end(self) -> None:
        self._finish_scoring("test")
        self.test_predictions = self._tally.predictions.cpu().numpy()

    def _start_scoring(self, subset: str) -> None:
        self._tally = Tally(len(self.data.split[subset]), self.targets, self.device)
        # Scores are always those of full precision, which is what predictions use.
        self._training_precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("highest")

    def _finish_scoring(self, subset: str) -> Scores:
        torch.set_float32_matmul_precision(self._training_precision)
        self._tally.merge(lambda part: self.trainer.strategy.reduce(part, reduce_op="sum"))
        scores = self.scores[subset] = self._tally.scores(
            self.data.protocol.item_labels[self.data.split[subset]]
        )
        if subset == "val":
            self.log_dict({f"val_{name}_mae": score["mae"] for name, score in scores.items()}, sync_dist=True)
        return scores
