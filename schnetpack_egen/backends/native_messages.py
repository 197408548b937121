"""The messages of `EGenNetPlusMolecular` on the CPU kernel of `messages.cpp`: float32, and no forces."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from schnetpack_egen.backends.library import check_indices, empty, kernels, pointers, row_starts
from schnetpack_egen.nn.egennet_molecular import Links


class _Links(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("receivers", "width", "features")),
        *((name, ctypes.c_void_p) for name in ("starts", "senders", "directions", "radial")),
    )


def _operands(links: _Links, filters: Tensor, sent: Tensor, vectors: Tensor | None) -> list[Any]:
    width, n_senders = links.width, len(sent)
    if vectors is None:
        return [*pointers([filters, sent], [(links.features, 2 * width), (n_senders, 2 * width)]), None]
    shapes = (links.features, 4 * width), (n_senders, 3 * width), (n_senders, 3, width)
    return pointers([filters, sent, vectors], shapes)


def _results(links: _Links, scalars: Tensor, vectors: Tensor) -> list[ctypes.c_void_p]:
    return pointers([scalars, vectors], [(links.receivers, links.width), (links.receivers, 3, links.width)])


class _Messages(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, links: _Links, radial: Tensor, filters: Tensor, sent: Tensor, vectors: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        ctx.library, ctx.links = kernels(), links
        ctx.save_for_backward(radial, filters, sent, vectors)
        results = empty(links.receivers, links.width), empty(links.receivers, 3, links.width)
        operands = _operands(links, filters, sent, vectors)
        ctx.library.messages_forward(ctypes.byref(links), *operands, *_results(links, *results))
        return results

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, up_scalars: Tensor, up_vectors: Tensor) -> tuple[Tensor | None, ...]:
        radial, filters, sent, vectors = ctx.saved_tensors
        upstream, transposed = (up_scalars.contiguous(), up_vectors.contiguous()), filters.T.contiguous()
        d_radial, d_filters, d_sent = (
            torch.empty_like(radial),
            torch.zeros_like(filters),
            torch.zeros_like(sent),
        )
        d_vectors = None if vectors is None else torch.zeros_like(vectors)
        weights, *states = _operands(ctx.links, filters, sent, vectors)
        ctx.library.messages_backward(
            ctypes.byref(ctx.links),
            weights,
            *pointers([transposed], [filters.shape[::-1]]),
            *states,
            *_results(ctx.links, *upstream),
            *pointers([d_radial], [radial.shape]),
            *_operands(ctx.links, d_filters, d_sent, d_vectors),
        )
        return None, d_radial, d_filters, d_sent, d_vectors


def native_messages(
    links: Links, filters: Tensor, sent: Tensor, vectors: Tensor | None
) -> tuple[Tensor, Tensor]:
    """`pass_messages` for edges that are sorted by receiver."""
    (n_edges, n_features), width = links.radial.shape, sent.shape[1] // (2 if vectors is None else 3)
    if width % 16 or n_features % 16:
        raise TypeError("the kernel needs a width and a number of radial features that are multiples of 16")
    check_indices(links.j, len(sent))
    indices, reals = [row_starts(links.i, links.n_receivers), links.j], [links.directions, links.radial]
    packed = _Links(
        links.n_receivers,
        width,
        n_features,
        *pointers(indices, [(links.n_receivers + 1,), (n_edges,)], torch.int64),
        *pointers(reals, [(n_edges, 3), (n_edges, n_features)]),
    )
    packed.keep_alive = indices, reals
    return _Messages.apply(packed, links.radial, filters.contiguous(), sent, vectors)
