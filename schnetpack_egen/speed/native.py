"""EGenNet on the CPU kernels of `kernels.cpp`: float32, with gradients for the weights only."""

import ctypes
import functools
import os
import platform
import subprocess
import warnings
from collections.abc import Sequence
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


def _run_block(graph: _Graph, arrays: Sequence[Tensor], vectors: Tensor, norms: Tensor) -> None:
    library: Any = kernels()
    block, softening = _Block(*_pointers(*arrays)), ctypes.c_float(NORM_SOFTENING)
    library.block_forward(ctypes.byref(graph), ctypes.byref(block), softening, *_pointers(vectors, norms))


class _FusedBlock(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: _Graph, *arrays: Tensor) -> tuple[Tensor, Tensor]:
        arrays = tuple(array.contiguous() for array in arrays)
        vectors, norms = torch.empty(graph.atoms, 3, graph.width), torch.empty(graph.atoms, graph.width)
        _run_block(graph, arrays, vectors, norms)
        ctx.library, ctx.graph = kernels(), graph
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

    run_blocks = _with_gradients if torch.is_grad_enabled() else _in_place
    vectors = run_blocks(network, graph, inputs)
    return network.write_outputs(inputs, vectors, smooth_norm(network.final_mix(vectors)))


def _block_weights(block: Any, inputs: dict[str, Tensor]) -> list[Tensor]:
    gate, psi_e = block.radial_gate, block.psi_e
    tables = [psi_e.receiver, psi_e.sender, psi_e.kind]
    return [gate.weight.T, gate.bias, *tables, block.scale * block.psi_n(inputs)]


def _with_gradients(network: Any, graph: _Graph, inputs: dict[str, Tensor]) -> Tensor:
    vectors = norms = torch.empty(0)
    for block in network.blocks:
        mixed = [] if block.theta is None else [block.theta(vectors), block.norm_gate(norms)]
        vectors, norms = _FusedBlock.apply(graph, *_block_weights(block, inputs), *mixed)
    return vectors


def _in_place(network: Any, graph: _Graph, inputs: dict[str, Tensor]) -> Tensor:
    """All blocks share their arrays: for a large structure, fresh memory costs as much as the arithmetic."""
    vectors, mixed = (torch.empty(graph.atoms, 3, graph.width) for _ in range(2))
    norms, gates = torch.empty(graph.atoms, graph.width), torch.empty(graph.atoms, 2 * graph.width)
    for block in network.blocks:
        arrays = [array.contiguous() for array in _block_weights(block, inputs)]
        if block.theta is not None:
            arrays.append(torch.matmul(vectors, block.theta.weight.T, out=mixed))
            arrays.append(torch.matmul(norms, block.norm_gate.weight.T, out=gates))
        _run_block(graph, arrays, vectors, norms)
    return vectors
