"""EGenNet on the CPU kernels of `kernels.cpp`: float32, with gradients for the weights only."""

import ctypes
import functools
import os
import platform
import subprocess
import warnings
from pathlib import Path
from typing import Any

import torch
from schnetpack import properties
from torch import Tensor, nn

from schnetpack_egen.cache_folder import build_once, code_cache, digest
from schnetpack_egen.nn.egennet import EGenNet
from schnetpack_egen.nn.ops import NORM_SOFTENING, smooth_norm

SOURCE = Path(__file__).with_name("kernels.cpp")
# Not -march=native: a home folder is often shared by the different nodes of a cluster.
VECTOR_FLAGS = {"AVX512": ["-mavx512f", "-mavx512dq", "-mfma"], "AVX2": ["-mavx2", "-mfma"]}


class _Block(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_void_p)
        for name in ("radial_weight", "bias", "receiver", "sender", "kind", "psi_n", "mixed", "norm_gate")
    )


class _Graph(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("atoms", "width", "rbf")),
        *((name, ctypes.c_void_p) for name in ("starts", "senders", "numbers", "kinds")),
        *((name, ctypes.c_void_p) for name in ("vectors", "radial", "envelope")),
    )


@functools.cache
def kernels() -> ctypes.CDLL | None:
    """The library, compiled on first use, or None after one warning."""
    flags = ["-O3", "-std=c++17", "-shared", "-fPIC", "-fno-math-errno", "-ffp-contract=fast"]
    flags += VECTOR_FLAGS.get(torch.backends.cpu.get_cpu_capability(), [])

    def compile_into(folder: Path) -> None:
        command = [os.environ.get("CXX", "c++"), *flags, str(SOURCE), "-o", str(folder / "kernels.so")]
        subprocess.run(command, check=True, capture_output=True)

    try:
        name = f"kernels-{digest(SOURCE.read_text(), flags, platform.platform())}"
        return ctypes.CDLL(str(build_once(code_cache() / name, compile_into) / "kernels.so"))
    except (OSError, subprocess.CalledProcessError) as error:
        warnings.warn(f"No working C++ compiler, so the slower eager path is used ({error}).", stacklevel=2)
        return None


def _pointers(*tensors: Tensor) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]


class _FusedBlock(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: _Graph, *arrays: Tensor) -> tuple[Tensor, Tensor]:
        arrays = tuple(array.contiguous() for array in arrays)
        vectors, norms = torch.empty(graph.atoms, 3, graph.width), torch.empty(graph.atoms, graph.width)
        ctx.library = kernels()
        ctx.library.block_forward(
            ctypes.byref(graph),
            ctypes.byref(_Block(*_pointers(*arrays))),
            ctypes.c_float(NORM_SOFTENING),
            *_pointers(vectors, norms),
        )
        ctx.graph = graph
        ctx.save_for_backward(vectors, norms, *arrays)
        return vectors, norms

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_vectors: Tensor, d_norms: Tensor) -> tuple[Tensor | None, ...]:
        vectors, norms, *arrays = ctx.saved_tensors
        gradients = [torch.zeros_like(array) for array in arrays]
        d_vectors, d_norms = d_vectors.contiguous(), d_norms.contiguous()
        ctx.library.block_backward(
            ctypes.byref(ctx.graph),
            ctypes.byref(_Block(*_pointers(*arrays))),
            ctypes.byref(_Block(*_pointers(*gradients))),
            *_pointers(vectors, norms, d_vectors, d_norms),
        )
        return None, *gradients


def supports(representation: nn.Module) -> bool:
    """Whether `native_egennet` can stand in for this representation, given that no forces are wanted."""
    if type(representation) is not EGenNet or representation.n_atom_basis % 16:
        return False
    weight = representation.final_mix.weight
    trains_geometry = [*representation.radial_basis.parameters(), *representation.cutoff_fn.parameters()]
    return weight.is_cpu and weight.dtype == torch.float32 and not trains_geometry and kernels() is not None


def native_egennet(network: EGenNet, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """`network(inputs)` for edges that are sorted by receiver."""
    edges = network.edge_inputs(inputs)
    numbers = inputs[properties.Z]
    starts = torch.searchsorted(edges.i, torch.arange(len(numbers) + 1))
    arrays = [array.long().contiguous() for array in (starts, edges.j, numbers, edges.kinds)]
    arrays += [array.float().contiguous() for array in (edges.vectors, edges.radial, edges.envelope)]
    graph = _Graph(len(numbers), network.n_atom_basis, edges.radial.shape[1], *_pointers(*arrays))
    graph.keep_alive = arrays

    vectors = norms = torch.empty(0)
    block: Any
    for block in network.blocks:
        gate, psi_e = block.radial_gate, block.psi_e
        weights = [gate.weight.T, gate.bias, psi_e.receiver, psi_e.sender, psi_e.kind]
        mixed = [] if block.theta is None else [block.theta(vectors), block.norm_gate(norms)]
        vectors, norms = _FusedBlock.apply(graph, *weights, block.scale * block.psi_n(inputs), *mixed)
    return network.write_outputs(inputs, vectors, smooth_norm(network.final_mix(vectors)))
