"""A watched build on a card. Each call has another schedule, and ends with a check."""

import secrets
import struct
from collections.abc import Mapping
from functools import partial

from kerneltui.compile.launches import Argument
from kerneltui.device import driver
from kerneltui.device.cuda_program import CudaProgram
from kerneltui.device.faults import StrayAccess, StrayStore, out_of_bounds
from kerneltui.device.watch.build import SEED_AT, STATE, STRAY_AT, TAG_SHIFT, decoded
from kerneltui.plan.resolve import Resolved
from kerneltui.plan.symbols import TensorMap

_STRAY = struct.Struct("<qII")  # the address or an offset in a variable, the code, and the size
_VARIABLES = {
    "shared": "an array in shared memory",
    "global": "a __device__ variable",
    "const": "a __constant__ variable",
    "local": "a thread's local arrays",
}
_RACE = (
    "it has a race: one lane {} what another lane of its warp had just {}, with no __syncwarp() "
    "between them"
)


class WatchedProgram(CudaProgram):
    """A loaded build that checks its addresses and sleeps at random."""

    def _arrange(self, resolved: Resolved, addresses: Mapping[str, int]) -> None:
        self._tensors = resolved.tensors
        self._tagged = {
            tensor.name: tag << TAG_SHIFT | addresses[tensor.name]
            for tag, tensor in enumerate(self._tensors, 1)
        }
        extents = [0, 1 << TAG_SHIFT]  # a pointer with no tag, as to a __device__ variable, is free
        for tensor in self._tensors:
            extents += [start := self._tagged[tensor.name], start + tensor.nbytes]
        self._state = driver.variable_address(next(iter(self._handles.values())), STATE)
        self._seed = self._flip = 0
        super()._arrange(resolved, addresses)
        begin = partial(self._begin, struct.pack(f"<{len(extents)}Q", *extents))
        self.launches = [self._reseed, begin, *self.launches, self._check]
        if self.once:
            self.once.insert(0, begin)

    def _encoded(self, argument: Argument, addresses: Mapping[str, int]) -> bytes:
        is_map = isinstance(argument, TensorMap)  # the hardware keeps those in bounds
        return super()._encoded(argument, addresses if is_map else self._tagged)

    def _reseed(self) -> None:
        """Of two calls, the second sleeps long where the first slept briefly."""
        self._flip ^= 0xFFFFFFFF
        if self._flip:
            self._seed = secrets.randbits(32)

    def _begin(self, extents: bytes) -> None:
        seeds = struct.pack("<II8x", self._seed, self._flip)
        driver.write(self._state + 8 * SEED_AT, seeds + extents)

    def _check(self) -> None:
        driver.synchronize()
        address, code, size = _STRAY.unpack(driver.read(self._state + 8 * STRAY_AT, _STRAY.size))
        if not (code or size):  # an array of dynamic shared memory can have no bytes
            return
        site, finding, is_write = decoded(code)
        verb = "wrote" if is_write else "read"
        if finding == "race":
            raise StrayAccess(_RACE.format(verb, "read" if is_write else "written"), site)
        if finding == "tensor":
            tensor = min(self._tensors, key=lambda each: abs(address - self._tagged[each.name]))
            reason = out_of_bounds(tensor, address - self._tagged[tensor.name], is_write)
        else:
            side = "before the start" if address < 0 else "past the end"
            reason = f"it {verb} {side} of {_VARIABLES[finding]}, at byte {address} of {size}"
        raise (StrayStore if is_write else StrayAccess)(reason, site)
