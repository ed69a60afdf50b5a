"""Running a reference in float64 throughout, which `.double()` alone does not achieve."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kerneltui.problem.emulation import grouped_mm, scaled_mm

_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)
_CONVERSIONS = (*_CASTS, Tensor.double, Tensor.to, Tensor.type, Tensor.type_as)
_WITHOUT_FLOAT64: dict[Any, Callable[..., Tensor]] = {
    torch._scaled_mm: scaled_mm,
    torch._grouped_mm: grouped_mm,
}
_RMS_NORMS = (torch.nn.functional.rms_norm, torch.rms_norm)


@contextmanager
def in_float64(native: torch.dtype, cast_copies: Callable[[Tensor], bool]) -> Iterator[None]:
    """Constants that depend on the dtype keep the values that they have in `native`.

    `cast_copies` says whether a cast of that tensor must still copy it, as it did between types.
    """
    default, finfo = torch.get_default_dtype(), torch.finfo
    torch.set_default_dtype(torch.float64)
    torch.finfo = lambda dtype=default: finfo(native if dtype is torch.float64 else dtype)  # type: ignore[assignment,misc]
    try:
        rms_eps = finfo(torch.float64 if native is torch.float64 else torch.float32).eps
        with _Promote(rms_eps, cast_copies):
            yield
    finally:
        torch.finfo = finfo  # type: ignore[misc]
        torch.set_default_dtype(default)


class _Promote(TorchFunctionMode):
    def __init__(self, rms_eps: float, cast_copies: Callable[[Tensor], bool]) -> None:
        super().__init__()
        self._rms_eps, self._cast_copies = rms_eps, cast_copies

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = self._run(func, args, kwargs or {})
        is_idle_cast = func in _CONVERSIONS and result is args[0] and result.is_floating_point()
        return result.clone() if is_idle_cast and self._cast_copies(result) else result

    def _run(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if func in _CASTS:
            return args[0].double()
        if func in _WITHOUT_FLOAT64:
            with self:
                return _WITHOUT_FLOAT64[func](*args, **kwargs)
        if func in _RMS_NORMS:
            eps = args[3] if len(args) > 3 else kwargs.get("eps")
            args, kwargs = args[:3], {**kwargs, "eps": self._rms_eps if eps is None else eps}
        reinterprets = func is Tensor.view and isinstance(args[-1], torch.dtype)
        if reinterprets and any(
            dtype.is_floating_point and dtype.itemsize > 1 for dtype in (args[0].dtype, args[-1])
        ):
            raise TypeError("it reinterprets the bits of floats")
        args = [_promoted(argument) for argument in args]
        return func(*args, **{name: _promoted(argument) for name, argument in kwargs.items()})


def _promoted(argument: object) -> object:
    if isinstance(argument, torch.dtype) and argument in _NARROW:
        return torch.float64
    if isinstance(argument, Tensor) and argument.dtype in _NARROW:
        return argument.double()  # a global, say, which converting the module did not reach
    return argument
