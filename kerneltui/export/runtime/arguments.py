"""A launch's arguments in the driver's form: each is a cell of memory that holds its bytes."""

import ctypes
import math
import struct
from collections.abc import Mapping, Sequence

from . import driver
from .formulas import At, pick, value, whole
from .records import Argument, Descriptor, Number, TensorMap

_FLOATS = {"float16": "<e", "float32": "<f", "float64": "<d"}


class Cells:
    """Those of one schedule. Numbers are written once, and addresses at each call."""

    def __init__(self, places: Mapping[str, int], maps: Mapping[str, TensorMap]) -> None:
        self._places, self._tensor_maps = places, maps
        self._numbers: dict[int, ctypes.c_uint64] = {}
        self._pointers: dict[tuple[int, int], ctypes.c_uint64] = {}
        self._maps: dict[str, _Map] = {}

    def cell(self, argument: Argument, at: At) -> int:
        """Its address."""
        if isinstance(argument, Number):
            return self._number(bits(argument.dtype, value(argument.value, at)))
        if argument is None or isinstance(argument, str):
            return self._pointer(argument, 0)
        if isinstance(argument, Descriptor):
            return self._map(pick(value(argument.choice, at), *argument.maps), at)
        tensor = pick(value(argument.choice, at), *argument.tensors)
        return self._pointer(tensor, whole(value(argument.offset, at)))

    def point_at(self, addresses: Sequence[int]) -> None:
        for (place, offset), cell in self._pointers.items():
            cell.value = addresses[place] + offset
        for descriptor in self._maps.values():
            descriptor.point_at(addresses)

    def _number(self, word: int) -> int:
        return ctypes.addressof(self._numbers.setdefault(word, ctypes.c_uint64(word)))

    def _pointer(self, tensor: str | None, offset: int) -> int:
        if tensor is None:
            return self._number(0)
        key = self._places[tensor], offset
        return ctypes.addressof(self._pointers.setdefault(key, ctypes.c_uint64()))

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
