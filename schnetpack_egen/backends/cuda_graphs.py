"""Replay small, launch-bound GPU calls as CUDA graphs, one for each set of sizes that keeps coming back."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

CALLS_BEFORE_CAPTURE = 3  # also the warm-up that a capture needs
MAX_GRAPHS = 64
MAX_ROWS = 20_000  # with more edges than this, the kernels outlast their launches


def is_replayable(tensors: Sequence[Tensor]) -> bool:
    return tensors[0].is_cuda and max(map(len, tensors)) <= MAX_ROWS


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """One launch for each dtype. A list of mixed ones would take a launch for each tensor."""
    for dtype in {target.dtype for target in targets}:
        into, out_of = ([tensor for tensor in own if tensor.dtype == dtype] for own in (targets, sources))
        torch._foreach_copy_(into, out_of)


class Replayer:
    """Calls `function(*tensors)`. Whatever else it reads, such as weights, must change in place only."""

    def __init__(self, function: Callable[..., list[Tensor]]) -> None:
        self.function = function
        self.calls: Counter[tuple[int, ...]] = Counter()
        self.graphs: dict[tuple[int, ...], tuple[torch.cuda.CUDAGraph, list[Tensor], list[Tensor]]] = {}
        self.capture: dict[str, Any] = {}

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        if not is_replayable(tensors):
            return self.function(*tensors)
        # A capture records the current device's stream, whichever device the tensors are on.
        with torch.cuda.device(tensors[0].device):
            return self._replay(tuple(map(len, tensors)), tensors)

    def _replay(self, sizes: tuple[int, ...], tensors: Sequence[Tensor]) -> list[Tensor]:
        if sizes not in self.graphs:
            if len(self.graphs) == MAX_GRAPHS or self.calls[sizes] < CALLS_BEFORE_CAPTURE:
                self.calls[sizes] += 1
                return self.function(*tensors)
            # The graphs can share their memory, since each replay's results are copied out at once.
            self.capture = self.capture or {
                "pool": torch.cuda.graph_pool_handle(),
                "stream": torch.cuda.Stream(),
            }
            graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
            # The loader's pinning thread may call CUDA during the capture.
            with torch.cuda.graph(graph, capture_error_mode="thread_local", **self.capture):
                self.graphs[sizes] = graph, inputs, self.function(*inputs)
        graph, inputs, outputs = self.graphs[sizes]
        copy_all(inputs, tensors)
        graph.replay()
        results = [torch.empty_like(output) for output in outputs]
        copy_all(results, outputs)
        return results
