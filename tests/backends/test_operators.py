"""The kernels of `egennet_plus` as PyTorch operators."""

import numpy as np
import pytest
import torch
from ase.build import bulk
from support import rattled, untrained_force_field
from torch.testing import assert_close

from schnetpack_egen import EGenCalculator
from schnetpack_egen.backends.library import grouped
from schnetpack_egen.backends.native_convolution import NativeConvolution
from schnetpack_egen.backends.native_messages import native_messages
from schnetpack_egen.nn.convolution import Geometry, convolve
from schnetpack_egen.nn.egennet_molecular import Links, pass_messages


def operands(n_sent, width=16, n_edges=5, n_atoms=3, dtype=torch.float64):
    torch.manual_seed(0)
    shapes = (n_edges, 8), (6, 7 if n_sent > 1 else 3, width), (n_sent, n_atoms, width)
    arrays = [3 * torch.rand(n_edges, dtype=dtype), *(torch.randn(shape, dtype=dtype) for shape in shapes)]
    return torch.randint(n_atoms, (2, n_edges)), [array.requires_grad_() for array in arrays]


def with_forces(function, ends, *arrays):
    places, shapes, table, sent = (1 * array for array in arrays)
    heard = function(Geometry(*ends, places, shapes), table, sent)
    return heard, *torch.autograd.grad(heard.square().sum(), (places, shapes, sent), create_graph=True)


@pytest.mark.parametrize("n_sent", [1, 9])
def test_first_and_second_derivatives_match_finite_differences(n_sent):
    ends, arrays = operands(n_sent, width=2)
    assert torch.autograd.gradcheck(
        lambda *own: with_forces(NativeConvolution(), ends, *own), arrays, fast_mode=True
    )


@pytest.mark.parametrize("n_sent", [1, 9])
@pytest.mark.parametrize(("width", "n_edges"), [(16, 0), (9, 4000)])
def test_it_agrees_with_eager_and_not_by_its_threads(n_sent, width, n_edges):
    (ends, arrays), results = operands(n_sent, width, n_edges, 200, torch.float32), []
    try:
        for function, threads in ((convolve, 1), (NativeConvolution(), 1), (NativeConvolution(), 3)):
            torch.set_num_threads(threads)
            found = with_forces(function, ends, *arrays)
            pulls = [torch.ones_like(array) for array in found]
            results.append([*found, *torch.autograd.grad(found, arrays, pulls, materialize_grads=True)])
    finally:
        torch.set_num_threads(1)
    for eager, alone, threaded in zip(*results, strict=True):
        assert_close(
            alone, eager, rtol=0, atol=5e-5 * float(eager.detach().abs().sum() and eager.detach().abs().max())
        )
        assert torch.equal(alone, threaded)


def test_opcheck_and_the_checks_of_operands():
    (i, j), arrays = operands(9)
    graph, tests = (
        [grouped(i, j, 3, 3), grouped(j, i, 3, 3)],
        ("test_schema", "test_autograd_registration", "test_faketensor"),
    )
    up = torch.randn(9, 3, 16, dtype=torch.float64)
    torch.library.opcheck(torch.ops.spkegen.convolve, (*arrays, *graph), test_utils=tests)
    torch.library.opcheck(
        torch.ops.spkegen.convolve_backward, (*arrays, *graph, up, True, True), test_utils=tests
    )
    with pytest.raises(IndexError):
        grouped(i, j + 3, 3, 3)
    with pytest.raises(TypeError, match="shape"):
        torch.ops.spkegen.convolve(arrays[0][1:], *arrays[1:], *graph)


def test_the_calculator_agrees_on_the_kernels():
    model, atoms = untrained_force_field(depth=3), rattled(bulk("SiC", "zincblende", 4.36, cubic=True))
    for name in ("energies", "forces", "stress"):
        tuned, eager = (
            EGenCalculator(model, compile=choice).get_property(name, atoms) for choice in (True, False)
        )
        np.testing.assert_allclose(tuned, eager, atol=5e-5 * np.abs(eager).max())


@pytest.mark.parametrize("has_vectors", [False, True])
def test_the_molecular_messages_as_an_operator(has_vectors):
    def case(n_edges, n_atoms, dtype):
        torch.manual_seed(0)
        shapes = (
            (n_edges, 3),
            (n_edges, 16),
            (16, 64 if has_vectors else 32),
            (n_atoms + 1, 48 if has_vectors else 32),
        )
        arrays = [
            torch.randn(shape, dtype=dtype, requires_grad=True) for shape in (*shapes, (n_atoms + 1, 3, 16))
        ]
        return (n_atoms, *torch.randint(n_atoms, (2, n_edges))), arrays[: 4 + has_vectors]

    def call(function, ends, directions, radial, filters, sent, vectors=None):
        return function(Links(*ends, directions, radial), filters, sent, vectors)

    (n_atoms, i, j), arrays = case(5, 3, torch.float64)
    assert torch.autograd.gradcheck(
        lambda *own: call(native_messages, (n_atoms, i, j), *own), arrays, fast_mode=True
    )
    graph = grouped(i, j, 3, 4), grouped(j, i, 4, 3)
    torch.library.opcheck(torch.ops.spkegen.pass_messages, (*[*arrays, None][:5], *graph, 3))

    (ends, arrays), results = case(4000, 300, torch.float32), []
    try:
        for function, threads in ((pass_messages, 1), (native_messages, 1), (native_messages, 3)):
            torch.set_num_threads(threads)
            found = call(function, ends, *arrays)
            results.append([*found, *torch.autograd.grad(found, arrays, found)])
    finally:
        torch.set_num_threads(1)
    for eager, alone, threaded in zip(*results, strict=True):
        assert_close(alone, eager, rtol=0, atol=5e-5 * eager.abs().max().item())
        assert torch.equal(alone, threaded)
