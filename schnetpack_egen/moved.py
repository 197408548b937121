"""Earlier import paths, which programs, stored configs and pickles still name."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "inference.calculator": "integrations.ase",
    "inference.loading": "loading",
    "inference.md": "integrations.spkmd",
    "keys": "schema.fields",
    "speed": "backends",
    "speed.cuda_graphs": "backends.cuda_graphs",
    "speed.native": "backends.native",
    "speed.switch": "backends.choice",
    "speed.tracing": "backends.tracing",
    "training.report": "reports.run",
}
PREFIX = "schnetpack_egen."


class MovedModules:
    """An import hook that answers an earlier path with the very module that took its place."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        has_moved = name.startswith(PREFIX) and name.removeprefix(PREFIX) in MOVED
        return ModuleSpec(name, self) if has_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(PREFIX + MOVED[module.__name__.removeprefix(PREFIX)])
