"""Running a reference as an honest kernel of a lower precision class would round."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.problem.operators import PRODUCTS, name_of
from kerneltui.records.measurement import Precision

HALF_DTYPES = {Precision.FP16: torch.float16, Precision.BF16: torch.bfloat16}
RUNNING_PRODUCTS = ("prod", "cumprod")

_LOG_RANGE = (-87.3, 88.7)  # of normal float32 values
_CHUNK = 1 << 26
_PRODUCT_WORDS = (
    "mm",
    "mv",
    "dot",
    "conv",
    "scaled_dot_product",
    "rnn",
    "lstm",
    "gru",
    "attention",
)


class Tf32(NamedTuple):
    """Where torch may use TF32."""

    matmul: bool
    cudnn: bool

    @classmethod
    def current(cls) -> "Tf32":
        backends: Any = torch.backends
        settings = (backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision)
        return cls(*(setting == "tf32" for setting in settings))

    def apply(self) -> None:
        torch.backends.cuda.matmul.allow_tf32 = self.matmul
        torch.backends.cudnn.allow_tf32 = self.cudnn

    @contextmanager
    def applied(self) -> Iterator[None]:
        before = Tf32.current()
        self.apply()
        try:
            yield
        finally:
            before.apply()


IEEE = Tf32(matmul=False, cudnn=False)
EVERYWHERE = Tf32(matmul=True, cudnn=True)


class Rounding(TorchDispatchMode):
    """`tf32` rounds the operands of products; `fp16` and `bf16`, every operand and result."""

    def __init__(self, precision: Precision) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._half = HALF_DTYPES.get(precision)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_product = any(word in func.overloadpacket.__name__ for word in _PRODUCT_WORDS)
        if func.is_view or func._schema.is_mutable or not (self._half or is_product):
            return func(*args, **kwargs)
        result = func(*pytree.tree_map_only(Tensor, self._rounded, args), **kwargs)
        return pytree.tree_map_only(Tensor, self._rounded, result) if self._half else result

    def _rounded(self, tensor: Tensor) -> Tensor:
        if tensor.dtype not in (torch.float32, torch.float64, torch.float16):
            return tensor
        if self._half:
            return tensor.to(self._half).to(tensor.dtype)
        if tensor.dtype is not torch.float32:
            return tensor
        return (tensor.view(torch.int32) + 0x1000).bitwise_and_(-0x2000).view(torch.float32)


class AsFused(TorchDispatchMode):
    """Adds to an exact run the roundings that fused softmax and attention kernels cannot avoid.

    They keep one float32 log-sum-exp for a row. With `half`, they also round each operand of a
    product to it, and the backward pass takes a row's sum of P * dP from the rounded output.
    """

    def __init__(self, half: torch.dtype | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._half = half

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        if name in ("_softmax", "_safe_softmax", "_log_softmax") and args[0].numel():
            scores = args[0].float()
            logs = scores.to(args[0].dtype) - scores.logsumexp(args[1], keepdim=True)
            fused, exact = logs if name == "_log_softmax" else logs.exp(), func(*args)
            return fused.where(~fused.isnan(), exact)  # a row that is all masked
        if self._half and name == "_softmax_backward_data":
            gradient, chances, axis = args[:3]
            digits, power = (gradient * chances).sum(axis, keepdim=True).frexp()
            return chances * (gradient - self._rounded(digits).ldexp(power))
        if self._half and name in PRODUCTS:
            start = PRODUCTS[name]
            args = (*args[:start], *map(self._rounded, args[start:]))
        return func(*args, **(kwargs or {}))

    def _rounded(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._half).to(tensor.dtype) if tensor.is_floating_point() else tensor


class AnyOrder(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """A product is NaN if it leaves float32's range and comes back, since a kernel's cannot.

    torch's may, by the luck of its order, or by accumulating in float64, as it does on a CPU.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_product = func.overloadpacket.__name__ in RUNNING_PRODUCTS
        if not is_product or not result.is_floating_point() or args[0].numel() < 2:
            return result
        lines = args[0].movedim(args[1], -1) if len(args) > 1 else args[0].flatten()
        length = lines.shape[-1]
        parts = lines.reshape(-1, length).split(max(1, _CHUNK // length))
        return result.fill_(torch.nan) if any(map(_comes_back, parts)) else result


def _comes_back(lines: Tensor) -> bool:
    least, most = _LOG_RANGE
    logs = lines.float().abs().log_().cumsum(1)
    overflowed = (logs.cummax(1).values > most) & (logs < most)
    vanished = (logs.cummin(1).values < least) & (logs > least / 2)
    return bool((overflowed | vanished).any())
