"""`fit`: `spktrain` for a Python program. It runs in a process of its own, so it leaves the caller's alone."""

import json
import logging
import os
import subprocess
import sys
import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from tqdm.auto import tqdm

from schnetpack_egen.data.readers.objects import as_sequence
from schnetpack_egen.data.records import ReadOptions
from schnetpack_egen.data.saving import save_structures
from schnetpack_egen.errors import InputError
from schnetpack_egen.schema.targets import target_names

log = logging.getLogger(__name__)

MARK = "@spkegen "  # begins a line that the training process means for this one
# Settings by their short names. Any other name without a dot or a slash belongs under `data`.
SHORT_NAMES = {
    **{
        name: f"globals.{name}"
        for name in ("minutes", "kinds", "inputs", "extensive", "lr", "compile", "init_from")
    },
    **{name: f"model.{name}" for name in ("chiral", "axes", "pooling")},
    **{name: name for name in ("experiment", "seed", "graph", "logger", "trainer")},
    "members": "task.members",
    "name": "run.id",
    "representation": "model/representation",
}


def fit(
    data: Any,
    targets: str | Sequence[str] = (),
    minutes: float | None = None,
    *,
    folder: str | os.PathLike[str] = ".",
    progress: bool = True,
    **settings: Any,
) -> Path:
    """Train a model and return its run's folder, as `spktrain experiment=property` leaves it.

    Args:
        data: a file, a DataFrame with SMILES or RDKit molecules, or a list of `Atoms` or RDKit molecules.
        minutes: the time budget, by default the experiment's.
        folder: in which `runs/` and `data/` are kept.
        settings: `name`, `kinds`, `inputs`, `representation`, `seed`, `experiment`, a key of `data` such as
            `split="scaffold"`, or any key of spktrain in full, as in `**{"graph.power": 1}`.
    """
    names, folder = target_names(targets), Path(folder).expanduser().resolve()
    keys: dict[str, Any] = {"experiment": "property", "run.id": uuid.uuid4().hex[:12]}
    keys |= {
        key if "." in key or "/" in key else SHORT_NAMES.get(key, f"data.{key}"): value
        for key, value in (settings | ({} if minutes is None else {"minutes": minutes})).items()
    }
    if keys["experiment"] == "property" and not names:
        raise InputError('name the targets, as in targets=["logS"], or set experiment="forcefield"')
    if not isinstance(data, str | os.PathLike):
        kinds: Any = keys.get("globals.kinds") or {}
        options = ReadOptions(
            columns=tuple(names), smiles_key=keys.get("data.smiles_key"), per_atom="atom" in kinds.values()
        )
        data, needed = save_structures(as_sequence(data), folder / "data", options)
        keys |= {f"data.{key}": value for key, value in needed.items()}
    run = folder / "runs" / (name := str(keys.pop("run.id")))
    places = {"data.source": Path(data).expanduser().resolve(), "run.id": name}
    places |= {"run.path": folder / "runs", "run.data_dir": folder / "data"}
    overrides = (
        places | keys | ({"globals.targets": names} if names and keys["experiment"] != "forcefield" else {})
    )
    _supervise([f"{key}={_as_override(value)}" for key, value in overrides.items()], progress)
    return run


def _as_override(value: Any) -> str:
    """In Hydra's grammar, with text that stays text."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_escaped(str(key))}:{_as_override(own)}" for key, own in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_override, value))}]"
    if isinstance(value, str | os.PathLike):
        if "${" in str(value):
            raise InputError(
                f"{str(value)!r} holds '${{', which Hydra would read as a reference to a setting"
            )
        return QuotedString(str(value), Quote.single).with_quotes()
    return "null" if value is None else str(value)


def _escaped(key: str) -> str:
    return "".join(f"\\{letter}" if letter in "\\()[]{}:=, \t" else letter for letter in key)


def _supervise(overrides: list[str], progress: bool) -> None:
    command = [sys.executable, "-m", "schnetpack_egen.cli.supervised", *overrides]
    environment = os.environ | {
        "PWD": str(Path.cwd()),
        "HYDRA_FULL_ERROR": "1",
        "PYTHONUTF8": "1",
        "MPLBACKEND": "agg",
    }
    layout, last_lines, refusal = "{desc} {percentage:3.0f}%|{bar}| {elapsed}", deque[str](maxlen=40), None
    pipes: dict[str, Any] = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "stdin": subprocess.DEVNULL,
    }
    with (
        tqdm(desc="Preparing", total=1.0, bar_format=layout, disable=not progress) as bar,
        subprocess.Popen(command, env=environment, encoding="utf-8", errors="replace", **pipes) as process,
    ):
        try:
            for line in process.stdout or ():
                kind, content = (
                    json.loads(line.partition(MARK)[2]) if line.startswith(MARK) else ("output", line)
                )
                if kind == "progress":
                    bar.set_description_str("Training", refresh=False)
                    bar.update(content - bar.n)
                elif kind == "warning":
                    log.warning("%s", content)
                elif kind == "refusal":
                    refusal = content
                else:
                    last_lines.append(line)
        except BaseException:
            process.terminate()  # it saves a checkpoint, from which the same `name` resumes
            process.communicate()
            raise
        if process.wait() == 0:
            bar.update(1 - bar.n)
            return
    raise InputError(refusal) if refusal else RuntimeError(f"training failed:\n{''.join(last_lines)}")
