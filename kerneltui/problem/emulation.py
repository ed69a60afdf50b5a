"""What a reference would do on a GPU, where torch's CPU and meta devices do something else."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

# The functions that CUDA's autocast runs in the lower type, and those that it runs in float32.
_LOWERED = {
    *("linear", "matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "addmm", "addbmm"),
    *("addmv", "addr", "baddbmm", "einsum", "linalg_multi_dot", "prelu", "convolution"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
    *("scaled_dot_product_attention", "multi_head_attention_forward", "lstm", "gru", "rnn_tanh"),
    *("rnn_relu", "lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"),
}
_RAISED = {
    *("acos", "asin", "cosh", "sinh", "tan", "erfinv", "exp", "expm1", "log", "log10", "log2"),
    *("log1p", "reciprocal", "rsqrt", "pow", "__pow__", "__rpow__", "__rdiv__", "square"),
    *("softplus", "layer_norm", "group_norm", "norm", "normalize", "linalg_vector_norm", "renorm"),
    *("cosine_similarity", "cdist", "pdist", "dist", "logsumexp", "softmax", "log_softmax"),
    *("softmin", "sum", "prod", "cumsum", "cumprod", "cross_entropy", "nll_loss", "kl_div"),
    *("l1_loss", "smooth_l1_loss", "huber_loss", "mse_loss", "binary_cross_entropy_with_logits"),
}
_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """`torch._scaled_mm`, with a scale for each tensor, row or block."""
    result = _scaled(a, scale_a) @ _scaled(b, scale_b)
    if bias is not None:
        result = result + bias
    dtype = out_dtype or a.dtype
    if dtype.itemsize == 1:
        largest = torch.finfo(dtype).max
        result = (result if scale_result is None else result * scale_result).clamp(
            -largest, largest
        )
    return result.to(dtype)


def grouped_mm(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`torch._grouped_mm` in any type. What torch leaves unset, past the last group, is NaN."""
    if bias is not None:
        raise NotImplementedError("a grouped product takes no bias")
    if offs is None:
        return (a @ b).to(out_dtype or a.dtype)
    groups = [slice(*ends) for ends in itertools.pairwise([0, *offs.tolist()])]
    if a.dim() == b.dim():
        result = torch.stack([a[:, group] @ b[group] for group in groups])
    elif a.dim() == 2:
        result = a.new_full((len(a), b.shape[-1]), torch.nan)
        for group, matrix in zip(groups, b, strict=True):
            result[group] = a[group] @ matrix
    else:
        result = grouped_mm(b.mT, a.mT, offs).mT
    return result.to(out_dtype or a.dtype)


def _scaled(matrix: Tensor, scale: Tensor) -> Tensor:
    scale = scale.float() if scale.dim() == 2 else scale.float().reshape(1, 1)
    for axis, size in enumerate(matrix.shape):
        if 1 < scale.shape[axis] < size:
            block = 1 << (-(-size // scale.shape[axis]) - 1).bit_length()  # the last may be short
            block = 128 if -(-size // 128) == scale.shape[axis] else block
            scale = scale.repeat_interleave(block, axis).narrow(axis, 0, size)
    return matrix.float() * scale


def _layer_norm(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """A GPU keeps its statistics in float32."""
    result, *statistics = torch.native_layer_norm(*_raised((x, *rest)))
    return result.to(x.dtype), *statistics


def _layer_norm_backward(grad: Tensor, *rest: Any) -> Any:
    gradients = torch.ops.aten.native_layer_norm_backward(*_raised((grad, *rest)))
    return pytree.tree_map_only(Tensor, lambda each: each.to(grad.dtype), gradients)


def _raised(arguments: Any) -> Any:
    return pytree.tree_map_only(Tensor, Tensor.float, arguments)


_IN_16_BITS: dict[Any, Callable[..., Any]] = {
    torch.native_layer_norm: _layer_norm,
    torch.ops.aten.native_layer_norm_backward: _layer_norm_backward,
}


class _LikeAGpu(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.autocasts: list[torch.dtype | None] = [None]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs, lower = getattr(func, "__name__", ""), kwargs or {}, self.autocasts[-1]
        if lower and (name in _LOWERED or name in _RAISED):
            dtype = lower if name in _LOWERED else torch.float32
            args, kwargs = pytree.tree_map_only(
                Tensor, lambda t: t.to(dtype) if t.dtype in _CASTABLE else t, (args, kwargs)
            )
        if func in _IN_16_BITS and not kwargs and args[0].is_cpu and args[0].element_size() == 2:
            return _IN_16_BITS[func](*args)
        return (scaled_mm if func is torch._scaled_mm else func)(*args, **kwargs)


@contextmanager
def like_a_gpu() -> Iterator[None]:
    """Autocast follows CUDA's rules whatever device it names, and FP8 products work."""
    mode, build = _LikeAGpu(), torch.autocast.__init__

    def remember(
        self: Any,
        device_type: str,
        dtype: Any = None,
        enabled: bool = True,
        *more: Any,
        **named: Any,
    ) -> None:
        if device_type == "meta":
            device_type = "cuda" if torch.cuda.is_available() else "cpu"
        self.wanted = (dtype or torch.get_autocast_dtype(device_type)) if enabled else None
        with warnings.catch_warnings(action="ignore"):  # that there is no GPU
            build(self, device_type, dtype, enabled, *more, **named)

    def enter(self: Any) -> Any:
        mode.autocasts.append(getattr(self, "wanted", self.fast_dtype if self._enabled else None))
        return self

    def leave(self: Any, *_: object) -> None:
        mode.autocasts.pop()

    with ExitStack() as stack:
        for name, method in (("__init__", remember), ("__enter__", enter), ("__exit__", leave)):
            stack.enter_context(patch.object(torch.autocast, name, method))
        stack.enter_context(mode)
        yield
