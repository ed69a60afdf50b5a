"""A launch's arguments in the driver's form: each is a cell of memory that holds its bytes."""

import ctypes
import math
import struct
from collections.abc import Mapping, Sequence
from operator import itemgetter

from . import driver
from .formulas import At, pick, value, whole
from .records import Address, Argument, Descriptor, Number, PointerTable, TensorMap

_FLOATS = {"float16": "<e", "float32": "<f", "float64": "<d"}

_Target = tuple[int, int]  # a tensor's place among a call's addresses, and an offset in bytes


class Cells:
    """Those of one schedule. Numbers are written once, and addresses at each call."""

    def __init__(self, places: Mapping[str, int], maps: Mapping[str, TensorMap]) -> None:
        self._places, self._tensor_maps = places, maps
        self._numbers: dict[int, ctypes.c_uint64] = {}
        self._pointers: dict[_Target, ctypes.c_uint64] = {}
        self._tables: dict[tuple[_Target | None, ...], _Table] = {}
        self._maps: dict[str, _Map] = {}

    def cell(self, argument: Argument, at: At) -> int:
        """Its address."""
        if isinstance(argument, Number):
            return self._number(bits(argument.dtype, value(argument.value, at)))
        if isinstance(argument, Descriptor):
            return self._map(pick(value(argument.choice, at), *argument.maps), at)
        if isinstance(argument, PointerTable):
            targets = tuple(self._target(pointer, at) for pointer in argument.pointers)
            return self._tables.setdefault(targets, _Table(targets)).cell
        if (target := self._target(argument, at)) is None:
            return self._number(0)
        return ctypes.addressof(self._pointers.setdefault(target, ctypes.c_uint64()))

    def point_at(self, addresses: Sequence[int]) -> None:
        for (place, offset), cell in self._pointers.items():
            cell.value = addresses[place] + offset
        for table in self._tables.values():
            table.point_at(addresses)
        for descriptor in self._maps.values():
            descriptor.point_at(addresses)

    def _number(self, word: int) -> int:
        return ctypes.addressof(self._numbers.setdefault(word, ctypes.c_uint64(word)))

    def _target(self, pointer: Address, at: At) -> _Target | None:
        if pointer is None or isinstance(pointer, str):
            return None if pointer is None else (self._places[pointer], 0)
        tensor = pick(value(pointer.choice, at), *pointer.tensors)
        offset = whole(value(pointer.offset, at))
        return None if tensor is None else (self._places[tensor], offset)

    def _map(self, name: str, at: At) -> int:
        if name not in self._maps:
            view = self._tensor_maps[name]
            self._maps[name] = _Map(view, self._places[view.tensor], at)
        return self._maps[name].cell


def bits(dtype: str, number: float) -> int:
    """A number as a parameter of that type holds it. Raises if it does not fit."""
    if dtype in _FLOATS:
        return int.from_bytes(struct.pack(_FLOATS[dtype], number), "little")
    if dtype == "bfloat16":
        single = bits("float32", number)
        rounded = (single + 0x7FFF + (single >> 16 & 1)) >> 16  # to the nearest, ties to even
        if math.isfinite(number) and rounded & 0x7FFF == 0x7F80:
            raise OverflowError(f"{number} does not fit a parameter of type bfloat16")
        return rounded
    width = 1 if dtype == "bool" else int(dtype.lstrip("uint"))
    least = -(1 << width - 1) if dtype.startswith("int") else 0
    if number != int(number) or not 0 <= number - least < 1 << width:
        raise ValueError(f"{number} does not fit a parameter of type {dtype}")
    return int(number) % (1 << width)


class _Table:
    """A table of pointers, which is written again when one of its tensors has moved."""

    def __init__(self, targets: Sequence[_Target | None]) -> None:
        self._targets, self._words = targets, (ctypes.c_uint64 * len(targets))()
        self.cell = ctypes.addressof(self._words)
        self._bases = itemgetter(*[target[0] for target in targets if target] or [0])
        self._written: object = None

    def point_at(self, addresses: Sequence[int]) -> None:
        if (bases := self._bases(addresses)) != self._written:
            self._written = None
            self._words[:] = [addresses[t[0]] + t[1] if t else 0 for t in self._targets]
            self._written = bases


class _Map:
    """A TMA descriptor, which is encoded again when its tensor has moved."""

    def __init__(self, view: TensorMap, place: int, at: At) -> None:
        shape, strides, box = (
            [whole(side) for side in reversed(value(sides, at))]
            for sides in (view.shape, view.strides, view.box)
        )
        size, rank = view.dtype.itemsize, len(shape)
        self._room = ctypes.create_string_buffer(driver.MAP_BYTES + driver.MAP_ALIGNMENT)
        start = ctypes.addressof(self._room)
        self.cell = start + -start % driver.MAP_ALIGNMENT
        self._place, self._offset = place, whole(value(view.offset, at)) * size
        self._base = ctypes.c_void_p()
        self._arguments = (
            ctypes.c_void_p(self.cell),
            driver.MAP_TYPES.get(view.dtype, driver.UNSIGNED_MAP_TYPES[size]),
            rank,
            self._base,
            (ctypes.c_uint64 * rank)(*shape),
            (ctypes.c_uint64 * rank)(*(stride * size for stride in strides[1:])),
            (ctypes.c_uint32 * rank)(*box),
            (ctypes.c_uint32 * rank)(*[1] * rank),
            0,  # no interleave
            driver.SWIZZLES[value(view.swizzle, at)],
            driver.L2_PROMOTION_128B,
            0,  # zeros beyond the edges
        )
        self._encoded: int | None = None

    def point_at(self, addresses: Sequence[int]) -> None:
        if (address := addresses[self._place]) != self._encoded:
            self._encoded, self._base.value = None, address + self._offset
            driver.call("cuTensorMapEncodeTiled", *self._arguments)
            self._encoded = address
