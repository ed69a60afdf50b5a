"""Watching one call of `forward`: its operators, its work, and what it reads and writes."""

import math
from collections import Counter
from collections.abc import Callable
from numbers import Number
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from kerneltui.problem.load import own_work
from kerneltui.problem.operators import (
    GATHERING,
    PRODUCTS,
    SCATTERING,
    name_of,
    named_arguments,
    tensors_in,
)
from kerneltui.problem.triangles import Triangles

if TYPE_CHECKING:
    from kerneltui.problem.listing import Listing
    from kerneltui.problem.wiring import Wiring

_BOOKKEEPING = ("empty", "_unsafe_view", "clone", "lift_fresh", "_local_scalar_dense", "new_empty")
_ALONG_ONE_AXIS = ("_softmax", "_log_softmax", "_safe_softmax", "cumsum", "cumprod", "logcumsumexp")
_SUMMING = ("sum", "mean", "var", "std", "norm", "loss", "avg_pool", "prod", "dot", "mv", "entropy")
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
# They read a tensor's values without an operator.
_READERS = ("tolist", "numpy", "__array__", "__dlpack__", "tensor_split", "_pack_padded_sequence")


def storage_of(tensor: Tensor) -> int:
    """All sparse tensors share 0, since none is an input or a parameter."""
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else 0


def geometry_of(tensor: Tensor) -> object:
    """What tells the views of one storage apart."""
    if tensor.is_nested or not storage_of(tensor):
        return None
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


