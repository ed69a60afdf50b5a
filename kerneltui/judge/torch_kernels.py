"""The kernels that eager torch launches for a problem, from torch's profiler.

The profiler slows every later launch of its process, so it runs in a worker that times nothing.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from torch._C._autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from kerneltui.judge import timing
from kerneltui.judge.runnables import Torch
from kerneltui.judge.workload import Workload
from kerneltui.records.measurement import TorchKernel
from kerneltui.records.text import clipped, printable

_CALLS = 3  # the first loads the libraries, and the profiler may miss the start of its first run
_NOISE = re.compile(r"^void |\(anonymous namespace\)::|\b(?:at::(?:native::)?|c10::|std::)")
_LONGEST_NAME = 130


def eager_kernels(workload: Workload) -> tuple[TorchKernel, ...]:
    """Of one call with a cold cache, in the order of their first launches."""
    eager, device = Torch(workload), workload.device
    for _ in range(_CALLS):
        workload.fill(timing.timing_kind(workload), 0)
        call = eager.ready()
        device.time(lambda: None)  # it empties the cache, and waits for all earlier work
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            call()
            device.synchronize()
    return _by_name(profiler.events() or ())


def _by_name(events: Iterable[Any]) -> tuple[TorchKernel, ...]:
    times = defaultdict(list)
    for event in sorted(events, key=lambda event: event.time_range.start):
        if event.device_type == DeviceType.CUDA and not event.is_user_annotation:
            times[event.name].append(event.time_range.elapsed_us())
    return tuple(
        TorchKernel(
            name=clipped(printable(_NOISE.sub("", name)), _LONGEST_NAME),
            launches=len(each),
            time_us=sum(each),
        )
        for name, each in times.items()
    )
