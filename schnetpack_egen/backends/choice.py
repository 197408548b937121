"""The one choice of back end, for training and inference alike, from the `compile` setting."""

from collections.abc import Callable

import torch
from torch import Tensor

from schnetpack_egen.backends import native
from schnetpack_egen.errors import InputError
from schnetpack_egen.model import EGenModel


def check_setting(setting: bool | str) -> None:
    if setting not in ("auto", True, False):
        raise InputError(f"compile must be auto, true or false, got {setting!r}")


def uses_kernels(model: EGenModel, setting: bool | str) -> bool:
    """The CPU kernels compile in seconds, so `auto` always takes them where they apply."""
    return setting is not False and not model.required_derivatives and native.supports(model.representation)


def choose(model: EGenModel, setting: bool | str, tracing_pays: bool = False) -> str:
    """`kernels`, `traced` or `eager`.

    Args:
        tracing_pays: whether enough calls lie ahead for `auto` to spend a minute or two on compiling.
    """
    if torch.is_autocast_enabled(model.seen_elements.device.type):
        return "eager"  # the other two know one precision only
    if uses_kernels(model, setting):
        return "kernels"
    wanted = setting is True or (setting == "auto" and tracing_pays)
    return "traced" if wanted and getattr(model.representation, "traceable", True) else "eager"


def forward_function(
    model: EGenModel, setting: bool | str
) -> Callable[[dict[str, Tensor]], dict[str, Tensor]]:
    """The model's outputs for a batch that this package built, on the CPU kernels if possible."""

    def on_kernels(batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return model.read_out(native.run(model.representation, model.prepare_inputs(dict(batch))))

    return on_kernels if choose(model, setting) == "kernels" else lambda batch: model.compute(dict(batch))