class Trace(TorchDispatchMode):
    """The operators of one call, and what they add up to."""

    def __init__(self, wiring: "Wiring | None" = None, listing: "Listing | None" = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.wiring, self.listing = wiring, listing
        self.ops: list[str] = []
        self.flops = 0
        self.longest_reduction = 1
        self.float_dtypes: set[torch.dtype] = set()
        self.read: Counter[int] = Counter()  # bytes, by storage; an element may count twice
        self.written: Counter[int] = Counter()
        self.random: list[str] = []
        self.module = ""  # the one that is running
        self.muted = False
        self._storages: dict[int, StorageWeakRef] = {}
        self._triangles = Triangles(storage_of)

    def note(self, name: str, operands: Any, flops: int, reduction: int, result: Any = ()) -> None:
        tensors = tensors_in((operands, result))
        self.ops.append(name)
        self.flops += flops
        self.longest_reduction = max(self.longest_reduction, reduction)
        # An operand that is widened, as by `.float()`, is only stored in its type.
        made = [t.dtype for t in tensors_in(result) if t.is_floating_point()]
        self.float_dtypes.update(made or (t.dtype for t in tensors if t.is_floating_point()))

    def note_reads(self, operands: Any) -> None:
        for tensor in tensors_in(operands):
            self.read[storage_of(tensor)] += tensor.nbytes

    def reserve(self, tensors: Any) -> None:
        """Their memory can be freed, but no later storage can have the number of theirs."""
        for tensor in tensors_in(tensors):
            if (storage := storage_of(tensor)) and storage not in self._storages:
                self._storages[storage] = StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]

    def note_random(self, name: str) -> None:
        self.random.append(self.module or name)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not self.muted:
            with own_work():
                self.reserve((args, kwargs, result))
                for follower in (self.wiring, self.listing):
                    if follower:
                        follower.follow(func, args, kwargs, result)
                if not func.is_view:
                    self._count(func, args, kwargs, result)
        return result

    def _count(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        name, given = name_of(func), named_arguments(func, args, kwargs)
        operands = [tensor for tensor in tensors_in(given) if tensor.layout == torch.strided]
        moved = None  # the bytes of the first operand that it touches, if they are not all
        if name in GATHERING and "bag" not in name:
            moved = result.nbytes
        elif name in SCATTERING and func._schema.is_mutable:
            moved = _scattered_bytes(name, given)
        is_overwritten = name in ("copy", "fill", "zero") or (
            name in ("index_put", "index_copy", "scatter") and not given.get("accumulate")
        )
        if operands and not (is_overwritten and func._schema.is_mutable):
            self.read[storage_of(operands[0])] += operands[0].nbytes if moved is None else moved
        self.note_reads(operands[1:])
        count: Any = flop_registry.get(func.overloadpacket)
        flops = count(*args, **kwargs, out_val=result) if count else 0
        flops -= self._triangles.spared(name, operands, result, flops)
        if name.startswith(_BOOKKEEPING):
            return
        if name == "_grouped_mm":  # each row, or each term of the sum, is in one group
            flops = (
                2 * args[0].shape[-1] * math.prod(result.shape[-2 if args[1].dim() == 2 else 0 :])
            )
        self.note(name, args, flops, _reduction(name, args, result), result)
        for argument in func._schema.arguments:
            is_statistic = argument.name.startswith("running_") and given.get("training")
            if is_statistic or (argument.alias_info and argument.alias_info.is_write):
                for tensor in tensors_in(given[argument.name]):
                    self.written[storage_of(tensor)] += tensor.nbytes if moved is None else moved
        if torch.Tag.nondeterministic_seeded in func.tags:
            self.note_random(name)


class CallLog(TorchFunctionMode):
    """Each call of torch as a line, with its arguments. A tensor is given by its shape and type."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        shown = [
            (leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf
            for leaf in pytree.tree_leaves((args, kwargs))
            if isinstance(leaf, Tensor | Number | str | torch.dtype)
        ]
        self.lines.append(f"{getattr(func, '__name__', '')}{shown}")
        return func(*args, **(kwargs or {}))


class WholeLayers(TorchFunctionMode):
    """Counts attention and recurrent layers whole: in pieces they vary by device, and are slow."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _READERS and self._trace.listing:
            self._trace.listing.has_read_values = True
        is_recurrent = name in _RECURRENT and len(args) == 9 and isinstance(args[3], bool)
        if is_recurrent and (args[0].is_meta or isinstance(args[0], FakeTensor)):
            return self._recurrent(name, *args)
        if name != "scaled_dot_product_attention":
            return func(*args, **kwargs)
        self._trace.muted = True
        try:
            result = func(*args, **kwargs)
        finally:
            self._trace.muted = False
        order = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
        given = {**dict(zip(order, args, strict=False)), **kwargs}
        length = given["key"].shape[-2]
        flops = 2 * length * (given["query"].numel() + result.numel())
        self._trace.note(name, given, flops // 2 if given.get("is_causal") else flops, length)
        self._trace.note_reads(given)
        self._trace.reserve((given, result))
        if self._trace.wiring:
            self._trace.wiring.add(name, _without_defaults(given), [result])
        if self._trace.listing:
            said = {key: v for key, v in given.items() if isinstance(v, Tensor) or v}
            self._trace.listing.add(name, said | {"is_causal": "is_causal" in said}, [result])
        if given.get("dropout_p"):
            self._trace.note_random("attention's Dropout")
        return result

    def _recurrent(self, name: str, x: Tensor, hidden: Any, weights: Any, *options: Any) -> Any:
        _, layers, dropout, training, both_ways, _ = options
        states = tensors_in(hidden)
        matrices = [weight for weight in weights if weight.dim() == 2]
        flops = 2 * x.shape[0] * x.shape[1] * sum(matrix.numel() for matrix in matrices)
        self._trace.note(name, (x, hidden, weights), flops, max(m.shape[1] for m in matrices))
        self._trace.note_reads((x, hidden, weights))
        if dropout and training and layers > 1:
            self._trace.random.append(f"the Dropout in {self._trace.module or name}")
        width = states[0].shape[-1] * (2 if both_ways else 1)
        results = x.new_empty(*x.shape[:2], width), *map(torch.empty_like, states)
        if self._trace.wiring:
            given = {"input": x, "hx": hidden, "params": weights, "options": str(options)}
            self._trace.wiring.add(name, given, results)
        if self._trace.listing:
            said = {"num_layers": layers, "bidirectional": both_ways, "batch_first": options[-1]}
            self._trace.listing.add(
                name, {"x": x, "hx": hidden, "weights": weights} | said, results
            )
        return results


def _without_defaults(attention: dict[str, Any]) -> dict[str, Any]:
    """In one order, however they were passed."""
    usual_scale = attention["query"].shape[-1] ** -0.5
    return {
        name: value
        for name, value in sorted(attention.items())
        if isinstance(value, Tensor)
        or (value and not (name == "scale" and math.isclose(value, usual_scale)))
    }


def _scattered_bytes(name: str, given: dict[str, Any]) -> int:
    target = given["self"]
    values = given.get("values", given.get("source"))
    if name.startswith("scatter"):
        return int(given["index"].numel() * target.element_size())
    return int(target.nbytes if values is None or not values.dim() else values.nbytes)


def _reduction(name: str, args: Any, result: Any) -> int:
    """How many terms this operator adds up for one result."""
    if name in PRODUCTS:
        return int(args[PRODUCTS[name]].shape[-1])
    if name == "convolution":
        return math.prod(args[1].shape[2:]) * int(args[1].shape[0 if args[6] else 1])
    if name.startswith(_ALONG_ONE_AXIS):
        axis = next(argument for argument in args if isinstance(argument, int))
        return int(args[0].shape[axis]) if args[0].dim() else 1
    sizes_in = [tensor.numel() for tensor in tensors_in(args)]
    sizes_out = [tensor.numel() for tensor in tensors_in(result) if tensor.numel()]
    if sizes_in and sizes_out and any(word in name for word in _SUMMING):
        return max(sizes_in) // min(sizes_out) if "nll" not in name else int(args[1].numel())
    return 1
