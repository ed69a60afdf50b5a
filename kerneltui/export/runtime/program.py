"""A plan's launches on one card, with all that does not change between calls worked out."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from .gpu import Gpu, Unusable
from .records import Formula, Launch, Number, Plan

ALIGNMENT = 256  # of every tensor, as the kernel's author was promised


class Program:
    def __init__(self, plan: Plan, cubin: bytes, device: torch.device) -> None:
        self._gpu, self._device = Gpu(device, plan.card, cubin), device
        made = (*plan.outputs, *plan.scratch)
        names = [operand.name for operand in (*plan.inputs, *plan.parameters, *made)]
        self._outputs = len(plan.outputs)
        self._made = [(torch.zeros if o.name in plan.zero else torch.empty, o) for o in made]
        self._updated = [names.index(name) for name in plan.updated_inputs]
        # Nothing has checked what the kernel writes to these, so it only gets copies.
        self._shielded = [names.index(name) for name in plan.updated_buffers if name in names]
        with self._gpu.current():
            steps = [_Step(self._gpu, launch, names) for launch in plan.launches]
        self._steps = [step for step in steps if math.prod(step.grid)]

    def run(self, given: Sequence[Tensor]) -> list[Tensor]:
        """The caller has checked the shapes, dtypes and devices."""
        with self._gpu.current():
            tensors = [
                tensor if tensor.is_contiguous() and not tensor.data_ptr() % ALIGNMENT
                else _copy(tensor)
                for tensor in given
            ]  # fmt: skip
            for index in self._shielded:
                tensors[index] = _copy(given[index])
            for index in self._updated:
                if shares_memory(tensors, index):
                    tensors[index] = _copy(given[index])
            made = [make(o.shape, dtype=o.dtype, device=self._device) for make, o in self._made]
            addresses = [tensor.data_ptr() for tensor in tensors + made]
            stream = self._gpu.stream()
            for step in self._steps:
                step.run(addresses, stream)
            for index in self._updated:
                if tensors[index] is not given[index]:
                    given[index].copy_(tensors[index])
                torch.autograd.graph.increment_version(given[index])
        return made[: self._outputs]


def shares_memory(tensors: Sequence[Tensor], index: int) -> bool:
    """Whether another of the tensors has the same storage as this one."""
    if torch.compiler.is_compiling():  # storages cannot be traced
        bases = [tensor if tensor._base is None else tensor._base for tensor in tensors]
        return sum([base is bases[index] for base in bases]) > 1
    storages = [tensor.untyped_storage()._cdata for tensor in tensors]
    return storages.count(storages[index]) > 1


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


class _Step:
    def __init__(self, gpu: Gpu, launch: Launch, names: list[str]) -> None:
        self._launch = launch
        self._function, blocks = gpu.prepare(launch)

        def value(formula: Formula) -> float:
            clusters = blocks // math.prod(launch.cluster or ())
            return formula(blocks, clusters) if callable(formula) else formula

        self.grid = tuple(int(value(size)) for size in launch.grid) if blocks else ()
        # CuPy would shrink a cooperative grid that is too large, and the result would be wrong.
        if not blocks or (launch.cooperative and math.prod(self.grid) > blocks):
            raise Unusable(f"only {blocks} blocks of {launch.symbol} fit on this card at once")
        self._arguments: list[object] = [None] * len(launch.arguments)
        self._pointers: list[tuple[int, int, Callable[[int], Any]]] = []
        for place, argument in enumerate(launch.arguments):
            if isinstance(argument, Number):
                number = numpy.dtype(argument.dtype).type(value(argument.value))
                self._arguments[place] = number.view(f"u{number.itemsize}")
            elif isinstance(argument, str):
                self._pointers.append((place, names.index(argument), numpy.uint64))
            else:
                self._pointers.append((place, names.index(argument.tensor), gpu.encoder(argument)))

    def run(self, addresses: Sequence[int], stream: object) -> None:
        launch, arguments = self._launch, self._arguments.copy()
        for place, index, convert in self._pointers:
            arguments[place] = convert(addresses[index])
        self._function(
            self.grid,
            launch.block,
            tuple(arguments),
            shared_mem=launch.shared,
            stream=stream,
            enable_cooperative_groups=launch.cooperative,
        )
