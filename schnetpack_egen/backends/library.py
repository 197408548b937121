"""The C++ kernels as a library, and the checks of whatever is handed to them."""

import ctypes
import functools
import hashlib
import os
import platform
import shutil
import subprocess
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from schnetpack_egen.cache_folder import build_once, code_cache, digest

SOURCES = [Path(__file__).with_name(name) for name in ("kernels.cpp", "messages.cpp", "vectors.h")]
# Not -march=native: a home folder is often shared by the different nodes of a cluster.
VECTOR_FLAGS = {"AVX512": ["-mavx512f", "-mavx512dq", "-mfma"], "AVX2": ["-mavx2", "-mfma"]}


@functools.cache
def kernels() -> ctypes.CDLL | None:
    """The library, compiled on first use, or None after one warning."""
    flags = ["-O3", "-std=c++17", "-shared", "-fPIC", "-fno-math-errno", "-ffp-contract=fast"]
    flags += VECTOR_FLAGS.get(torch.backends.cpu.get_cpu_capability(), [])

    def compile_into(folder: Path) -> None:
        command = [
            os.environ.get("CXX", "c++"),
            *flags,
            *map(str, SOURCES[:2]),
            "-o",
            str(folder / "kernels.so"),
        ]
        subprocess.run(command, check=True, capture_output=True)
        (folder / "sha256").write_text(_checksum(folder))

    try:
        folder = (
            code_cache()
            / f"kernels-{digest([source.read_text() for source in SOURCES], flags, platform.platform())}"
        )
        # Loading a library that is cut short ends the process with a bus error, so look first.
        if folder.exists() and not _is_whole(folder):
            shutil.rmtree(folder, ignore_errors=True)
        return ctypes.CDLL(str(build_once(folder, compile_into) / "kernels.so"))
    except (OSError, subprocess.CalledProcessError) as error:
        warnings.warn(f"No working C++ compiler, so the slower eager path is used ({error}).", stacklevel=2)
        return None


def _checksum(folder: Path) -> str:
    return hashlib.sha256((folder / "kernels.so").read_bytes()).hexdigest()


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / "sha256").read_bytes() == _checksum(folder).encode()
    except OSError:
        return False


def pointers(
    tensors: Sequence[Tensor], shapes: Sequence[tuple[int, ...]], dtype: torch.dtype = torch.float32
) -> list[ctypes.c_void_p]:
    """The only way into C++, which trusts what it is given."""
    for tensor, shape in zip(tensors, shapes, strict=True):
        if not (tensor.dtype == dtype and tensor.shape == shape and tensor.is_cpu and tensor.is_contiguous()):
            raise TypeError(
                f"the kernel needs a contiguous {dtype} array of shape {shape} on the CPU, "
                f"got {tensor.dtype} of shape {tuple(tensor.shape)} on {tensor.device}"
            )
    return [ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]


def empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def check_indices(indices: Tensor, end: int) -> None:
    if len(indices) and not 0 <= indices.numpy().min() <= indices.numpy().max() < end:
        raise IndexError("an atom, element or kind of edge is out of range")


def row_starts(receivers: Tensor, n_atoms: int) -> Tensor:
    """Where each atom's edges begin, and where the last ones end."""
    check_indices(receivers, n_atoms)
    if (receivers.numpy()[1:] < receivers.numpy()[:-1]).any():
        raise ValueError("the kernel needs edges that are sorted by receiver")
    return torch.searchsorted(receivers, torch.arange(n_atoms + 1))
