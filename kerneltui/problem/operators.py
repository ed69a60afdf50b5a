"""Families of torch's operators, and reading a call of one."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

COPIES = {"_to_copy", "clone", "_unsafe_view"}
PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1}  # -> the left operand
SOFTMAXES = {"_softmax", "_log_softmax", "_safe_softmax", "logsumexp", "logcumsumexp"}
SELECTING = {"max", "min", "amax", "amin", "aminmax", "argmax", "argmin", "topk"}
SORTING = {"sort", "kthvalue", "median"}
COMPARING = {"gt", "ge", "lt", "le", "eq", "ne"}
SIGNS = {"sign", "sgn", "heaviside", "count_nonzero"}
THRESHOLDS = {"threshold", "hardshrink", "searchsorted", "bucketize"}
ROUNDING = {"floor", "ceil", "round", "trunc", "frac", "remainder", "fmod", "floor_divide"}
GATHERING = {"gather", "index", "index_select", "embedding", "_embedding_bag_forward_only", "take"}
SCATTERING = {
    *("index_put", "_index_put_impl", "index_copy", "index_add", "index_fill", "index_reduce"),
    *("scatter", "scatter_add", "scatter_reduce"),
}
NAN_TESTS = {"isnan", "isinf", "isfinite", "nan_to_num", "nansum", "nanmedian", "fmax", "fmin"}
_CHUNK = 1 << 26


def name_of(func: Any) -> str:
    """The same for an operator and its in-place form."""
    name: str = func.overloadpacket.__name__
    return name.removesuffix("_")


def named_arguments(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    given = {argument.name: argument.default_value for argument in func._schema.arguments}
    return given | dict(zip(given, args, strict=False)) | (kwargs or {})


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def written_by(func: Any, given: dict[str, Any]) -> list[Tensor]:
    """The tensors among its named arguments that the operator changes in place."""
    written = (a.name for a in func._schema.arguments if a.alias_info and a.alias_info.is_write)
    return tensors_in([given[name] for name in written])


def indices_in(name: str, args: Any) -> Iterator[tuple[Tensor, int]]:
    """Each tensor of indices that the operator takes, with the length of the axis it indexes."""
    if name in ("index", "index_put", "_index_put_impl"):
        axis = 0
        for index in args[1]:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            if index is not None and not is_mask:
                yield index, args[0].shape[axis]
            axis += index.dim() if is_mask else 1
    elif name == "take":
        yield args[1], args[0].numel()
    elif "embedding" in name and name in GATHERING:
        yield args[1], len(args[0])
    elif name == "embedding_dense_backward":
        yield args[1], args[2]
    elif (name in GATHERING or name in SCATTERING) and args[0].dim():
        yield args[2], args[0].shape[args[1]]


def rounds(name: str, source: torch.dtype, result: torch.dtype) -> bool:
    """Whether the operator takes floats to whole numbers or to FP8."""
    is_narrow = result.itemsize == 1 or not result.is_floating_point
    is_cast = name in ("_to_copy", "copy") and is_narrow and source.itemsize > 1
    return source.is_floating_point and (name in ROUNDING or is_cast)


def is_fp8(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() == 1


def widened(tensor: Tensor) -> Tensor:
    """torch can do little with FP8 but store it."""
    return tensor.float() if is_fp8(tensor) else tensor


def count_true(mask: Tensor) -> int:
    """On a GPU, torch would first widen the whole mask to int64."""
    return sum(int(part.count_nonzero()) for part in torch.split(mask.reshape(-1), _CHUNK))
