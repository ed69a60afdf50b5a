"""A plan on one card: the tensors of a call, and the schedule for its size."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .arguments import Cells
from .driver import DriverError
from .formulas import At, Point, Sizes, value, whole
from .gpu import Gpu, Module, Unusable
from .packing import Packer
from .records import Operand, Plan
from .schedule import Schedule, Steps, symbols
from .sentry import SYMBOLS, Sentry
from .watch import address

ALIGNMENT = 256  # of every tensor, as the kernel's author was promised

_REMEMBERED_LAUNCHES = 1 << 15  # over all the sizes that have been seen

_is_contiguous = Tensor.is_contiguous

_Recipe = tuple[Callable[..., Tensor], tuple[int, ...], torch.dtype]


class _Sized(NamedTuple):
    made: list[_Recipe]  # the outputs, and then the scratch
    schedule: Schedule


class Program:
    """A plan that is loaded on one GPU."""

    def __init__(self, plan: Plan, cubin: bytes, sentry_cubin: bytes, device: torch.device) -> None:
        self._plan, self._device, self.gpu = plan, device, Gpu(device)
        self._sentry_module = functools.cache(
            lambda: Module(device.index, plan.card, sentry_cubin, SYMBOLS)
        )
        self._made = (*plan.outputs, *plan.scratch)
        self._names = names = _names(*plan.inputs, *plan.parameters, *self._made, *plan.kept)
        self._outputs = len(plan.outputs)
        self._updated = [names[name] for name in plan.mutated]
        self._unused = {names[name] for name in plan.unused}
        # Nothing has checked what the kernel writes to these, so it only gets copies.
        self._shielded = [names[name] for name in plan.updated_buffers if name in names]
        self._packed = [names[name] for name in plan.packed]
        packer = functools.partial(Packer, plan.op_name, self.gpu, new_sentry=self.sentry)
        self._packer = packer(self._pack) if plan.once else None
        self._weights = [
            place
            for place, operand in enumerate(plan.parameters, len(plan.inputs))
            if operand.name not in (*plan.unused, *plan.mutated, *plan.updated_buffers)
        ]
        self._plain_weights = packer(_copies)
        self._sizes: dict[Point, _Sized] = {}
        self._remembered = 0
        try:
            needed = symbols((*plan.once, *plan.steps))
            self._module = Module(device.index, plan.card, cubin, set(needed))
        except DriverError as error:
            raise Unusable(f"the driver does not load kernel.cubin ({error})") from error
        places = {name: place for place, name in enumerate((*plan.packed, *_names(*plan.kept)))}
        try:
            self._once = self._schedule(plan.once, places, plan.top)
            self._prepare(tuple(plan.top.items()))
        except ValueError as error:
            raise Unusable(str(error)) from error

    def run(
        self, point: Point, given: Sequence[Tensor], may_share_memory: bool = False
    ) -> list[Tensor]:
        """The caller has checked the shapes, dtypes and devices."""
        for index in self._updated:
            given[index].data_ptr()  # tells whatever watches it of the write
        tensors, addresses = given, [*map(address, given)]
        is_plain = not math.gcd(*addresses) % ALIGNMENT and all(map(_is_contiguous, given))
        if not is_plain or self._shielded or (may_share_memory and self._updated):
            tensors = self._stand_ins(given)
            addresses = [*map(address, tensors)]
        outputs = self._launch(point, addresses, given)
        for index in self._updated:
            if tensors[index] is not given[index]:
                given[index].copy_(tensors[index])
            torch._C._increment_version((given[index],))
        return outputs

    def run_at(self, point: Point, addresses: list[int]) -> list[Tensor] | None:
        """For contiguous tensors that it neither packs nor updates. None if one is not aligned."""
        if math.gcd(*addresses) % ALIGNMENT:
            return None
        return self._launch(point, addresses, ())

    def sentry(self, tensors: Sequence[Tensor]) -> Sentry:
        return Sentry(self.gpu, self._sentry_module(), tensors)

    def _launch(self, point: Point, addresses: list[int], given: Sequence[Tensor]) -> list[Tensor]:
        recipes, schedule = self._sizes.get(point) or self._prepare(point)
        stream, device, made = self.gpu.stream(), self._device, []
        for make, shape, dtype in recipes:
            made.append(make(shape, dtype=dtype, device=device))
        if self._packer:
            made += self._packer.kept([given[index] for index in self._packed], stream)
        addresses += map(Tensor.data_ptr, made)
        schedule.run(addresses, stream)
        return made[: self._outputs]

    def _stand_ins(self, given: Sequence[Tensor]) -> list[Tensor]:
        """With a copy in the place of each tensor that the kernel cannot be given."""
        tensors = list(given)
        # A column-major weight, as torch._scaled_mm takes, must not be transposed at each call.
        if strided := [index for index in self._weights if not _is_plain(given[index])]:
            copies = self._plain_weights.kept([given[i] for i in strided], self.gpu.stream())
            for index, copy in zip(strided, copies, strict=True):
                tensors[index] = copy
        tensors = [t if index in self._unused else _plain(t) for index, t in enumerate(tensors)]
        for index in self._shielded:
            tensors[index] = _copy(given[index])
        for index in self._updated:
            if shares_memory(tensors, index):
                tensors[index] = _copy(given[index])
        return tensors

    def _prepare(self, point: Point) -> _Sized:
        sizes = dict(point)
        try:
            made = [self._recipe(operand, sizes) for operand in self._made]
            schedule = self._schedule(self._plan.steps, self._names, sizes)
        except (ArithmeticError, TypeError, ValueError, struct.error) as error:
            where = ",".join(f" at {name} = {size}" for name, size in point)
            raise ValueError(f"{self._plan.op_name} cannot run{where}: {error}") from error
        self._remembered += len(schedule) + 1
        if self._remembered > _REMEMBERED_LAUNCHES:
            self._sizes, self._remembered = {}, len(schedule)
        return self._sizes.setdefault(point, _Sized(made, schedule))

    def _schedule(self, steps: Steps, places: dict[str, int], sizes: Sizes) -> Schedule:
        return Schedule(self._module, steps, Cells(places, self._plan.tensor_maps), sizes)

    def _recipe(self, operand: Operand, sizes: Sizes) -> _Recipe:
        make = torch.zeros if operand.name in self._plan.zero else torch.empty
        return make, tuple(map(whole, value(operand.shape, At(sizes)))), operand.dtype

    def _pack(self, weights: Sequence[Tensor], kept: list[Tensor] | None) -> list[Tensor]:
        """After the plan's own scratch come plain copies of any weights that are not plain."""
        strided, count = [w for w in weights if not _is_plain(w)], len(self._plan.kept)
        if kept is None:
            recipes = [self._recipe(operand, {}) for operand in self._plan.kept]
            kept = [make(shape, dtype=dtype, device=self._device) for make, shape, dtype in recipes]
            kept += _copies(strided, None)
        else:
            _copies(strided, kept[count:])
        copies = iter(kept[count:])
        plain = [weight if _is_plain(weight) else next(copies) for weight in weights]
        self._once.run([*map(address, plain + kept)], self.gpu.stream())
        return kept


def shares_memory(tensors: Sequence[Tensor], index: int) -> bool:
    """Whether another of the tensors has the same storage as this one."""
    if torch.compiler.is_compiling():  # storages cannot be traced
        bases = [tensor if tensor._base is None else tensor._base for tensor in tensors]
        return sum([base is bases[index] for base in bases]) > 1
    for place, other in enumerate(tensors):
        if place != index and torch._C._is_alias_of(other, tensors[index]):  # type: ignore[attr-defined]
            return True
    return False


def _names(*operands: Operand) -> dict[str, int]:
    return {operand.name: place for place, operand in enumerate(operands)}


def _is_plain(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not address(tensor) % ALIGNMENT


def _plain(tensor: Tensor) -> Tensor:
    return tensor if _is_plain(tensor) else _copy(tensor)


def _copies(weights: Sequence[Tensor], kept: list[Tensor] | None) -> list[Tensor]:
    if kept is None:
        return [_copy(weight.detach()) for weight in weights]
    return [copy.copy_(weight.detach()) for copy, weight in zip(kept, weights, strict=True)]


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
