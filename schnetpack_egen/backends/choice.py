"""The one choice of back end, for training and inference alike, from the `compile` setting."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from schnetpack_egen.backends import native
from schnetpack_egen.errors import InputError
from schnetpack_egen.model import Batch, EGenModel

type Forward = Callable[[Batch], Batch]


def check_setting(setting: bool | str) -> None:
    if setting not in ("auto", True, False):
        raise InputError(f"compile must be auto, true or false, got {setting!r}")


def uses_kernels(model: EGenModel, setting: bool | str) -> bool:
    """The CPU kernels compile in seconds, so `auto` always takes them where they apply."""
    return setting is not False and native.supports(model.representation, bool(model.required_derivatives))


def choose(model: EGenModel, setting: bool | str, tracing_pays: bool = False) -> str:
    """`kernels`, `traced` or `eager`. A traced force field calls the kernels too, where they apply.

    Args:
        tracing_pays: whether enough calls lie ahead for `auto` to spend a minute or two on compiling.
    """
    if torch.is_autocast_enabled(model.seen_elements.device.type):
        return "eager"  # the other two know one precision only
    wanted = setting is True or (setting == "auto" and tracing_pays)
    can_trace = wanted and getattr(model.representation, "traceable", True)
    if uses_kernels(model, setting):
        # With forces, the many small operations around the kernels take as long as they do.
        return "traced" if can_trace and model.required_derivatives else "kernels"
    return "traced" if can_trace else "eager"


def _member_functions(model: EGenModel, setting: bool | str) -> list[Forward]:
    on_kernels = choose(model, setting) != "eager" and uses_kernels(model, setting)
    return [partial(native.run, member) if on_kernels else member for member in model.members]


def representation_function(model: EGenModel, setting: bool | str) -> Forward:
    return _member_functions(model, setting)[0]


def states_function(model: EGenModel, setting: bool | str) -> Callable[[Batch], Iterator[Batch]]:
    """What each member in turn hands to the readout, for a batch that this package built."""
    members = _member_functions(model, setting)

    def states(batch: Batch) -> Iterator[Batch]:
        inputs = model.prepare_inputs(model.initialize_derivatives(dict(batch)))
        return (represent(dict(inputs)) for represent in members)

    return states


def forward_function(model: EGenModel, setting: bool | str) -> Forward:
    """The model's outputs, on the CPU kernels if possible."""
    states = states_function(model, setting)
    return lambda batch: model.mean_of([model.read_out(state) for state in states(batch)])
