"""Several networks in one model. A small data set is learned by heart long before the time is up."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pytorch_lightning as pl
from torch import Tensor, nn

from schnetpack_egen.data.batches import Batches
from schnetpack_egen.errors import InputError
from schnetpack_egen.model import EGenModel
from schnetpack_egen.pickling import Storable
from schnetpack_egen.training.datamodule import EGenDataModule

MAX_MEMBERS = 32
# What `auto` leaves each member, and the number beyond which one more hardly helps
PASSES_EACH, STEPS_EACH, ENOUGH_MEMBERS = 25, 700, 5
TIMED_STEPS = 4


def check_members(setting: int | str, model: EGenModel) -> None:
    if setting != "auto" and (type(setting) is not int or not 1 <= setting <= MAX_MEMBERS):
        raise InputError(
            f"task.members must be auto or a whole number from 1 to {MAX_MEMBERS}, got {setting!r}"
        )
    if setting != 1 and model.required_derivatives:
        raise InputError("a force field has one member; give the calculator a list of runs for a committee")


def affordable_members(steps: float, steps_per_pass: float) -> int:
    """`steps` are those that one network alone could take."""
    return int(np.clip(steps // max(PASSES_EACH * steps_per_pass, STEPS_EACH), 1, ENOUGH_MEMBERS))


def members_for(
    minutes: float, step: Callable[[dict[str, Tensor]], Tensor], data: EGenDataModule, trainer: pl.Trainer
) -> int:
    units = data.protocol.training_units(data.split["train"])
    steps = 60 * minutes / _seconds_per_step(step, data, units)
    by_epochs = (trainer.max_epochs or -1) * len(data.train_dataloader())
    # A run that ends by its count of steps should come out the same on every machine.
    if steps > min((limit for limit in (trainer.max_steps, by_epochs) if limit > 0), default=math.inf):
        return 1
    return affordable_members(steps, len(units) / (data.batch_size * trainer.world_size))


def _seconds_per_step(
    step: Callable[[dict[str, Tensor]], Tensor], data: EGenDataModule, units: np.ndarray
) -> float:
    """On the CPU and in float32, where a model still is while it is set up."""
    rng, batches, seconds = np.random.default_rng(0), Batches(data.store, data.spec), []
    for _ in range(1 + TIMED_STEPS):
        batch, started = (
            batches[data.protocol.draw(rng.choice(units, data.batch_size), rng)],
            time.monotonic(),
        )
        step(batch).backward()
        seconds.append(time.monotonic() - started)
    return float(np.median(seconds[1:]))  # the first may compile


def add_members(model: EGenModel, count: int) -> None:
    model.peers.extend(_drawn_anew(model.representation) for _ in range(count - len(model.members)))


def _drawn_anew(network: nn.Module) -> nn.Module:
    peer = copy.deepcopy(network)
    if isinstance(network, Storable):
        peer.load_state_dict(type(network)(**network.arguments()).state_dict(), strict=False)
    else:
        layer: Any
        for layer in peer.modules():
            if hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
    return peer
