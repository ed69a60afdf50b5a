"""Capturing a call as a CUDA graph, and the host's share of a call that is not captured."""

import functools
import time
import warnings
from collections import Counter
from collections.abc import Callable

import torch

from kerneltui.device.base import Result


def time_to_queue(call: Callable[[], object]) -> float:
    """The microseconds that the host spends in one call."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - start)


def capture(call: Callable[[], Result], pool: str) -> Callable[[], Result] | None:
    """The call as a graph's replay, unless it waits for the card.

    Its memory comes from the named pool, which spoils the results of that pool's earlier graphs.
    """
    torch.cuda.synchronize()
    with torch.cuda.stream(_side_stream(torch.cuda.current_device())):
        if _waits_for_the_card(call):  # which also gives cuBLAS its workspace on this stream
            return None
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(_pool_holder(pool).pool())
        result = call()
        graph.capture_end()

    def replay() -> Result:
        graph.replay()
        return result

    return replay


def free_pools() -> None:
    _pool_holder.cache_clear()
    torch.cuda.empty_cache()


def idle_in_pools() -> Counter[tuple[int, int]]:
    """The bytes that each pool holds for its graphs' replays, which torch counts as unallocated."""
    idle: Counter[tuple[int, int]] = Counter()
    for segment in torch.cuda.memory_snapshot():  # type: ignore[no-untyped-call]
        if any(pool := segment["segment_pool_id"]):
            idle[pool] += segment["total_size"] - segment["allocated_size"]
    return idle


@functools.cache
def _pool_holder(name: str) -> torch.cuda.CUDAGraph:
    """A graph that keeps a pool alive. With a new pool each, captures leak 47 KB of host memory."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    torch.zeros(1, device="cuda")  # torch warns of an empty graph
    graph.capture_end()
    return graph


@functools.cache
def _side_stream(index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(index)  # type: ignore[no-untyped-call]


def _waits_for_the_card(call: Callable[[], object]) -> bool:
    """As `.item()` does. Finding that out in a capture would ruin the process."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    return any("called a synchronizing" in str(warning.message) for warning in caught or ())
