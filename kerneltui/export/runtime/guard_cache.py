"""Knows a call that is just like one that passed every check, in a fraction of their time."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import torch
from torch._C._dynamo.guards import TensorGuards
from torch.autograd import forward_ad, profiler

T = TypeVar("T")

_REMEMBERED = 1 << 14


class GuardCache(Generic[T]):
    """One for each choice of shapes for the tensors at `places`.

    torch.compile's own guard compares the types, dtypes, devices, shapes and strides, and the
    dispatch keys, which change under autocast, a tracer, a dispatch mode or a torch.func transform.
    """

    def __init__(self, places: Sequence[int]) -> None:
        self._places = places
        self._known: dict[object, tuple[Any, T]] = {}

    def find(self, tensors: Sequence[Any]) -> T | None:
        known = self._known.get(self._key(tensors))
        return known[1] if known and known[0](*tensors) else None

    def add(self, tensors: Sequence[Any], outcome: T) -> None:
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        guard = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._known[self._key(tensors)] = guard.check, outcome

    def _key(self, tensors: Sequence[Any]) -> object:
        """With the settings that the guard does not see."""
        shapes = []
        for place in self._places:
            tensor = tensors[place]
            shapes.append(tensor.shape if type(tensor) is torch.Tensor else None)
        return (
            *shapes,
            torch.is_grad_enabled(),
            torch._C._is_torch_function_mode_enabled(),
            forward_ad._current_level,
            profiler._is_profiler_enabled,
        )
