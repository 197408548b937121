"""The host's task, with masked labels, protocol-aware scores and the tuned path."""

import logging
import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from schnetpack import AtomisticTask
from torch import Tensor

from schnetpack_egen.atomic import whole_file
from schnetpack_egen.backends.choice import check_setting, choose, forward_function
from schnetpack_egen.backends.tracing import full_precision
from schnetpack_egen.cache_folder import digest
from schnetpack_egen.errors import InputError
from schnetpack_egen.loading import load_run
from schnetpack_egen.model import EGenModel
from schnetpack_egen.schema.targets import Truth
from schnetpack_egen.scoring import Outputs, Scores, Tally
from schnetpack_egen.tasks import all_scores, output_axes
from schnetpack_egen.training import finishing
from schnetpack_egen.training.brief_errors import brief_errors
from schnetpack_egen.training.calibration import calibrate, warn_if_vectors_vanish
from schnetpack_egen.training.datamodule import EGenDataModule
from schnetpack_egen.training.losses import Objective
from schnetpack_egen.training.members import add_members, check_members, members_for
from schnetpack_egen.training.optimizer import Soap
from schnetpack_egen.training.step import TracedStep, plain_step
from schnetpack_egen.training.transfer import start_from

log = logging.getLogger(__name__)

MAX_SKIPPED_IN_A_ROW = 20
PRECISIONS = ("bf16-mixed", "32-true", "64-true")
# Tracing takes a minute or two, so `auto` leaves shorter runs alone.
MINUTES_WORTH_TRACING = 5


