"""Timing and memory, the same way for every contender."""

import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

type Work = Callable[[], object]


def hardware(device: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor()
    )
    name = (
        torch.cuda.get_device_name()
        if device == "cuda"
        else f"{cpu} ({torch.backends.cpu.get_cpu_capability()})"
    )
    return f"{name}, {torch.get_num_threads()} thread(s), torch {torch.__version__}, float32"


def seconds(work: Work, calls: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / calls


def peak_bytes(work: Work, device: str) -> int:
    """The most tensor memory that one call holds beyond what was there before it."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


class ProductCounter(TorchDispatchMode):
    """The operations in matrix products. PyTorch's own counter cannot follow `autograd.grad`."""

    flops = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if count := flop_registry.get(function.overloadpacket):
            self.flops += count(*arguments, **keywords or {}, out_val=result)
        return result


def race(
    title: str, contenders: dict[str, Work], calls: int, device: str, rounds: int = 3
) -> dict[str, float]:
    """Print a table against the first contender. They take turns, so that a drift hits all alike."""
    for work in contenders.values():
        seconds(work, calls)  # compiles and warms up
    laps = [{name: seconds(work, calls) for name, work in contenders.items()} for _ in range(rounds)]
    times = {name: statistics.median(lap[name] for lap in laps) for name in contenders}
    memory = {name: peak_bytes(work, device) for name, work in contenders.items()}
    first = next(iter(contenders))
    print(f"\n### {title}\n\n| | ms | speed | peak MB | memory |\n|---|---|---|---|---|")
    for name, spent in times.items():
        ratios = times[first] / spent, memory[name] / memory[first]
        print(
            f"| {name} | {1e3 * spent:.2f} | {ratios[0]:.1f}× | {memory[name] / 1e6:.1f} | {ratios[1]:.2f}× |",
            flush=True,
        )
    return times
