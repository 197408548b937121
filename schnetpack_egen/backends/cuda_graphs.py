"""Replay small, launch-bound GPU calls as CUDA graphs, one for each set of sizes that keeps coming back."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

CALLS_BEFORE_CAPTURE = 3  # also the warm-up that a capture needs
MAX_GRAPHS = 64
MAX_ROWS = 20_000  # with more edges than this, the kernels outlast their launches


class Replayer:
    """Calls `function(*tensors)`. Whatever else it reads, such as weights, must change in place only."""

    def __init__(self, function: Callable[..., list[Tensor]]) -> None:
        self.function = function
        self.calls: Counter[tuple[int, ...]] = Counter()
        self.graphs: dict[tuple[int, ...], tuple[torch.cuda.CUDAGraph, list[Tensor], list[Tensor]]] = {}

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        if not tensors[0].is_cuda or max(sizes := tuple(map(len, tensors))) > MAX_ROWS:
            return self.function(*tensors)
        if sizes not in self.graphs:
            if len(self.graphs) == MAX_GRAPHS or self.calls[sizes] < CALLS_BEFORE_CAPTURE:
                self.calls[sizes] += 1
                return self.function(*tensors)
            graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
            # The loader's pinning thread may call CUDA during the capture.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self.graphs[sizes] = graph, inputs, self.function(*inputs)
        graph, inputs, outputs = self.graphs[sizes]
        torch._foreach_copy_(inputs, list(tensors))
        graph.replay()
        return list(torch._foreach_mul(outputs, 1))  # copies: the next replay overwrites these
