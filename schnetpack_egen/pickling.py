"""Modules are stored as a public name, constructor arguments and weights, so internals are free to move."""

import inspect
from importlib import import_module
from typing import Any

import torch
from schnetpack.atomistic import PairwiseDistances, Strain
from schnetpack.nn import CosineCutoff
from schnetpack.transform import CastTo64
from torch import nn

import schnetpack_egen
from schnetpack_egen.errors import InputError
from schnetpack_egen.schema.card import FORMAT

STORABLE: dict[str, type] = {}
# The host's modules that a model holds, with arguments from which their state can be restored
HOST_MODULES: dict[type, dict[str, Any]] = {
    CastTo64: {},
    CosineCutoff: {"cutoff": 1.0},
    PairwiseDistances: {},
    Strain: {},
}
STORABLE |= {kind.__name__: kind for kind in HOST_MODULES}


class _ByName:
    """Pickles a module of the host's as ours are pickled, since the host moves its modules between versions."""

    def __init__(self, module: nn.Module) -> None:
        self.stored = (
            type(module).__name__,
            FORMAT,
            HOST_MODULES[type(module)],
            dict(module.state_dict()),
            module.training,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return schnetpack_egen.restore, self.stored


def _storable(value: Any) -> Any:
    if isinstance(value, list):
        return [_storable(own) for own in value]
    return _ByName(value) if type(value) in HOST_MODULES else value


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
            {key: _storable(value) for key, value in self.arguments().items()},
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
