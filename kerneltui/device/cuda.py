"""A real card."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import Any

import pynvml
import torch

from kerneltui.compile.nvrtc import INSTALL_HINT
from kerneltui.device import cuda_graphs
from kerneltui.device.base import Build, Program, Result
from kerneltui.device.card_lock import CardLock
from kerneltui.plan.resolve import Resolved
from kerneltui.problem.rounding import EVERYWHERE, IEEE
from kerneltui.records.card import Card
from kerneltui.records.errors import UserError
from kerneltui.records.text import first_line

try:
    from kerneltui.device import driver
    from kerneltui.device.cuda_program import CudaProgram
    from kerneltui.device.sole_context import SoleContext
    from kerneltui.device.watch.program import WatchedProgram
except ImportError as error:
    cause = first_line(error)
    raise UserError(f"CuPy or cuda-bindings does not load ({cause}). {INSTALL_HINT}") from error

_CYCLES_PER_MS = 1_800_000  # roughly
_LAUNCH_CYCLE = 8  # twice the one that an H200 shows
_COPY_BYTES = 1 << 30
_KEPT_BYTES = 1 << 30
_IDLE_BYTES = 2 << 30  # a context with torch's kernels in it, and little else
_EXIT_SECONDS = 1


class Gpu:
    """A CUDA card. `leave` ends this process, if another needs the card's only context."""

    def __init__(self, index: int, leave: Callable[[], None] | None = None) -> None:
        properties: Any = torch.cuda.get_device_properties(index)
        self.torch_device = torch.device("cuda", index)
        self.card = Card(
            name=properties.name,
            capability=10 * properties.major + properties.minor,
            sm_count=properties.multi_processor_count,
            shared_max=properties.shared_memory_per_block_optin,
            l2_bytes=properties.L2_cache_size,
            memory_bytes=properties.total_memory,
        )
        self.identity = f"GPU-{properties.uuid}"
        self._lock = CardLock(self.identity)
        self._sole: SoleContext | None = None
        if driver.is_exclusive_process(index):
            self._sole = SoleContext(index, self._lock, self._pids, leave)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._lock.turn(), self._sole.held() if self._sole else nullcontext():
            torch.cuda.set_device(self.torch_device)
            yield
            with suppress(RuntimeError):  # after a crash; this worker is about to be replaced
                torch.cuda.synchronize()
                spare = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
                if spare > _KEPT_BYTES and self._lock.seated() > 1:
                    torch.cuda.empty_cache()  # whoever has the next turn may need it

    @contextmanager
    def lent(self) -> Iterator[None]:
        """A turn for a program that this process starts. This one must never have had a turn."""
        with self._lock.turn():
            if self._sole:
                self._sole.vacate()
            yield

    def load(self, resolved: Resolved, build: Build, addresses: Mapping[str, int]) -> Program:
        stream = partial(torch._C._cuda_getCurrentRawStream, self.torch_device.index)
        program = WatchedProgram if build.is_watched else CudaProgram
        return program(resolved, build.binary, addresses, self.card, stream)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def time(
        self, call: Callable[[], Result], all_streams: bool = False, head_start_ms: int = 1
    ) -> tuple[float, Result]:
        start, end, joined = self._events
        self._shift_launch_cycle()
        torch.cuda.synchronize()
        self._cache_filler.zero_()
        if all_streams and not driver.has_context_events():
            return self._time_from_idle_to_idle(call)
        torch.cuda._sleep(head_start_ms * _CYCLES_PER_MS)  # type: ignore[no-untyped-call]
        start.record()
        if all_streams:
            driver.hold_all_streams_until(start.cuda_event)
        result = call()
        if all_streams:
            driver.record_after_all_streams(joined.cuda_event)
            joined.wait()
        end.record()
        torch.cuda.synchronize()
        return 1e3 * start.elapsed_time(end), result

    def measure_rates(self) -> None:
        """The best that torch reaches on zeros, which draw the least power."""
        source, target = torch.zeros(2, _COPY_BYTES, dtype=torch.uint8, device=self.torch_device)
        copy_gbps = 2 * _COPY_BYTES / self._fastest(partial(target.copy_, source)) / 1e3
        with EVERYWHERE.applied():
            tflops = {
                "tf32": self._matmul_tflops(torch.float32, 8192),
                "fp16": self._matmul_tflops(torch.float16, 8192),
                "bf16": self._matmul_tflops(torch.bfloat16, 8192),
            }
        with IEEE.applied():
            tflops["fp32"] = self._matmul_tflops(torch.float32, 4096)
        self.card = self.card.model_copy(update={"copy_gbps": copy_gbps, "matmul_tflops": tflops})

    def is_shared(self) -> bool:
        if self._has_stranger():
            time.sleep(_EXIT_SECONDS)  # one of ours that is ending has lost its seat already
            return self._has_stranger()
        return False

    def rest(self) -> bool:
        if self._sole:
            return False
        vars(self).pop("_cache_filler", None)
        torch.cuda.synchronize()
        cuda_graphs.free_pools()
        return not self.is_crowded()

    def is_crowded(self) -> bool:
        free, total = torch.cuda.mem_get_info(self.torch_device)
        return total - free > min(_IDLE_BYTES, total / 10)

    def _time_from_idle_to_idle(self, call: Callable[[], Result]) -> tuple[float, Result]:
        """No stream's work escapes this clock, but it also counts the host's launches."""
        start, end, _ = self._events
        torch.cuda.synchronize()
        start.record()
        result = call()
        torch.cuda.synchronize()
        end.record()
        torch.cuda.synchronize()
        return 1e3 * start.elapsed_time(end), result

    def _shift_launch_cycle(self) -> None:
        """A kernel can take 1 µs longer at every fourth place in the card's sequence of launches.

        A loop of fixed length would hit that place often or never, by where it began.
        """
        for _ in range(secrets.randbelow(_LAUNCH_CYCLE)):
            self._speck.zero_()

    def _has_stranger(self) -> bool:
        return len(self._pids()) > self._lock.on_card()

    def _pids(self) -> list[int]:
        try:
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(self._nvml_handle)
        except pynvml.NVMLError:
            return []
        return [process.pid for process in processes]

    @cached_property
    def _nvml_handle(self) -> object:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByUUID(self.identity)

    @cached_property
    def _cache_filler(self) -> torch.Tensor:
        return torch.empty(self.card.l2_bytes, dtype=torch.int32, device=self.torch_device)

    @cached_property
    def _speck(self) -> torch.Tensor:
        return torch.empty(1, dtype=torch.float32, device=self.torch_device)

    @cached_property
    def _events(self) -> list[torch.cuda.Event]:
        events = [torch.cuda.Event(enable_timing=timed) for timed in (True, True, False)]  # type: ignore[no-untyped-call]
        for event in events:
            event.record()  # torch makes the driver's event at its first use
        return events

    def _matmul_tflops(self, dtype: torch.dtype, size: int) -> float:
        left, right, out = torch.zeros(3, size, size, dtype=dtype, device=self.torch_device)
        return 2 * size**3 / self._fastest(partial(torch.mm, left, right.T, out=out)) / 1e6

    def _fastest(self, call: Callable[[], object]) -> float:
        return min(self.time(call)[0] for _ in range(5))
