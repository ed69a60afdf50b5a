"""Keeps what a plan's `once` launches make of the weights, for as long as the weights stand."""

import functools
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from .gpu import Gpu, is_capturing

# Runs the `once` launches on these weights, into the given tensors or else into new ones.
Pack = Callable[[Sequence[Tensor], list[Tensor] | None], list[Tensor]]

_UNKNOWN = -1  # no tensor has this version

_is_frozen = ContextVar("is_frozen", default=False)
_packers: "weakref.WeakSet[Packer]" = weakref.WeakSet()


class RepackWarning(UserWarning):
    """The weights are packed on every call, which is right but slow. Given once for each cause."""


def repack() -> None:
    """Packs every model's weights again now, on the current stream.

    Call it after a change that torch does not count, such as a write through `.data`, and after
    any change to weights that were used within `frozen_weights()`.
    """
    for packer in list(_packers):
        packer.repack()


@contextmanager
def frozen_weights() -> Iterator[None]:
    """Within it, you promise to call `repack()` whenever you have changed a weight.

    A CUDA graph that is captured here then reads the weights as the last call packed them, and
    does not pack them at each replay. Weights made in inference mode are packed only once.
    """
    token = _is_frozen.set(True)
    try:
        yield
    finally:
        _is_frozen.reset(token)


@dataclass
class _Packed:
    tensors: list[Tensor]
    stamps: list[tuple[Any, ...]]  # of the weights, when they were packed
    weights: list["weakref.ref[Tensor]"]
    storages: list["weakref.ref[Any]"]
    ready: object  # the mark after the packing
    streams: set[int]  # those that have waited for it
    is_in_a_graph: bool  # then `tensors` must keep their addresses


class Packer:
    def __init__(self, name: str, gpu: Gpu, pack: Pack) -> None:
        self._name, self._gpu, self._pack = name, gpu, pack
        self._packed: dict[tuple[int, ...], _Packed] = {}  # by the weights' ids
        self._warned: set[str] = set()
        _packers.add(self)
        _watch_optimizers()

    def kept(self, weights: Sequence[Tensor], stream: int) -> list[Tensor]:
        packed = self._packed.get(tuple(map(id, weights)))
        stamps = [_stamp(weight) for weight in weights]
        if packed and packed.stamps != stamps:
            packed = None
        if is_capturing(stream):
            return self._captured(weights, packed)
        if packed and any([stamp[0] is None for stamp in stamps]) and not _is_frozen.get():  # noqa: C419 - quicker than a generator
            self._warn_once(
                "on every call, since torch counts no changes to tensors made in inference mode. "
                "Build the model outside it, or call it within frozen_weights()"
            )
            packed = None
        if not packed:
            return self._renew(weights).tensors
        if stream not in packed.streams:
            self._gpu.borrow(packed.tensors, packed.ready)
            packed.streams.add(stream)
        return packed.tensors

    def repack(self) -> None:
        for packed in list(self._packed.values()):
            weights = [weight for held in packed.weights if (weight := held()) is not None]
            # Weights that have moved may no longer suit the kernel. The next call checks them.
            if [_stamp(weight)[1:] for weight in weights] == [s[1:] for s in packed.stamps]:
                self._renew(weights)
            else:
                self.distrust(set(map(id, weights)))

    def distrust(self, ids: set[int]) -> None:
        for key, packed in list(self._packed.items()):
            if not ids.isdisjoint(key):
                packed.stamps = [(_UNKNOWN, *stamp[1:]) for stamp in packed.stamps]

    def _captured(self, weights: Sequence[Tensor], packed: _Packed | None) -> list[Tensor]:
        """A replay runs no Python, so nothing could notice a change."""
        if packed and _is_frozen.get():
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
            """Another tensor could get the same id, or another storage the same address."""
            table.pop(key, None)

        table[key] = packed = _Packed(
            tensors=self._pack(weights, reused),
            stamps=[_stamp(weight) for weight in weights],
            weights=[weakref.ref(weight, forget) for weight in weights],
            storages=[weakref.ref(weight.untyped_storage(), forget) for weight in weights],
            ready=self._gpu.mark(),
            streams={self._gpu.stream()},
            is_in_a_graph=reused is not None,
        )
        return packed

    def _warn_once(self, when: str) -> None:
        if when not in self._warned:
            warnings.warn(f"{self._name} packs its weights {when}.", RepackWarning, stacklevel=2)
            self._warned.add(when)


@functools.cache
def _watch_optimizers() -> None:
    """A fused optimizer, or one that writes through `.data`, leaves `_version` as it was."""

    def after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        ids = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
        for packer in list(_packers):
            packer.distrust(ids)

    register_optimizer_step_post_hook(torch.compiler.disable(after_step))  # type: ignore[no-untyped-call]


def _stamp(weight: Tensor) -> tuple[int | None, int, tuple[int, ...], torch.Size, torch.dtype]:
    """torch counts each write in `_version`. `.to()` leaves that alone, and swaps the storage."""
    version = None if weight.is_inference() else weight._version
    return version, weight.data_ptr(), weight.stride(), weight.shape, weight.dtype
