"""Arrays that are written in pieces and read through memory maps."""

import json
import math
from pathlib import Path
from typing import Literal

import numpy as np

SMALL = 1000  # entries of an array that is read sooner than it is mapped


class ColumnWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.layout: dict[str, tuple[str, list[int]]] = {}

    def append(self, name: str, rows: np.ndarray, dtype: str) -> None:
        self.layout.setdefault(name, (dtype, [0, *rows.shape[1:]]))[1][0] += len(rows)
        with open(f"{self.folder}/{name}.bin", "ab") as stream:
            stream.write(np.ascontiguousarray(rows, dtype).data)

    def close(self) -> None:
        (self.folder / "columns.json").write_text(json.dumps(self.layout))


def read_columns(folder: Path, mode: Literal["r", "r+"] = "r") -> dict[str, np.ndarray]:
    def read(path: str, dtype: str, shape: list[int]) -> np.ndarray:
        if not all(shape):
            return np.zeros(shape, dtype)
        if mode == "r" and math.prod(shape) < SMALL:
            with open(path, "rb", buffering=0) as stream:
                return np.frombuffer(stream.read(), dtype).reshape(shape)
        return np.asarray(np.memmap(path, dtype, mode, shape=tuple(shape)))

    layout = json.loads((folder / "columns.json").read_text())
    return {name: read(f"{folder}/{name}.bin", *own) for name, own in layout.items()}


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Where each of consecutive runs begins, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
