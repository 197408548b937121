"""Compile a function of a model, derivatives included.

`torch.compile` cannot differentiate twice. So the function is first traced with its gradients into one
flat graph, with free atom, edge and structure counts, and that graph goes to the same compiler, Inductor.
"""

import functools
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from schnetpack_egen.backends.cuda_graphs import Replayer, is_replayable
from schnetpack_egen.backends.library import kernels
from schnetpack_egen.backends.padding import padded_batch
from schnetpack_egen.cache_folder import code_cache
from schnetpack_egen.model import Batch
from schnetpack_egen.nn.ops import sum_by
from schnetpack_egen.schema import fields

log = logging.getLogger(__name__)

MAX_PROGRAMS = 3  # one serves all sizes, unless they pass a limit that the compiler assumed
TOLERANCE = 5e-5  # between compiled and eager results, relative to the largest entry of each
FORCE_NOISE = 1e-4  # eV/Å; in a perfect crystal the forces are nothing but rounding


def _axis(key: str) -> str:
    """Entries with the same first axis share a symbol in the trace."""
    if key not in fields.FIELDS:
        raise KeyError(
            f"the batch entry {key!r} cannot be traced until schema.fields.register names its axis"
        )
    return fields.FIELDS[key].axis


@contextmanager
def full_precision() -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def check_agreement(results: list[Tensor], expected: list[Tensor], noise: float) -> None:
    for result, reference in zip(results, expected, strict=True):
        if (
            reference.numel()
            and not (result - reference).abs().max() <= TOLERANCE * reference.abs().max() + noise
        ):
            raise RuntimeError("the compiled result differs from the eager one")


def _plain_scatter_add(values: Tensor, index: Tensor, size: int, dim: int = 0) -> Tensor:
    return sum_by(values.transpose(0, dim), index, size).transpose(0, dim)


