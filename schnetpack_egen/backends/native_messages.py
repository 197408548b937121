"""The messages of `EGenNetPlusMolecular` as operators on `messages.cpp`, with first derivatives."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from schnetpack_egen.backends.library import Grouped, address, compiled, define, grouped, is_wanted, padded
from schnetpack_egen.nn.egennet_molecular import Links

INPUTS = ("directions", "radial", "filters", "sent", "vectors")
GRADIENTS = tuple(f"d_{name}" for name in INPUTS)
SIGNATURE = "Tensor directions, Tensor radial, Tensor filters, Tensor sent, Tensor? vectors"


class _Operands(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("atoms", "width", "features", "threads")),
        ("graph", Grouped),
        *((name, ctypes.c_void_p) for name in (*INPUTS, "transposed", "up_scalars", "up_vectors")),
        *((name, ctypes.c_void_p) for name in ("to_scalars", "to_vectors", *GRADIENTS)),
    )


def _width(sent: Tensor, vectors: Tensor | None) -> int:
    return sent.shape[1] // (2 if vectors is None else 3)


def _run(graph: Tensor, n_atoms: int, n_receivers: int, given: dict[str, Tensor | None]) -> None:
    arrays = {name: array.contiguous() for name, array in given.items() if array is not None}
    (n_edges, n_features), sent, has_vectors = arrays["radial"].shape, arrays["sent"], "vectors" in arrays
    width = _width(sent, given["vectors"])
    if width % 16 or n_features % 16:
        raise TypeError("the kernel needs a width and a number of radial features that are multiples of 16")
    n_filters, heard = (
        (4 if has_vectors else 2) * width,
        {"scalars": (n_receivers, width), "vectors": (n_receivers, 3, width)},
    )
    shapes = {
        "directions": (n_edges, 3),
        "radial": (n_edges, n_features),
        "filters": (n_features, n_filters),
        "transposed": (n_filters, n_features),
        "sent": (len(sent), (2 + has_vectors) * width),
        "vectors": (len(sent), 3, width),
    } | {f"{way}_{name}": shape for way in ("to", "up") for name, shape in heard.items()}
    operands = _Operands(
        n_atoms, width, n_features, torch.get_num_threads(), Grouped.of(graph, n_atoms, n_edges)
    )
    for name, array in arrays.items():
        setattr(operands, name, address(array, shapes[name.removeprefix("d_")], arrays["directions"].dtype))
    compiled("messages.cpp", sent.dtype).pass_messages(ctypes.byref(operands), ctypes.c_bool(has_vectors))


def _heard(*arguments: Any) -> tuple[Tensor, Tensor]:
    sent, width, n_receivers = arguments[3], _width(*arguments[3:5]), arguments[7]
    return sent.new_empty(n_receivers, width), sent.new_empty(n_receivers, 3, width)


def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    heard, n_receivers = _heard(*arguments), arguments[7]
    named = dict(zip((*INPUTS, "to_scalars", "to_vectors"), arguments[:5] + heard, strict=True))
    _run(arguments[5], n_receivers, n_receivers, named)
    return heard


def _gradients(*arguments: Any) -> tuple[Tensor, ...]:
    """Those that are not wanted have no entries."""
    inputs = arguments[0] if arguments[8] else None, *arguments[1:5]
    return tuple(arguments[0].new_empty(0 if array is None else array.shape) for array in inputs)


def _backward(*arguments: Any) -> tuple[Tensor, ...]:
    gradients, (by_sender, up_scalars, up_vectors) = _gradients(*arguments), arguments[5:8]
    named = dict(zip(INPUTS, arguments, strict=False)) | {"transposed": arguments[2].T}
    named |= {name: array for name, array in zip(GRADIENTS, gradients, strict=True) if array.ndim > 1}
    _run(
        by_sender,
        len(arguments[3]),
        len(up_scalars),
        named | {"up_scalars": up_scalars, "up_vectors": up_vectors},
    )
    return gradients


def _save(ctx: Any, inputs: tuple, output: Any) -> None:
    ctx.save_for_backward(*inputs[:5], inputs[6])


@torch.autograd.function.once_differentiable
def _derivatives(ctx: Any, *ups: Tensor) -> tuple[Tensor | None, ...]:
    found = torch.ops.spkegen.pass_messages_backward(*ctx.saved_tensors, *ups, is_wanted(ctx, 0))
    return *(array if array.ndim > 1 else None for array in found), None, None, None


define(
    f"pass_messages({SIGNATURE}, Tensor by_receiver, Tensor by_sender, SymInt n_receivers) -> (Tensor, Tensor)",
    _forward,
    _heard,
    (_save, _derivatives),
)
define(
    f"pass_messages_backward({SIGNATURE}, Tensor by_sender, Tensor up_scalars, Tensor up_vectors, "
    "bool of_directions) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _gradients,
)


class NativeMessages:
    """Stands in for `pass_messages` for one call of a network. The edges may come in any order."""

    def __init__(self) -> None:
        self.links: Links | None = None
        self.graph: tuple[Tensor, ...] = ()

    def __call__(
        self, links: Links, filters: Tensor, sent: Tensor, vectors: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if links is not self.links:
            sizes = links.n_receivers, len(sent)
            self.links, self.graph = (
                links,
                (grouped(links.i, links.j, *sizes), grouped(links.j, links.i, *sizes[::-1])),
            )
        width = _width(sent, vectors)
        if width % 16 or len(filters) % 16:
            filters, sent = (
                padded(array.unflatten(1, (-1, width))).flatten(1) for array in (padded(filters.T).T, sent)
            )
            vectors = None if vectors is None else padded(vectors)
        operands = links.directions, padded(links.radial), filters, sent, vectors
        heard = torch.ops.spkegen.pass_messages(*operands, *self.graph, links.n_receivers)
        return heard if width % 16 == 0 else (heard[0][:, :width], heard[1][:, :, :width])


def native_messages(
    links: Links, filters: Tensor, sent: Tensor, vectors: Tensor | None
) -> tuple[Tensor, Tensor]:
    return NativeMessages()(links, filters, sent, vectors)
