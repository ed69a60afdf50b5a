"""The model's tensors whose values the kernel may have built in, such as a mask."""

import ctypes
import functools
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from .gpu import is_capturing
from .members import follow, steps_of
from .program import Program
from .records import Plan
from .reference_spec import built
from .sentry import Sentry
from .watch import Identity, Watch, identity, is_frozen

CPU = torch.device("cpu")


def checksum(tensor: Tensor) -> int:
    plain = tensor.detach().to(CPU, copy=True, memory_format=torch.contiguous_format)
    return zlib.crc32(plain.reshape(-1).view(torch.uint8).numpy().data)


class AsBuilt:
    """The checksums of some tensors as the problem builds them. Each build waits until needed."""

    def __init__(self, reference: ModuleType, names: Sequence[str]) -> None:
        @functools.cache
        def checksums(device: torch.device, seed: int) -> dict[str, int]:
            model = built(reference, device, seed)
            return {name: checksum(follow(model, steps_of(name))) for name in names}

        self._checksums = checksums

    def on(self, device: torch.device, name: str) -> int:
        """A card may round a table of sines otherwise than the CPU does."""
        with suppress(Exception):  # a constructor may work only on the CPU
            return self._checksums(device, 0)[name]
        return self._checksums(CPU, 0)[name]

    def is_random(self, name: str) -> bool:
        """Then the older judge varied it, so the kernel cannot have it built in."""
        return self._checksums(CPU, 0)[name] != self._checksums(CPU, 1)[name]


class _Checked(NamedTuple):
    cause: str | None  # why they rule the kernel out
    watch: Watch
    sentry: Sentry | None
    streams: set[int]  # those that the sentry has run on


class Tables:
    """Checks their values when they are new or were written, and otherwise only watches them."""

    def __init__(self, plan: Plan, reference: ModuleType) -> None:
        names = [operand.name for operand in (*plan.inputs, *plan.parameters)]
        self._plan, self._places = plan, {name: names.index(name) for name in plan.assumed}
        self._as_built = AsBuilt(reference, plan.assumed)
        self._checked: dict[Identity, _Checked] = {}
        self._alarm: ctypes.c_int | None = None

    def guarding(
        self, program: Program, run: Callable[[], list[Tensor]], operands: Sequence[Tensor]
    ) -> list[Tensor] | str:
        """The outputs of `run`, or else why the tables rule the kernel out."""
        tables, gpu = [operands[place] for place in self._places.values()], program.gpu
        known = self._checked.get(identity(tables))
        if known and not known.watch.holds(tables):
            known = None
        if is_capturing(stream := gpu.stream()) and tables:
            if known and is_frozen.get():
                return known.cause or run()
            return (
                f"a CUDA graph's replay could not notice a change to {next(iter(self._places))}, "
                "which the kernel may have built in; call the model once, and then capture within "
                "frozen_weights()"
            )
        if self._alarm:
            gpu.synchronize()  # so that no call that is still queued raises it again
            self._alarm.value = 0
            self._checked.clear()
            raise RuntimeError(
                f"The last results of {self._plan.op_name} were NaN: {' or '.join(self._places)}, "
                "which its kernel may have built in, was written through an address taken "
                "earlier. Make those calls again, and the reference will run."
            )
        cause, _, sentry, streams = known or self._check(program, operands)
        if cause:
            return cause
        outputs = run()
        # Only the host could run the reference, and it would have to wait for the card to know.
        if known and sentry and not is_frozen.get():
            if stream not in streams:
                gpu.borrow([sentry.state], gpu.mark())
                streams.add(stream)
            if self._alarm is None:
                self._alarm = gpu.flag()
            sentry.spoil_if_changed(outputs, self._alarm, stream)
        return outputs

    def _check(self, program: Program, operands: Sequence[Tensor]) -> _Checked:
        cause, as_built = None, self._as_built
        for name, place in self._places.items():
            found = checksum(table := operands[place])
            if found == as_built.on(CPU, name):
                continue
            if self._plan.older_judge and as_built.is_random(name):
                self._places = {n: at for n, at in self._places.items() if n != name}
            elif not cause and found != as_built.on(table.device, name):
                cause = f"{name} does not hold the values that the kernel may have built in"
        tables = [operands[place] for place in self._places.values()]
        key, checked, sentry = identity(tables), self._checked, None
        if tables and not cause:
            sentry = program.sentry(tables)
            sentry.state[0].item()  # waits for it, so that any stream may use it

        def forget(_: object) -> None:
            checked.pop(key, None)

        checked[key] = found_now = _Checked(cause, Watch(tables, forget), sentry, set())
        return found_now