class EGenTask(AtomisticTask):
    """Trains an `EGenModel` on an `EGenDataModule`.

    Args:
        compile: `auto`, true or false.
        minutes: the run's time budget, which tells `auto` whether compiling pays.
        init_from: a run or model whose weights this one starts from.
        energy_weight, stress_weight: of a force field's loss, beside 1 for the forces.
        resumed_from: the checkpoint that the host is about to load, if any.
        smoothing: the error, in units of a target's spread, below which the absolute error is rounded off.
        atom_smoothing: the same for targets per atom, if it is to differ.
        calibrate: end by calibrating intervals and probabilities on the validation set, or by fencing a force field.
        members: networks that are trained side by side and averaged. `auto` is a donor's number, and otherwise as
            many as the time allows.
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
        resumed_from: str | None = None,
        smoothing: float = 0.0,
        calibrate: bool = False,
        members: int | str = 1,
        atom_smoothing: float | None = None,
        **host_arguments: Any,
    ) -> None:
        super().__init__(model, outputs, **host_arguments)
        check_setting(compile)
        check_members(members, model)
        self.compile_setting, self.minutes, self.init_from = compile, minutes, init_from
        self.resumed_from, self.targets = resumed_from, model.card.names
        weights = {"energy": energy_weight, "stress": stress_weight, "smoothing": smoothing}
        weights["atom_smoothing"] = smoothing if atom_smoothing is None else atom_smoothing
        self.loss = Objective(model.card.targets, weights)
        self.calibrates, self.members = calibrate, members
        self.n_skipped = self._skipped_in_a_row = 0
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
        if self.trainer.precision not in PRECISIONS:
            raise InputError(
                f"trainer.precision={self.trainer.precision} is too coarse for distances and small gradients; "
                "use bf16-mixed, 32 or 64"
            )
        # A checkpoint holds its model, which knows all that a donor gave it.
        start, donor = self.data.locate(self.init_from), None
        if self.resumed_from:
            checkpoint = torch.load(self.resumed_from, map_location="cpu", weights_only=False)
            donor = checkpoint["hyper_parameters"]["model"]
        elif start:
            donor = load_run(start)
        spread = torch.from_numpy(calibrate(self.model, self.data, donor and donor.card))
        self.loss = Objective(self.model.card.targets, self.loss.weights)
        self.loss.spread.copy_(torch.where(spread > 0, spread, 1.0))
        add_members(self.model, self._count_members(donor))
        if self.model.peers:
            log.info("Training %d networks side by side, to average them.", len(self.model.members))
        if start and donor and not self.resumed_from:
            start_from(self.model, donor, Path(start).name, self.data)
        network = self.model.representation
        constants = [buffer.tolist() for buffer in network.buffers()], getattr(network, "message_scale", None)
        shapes = {name: tuple(value.shape) for name, value in self.model.state_dict().items()}
        self.identity = self.data.identity() | {
            "graph": str(self.model.signature),
            "model": digest(shapes, constants),
        }
        del self.identity["source"]  # `data` covers it

    def _count_members(self, donor: EGenModel | None) -> int:
        if isinstance(self.members, int):
            return self.members
        if donor or self.minutes is None:
            return len((donor or self.model).members)
        step = plain_step(self.model, self.loss, self.compile_setting)
        count = members_for(self.minutes, step, self.data, self.trainer)
        self.zero_grad()
        return self.trainer.strategy.broadcast(count)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["identity"] = self.identity

    @brief_errors()
    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"].pop("loss.spread", None)  # format 1 stored it
        changed = [name for name, value in self.identity.items() if checkpoint["identity"][name] != value]
        stored = checkpoint["hyper_parameters"]
        if changed := changed + ["optimizer"] * (stored["optimizer_cls"] is not self.optimizer_cls):
            raise InputError(
                f"this run cannot be resumed, because its {' and '.join(changed)} changed. "
                "Choose a new run.id; globals.init_from=RUN starts it from the old weights"
            )
        # The optimiser's state holds its settings too, and would undo a change on the command line.
        for key, value in self.optimizer_kwargs.items():
            if value != stored["optimizer_args"].get(key):
                for group in checkpoint["optimizer_states"][0]["param_groups"]:
                    group[key] = value

    def save_model(self, path: str, do_postprocessing: bool | None = None) -> None:
        if self.global_rank == 0:
            finishing.apply_pending(self.model)
            with whole_file(path) as partial:
                super().save_model(str(partial), do_postprocessing)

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
        setting, pays = self.compile_setting, (self.minutes or math.inf) >= MINUTES_WORTH_TRACING
        with self.trainer.precision_plugin.forward_context():
            self.path = choose(self.model, setting, pays)
        setting = setting if self.path == "kernels" else False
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
        return loss * (1 + 0 * loss.detach())  # so that an infinite loss shows in the gradients of every rank

    @brief_errors()
    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Also the place to drop a batch whose gradients are not finite, before they reach any weight."""
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        norm = torch.nn.utils.get_total_norm([w.grad for w in weights if w.grad is not None], foreach=True)
        if norm.isfinite():
            self._skipped_in_a_row = 0
            if gradient_clip_algorithm == "value":
                super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)
            elif gradient_clip_val and norm > gradient_clip_val:
                torch.nn.utils.clip_grads_with_norm_(weights, gradient_clip_val, norm, foreach=True)
            return
        optimizer.zero_grad()
        self.n_skipped, self._skipped_in_a_row = self.n_skipped + 1, self._skipped_in_a_row + 1
        log.warning(
            "The loss or its gradient is not finite at step %d, so that batch is skipped.", self.global_step
        )
        if self._skipped_in_a_row == MAX_SKIPPED_IN_A_ROW:
            raise InputError(
                f"training diverged: {MAX_SKIPPED_IN_A_ROW} batches in a row were not finite. The last checkpoint "
                "is sound; resume it with a lower globals.lr"
            )

    def on_validation_epoch_start(self) -> None:
        self._start_scoring("val")

    def _calibrate(self) -> None:
        if self.calibrates:
            with torch.autocast(self.device.type, enabled=False), full_precision():
                finish = finishing.measure(self.model.eval(), self.data, self.compile_setting)
            if finish is not None:
                if self.global_rank == 0:
                    finishing.leave_pending(self.model, finish)
                finish(self.model)

    def teardown(self, stage: str) -> None:
        if stage == "test":
            self._calibrate()  # a run without a test set has not come to it yet

    def on_test_epoch_start(self) -> None:
        self._calibrate()
        self._start_scoring("test")

    def validation_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        # Scores are always those of full precision, which is what predictions use.
        with (
            torch.set_grad_enabled(self.grad_enabled),
            torch.autocast(self.device.type, enabled=False),
            full_precision(),
        ):
            self._tally.add(batch, forward_function(self.model, self.compile_setting)(batch))

    test_step = validation_step

    @brief_errors()
    def on_validation_epoch_end(self) -> None:
        try:
            self._finish_scoring("val")
        except InputError as error:
            raise InputError(f"training diverged: {error}. Try a lower globals.lr") from error
        scores = self.scores["val"]
        logged = [(name, metric) for name in scores for metric in ("mae", "auc") if metric in scores[name]]
        self.log_dict(
            {f"val_{name}_{metric}": scores[name][metric] for name, metric in logged}, sync_dist=True
        )
        self.log("val_loss", self.loss.of_scores(scores), prog_bar=True, sync_dist=True)

    @brief_errors()
    def on_test_epoch_end(self) -> None:
        self.test_outputs = self._finish_scoring("test")

    @cached_property
    def truths(self) -> dict[str, Truth]:
        return {subset: self.data.protocol.truth(self.data.split[subset]) for subset in ("val", "test")}

    def _start_scoring(self, subset: str) -> None:
        self._tally = Tally(output_axes(self.loss.tasks), self.truths[subset].sizes, self.device)

    def _finish_scoring(self, subset: str) -> Outputs:
        self._tally.merge(lambda part: self.trainer.strategy.reduce(part, reduce_op="sum"))
        outputs = self._tally.outputs(self.data.protocol.item_ids(self.data.split[subset]))
        self.scores[subset] = all_scores(self.loss.tasks, outputs, self.truths[subset])
        return outputs
