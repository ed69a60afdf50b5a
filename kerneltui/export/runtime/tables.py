"""The model's tensors whose values the kernel may have built in, such as a mask."""

import functools
import zlib
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType

import torch
from torch import Tensor

from .members import follow, steps_of
from .records import Plan
from .reference_spec import built
from .watch import Watch, is_frozen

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


class Tables:
    """Checks their values when they are new or were written, and otherwise only watches them."""

    def __init__(self, plan: Plan, reference: ModuleType) -> None:
        names = [operand.name for operand in (*plan.inputs, *plan.parameters)]
        self._places = {name: names.index(name) for name in plan.assumed}
        self._older_judge = plan.older_judge
        self._as_built = AsBuilt(reference, plan.assumed)
        self._checked: dict[tuple[int, ...], tuple[Watch, str | None]] = {}  # by the tables' ids

    def differ(self, operands: Sequence[Tensor], is_capturing: bool) -> str | None:
        tables = [operands[place] for place in self._places.values()]
        known = self._checked.get(tuple(map(id, tables)))
        if known and known[0].holds(tables) and (not is_capturing or is_frozen.get()):
            return known[1]
        if is_capturing and tables:
            return (
                f"a CUDA graph's replay could not notice a change to {next(iter(self._places))}, "
                "which the kernel may have built in; call the model once, and then capture within "
                "frozen_weights()"
            )
        return self._check(operands)

    def _check(self, operands: Sequence[Tensor]) -> str | None:
        cause, as_built = None, self._as_built
        for name, place in self._places.items():
            found = checksum(table := operands[place])
            if found == as_built.on(CPU, name):
                continue
            if self._older_judge and as_built.is_random(name):
                self._places = {n: at for n, at in self._places.items() if n != name}
            elif not cause and found != as_built.on(table.device, name):
                cause = f"{name} does not hold the values that the kernel may have built in"
        tables = [operands[place] for place in self._places.values()]
        key, checked = tuple(map(id, tables)), self._checked

        def forget(_: object) -> None:
            checked.pop(key, None)

        checked[key] = Watch(tables, forget), cause
        return cause
