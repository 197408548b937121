"""Modules are stored as a public name, constructor arguments and weights, so internals are free to move."""

import inspect
from importlib import import_module
from typing import Any

import torch
from torch import nn

import schnetpack_egen
from schnetpack_egen.errors import InputError
from schnetpack_egen.schema.card import FORMAT

STORABLE: dict[str, type] = {}


class Storable(nn.Module):
    """A module that keeps each constructor argument in an attribute of the same name.

    Saved models refer to it by its class name, which therefore never changes.
    """

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if cls.__module__.startswith("schnetpack_egen."):
            STORABLE[cls.__name__] = cls

    def arguments(self) -> dict[str, Any]:
        values = {key: getattr(self, key) for key in inspect.signature(type(self)).parameters}
        return {
            key: list(value) if isinstance(value, nn.ModuleList) else value for key, value in values.items()
        }

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = type(self).__name__
        if STORABLE.get(name) is not type(self):
            return super().__reduce__()  # a user's subclass is pickled the ordinary way
        return schnetpack_egen.restore, (
            name,
            FORMAT,
            self.arguments(),
            dict(self.state_dict()),
            self.training,
        )


def rebuild(name: str, version: int, arguments: dict[str, Any], state: dict[str, Any], training: bool) -> Any:
    if version > FORMAT:
        raise InputError(f"this model has format {version}, newer than {FORMAT}; update schnetpack-egen")
    import_module("schnetpack_egen.assembly")  # brings in every head
    # Loading a model must not advance the caller's random numbers, and the host's bases need float32 to be built.
    default = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        with torch.random.fork_rng(devices=[]):
            module = (STORABLE.get(name) or getattr(schnetpack_egen, name))(**arguments)
    finally:
        torch.set_default_dtype(default)
    module.load_state_dict(state, assign=True)
    return module.train(training)
