"""Timing every call of every submodule within one pass of a model."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import nn

from kerneltui.problem.describe import dtype_name
from kerneltui.problem.operators import tensors_in

# The card sleeps while Python queues the next stretch, so that no time includes a launch gap.
_MARKS_A_STRETCH = 32
_HEAD_START_CYCLES = 20_000_000  # about 10 ms


class HostClock:
    """Marks points in time on the CPU."""

    def __init__(self) -> None:
        self._marks: list[float] = []

    def mark(self) -> int:
        self._marks.append(perf_counter())
        return len(self._marks) - 1

    def read_us(self) -> list[float]:
        return [1e6 * mark for mark in self._marks]


class CardClock:
    """Marks points in time on the GPU, with events."""

    def __init__(self) -> None:
        self._steps: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []  # up to each mark
        self._last = _recorded()

    def mark(self) -> int:
        number, now = len(self._steps), _recorded()
        self._steps.append((self._last, now))
        self._last = now
        if number % _MARKS_A_STRETCH == 0:
            torch.cuda.synchronize()
            torch.cuda._sleep(_HEAD_START_CYCLES)  # type: ignore[no-untyped-call]
            self._last = _recorded()
        return number

    def read_us(self) -> list[float]:
        torch.cuda.synchronize()
        return list(itertools.accumulate(1e3 * a.elapsed_time(b) for a, b in self._steps))


def _recorded() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record()
    return event


@dataclass
class TimedCall:
    """One timed call of a submodule."""

    name: str
    inputs: tuple[str, ...]
    time_us: float = 0.0
    own_us: float = 0.0  # outside its submodules


def timed_calls(model: nn.Module, forward: Callable[[], object], on_card: bool) -> list[TimedCall]:
    """In the order in which they end, so the whole model's is last."""
    clock = CardClock() if on_card else HostClock()
    running: list[tuple[TimedCall, int]] = []
    ended: list[tuple[TimedCall, int, int, TimedCall | None]] = []

    def enter(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        running.append((TimedCall(name, described(args, kwargs)), clock.mark()))

    def leave(*_: object) -> None:
        call, start = running.pop()
        ended.append((call, start, clock.mark(), running[-1][0] if running else None))

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(
                    module.register_forward_pre_hook(partial(enter, name), with_kwargs=True)
                )
                hooks.enter_context(module.register_forward_hook(leave))
        forward()
    times = clock.read_us()
    for call, start, end, caller in ended:
        call.time_us = times[end] - times[start]
        call.own_us += call.time_us
        if caller:
            caller.own_us -= call.time_us
    return [call for call, *_ in ended]


def described(args: Any, kwargs: Any) -> tuple[str, ...]:
    """The tensors of a call, such as `float16[8, 512]`."""
    return tuple(f"{dtype_name(t.dtype)}{list(t.shape)}" for t in tensors_in((args, kwargs)))
