"""Timing a model's real call, and the CPU's own rates."""

import functools
import gc
import statistics
import time
import timeit
from collections.abc import Callable, Container

import torch

from kerneltui.device.base import Device
from kerneltui.device.cuda_graphs import idle_in_pools
from kerneltui.graph.subject import Case, Subject
from kerneltui.records.card import Card
from kerneltui.records.model import Run

_FEWEST, _USUAL = 3, 31  # calls
_LEAST_SECONDS, _MOST_SECONDS = 1.0, 2.0
_SIDE = 512
_WARM_UPS = 3  # torch compiles in the first call, and records its CUDA graphs in the next
_AUTOGRAD_MS = 10  # a busy host takes over 2 ms to queue an operator's two passes


def time_call(subject: Subject) -> Run:
    """The weighted mean over its cases, and the highest peak."""
    on_gpu = subject.device.type == "cuda"
    earlier_pools = set(idle_in_pools() if on_gpu else ())
    for case in subject.cases:  # in the order of the recording, which decides what is dynamic
        _time(subject, case, on_gpu)
    if on_gpu:
        gc.collect()  # or the model's wider copy, which is no longer used, would count
        torch.cuda.reset_peak_memory_stats()
    total = 0.0
    for case in subject.cases:
        for _ in range(_WARM_UPS - 1 if on_gpu else 0):
            _time(subject, case, on_gpu)
        times: list[float] = []
        start = time.perf_counter()
        while len(times) < _FEWEST or (on_gpu and not _is_enough(len(times), start)):
            times.append(_time(subject, case, on_gpu))
        total += case.weight * statistics.median(times)
    return Run(
        time_us=1e6 * total / sum(case.weight for case in subject.cases),
        peak_bytes=_peak_bytes(earlier_pools) if on_gpu else None,
    )


def _peak_bytes(earlier_pools: Container[tuple[int, int]]) -> int:
    """A replay allocates nothing, and a loop records its CUDA graphs before the peak is reset."""
    held = sum(idle for pool, idle in idle_in_pools().items() if pool not in earlier_pools)
    return max(torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated() + held)


def _is_enough(calls: int, start: float) -> bool:
    """A host can be slow for tenths of a second, which must not decide against a kernel."""
    return time.perf_counter() - start > (_LEAST_SECONDS if calls >= _USUAL else _MOST_SECONDS)


def rated(device: Device) -> Card:
    """Its card, with the rates that a floor needs. The emulator gets the CPU's."""
    if not device.card.emulated:
        if not device.card.copy_gbps:
            device.measure_rates()
        return device.card
    return device.card.model_copy(update=_cpu_rates())


@functools.cache
def _cpu_rates() -> dict[str, object]:
    def seconds(work: Callable[[], object]) -> float:
        return min(timeit.repeat(work, number=1, repeat=4))

    def tflops(dtype: torch.dtype) -> float:
        square = torch.ones(_SIDE, _SIDE, dtype=dtype)
        return 2 * _SIDE**3 / seconds(lambda: square @ square) / 1e12

    source, target = torch.ones(1 << 22), torch.empty(1 << 22)
    rates = dict.fromkeys(("fp32", "tf32", "fp16"), tflops(torch.float32))
    return {
        "copy_gbps": 2 * source.nbytes / seconds(lambda: target.copy_(source)) / 1e9,
        "matmul_tflops": rates | {"bf16": tflops(torch.bfloat16)},
    }


def _time(subject: Subject, case: Case, on_gpu: bool) -> float:
    inputs = case.draw(0)
    if subject.timed_by:
        call = functools.partial(subject.call, inputs)
        return subject.timed_by.time(call, head_start_ms=_AUTOGRAD_MS)[0] / 1e6
    wait = (torch.cuda if on_gpu else torch.cpu).synchronize
    wait()
    start = time.perf_counter()
    subject.call(inputs)
    wait()
    return time.perf_counter() - start
