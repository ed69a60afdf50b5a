"""Keeps what a plan's `once` launches make of the weights, for as long as the weights stand."""

import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from .driver import DriverError
from .gpu import Gpu, is_capturing
from .sentry import Sentry
from .watch import Identity, Watch, distrust, identity, is_frozen

# Runs the `once` launches on these weights, into the given tensors or else into new ones.
# With given tensors it allocates nothing.
Pack = Callable[[Sequence[Tensor], list[Tensor] | None], list[Tensor]]

_SUSPICIOUS_STREAK = 16  # calls in a row that had to pack

_packers: "weakref.WeakSet[Packer]" = weakref.WeakSet()


class RepackWarning(UserWarning):
    """The weights are packed on every call, which is right but slow. Given once for each cause."""


def repack() -> None:
    """Packs every model's weights again now, on the current stream, and has its tables checked.

    Call it after any change to weights that were used within `frozen_weights()`.
    """
    distrust()
    for packer in list(_packers):
        packer.repack()


@dataclass
class _Packed:
    tensors: list[Tensor]
    watch: Watch  # of the weights, on the host
    sentry: Sentry | None  # on the card, if there are any
    ready: object  # the mark after the packing
    streams: set[int]  # those that have waited for it
    is_in_a_graph: bool  # then `tensors` must keep their addresses
    streak: int
    check: Callable[[int], None] | None = None  # has a stream pack again if the sentry says so


class Packer:
    """A cache of packed weights, which it packs again when they change."""

    def __init__(
        self, name: str, gpu: Gpu, pack: Pack, new_sentry: Callable[[Sequence[Tensor]], Sentry]
    ) -> None:
        self._name, self._gpu, self._pack, self._new_sentry = name, gpu, pack, new_sentry
        self._card_can_pack = True
        self._packed: dict[Identity, _Packed] = {}
        self._warned: set[str] = set()
        _packers.add(self)

    def kept(self, weights: Sequence[Tensor], stream: int) -> list[Tensor]:
        packed = self._packed.get(identity(weights))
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
            state = [packed.sentry.state] if packed.sentry else []
            self._gpu.borrow([*packed.tensors, *state], packed.ready)
            packed.streams.add(stream)
        if packed.sentry and not is_frozen.get():
            # It is built only now, since weights that change before each call never need it.
            packed.check = packed.check or self._check(packed.sentry, weights, packed.tensors)
            if not packed.check:
                return self._pack(weights, None)
            packed.check(stream)
        return packed.tensors

    def repack(self) -> None:
        for packed in list(self._packed.values()):
            # Weights that have moved may no longer suit the kernel. The next call checks them.
            if (weights := packed.watch.unmoved()) is not None:
                self._renew(weights).streak = 0

    def _check(
        self, sentry: Sentry, weights: Sequence[Tensor], kept: list[Tensor]
    ) -> Callable[[int], None] | None:
        if not self._card_can_pack:
            return None
        held = [*map(weakref.ref, weights)]  # the check must not keep them alive
        try:
            return sentry.mending(lambda: self._pack([each() for each in held], kept))  # type: ignore[misc]
        except DriverError as error:
            self._card_can_pack = False
            self._warn_once(
                f"on every call, since the GPU cannot start the packing by itself ({error}). To "
                "leave that out, call the model within frozen_weights()"
            )
            return None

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
        key = identity(weights)
        old, table = self._packed.get(key), self._packed
        reused = old.tensors if old and old.is_in_a_graph else None
        if old and reused:
            self._gpu.borrow(reused, old.ready)

        def forget(_: object) -> None:
            table.pop(key, None)

        table[key] = packed = _Packed(
            sentry=self._new_sentry(weights) if weights else None,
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
