"""Notices on the card what the host cannot: a write through an address that was taken earlier.

Each call hashes a megabyte of the tensors, in lines that are spread evenly over them, and the next
call takes the lines after those. Nothing waits for the answer: the card acts on it (sentry.cu).
"""

import ctypes
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .driver import LaunchConfig
from .formulas import cdiv
from .gpu import Gpu, Launches, Module
from .watch import address

SYMBOLS = ("remember", "run_if_changed", "spoil_if_changed")

_BLOCKS = 128  # of one check, shared equally among the tensors
_THREADS, _MOST_SPANS, _MOST_OUTPUTS = 512, 128, 16  # as in sentry.cu
_BLOCK_BYTES = 16 * _THREADS

_Word = ctypes.c_uint64


class Sentry:
    """Some tensors' values, as the current stream will find them."""

    def __init__(self, gpu: Gpu, module: Module, tensors: Sequence[Tensor]) -> None:
        self._gpu, self._module = gpu, module
        bounds = [*map(_bounds, tensors)]
        lengths = [end - start + start % 16 for start, end in bounds]
        blocks = max(1, min(_BLOCKS // len(tensors), cdiv(max(lengths), _BLOCK_BYTES)))
        turns = [_unlike_a_row(cdiv(length, blocks * _BLOCK_BYTES)) for length in lengths]
        width = 1 + max(turns)
        words_of_tensor = blocks * width + 1
        self.state = tensors[0].new_empty(len(tensors) * words_of_tensor, dtype=torch.int64)
        # One launch takes so many tensors, and has its own part of the state.
        self._parts = []
        for first in range(0, len(tensors), _MOST_SPANS):
            places = range(len(tensors))[first : first + _MOST_SPANS]
            words = (word for place in places for word in (*bounds[place], turns[place]))
            state = _Word(self.state.data_ptr() + 8 * first * words_of_tensor)
            arguments = (_Word * (3 * _MOST_SPANS))(*words), state, _Word(width)
            self._parts.append(((blocks, len(places)), arguments))
        self._outputs, self._alarm = (_Word * (3 * _MOST_OUTPUTS))(), _Word()
        self._remembering = self._launches("remember", min(max(turns), 64), lambda _: ())
        self._spoiling = self._launches(
            "spoil_if_changed", 1, lambda _: (self._outputs, self._alarm)
        )
        self._remembering.run(gpu.stream())

    def mending(self, mend: Callable[[], object]) -> Callable[[int], None]:
        """Gives a stream a check that runs `mend`'s launches if the tensors have changed.

        `mend` must allocate nothing. Raises DriverError if a card cannot start its launches.
        """

        def renew() -> None:
            self._remembering.run(self._gpu.stream())
            mend()

        # A graph can be started only once at a time, so each part has its own.
        renewals = [self._gpu.graph(renew, is_started_by_a_kernel=True) for _ in self._parts]
        handles = [_Word(graph.handle) for graph in renewals]
        checks = self._launches("run_if_changed", 1, lambda part: [handles[part]])

        def check(held: object = (renewals, handles)) -> None:  # they must last as long as it does
            checks.run(self._gpu.stream())

        return self._gpu.graph(check).run

    def spoil_if_changed(self, outputs: Sequence[Tensor], alarm: ctypes.c_int, stream: int) -> None:
        """Then the card fills the outputs with NaN, and sets the alarm."""
        self._alarm.value = ctypes.addressof(alarm)
        self._spoiling.run(stream, self._point_at, outputs[:_MOST_OUTPUTS])

    def _point_at(self, outputs: Sequence[Tensor]) -> None:
        for place, output in enumerate(outputs):
            self._outputs[3 * place] = start = output.data_ptr()
            self._outputs[3 * place + 1] = start + output.nbytes

    def _launches(self, symbol: str, depth: int, more: Callable[[int], Sequence[Any]]) -> Launches:
        """`more` gives a part's further parameters, which must outlive the launches."""
        launches = Launches(self._module)
        for part, (grid, values) in enumerate(self._parts):
            cells = [*map(ctypes.addressof, (*values, *more(part)))]
            launches.add(symbol, LaunchConfig((*grid, depth), (_THREADS, 1, 1)), cells)
        return launches


def _bounds(tensor: Tensor) -> tuple[int, int]:
    """Of its bytes. Those in the gaps of a strided one are included."""
    last = sum((side - 1) * step for side, step in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return address(tensor), address(tensor) + length


def _unlike_a_row(turns: int) -> int:
    """A step that divided a row's length would take the same columns of every row."""
    return next(n for n in itertools.count(max(turns, 1)) if math.gcd(n, 2 * 3 * 5 * 7) == 1)
