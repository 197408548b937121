"""What a run shows in the terminal: one bar, and a line for each tenth of it."""

import logging
import sys
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import pytorch_lightning as pl
from hydra.experimental.callback import Callback
from tqdm import tqdm

from schnetpack_egen.reports.text import METRICS, headline
from schnetpack_egen.training.budget import clock_of

N_LINES = 10
# Lightning's advice on things that are meant
ADVICE = (
    "Attribute 'model' is an instance of",
    ".*does not have many workers",
    "The number of training batches",
    "Checkpoint directory .* exists",
    "Experiment logs directory .* exists",
    "You're resuming from a checkpoint that ended",
    ".*LeafSpec",
    ".*torch.jit.script",
)


class Progress(pl.callbacks.ProgressBar):
    """`refresh_rate` is the number of steps between updates of the bar, or 0 to show nothing."""

    listeners: ClassVar[list[Callable[[float], None]]] = []  # told the share done, as the bar is

    def __init__(self, refresh_rate: int = 20) -> None:
        super().__init__()
        self.refresh_rate, self.lines_shown = refresh_rate, 0
        self.bar: Any = None

    def disable(self) -> None:
        self.refresh_rate = 0

    def on_train_start(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        layout = "Training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        self.bar = tqdm(
            total=1.0, bar_format=layout, leave=False, disable=None if self.refresh_rate else True
        )

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if self.refresh_rate and trainer.global_step % self.refresh_rate == 0:
            self.bar.update(min(clock_of(trainer).progress, 1) - self.bar.n)
            for listener in self.listeners:
                listener(min(clock_of(trainer).progress, 1))

    def on_validation_end(self, trainer: pl.Trainer, task: Any) -> None:
        clock = clock_of(trainer)
        if self.refresh_rate and not trainer.sanity_checking and clock.progress * N_LINES >= self.lines_shown:
            self.lines_shown = int(clock.progress * N_LINES) + 1
            scores = ", ".join(
                f"{name} {METRICS[headline(score)]} {score[headline(score)]:.3g}"
                for name, score in task.scores["val"].items()
            )
            tqdm.write(f"{clock.elapsed / 60:5.1f} min, validation: {scores}")

    def on_train_end(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        self.bar.close()


class QuietConsole(Callback):
    """A Hydra callback that leaves the chatter of the host and of Lightning to the log file."""

    def on_job_start(self, config: Any, **_: Any) -> None:
        if config.hydra.verbose:
            return
        for message in ADVICE:
            warnings.filterwarnings("ignore", message)
        for name in ("pytorch_lightning", "lightning_fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        for handler in logging.getLogger().handlers:
            if getattr(handler, "stream", None) is sys.stdout:
                handler.setFormatter(logging.Formatter("%(message)s"))
                handler.addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    is_ours = record.name.startswith("schnetpack_egen")
    return is_ours or record.levelno >= logging.WARNING or record.getMessage().startswith("Resuming")
