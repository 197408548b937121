"""The messages of `EGenNetPlusPotential` as operators on `convolution.cpp`, with first and second derivatives."""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor

from schnetpack_egen.backends.library import Grouped, address, compiled, define, grouped, is_wanted, padded
from schnetpack_egen.nn.convolution import Geometry

SIZES = ("atoms", "edges", "knots", "has_vectors", "threads")
INPUTS = ("places", "shapes", "table", "sent")
SLOPES = ("place_slopes", "shape_slopes", "sent_slopes")
GRADIENTS = tuple(f"d_{name}" for name in INPUTS)
GATHERED = ("sent", "sent_slopes", "up")  # read atom by atom
GRAPH = "Tensor by_receiver, Tensor by_sender"
SIGNATURE = f"{', '.join(f'Tensor {name}' for name in INPUTS)}, {GRAPH}"
SLOPE_SIGNATURE = ", ".join(f"Tensor? {name}=None" for name in SLOPES)
UNSUPPORTED = "the kernel differentiates forces once, and no gradient of the weights; use compile=False"


class _Operands(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in SIZES),
        ("graph", Grouped),
        *((name, ctypes.c_void_p) for name in (*INPUTS, "up", *SLOPES, "heard", *GRADIENTS)),
    )


def _run(graph: Tensor, **given: Tensor | None) -> None:
    arrays = {name: array for name, array in given.items() if array is not None}
    (n_edges, n_shapes), (n_sent, n_atoms, width) = arrays["shapes"].shape, arrays["sent"].shape
    degree, n_knots, dtype = math.isqrt(n_shapes + 1) - 1, len(arrays["table"]), arrays["sent"].dtype
    if width % 16 or n_knots < 4:
        raise TypeError("the kernel needs a width that is a multiple of 16, and four knots")
    whole = (degree + 1) ** 2, n_atoms, width
    expected = {
        "place": (n_edges,),
        "shape": (n_edges, whole[0] - 1),
        "table": (n_knots, (3 if n_sent > 1 else 1) * degree + 1, width),
        "sent": whole if n_sent > 1 else (1, n_atoms, width),
    }
    operands = _Operands(n_atoms, n_edges, n_knots, n_sent > 1, torch.get_num_threads())
    operands.graph = Grouped.of(graph, n_atoms, n_edges)
    for name, array in arrays.items():
        shape = next((shape for stem, shape in expected.items() if stem in name), whole)
        if name in GATHERED:
            array, shape = array.transpose(0, 1), (shape[1], shape[0], shape[2])
        arrays[name] = array.contiguous()
        setattr(operands, name, address(arrays[name], shape, dtype))
    compiled("convolution.cpp", dtype, WIDTH=width, DEGREE=degree).convolve(ctypes.byref(operands))


def _heard(places: Tensor, shapes: Tensor, table: Tensor, sent: Tensor, *_: Any) -> Tensor:
    return sent.new_empty(shapes.shape[1] + 1, *sent.shape[1:])


def _forward(*arguments: Any) -> Tensor:
    """With slopes of the inputs, the slope of the result."""
    heard, named = _heard(*arguments), zip(INPUTS + SLOPES, arguments[:4] + arguments[6:], strict=False)
    _run(arguments[4], heard=heard, **dict(named))
    return heard


def _gradients(*arguments: Any) -> tuple[Tensor, ...]:
    """Those that are not wanted have no entries."""
    of_geometry, of_table = arguments[7:9]
    wanted = zip(arguments, (of_geometry, of_geometry, of_table, True), strict=False)
    return tuple(array.new_empty(array.shape if want else 0) for array, want in wanted)


def _backward(*arguments: Any) -> tuple[Tensor, ...]:
    gradients = _gradients(*arguments)
    named = dict(zip(INPUTS + SLOPES, arguments[:4] + arguments[9:], strict=False))
    named |= {name: array for name, array in zip(GRADIENTS, gradients, strict=True) if array.numel()}
    if "d_places" not in named:  # there is no pass that gives neither
        named.setdefault("d_table", torch.empty_like(named["table"]))
    _run(arguments[5], up=arguments[6], **named)
    return gradients


def _save(ctx: Any, inputs: tuple, output: Any) -> None:
    ctx.save_for_backward(*(array for array in inputs if isinstance(array, Tensor)))


def _or_none(ctx: Any, *operands: Tensor, slopes: tuple[Tensor, ...] = ()) -> list[Tensor | None]:
    wanted = is_wanted(ctx, 0) or is_wanted(ctx, 1), is_wanted(ctx, 2)
    found = torch.ops.spkegen.convolve_backward(*operands, *wanted, *slopes)
    return [array if want else None for array, want in zip(found, (wanted[0], *wanted, True), strict=True)]


def _first_derivatives(ctx: Any, up: Tensor) -> tuple[Tensor | None, ...]:
    if len(ctx.saved_tensors) > 6:
        raise NotImplementedError(UNSUPPORTED)
    return *_or_none(ctx, *ctx.saved_tensors, up), None, None


def _second_derivatives(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
    """Second derivatives are symmetric, so pulling back through the gradients is pushing forward through them."""
    places, shapes, table, sent, *graph, up = ctx.saved_tensors
    if len(graph) > 2 or cotangents[2].ndim > 1:
        raise NotImplementedError(UNSUPPORTED)
    slopes = tuple(
        cotangents[place] if cotangents[place].shape == array.shape else torch.zeros_like(array)
        for place, array in ((0, places), (1, shapes), (3, sent))
    )
    d_up = torch.ops.spkegen.convolve(places, shapes, table, sent, *graph, *slopes)
    gradients = _or_none(ctx, places, shapes, table, sent, *graph, up, slopes=slopes)
    return *gradients, None, None, d_up, None, None


define(f"convolve({SIGNATURE}, {SLOPE_SIGNATURE}) -> Tensor", _forward, _heard, (_save, _first_derivatives))
define(
    f"convolve_backward({SIGNATURE}, Tensor up, bool of_geometry, bool of_table, {SLOPE_SIGNATURE})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _gradients,
    (_save, _second_derivatives),
)


class NativeConvolution:
    """Stands in for `convolve` for one call of a network. The edges may come in any order."""

    def __init__(self) -> None:
        self.geometry: Geometry | None = None
        self.graph: tuple[Tensor, ...] = ()

    def __call__(self, geometry: Geometry, table: Tensor, sent: Tensor) -> Tensor:
        i, j, (_, n_atoms, width) = geometry.i, geometry.j, sent.shape
        if geometry is not self.geometry:
            self.geometry, self.graph = (
                geometry,
                (grouped(i, j, n_atoms, n_atoms), grouped(j, i, n_atoms, n_atoms)),
            )
        operands = geometry.places, geometry.shapes, padded(table), padded(sent)
        heard = torch.ops.spkegen.convolve(*operands, *self.graph)
        return heard if heard.shape[2] == width else heard[:, :, :width]
