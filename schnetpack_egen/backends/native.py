"""Which networks have CPU kernels, and EGenNet on those of `kernels.cpp`: float32, and no forces."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from schnetpack import properties
from torch import Tensor

from schnetpack_egen.backends.library import C_TYPES, check_indices, empty, kernels, pointers, row_starts
from schnetpack_egen.backends.native_convolution import NativeConvolution
from schnetpack_egen.backends.native_messages import NativeMessages
from schnetpack_egen.nn.egennet import EGenNet
from schnetpack_egen.nn.egennet_molecular import EGenNetPlusBounded, EGenNetPlusMolecular
from schnetpack_egen.nn.egennet_potential import EGenNetPlusPotential
from schnetpack_egen.nn.embedding import N_EDGE_KINDS, EdgeInputs
from schnetpack_egen.nn.ops import NORM_SOFTENING, smooth_norm
from schnetpack_egen.schema.fields import N_ELEMENTS

FUSED = {
    EGenNetPlusBounded: NativeMessages,
    EGenNetPlusMolecular: NativeMessages,
    EGenNetPlusPotential: NativeConvolution,
}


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


def _block(graph: _Graph, arrays: Sequence[Tensor]) -> Any:
    """The first block has one gate and neither of the last two arrays."""
    atoms, width, is_first = graph.atoms, graph.width, len(arrays) == 6
    gates, table = width if is_first else 2 * width, (N_ELEMENTS, width)
    shapes = [(graph.rbf, gates), (gates,), table, table, (N_EDGE_KINDS, width), (atoms, width)]
    return ctypes.byref(
        _Block(*pointers(arrays, shapes + [(atoms, 3, width), (atoms, gates)] * (not is_first)))
    )


def _outputs(graph: _Graph, vectors: Tensor, norms: Tensor) -> list[ctypes.c_void_p]:
    return pointers([vectors, norms], [(graph.atoms, 3, graph.width), (graph.atoms, graph.width)])


def _graph(edges: EdgeInputs, numbers: Tensor, width: int) -> _Graph:
    n_atoms, n_edges, n_rbf = len(numbers), len(edges.i), edges.radial.shape[1]
    for indices_of_one_kind, end in (edges.j, n_atoms), (numbers, N_ELEMENTS), (edges.kinds, N_EDGE_KINDS):
        check_indices(indices_of_one_kind, end)
    starts = row_starts(edges.i, n_atoms)
    indices = [array.long().contiguous() for array in (starts, edges.j, numbers, edges.kinds)]
    reals = [array.contiguous() for array in (edges.vectors, edges.radial, edges.envelope)]
    graph = _Graph(
        n_atoms,
        width,
        n_rbf,
        *pointers(indices, [(n_atoms + 1,), (n_edges,), (n_atoms,), (n_edges,)], torch.int64),
        *pointers(reals, [(n_edges, 3), (n_edges, n_rbf), (n_edges,)]),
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
        vectors, norms = empty(graph.atoms, 3, graph.width), empty(graph.atoms, graph.width)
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


def supports(network: Any, with_forces: bool = False) -> bool:
    """Whether `run` can stand in for this representation."""
    kind, weight = type(network), next(network.parameters())
    if kind is EGenNet:
        trains_geometry = [*network.radial_basis.parameters(), *network.cutoff_fn.parameters()]
        fits = weight.dtype == torch.float32 and not (
            with_forces or trains_geometry or network.n_atom_basis % 16
        )
    else:
        fits = kind in FUSED and weight.dtype in C_TYPES
    return fits and weight.is_cpu and kernels() is not None


def run(network: Any, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return (
        native_egennet(network, inputs)
        if type(network) is EGenNet
        else network(inputs, FUSED[type(network)]())
    )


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
    vectors, mixed = (empty(graph.atoms, 3, graph.width) for _ in range(2))
    norms, gates = empty(graph.atoms, graph.width), empty(graph.atoms, 2 * graph.width)
    for block in network.blocks:
        arrays = [array.contiguous() for array in _block_weights(block, inputs)]
        if block.theta is not None:
            arrays.append(torch.matmul(vectors, block.theta.weight.T, out=mixed))
            arrays.append(torch.matmul(norms, block.norm_gate.weight.T, out=gates))
        _run_block(graph, arrays, vectors, norms)
    return vectors
