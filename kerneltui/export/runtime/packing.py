"""Keeps what a plan's `once` launches make of the weights, for as long as the weights stand."""

import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from .gpu import Gpu, is_capturing
from .watch import Watch, distrust, is_frozen

# Runs the `once` launches on these weights, into the given tensors or else into new ones.
Pack = Callable[[Sequence[Tensor], list[Tensor] | None], list[Tensor]]

_SUSPICIOUS_STREAK = 16  # calls in a row that had to pack

_packers: "weakref.WeakSet[Packer]" = weakref.WeakSet()


class RepackWarning(UserWarning):
    """The weights are packed on every call, which is right but slow. Given once for each cause."""


def repack() -> None:
    """Packs every model's weights again now, on the current stream, and has its tables checked.

    Call it after a write through an address that was taken before the last call, as a CUDA graph's
    replay makes, and after any change to weights that were used within `frozen_weights()`.
    """
    distrust()
    for packer in list(_packers):
        packer.repack()


@dataclass
class _Packed:
    tensors: list[Tensor]
    watch: Watch  # of the weights
    ready: object  # the mark after the packing
    streams: set[int]  # those that have waited for it
    is_in_a_graph: bool  # then `tensors` must keep their addresses
    streak: int


class Packer:
    """A cache of packed weights, which it packs again when they change."""

    def __init__(self, name: str, gpu: Gpu, pack: Pack) -> None:
        self._name, self._gpu, self._pack = name, gpu, pack
        self._packed: dict[tuple[int, ...], _Packed] = {}  # by the weights' ids
        self._warned: set[str] = set()
        _packers.add(self)

    def kept(self, weights: Sequence[Tensor], stream: int) -> list[Tensor]:
        packed = self._packed.get(tuple(map(id, weights)))
        if packed and not packed.watch.holds(weights):
            packed = None
        if is_capturing(stream):
            return self._captured(weights, packed)
        if not packed:
            packed = self._renew(weights)
            if packed.streak == _SUSPICIOUS_STREAK:
                self._warn_once(
                    "on every call, since something writes them or takes their address between "
                    "calls. If it only reads them, call the model within frozen_weights()"
                )
            return packed.tensors
        packed.streak = 0
        if stream not in packed.streams:
            self._gpu.borrow(packed.tensors, packed.ready)
            packed.streams.add(stream)
        return packed.tensors

    def repack(self) -> None:
        for packed in list(self._packed.values()):
            # Weights that have moved may no longer suit the kernel. The next call checks them.
            if (weights := packed.watch.unmoved()) is not None:
                self._renew(weights).streak = 0

    def _captured(self, weights: Sequence[Tensor], packed: _Packed | None) -> list[Tensor]:
        """A replay runs no Python, so nothing could notice a change."""
        if packed and is_frozen.get():
            packed.is_in_a_graph = True
            return packed.tensors
        self._warn_once(
            "at each replay of this CUDA graph. To leave that out, call the model once, and then "
            "capture within frozen_weights()"
        )
        return self._pack(weights, None)

    def _renew(self, weights: Sequence[Tensor]) -> _Packed:
        key = tuple(map(id, weights))
        old, table = self._packed.get(key), self._packed
        reused = old.tensors if old and old.is_in_a_graph else None
        if old and reused:
            self._gpu.borrow(reused, old.ready)

        def forget(_: object) -> None:
            table.pop(key, None)

        table[key] = packed = _Packed(
            tensors=self._pack(weights, reused),
            watch=Watch(weights, forget),
            ready=self._gpu.mark(),
            streams={self._gpu.stream()},
            is_in_a_graph=reused is not None,
            streak=old.streak + 1 if old else 1,
        )
        return packed

    def _warn_once(self, when: str) -> None:
        if when not in self._warned:
            warnings.warn(f"{self._name} packs its weights {when}.", RepackWarning, stacklevel=2)
            self._warned.add(when)
