"""What a library's decorator does to a method: run other code, or set one of torch's modes."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch
from torch import nn

from kerneltui.capturing.origins import is_torchs, undecorated

Redirects = dict[tuple[type, FunctionType], FunctionType]  # a class's method -> what ran for it


@contextmanager
def redirects_of(root: nn.Module) -> Iterator[Redirects]:
    """Hugging Face's experts have a loop as `forward`, and a decorator that never calls it."""
    found: Redirects = {}
    wrapped: dict[tuple[type, CodeType], FunctionType] = {}
    for kind in set(map(type, root.modules())):
        for _, method in inspect.getmembers_static(kind, inspect.isfunction):
            if (inner := undecorated(method)) is not method and not is_torchs(inner):
                wrapped[kind, method.__code__] = inner
    if not wrapped or sys.getprofile():  # the user's own profiler must go on
        yield found
        return
    calls: dict[FrameType, _Call] = {}

    def watch(frame: FrameType, event: str, result: Any) -> None:
        if event == "call" and isinstance(module := _first_argument(frame), nn.Module):
            calls[frame] = _Call(frame, module)
        elif event == "return" and (call := calls.pop(frame, None)):
            call.result = result
            if frame.f_back in calls:
                calls[frame.f_back].last = call
            inner = wrapped.get((type(call.module), frame.f_code))
            if inner and (ran := call.delegate(inner)):
                found.setdefault((type(call.module), inner), ran)

    sys.setprofile(watch)
    try:
        yield found
    finally:
        sys.setprofile(None)


class _Call:
    """Of a function whose first argument is a module."""

    def __init__(self, frame: FrameType, module: nn.Module) -> None:
        self.module, self.code, self.result = module, frame.f_code, None
        self.function = undecorated(frame.f_globals.get(self.code.co_name))
        self.last: _Call | None = None  # of those that it made
        values = inspect.getargvalues(frame)
        given = [values.locals[name] for name in values.args]
        given += values.locals[values.varargs] if values.varargs else ()
        given += values.locals[values.keywords].values() if values.keywords else ()
        self.tensors = {id(value) for value in given if isinstance(value, torch.Tensor)}

    def delegate(self, inner: FunctionType) -> FunctionType | None:
        """The innermost function that got its arguments and gave its result, unless `inner` did."""
        call, found = self, None
        while (last := call.last) and last.module is self.module and last.result is self.result:
            if last.code is inner.__code__:
                return None
            if (
                last.tensors == self.tensors
                and getattr(last.function, "__code__", None) is last.code
            ):
                found = last.function
            call = last
        return found


def _first_argument(frame: FrameType) -> object:
    code = frame.f_code
    if code.co_argcount:
        return frame.f_locals.get(code.co_varnames[0])
    if code.co_flags & inspect.CO_VARARGS:
        rest = frame.f_locals.get(code.co_varnames[code.co_kwonlyargcount])
        return rest[0] if isinstance(rest, tuple) and rest else None
    return None


def modes_of(function: Any) -> str:
    """Those of its decorators that change what torch does, as lines of code."""
    lines = []
    while function is not undecorated(function) and isinstance(function, FunctionType):
        held = inspect.getclosurevars(function).nonlocals
        mode = held.get("autocast_instance") or getattr(held.get("ctx_factory"), "__self__", None)
        if isinstance(mode, torch.autocast):
            setting = f"dtype={mode.fast_dtype}" if mode._enabled else "enabled=False"
            lines.append(f'@torch.autocast("{mode.device}", {setting})\n')
        elif isinstance(mode, torch.enable_grad):
            lines.append("@torch.enable_grad()\n")
        function = function.__wrapped__  # type: ignore[attr-defined]
    return "".join(lines)
