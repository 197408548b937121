"""The C++ kernels as libraries, and the checks of whatever is handed to them."""

import ctypes
import functools
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from schnetpack_egen.cache_folder import build_once, code_cache, digest

FOLDER = Path(__file__).parent
# Not -march=native: a home folder is often shared by the different nodes of a cluster.
VECTOR_FLAGS = {"AVX512": ["-mavx512f", "-mavx512dq", "-mfma"], "AVX2": ["-mavx2", "-mfma"]}
C_TYPES = {torch.float32: "float", torch.float64: "double"}


def _build(source: str, dtype: torch.dtype = torch.float32, **constants: int) -> ctypes.CDLL:
    flags = ["-O3", "-std=c++17", "-shared", "-fPIC", "-fno-math-errno", "-ffp-contract=fast"]
    flags += VECTOR_FLAGS.get(torch.backends.cpu.get_cpu_capability(), [])
    flags += ["-fopenmp"] * (sys.platform == "linux")  # on PyTorch's own threads; Apple's compiler has none
    flags += [f"-D{name}={value}" for name, value in (constants | {"REAL": C_TYPES[dtype]}).items()]

    def compile_into(folder: Path) -> None:
        command = [
            os.environ.get("CXX", "c++"),
            *flags,
            str(FOLDER / source),
            "-o",
            str(folder / "kernels.so"),
        ]
        subprocess.run(command, check=True, capture_output=True)
        (folder / "sha256").write_text(_checksum(folder))

    texts = [(FOLDER / name).read_text() for name in (source, "vectors.h")]
    folder = code_cache() / f"kernels-{digest(texts, flags, platform.platform())}"
    # Loading a library that is cut short ends the process with a bus error, so look first.
    if folder.exists() and not _is_whole(folder):
        shutil.rmtree(folder, ignore_errors=True)
    return ctypes.CDLL(str(build_once(folder, compile_into) / "kernels.so"))


# For use once `kernels` has shown that the compiler works
compiled = functools.cache(_build)


@functools.cache
def kernels() -> ctypes.CDLL | None:
    """The library of `kernels.cpp`, compiled on first use, or None after one warning."""
    try:
        return _build("kernels.cpp")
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


def address(tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> int:
    """The only way into C++, which trusts what it is given."""
    if not (tensor.dtype == dtype and tensor.shape == shape and tensor.is_cpu and tensor.is_contiguous()):
        raise TypeError(
            f"the kernel needs a contiguous {dtype} array of shape {shape} on the CPU, "
            f"got {tensor.dtype} of shape {tuple(tensor.shape)} on {tensor.device}"
        )
    return tensor.data_ptr()


def pointers(
    tensors: Sequence[Tensor], shapes: Sequence[tuple[int, ...]], dtype: torch.dtype = torch.float32
) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(address(*pair, dtype)) for pair in zip(tensors, shapes, strict=True)]


def empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def padded(tensor: Tensor) -> Tensor:
    """With zeros that fill the last axis to whole vector registers."""
    lacking = -tensor.shape[-1] % 16
    return torch.nn.functional.pad(tensor, (0, lacking)) if lacking else tensor


def check_indices(indices: Tensor, end: int) -> None:
    if len(indices) and not 0 <= indices.numpy().min() <= indices.numpy().max() < end:
        raise IndexError("an atom, element or kind of edge is out of range")


def row_starts(receivers: Tensor, n_atoms: int) -> Tensor:
    """Where each atom's edges begin, and where the last ones end."""
    check_indices(receivers, n_atoms)
    if (receivers.numpy()[1:] < receivers.numpy()[:-1]).any():
        raise ValueError("the kernel needs edges that are sorted by receiver")
    return torch.searchsorted(receivers, torch.arange(n_atoms + 1))


def _grouped(own: Tensor, other: Tensor, n_own: int, n_other: int) -> Tensor:
    """The edges of each atom at the end `own`, as the arrays of a `Grouped` in one."""
    ends, packed = [own.contiguous(), other.contiguous()], own.new_empty(n_own + 1 + 2 * len(own))
    arrays = pointers([*ends, packed], [own.shape, own.shape, packed.shape], torch.int64)
    check_indices(own, n_own)
    check_indices(other, n_other)
    library: Any = kernels()
    library.group_edges(ctypes.c_int64(n_own), ctypes.c_int64(len(own)), *arrays)
    return packed


def define(
    schema: str, kernel: Callable, fake: Callable, autograd: tuple[Callable, Callable] | None = None
) -> None:
    """Register a CPU operator under `torch.ops.spkegen`. `autograd` saves, and then differentiates."""
    name, bracket, rest = f"spkegen::{schema}".partition("(")
    torch.library.define(name, bracket + rest)
    torch.library.impl(name, "cpu", kernel)
    torch.library.register_fake(name, fake)
    if autograd:
        torch.library.register_autograd(name, autograd[1], setup_context=autograd[0])


define(
    "grouped(Tensor own, Tensor other, SymInt n_own, SymInt n_other) -> Tensor",
    _grouped,
    lambda own, other, n_own, n_other: own.new_empty(n_own + 1 + 2 * own.shape[0]),
)
grouped = torch.ops.spkegen.grouped


class Grouped(ctypes.Structure):
    """See vectors.h."""

    _fields_ = tuple((name, ctypes.c_void_p) for name in ("starts", "order", "others"))

    @classmethod
    def of(cls, packed: Tensor, n_atoms: int, n_edges: int) -> "Grouped":
        start = address(packed, (n_atoms + 1 + 2 * n_edges,), torch.int64)
        return cls(start, start + 8 * (n_atoms + 1), start + 8 * (n_atoms + 1 + n_edges))


def is_wanted(ctx: Any, place: int) -> bool:
    """Whether this backward pass uses an input's gradient. The pass for the forces uses none of the weights'."""
    node = ctx.next_functions[place][0]
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # PyTorch refuses the question for a leaf whose gradient was asked for
        return True
