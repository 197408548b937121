"""Arrays that are written in pieces and read through memory maps."""

import json
from pathlib import Path
from typing import Literal

import numpy as np


class ColumnWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.layout: dict[str, tuple[str, list[int]]] = {}

    def append(self, name: str, rows: np.ndarray, dtype: str) -> None:
        self.layout.setdefault(name, (dtype, [0, *rows.shape[1:]]))[1][0] += len(rows)
        with (self.folder / f"{name}.bin").open("ab") as stream:
            stream.write(np.ascontiguousarray(rows, dtype).data)

    def close(self) -> None:
        (self.folder / "columns.json").write_text(json.dumps(self.layout))


def read_columns(folder: Path, mode: Literal["r", "r+"] = "r") -> dict[str, np.ndarray]:
    layout = json.loads((folder / "columns.json").read_text())
    return {
        name: np.asarray(np.memmap(folder / f"{name}.bin", dtype, mode, shape=tuple(shape)))
        if all(shape)
        else np.zeros(shape, dtype)
        for name, (dtype, shape) in layout.items()
    }


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Where each of consecutive runs begins, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