def _multiply_outer_products(graph: torch.fx.Graph) -> None:
    """Inductor would choose how to do these by their size, which ties a narrow model's code to one batch."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.mm.default):
        if isinstance(inner := node.args[1].meta["val"].shape[0], int) and inner == 1:
            node.target = torch.ops.aten.mul.Tensor


class _Call(nn.Module):
    def __init__(self, model: nn.Module, function: Callable[[Batch], list[Tensor]]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, batch: Batch) -> list[Tensor]:
        return self.function(batch)


@dataclass
class _Program:
    run: Callable[..., list[Tensor]]
    free_axes: list[str]
    assumptions: CodeType  # what the compiler took for granted about the free sizes t0, t1, ...

    def fits(self, sizes: dict[str, int]) -> bool:
        from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

        return eval(
            self.assumptions, SYMPY_INTERP, {"L": {f"t{n}": sizes[a] for n, a in enumerate(self.free_axes)}}
        )


class Traced:
    """`function(batch)`, compiled on first use. It may use the weights of `model` and call `autograd.grad`.

    The results carry no autograd history. If compiling fails, or its first result differs from the eager
    one, there is one warning and `function` is called as it is.

    Args:
        fixed: axes that will not change between calls, which lets the compiler specialise.
        noise: the absolute difference from the eager result that is put down to rounding.
        result_axes: the axis of each result that has one, if `function` may be given padded batches.
    """

    def __init__(
        self,
        model: nn.Module,
        function: Callable[[Batch], list[Tensor]],
        fixed: tuple[str, ...] = (),
        noise: float = 1e-6,
        result_axes: tuple[str, ...] | None = None,
    ) -> None:
        self.call, self.fixed, self.noise = _Call(model, function), fixed, noise
        self.weights = dict(self.call.named_parameters()) | dict(self.call.named_buffers())
        self.programs: dict[tuple, list[_Program]] = {}
        self.failed, self.result_axes = False, result_axes

    def __call__(self, batch: Batch) -> list[Tensor]:
        if self.result_axes is None or self.failed or not is_replayable(list(batch.values())):
            return self._run(batch)
        sizes, results = (
            {_axis(key): len(value) for key, value in batch.items()},
            self._run(padded_batch(batch)),
        )
        cut = [result[: sizes[axis]] for result, axis in zip(results, self.result_axes, strict=False)]
        return [*cut, *results[len(cut) :]]

    def _run(self, batch: Batch) -> list[Tensor]:
        batch = {key: value.contiguous() for key, value in batch.items()}
        sizes = {_axis(key): len(value) for key, value in batch.items()}
        # A free size stands for 2 or more.
        if self.failed or any(size < 2 for axis, size in sizes.items() if axis not in self.fixed):
            return self._eager(batch)
        kind = (*batch, *(sizes.get(axis) for axis in self.fixed))
        programs = self.programs.setdefault(kind, [])
        for program in programs:
            if program.fits(sizes):
                with torch.no_grad():
                    return program.run(*batch.values())
        return self._first_call(programs, batch)

    def _eager(self, batch: Batch) -> list[Tensor]:
        with torch.enable_grad():
            return [
                result.detach() for result in self.call({key: value.detach() for key, value in batch.items()})
            ]

    def _first_call(self, programs: list[_Program], batch: Batch) -> list[Tensor]:
        expected = self._eager(batch)
        if batch[fields.numbers].is_cpu and kernels() is None:
            self.failed = True  # no compiler, which `kernels` has reported
            return expected
        log.info("Compiling the model. This takes a minute or two the first time, and is cached.")
        try:
            if len(programs) == MAX_PROGRAMS:
                raise RuntimeError("this model ties its compiled code to the sizes of one batch")
            program = self._compile(batch)
            # TF32 would round the two results differently.
            with full_precision(), torch.no_grad():
                check_agreement(program.run(*batch.values()), self._eager(batch), self.noise)
            programs.append(program)
        except Exception as error:  # the compiler's errors share no base class
            self.failed = True
            cause = str(error).strip().partition("\n")[0]
            warnings.warn(f"Compiling failed, so the slower eager path is used ({cause}).", stacklevel=3)
        return expected

    def _compile(self, batch: Batch) -> _Program:
        # These take seconds to import.
        from torch._dynamo.source import ConstantSource
        from torch._inductor.compile_fx import compile_fx
        from torch._inductor.runtime.cache_dir_utils import default_cache_dir
        from torch._subclasses.fake_tensor import FakeTensorMode
        from torch.fx.experimental.proxy_tensor import make_fx
        from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

        # Inductor's own choice is in the temporary folder, which a reboot empties.
        if os.environ.get("TORCHINDUCTOR_CACHE_DIR") in (None, default_cache_dir()):
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(code_cache() / "inductor")

        def flat(*tensors: Tensor) -> list[Tensor]:
            weights = {
                name: tensor.detach().requires_grad_(weight.requires_grad)
                for (name, weight), tensor in zip(self.weights.items(), tensors, strict=False)
            }
            entries = {
                key: tensor.detach() for key, tensor in zip(batch, tensors[len(weights) :], strict=True)
            }
            return [result.detach() for result in torch.func.functional_call(self.call, weights, (entries,))]

        shapes = ShapeEnv()
        mode = FakeTensorMode(shape_env=shapes)
        symbols: dict[str, Any] = {}
        for key, value in batch.items():
            if (axis := _axis(key)) not in symbols and axis not in self.fixed:
                symbol = shapes.create_symbol(len(value), ConstantSource(axis), DimDynamic.DYNAMIC)
                symbols[axis] = shapes.create_symintnode(symbol, hint=len(value))
        fakes: list[Any] = [
            mode.from_tensor(weight.detach(), static_shapes=True) for weight in self.weights.values()
        ]
        with mode:
            for key, value in batch.items():
                shape = (symbols.get(_axis(key), len(value)), *value.shape[1:])
                fakes.append(torch.empty(shape, dtype=value.dtype, device=value.device))
        # The host's scatter is TorchScript, which would freeze SchNet's and PaiNN's edge count. It is
        # replaced by the same sum in Python, for the length of the trace only.
        with torch.enable_grad(), mock.patch("schnetpack.nn.scatter._scatter_add", _plain_scatter_add):
            graph = make_fx(flat, tracing_mode="symbolic")(*fakes)
        _multiply_outer_products(graph.graph)
        graph.graph.eliminate_dead_code()
        graph.recompile()
        with torch.no_grad():
            run: Any = compile_fx(graph, fakes)
        assumptions = shapes.produce_guards_expression(list(symbols.values()), ignore_static=False) or "True"
        bound = Replayer(functools.partial(run, *self.weights.values()))
        return _Program(bound, list(symbols), compile(assumptions, "<size assumptions>", "eval"))
