"""A time budget, and a learning rate that follows the clock."""

import math
import time
from typing import Any

import pytorch_lightning as pl

from schnetpack_egen.errors import InputError

USED_SHARE = 0.97  # the rest is for the last validation and the test
STEPS_PER_CLOCK_READ = 10  # ranks agree on the time, which stalls a GPU


class TimeBudget(pl.Callback):
    """Warms the learning rate up, lowers it linearly to zero and stops the run.

    The run ends with the time budget or with the trainer's step or epoch limit, whichever comes first.
    Compiling and validation count against the budget; preparing the data does not. The time spent is
    stored in checkpoints.

    Args:
        minutes: the budget, or None for none.
        anneal: False leaves the learning rate to the task's scheduler.
        warmup: the share of the run over which the rate rises.
    """

    def __init__(self, minutes: float | None, anneal: bool = True, warmup: float = 0.03) -> None:
        if minutes is not None and not minutes > 0:
            raise InputError(f"globals.minutes must be above 0 or null, got {minutes}")
        self.seconds = math.inf if minutes is None else 60 * minutes
        self.anneal, self.warmup = anneal, warmup
        self.spent = 0.0  # before this process
        self.started: float | None = None
        self.progress = 0.0
        self._anchor: tuple[float, float] | None = None  # clock and progress after the first step
        self._time_progress = 0.0

    @property
    def elapsed(self) -> float:
        return self.spent + (0.0 if self.started is None else time.monotonic() - self.started)

    def state_dict(self) -> dict[str, Any]:
        return {"spent": self.elapsed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The best checkpoint, which is loaded for testing, must not turn the clock back.
        self.spent = max(self.spent, state["spent"])

    def on_train_start(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        self.started = time.monotonic()
        self._time_progress = self.spent / (USED_SHARE * self.seconds)
        self._last_step = max(trainer.estimated_stepping_batches, 1)
        if self._time_progress >= 1:
            trainer.should_stop = True  # a finished run that is started again

    def on_train_batch_start(self, trainer: pl.Trainer, task: Any, batch: Any, batch_idx: int) -> None:
        self.progress = max(self._time_progress, (trainer.global_step + 0.5) / self._last_step)
        if self.anneal:
            factor = min(0.01 + self.progress / self.warmup, max(1 - self.progress, 0) / (1 - self.warmup))
            for group in trainer.optimizers[0].param_groups:
                group["lr"] = task.lr * factor

    def on_train_batch_end(
        self, trainer: pl.Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # or Lightning would drop the unfinished epoch without validating it
        if trainer.world_size > 1 and self._anchor is not None and trainer.global_step % STEPS_PER_CLOCK_READ:
            return
        now = trainer.strategy.broadcast(self.elapsed)
        # The first step may compile. The schedule is laid over the time that is left after it.
        self._anchor = self._anchor or (now, self._time_progress)
        since, done = self._anchor
        left = USED_SHARE * self.seconds - since
        self._time_progress = done + (1 - done) * (now - since) / left if left > 0 else 1.0
        if self._time_progress >= 1:
            trainer.should_stop = True

    def on_train_end(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        self.spent, self.started = self.elapsed, None


def clock_of(trainer: Any) -> TimeBudget:
    return next(callback for callback in trainer.callbacks if isinstance(callback, TimeBudget))
