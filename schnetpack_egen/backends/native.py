"""EGenNet on the CPU kernels of `kernels.cpp`: float32, with gradients for the weights only."""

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
from typing import Any

import torch
from schnetpack import properties
from torch import Tensor, nn

from schnetpack_egen.cache_folder import build_once, code_cache, digest
from schnetpack_egen.nn.egennet import EGenNet
from schnetpack_egen.nn.embedding import N_EDGE_KINDS, EdgeInputs
from schnetpack_egen.nn.ops import NORM_SOFTENING, smooth_norm
from schnetpack_egen.schema.fields import N_ELEMENTS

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
        (folder / "sha256").write_text(_checksum(folder))

    try:
        folder = code_cache() / f"kernels-{digest(SOURCE.read_text(), flags, platform.platform())}"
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


def _pointers(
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


def _block(graph: _Graph, arrays: Sequence[Tensor]) -> Any:
    """The first block has one gate and neither of the last two arrays."""
    atoms, width, is_first = graph.atoms, graph.width, len(arrays) == 6
    gates, table = width if is_first else 2 * width, (N_ELEMENTS, width)
    shapes = [(graph.rbf, gates), (gates,), table, table, (N_EDGE_KINDS, width), (atoms, width)]
    return ctypes.byref(
        _Block(*_pointers(arrays, shapes + [(atoms, 3, width), (atoms, gates)] * (not is_first)))
    )


def _outputs(graph: _Graph, vectors: Tensor, norms: Tensor) -> list[ctypes.c_void_p]:
    return _pointers([vectors, norms], [(graph.atoms, 3, graph.width), (graph.atoms, graph.width)])


def _empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def _graph(edges: EdgeInputs, numbers: Tensor, width: int) -> _Graph:
    n_atoms, n_edges, n_rbf = len(numbers), len(edges.i), edges.radial.shape[1]
    limits = (edges.i, n_atoms), (edges.j, n_atoms), (numbers, N_ELEMENTS), (edges.kinds, N_EDGE_KINDS)
    if any(len(index) and not 0 <= index.numpy().min() <= index.numpy().max() < end for index, end in limits):
        raise IndexError("an atom, element or kind of edge is out of range")
    if (edges.i[1:] < edges.i[:-1]).any():
        raise ValueError("the kernel needs edges that are sorted by receiver")
    starts = torch.searchsorted(edges.i, torch.arange(n_atoms + 1))
    indices = [array.long().contiguous() for array in (starts, edges.j, numbers, edges.kinds)]
    reals = [array.contiguous() for array in (edges.vectors, edges.radial, edges.envelope)]
    graph = _Graph(
        n_atoms,
        width,
        n_rbf,
        *_pointers(indices, [(n_atoms + 1,), (n_edges,), (n_atoms,), (n_edges,)], torch.int64),
        *_pointers(reals, [(n_edges, 3), (n_edges, n_rbf), (n_edges,)]),
    )
    graph.keep_alive = indices, reals
    return graph


def _run_block(graph: _Graph, arrays: Sequence[Tensor], vectors: Tensor, norms: Tensor) -> None:
    library: Any = kernels()
    softening = ctypes.c_float(NORM_SOFTENING)
    library.block_forward(
        ctypes.byref(graph), _block(graph, arrays), softening, *_outputs(graph, vectors, norms)
    )


class _FusedBlock(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: _Graph, *arrays: Tensor) -> tuple[Tensor, Tensor]:
        arrays = tuple(array.contiguous() for array in arrays)
        vectors, norms = _empty(graph.atoms, 3, graph.width), _empty(graph.atoms, graph.width)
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
            _block(ctx.graph, arrays),
            _block(ctx.graph, gradients),
            *_outputs(ctx.graph, vectors, norms),
            *_outputs(ctx.graph, d_vectors, d_norms),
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
    graph = _graph(network.edge_inputs(inputs), inputs[properties.Z], network.n_atom_basis)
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
    vectors, mixed = (_empty(graph.atoms, 3, graph.width) for _ in range(2))
    norms, gates = _empty(graph.atoms, graph.width), _empty(graph.atoms, 2 * graph.width)
    for block in network.blocks:
        arrays = [array.contiguous() for array in _block_weights(block, inputs)]
        if block.theta is not None:
            arrays.append(torch.matmul(vectors, block.theta.weight.T, out=mixed))
            arrays.append(torch.matmul(norms, block.norm_gate.weight.T, out=gates))
        _run_block(graph, arrays, vectors, norms)
    return vectors
