"""Notices that a tensor has been written, also where torch does not count the write.

torch counts writes in `_version`, but not those through `.data`, DLPack or a pointer. All of them
must ask the storage for a writable address, though, and that ends its copy-on-write state. So a
watched storage is put in that state. No other tensor shares it, so nothing is ever copied.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import compress
from operator import attrgetter

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim.optimizer import register_optimizer_step_post_hook

Identity = tuple[object, ...]

is_frozen = ContextVar("is_frozen", default=False)

_is_untouched: Callable[[Tensor], bool] = torch._C._is_cow_tensor  # type: ignore[attr-defined]
_version, _stride = attrgetter("_version"), Tensor.stride
_watches: "weakref.WeakSet[Watch]" = weakref.WeakSet()
_arming = threading.Lock()


def _address(tensor: Tensor) -> int:
    start: int = torch._C._data_address(tensor)  # type: ignore[attr-defined]
    return start + int(tensor.storage_offset()) * tensor.element_size()


# For reading only. `data_ptr` would look like a write.
address: Callable[[Tensor], int] = getattr(Tensor, "const_data_ptr", _address)


@contextmanager
def frozen_weights() -> Iterator[None]:
    """Within it, you promise to call `repack()` whenever you have changed a weight or a buffer.

    A call then leaves out the check on the card, and a CUDA graph that is captured here relies on
    them as the last call found them.
    """
    token = is_frozen.set(True)
    try:
        yield
    finally:
        is_frozen.reset(token)


def identity(tensors: Sequence[Tensor]) -> Identity:
    """A compiled graph makes its views of a weight anew at each call, so those go by storage."""
    return tuple(
        [
            id(t) if type(t) is Parameter else (id(t.untyped_storage()), t.storage_offset())
            for t in tensors
        ]
    )


class Watch:
    """Some tensors as they are now. `on_loss` is called when their `identity` could be reused."""

    def __init__(self, tensors: Sequence[Tensor], on_loss: Callable[[object], None]) -> None:
        self.ids = frozenset(map(id, tensors))
        self.is_trusted = True
        self._armings = [_arm(tensor) for tensor in tensors]
        self._counts = [list(armings) for armings in self._armings]
        self._places, self._forms = _places(tensors), _forms(tensors)
        self._is_counted = [not tensor.is_inference() for tensor in tensors]
        self._versions = [*map(_version, compress(tensors, self._is_counted))]
        self._tensors = [weakref.ref(t, on_loss if type(t) is Parameter else None) for t in tensors]
        self._layouts = [(t.dtype, t.storage_offset(), t.shape, t.stride()) for t in tensors]
        self._storages = [weakref.ref(tensor.untyped_storage(), on_loss) for tensor in tensors]
        _watches.add(self)
        _watch_optimizers()

    def holds(self, tensors: Sequence[Tensor]) -> bool:
        """Whether these, the same tensors with the same shapes and dtypes, have their values."""
        if not self.is_trusted or self._places != _places(tensors):
            return False
        if self._versions != [*map(_version, compress(tensors, self._is_counted))]:
            return False
        is_untouched = all(map(_is_untouched, tensors)) and self._armings == self._counts
        return is_untouched or is_frozen.get()

    def unmoved(self) -> list[Tensor] | None:
        """The tensors, if they are still where they were and of the same form."""
        found = map(self._tensor, range(len(self._tensors)))
        tensors = [tensor for tensor in found if tensor is not None]
        is_unmoved = (_places(tensors), _forms(tensors)) == (self._places, self._forms)
        return tensors if is_unmoved else None

    def _tensor(self, place: int) -> Tensor | None:
        """A view that is gone is made again."""
        tensor, storage = self._tensors[place](), self._storages[place]()
        if tensor is not None or storage is None or not storage.nbytes():
            return tensor
        dtype, *layout = self._layouts[place]
        return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)


def distrust(ids: set[int] | None = None) -> None:
    """The watches of these tensors, or else all."""
    for watch in list(_watches):
        if ids is None or not ids.isdisjoint(watch.ids):
            watch.is_trusted = False


def _arm(tensor: Tensor) -> list[int]:
    """Returns how often its storage was armed, in a list that every export in the process shares.

    Otherwise the first to notice a write would hide it from the rest.
    """
    with _arming:
        armings: list[int] = vars(tensor.untyped_storage()).setdefault("_kerneltui_armings", [0])
        if not _is_untouched(tensor):
            armings[0] += 1
            with suppress(
                RuntimeError
            ):  # torch does not own the memory, so it always looks written
                torch._lazy_clone(tensor.detach())
    return armings


@functools.cache
def _watch_optimizers() -> None:
    """One may write through addresses that it took long ago."""

    def after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        distrust({id(weight) for group in optimizer.param_groups for weight in group["params"]})

    register_optimizer_step_post_hook(torch.compiler.disable(after_step))  # type: ignore[no-untyped-call]


def _places(tensors: Sequence[Tensor]) -> list[object]:
    return [*map(address, tensors), *map(_stride, tensors)]


def _forms(tensors: Sequence[Tensor]) -> list[object]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]
