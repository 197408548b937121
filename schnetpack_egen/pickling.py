"""Modules are stored as a public name, constructor arguments and weights, so internals are free to move."""

import inspect
from typing import Any

import torch
from torch import nn

import schnetpack_egen
from schnetpack_egen.errors import InputError

# Raise this when arguments or weights change meaning, and convert the older format in `rebuild`.
FORMAT = 1


class Storable(nn.Module):
    """A public module that keeps each constructor argument in an attribute of the same name."""

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = type(self).__name__
        if getattr(schnetpack_egen, name, None) is not type(self):
            return super().__reduce__()  # a user's subclass is pickled the ordinary way
        arguments = {key: getattr(self, key) for key in inspect.signature(type(self)).parameters}
        arguments = {k: list(v) if isinstance(v, nn.ModuleList) else v for k, v in arguments.items()}
        return schnetpack_egen.restore, (name, FORMAT, arguments, dict(self.state_dict()), self.training)


def rebuild(name: str, version: int, arguments: dict[str, Any], state: dict[str, Any], training: bool) -> Any:
    if version > FORMAT:
        raise InputError(f"this model has format {version}, newer than {FORMAT}; update schnetpack-egen")
    # Loading a model must not advance the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        module = getattr(schnetpack_egen, name)(**arguments)
    module.load_state_dict(state, assign=True)
    return module.train(training)
