"""What the reference does with each input and parameter, seen in one call on real values.

It tells which draws can show a fault: the axis that a product sums, the label that is ignored.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kerneltui.problem import operators as ops
from kerneltui.problem.hazards import hazards
from kerneltui.problem.load import own_work
from kerneltui.problem.operators import COPIES, tensors_in
from kerneltui.problem.terms import Terms
from kerneltui.problem.tracing import storage_of
from kerneltui.records.measurement import IGNORED_LABEL

# Their results hold only values of their first operand, but for padding.
_KEEPING = {*COPIES, *ops.GATHERING, "masked_select", "constant_pad_nd", "repeat", "clamp", "flip"}
_SUMS = {"add", "sub"}
# Through these, scaling a slice of the operand scales that slice of the result.
_SCALING = {
    *(*COPIES, *_SUMS, "mul", "div", "neg", "masked_fill", "relu", "leaky_relu", "silu", "gelu"),
    *("native_layer_norm", "_fused_rms_norm"),
}
_RANKING = {*ops.SELECTING, *ops.SORTING} - {"amax", "amin", "aminmax"}
_DECIDING = {*_RANKING, *ops.COMPARING, *ops.SIGNS, *ops.THRESHOLDS}
_BOUNDARIES = {"_local_scalar_dense", "searchsorted", "bucketize", "repeat_interleave", "cumsum"}
_BIT_WORDS = ("bitwise", "shift", "__and")
_MOST_SUMMANDS = 8
_LARGEST_EPSILON = 1e-3


class Axis(NamedTuple):
    """An axis of an input or a parameter, or of any view of it."""

    tensor: str
    stride: int
    size: int

    def of(self, data: Mapping[str, Tensor]) -> Tensor:
        """A view in which it is the middle axis."""
        return data[self.tensor].view(-1, self.size, self.stride)


Axes = tuple[Axis, ...]  # that were added together


@dataclass
class Use:
    """What is done with one tensor."""

    is_read: bool = False
    is_partly_read: bool = False  # it is indexed or sliced
    is_multiplied: bool = False  # as it is, in a matrix product
    enters_product: bool = False  # of matrices, a convolution or attention, however scaled
    is_elementwise: bool = False  # an output is an elementwise function of it
    is_unpacked: bool = False  # by shifts or masks of its bits
    is_ranked: bool = False  # element by element, so equal values stay equal until then
    is_mixed: bool = False  # a sum of its elements is ranked or compared, or it is rounded
    is_number: bool = False  # whole numbers that index, are compared or enter arithmetic
    is_boundary: bool = False  # whole numbers that cut a sequence into parts
    is_label: bool = False  # it reaches the labels of a loss that ignores -100
    highest: int | None = None  # the largest whole number that fits what it indexes or masks
    reach: int | None = None  # the same, where it indexes only after a constant is added
    tested: set[int] = field(default_factory=set)  # both sides of each test of its values
    sentinels: set[int] = field(default_factory=set)  # those that it is tested to equal
    thresholds: set[float] = field(default_factory=set)  # that its floats are compared with
    line: Axis | None = None  # along which it is normalised or ranked
    picked: int = 1  # how many of such a line are taken

    def limit(self, highest: int) -> None:
        self.is_number = True
        self.highest = highest if self.highest is None else min(self.highest, highest)

    def limit_shifted(self, highest: int, sign: int, offset: int) -> None:
        reach = highest - offset if sign > 0 else offset
        self.reach = reach if self.reach is None else min(self.reach, reach)


@dataclass(frozen=True)
class _Origin:
    """Where the values in a storage come from."""

    source: str = ""  # the tensor that it is
    raw: str = ""  # the tensor whose values it holds
    unsigned: str = ""  # the tensor whose values it holds, but for their signs
    shifted: tuple[str, int, int] | None = None  # or those of this one, times a sign, plus a number
    pointwise: frozenset[str] = frozenset()  # the inputs of which it is an elementwise function
    inputs: frozenset[str] = frozenset()
    axes: Mapping[tuple[int, int], Axes] = field(default_factory=dict)  # by stride and size
    is_softmax: bool = False  # or given probabilities, or an elementwise function of either
    noise: frozenset[str] = frozenset()  # it is probabilities over a function of these inputs


class Uses(TorchDispatchMode):
    """`uses[name]` is that tensor's Use. `default_ignored` says whether labels can be -100."""

    def __init__(self, default_ignored: bool, probabilities: Collection[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._default_ignored, self._probabilities = default_ignored, probabilities
        self._uses: dict[str, Use] = defaultdict(Use)
        self._origins: dict[int, _Origin] = defaultdict(_Origin)
        self._sizes: dict[str, int] = {}
        self.summed: list[tuple[Axes, Axes]] = []  # each product's operands; () if not known
        self.quantises = False  # it rounds floats to whole numbers or to FP8
        self.has_plain_product = False  # of two tensors as they are given
        self.indexes = False  # with a tensor
        self.epsilon_shapes: set[tuple[int, ...]] = set()  # of what an epsilon keeps from 0
        self.noise: set[str] = set()  # the inputs behind q, in a sampler's argmax of p / q
        self.hazards: set[str] = set()
        self.terms = Terms()

    def __getitem__(self, name: str) -> Use:
        return self._uses[name]

    def observe(
        self, call: Callable[[], Any], inputs: Mapping[str, Tensor], state: Mapping[str, Tensor]
    ) -> Any:
        """Returns what the call does."""
        self.terms.begin({**state, **inputs})
        for name, tensor in {**state, **inputs}.items():
            own = frozenset([name] if name in inputs else [])
            self._origins[storage_of(tensor)] = _Origin(
                name, name, name, None, own, own, is_softmax=name in self._probabilities
            )
            self._sizes[name] = tensor.numel() if tensor.is_contiguous() else 0
        with self:
            returned = call()
        for tensor in tensors_in(returned):
            self._note_read("", tensor)
            for name in self._origin(tensor).pointwise:
                self[name].is_elementwise = True
        self._origins.clear()
        return returned

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with own_work():
            self.hazards.update(hazards(func, args, kwargs))
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            with own_work():
                self._note(func, args, ops.named_arguments(func, args, kwargs), result)
        return result

    def _note(self, func: Any, args: Any, given: dict[str, Any], result: Any) -> None:
        name, operands, results = ops.name_of(func), tensors_in(given), tensors_in(result)
        self.terms.note(func, name, given, results)
        for place, operand in enumerate(operands):
            self._note_read(name if place == 0 else "", operand)
        if not operands or any(t.layout != torch.strided for t in (*operands, *results)):
            self._origins.update((storage_of(tensor), _Origin()) for tensor in results)
            return
        self._note_whole_numbers(name, args, given, operands, results)
        self._note_jump(name, args, operands, results)
        self._note_line(name, given)
        self._note_epsilon(name, args, given)
        axes = self._note_product(name, args, results)
        is_pointwise = torch.Tag.pointwise in func.tags or name in {*_KEEPING, *ops.SOFTMAXES}
        origins = [self._origin(operand) for operand in operands]
        if name in _SCALING and results:
            axes = self._scaled_axes(name, operands, results[0])
        if name in ("argmax", "max", "topk"):
            self.noise |= origins[0].noise
        is_softmax = name == "_softmax" or (is_pointwise and origins[0].is_softmax)
        is_quotient = name == "div" and [t.shape for t in operands[1:]] == [operands[0].shape]
        is_race = is_quotient and is_softmax and not origins[1].is_softmax
        for place, tensor in enumerate(results):
            before = self._origin(tensor) if func._schema.is_mutable else _Origin()
            self._origins[storage_of(tensor)] = _Origin(
                source=before.source,
                raw=origins[0].raw if name in _KEEPING else "",
                unsigned=origins[0].unsigned if name in (*_KEEPING, "abs", "neg") else "",
                shifted=_shifted(name, given, origins[0]),
                pointwise=_union(o.pointwise for o in origins if is_pointwise or name == "cat"),
                inputs=_union(origin.inputs for origin in origins),
                axes=axes if place == 0 else {},
                is_softmax=is_softmax,
                noise=origins[1].pointwise - origins[0].inputs if is_race else frozenset(),
            )

    def _origin(self, tensor: Tensor) -> _Origin:
        return self._origins[storage_of(tensor)]

    def _note_read(self, name: str, operand: Tensor) -> None:
        origin = self._origin(operand)
        if use := origin.raw or origin.source:
            is_indexed = name in ops.GATHERING or name in ops.SCATTERING or name == "_grouped_mm"
            is_sliced = operand.nbytes < operand.untyped_storage().nbytes()
            self[use].is_read = True
            self[use].is_partly_read |= is_indexed or is_sliced

    def _note_whole_numbers(
        self, name: str, args: Any, given: dict[str, Any], operands: list[Tensor], results: Any
    ) -> None:
        for index, length in ops.indices_in(name, args):
            self._note_index(self._origin(index), length)
        if name.startswith("nll_loss"):
            self._note_loss(self._origin(given["target"]), given["self"], given["ignore_index"])
        if name == "embedding_dense_backward" and given["padding_idx"] >= 0:
            self[self._origin(given["indices"]).raw].sentinels.add(given["padding_idx"])
        for operand in operands:
            raw = self._origin(operand).raw
            if not raw or operand.is_floating_point():
                continue
            is_difference = name == "sub" and all(t.shape == operand.shape for t in operands[:2])
            is_offsets = operand is given.get("offs", given.get("offsets"))
            if name in _BOUNDARIES or is_offsets or (is_difference and len(operands) == 2):
                self[raw].is_boundary = True
            elif name not in COPIES or results[0].is_floating_point():
                self[raw].is_number = True
            self[raw].is_unpacked |= operand is args[0] and any(w in name for w in _BIT_WORDS)
            if name in ops.COMPARING:
                self._note_test(self[raw], name, args, operand is args[0])
            elif name.startswith("clamp"):
                for key, step in (("min", -1), ("max", 1)):
                    if isinstance(edge := given.get(key), int):
                        self[raw].tested |= {edge, edge + step}

    def _note_loss(self, labels: _Origin, scores: Tensor, ignored: int) -> None:
        self[labels.raw].limit(scores.shape[min(1, scores.dim() - 1)] - 1)
        if ignored != IGNORED_LABEL or self._default_ignored:
            self[labels.raw].sentinels.add(ignored)
        if ignored == IGNORED_LABEL:
            for source in [labels.raw] if labels.raw else labels.inputs:
                self[source].is_label = True

    def _note_index(self, origin: _Origin, length: int) -> None:
        self.indexes = True
        self[origin.raw].limit(length - 1)
        if origin.shifted:
            self[origin.shifted[0]].limit_shifted(length - 1, *origin.shifted[1:])

    def _note_test(self, use: Use, name: str, args: Any, is_left: bool) -> None:
        other = args[1 if is_left else 0]
        is_strict = name in (("gt", "le") if is_left else ("lt", "ge"))  # it asks: is it above?
        if isinstance(other, Tensor):
            if self._origin(other).inputs or other.is_floating_point() or not other.numel():
                return
            if other.numel() > 1:  # as in `arange(n) < lengths`
                use.limit(int(other.max()) + is_strict)
                return
            other = other.item()
        if isinstance(other, int) and name in ("eq", "ne"):
            use.sentinels.add(int(other))
        elif isinstance(other, int):
            use.tested |= {other, other + (1 if is_strict else -1)}

    def _note_jump(
        self, name: str, args: Any, operands: list[Tensor], results: list[Tensor]
    ) -> None:
        floats = [operand for operand in operands if operand.is_floating_point()]
        rounds = bool(floats and results) and ops.rounds(name, floats[-1].dtype, results[0].dtype)
        self.quantises |= rounds
        for operand in floats if rounds or name in _DECIDING else ():
            origin = self._origin(operand)
            for source in origin.inputs:
                if source in origin.pointwise and not rounds:
                    self[source].is_ranked = True
                else:
                    self[source].is_mixed = True
            edge = args[1] if len(args) > 1 and name not in _RANKING and not rounds else None
            # torch rounds a threshold to the tensor's type, and float64 would not.
            if isinstance(edge, int | float) and torch.tensor(edge).bfloat16().item() == edge:
                self[origin.unsigned].thresholds |= {edge} if origin.raw else {edge, -edge}

    def _note_epsilon(self, name: str, args: Any, given: dict[str, Any]) -> None:
        if name.removeprefix("_foreach_") in ("add", "clamp", "clamp_min"):
            number = given.get("other", given.get("scalar", given.get("min")))
            if isinstance(number, float) and 0 < number <= _LARGEST_EPSILON:
                self.epsilon_shapes.update(tuple(t.shape) for t in tensors_in(args[0]))

    def _note_line(self, name: str, given: dict[str, Any]) -> None:
        axis = given.get("dim") if name in {*ops.SOFTMAXES, *ops.SELECTING, *ops.SORTING} else None
        axis = axis[0] if isinstance(axis, list) and len(axis) == 1 else axis
        if isinstance(axis, int) and given["self"].dim():
            for line in self._axes(given["self"], axis):
                self[line.tensor].line = line
            for source in self._origin(given["self"]).pointwise:
                self[source].picked = max(self[source].picked, given.get("k", 1))

    def _note_product(
        self, name: str, args: Any, results: list[Tensor]
    ) -> dict[tuple[int, int], Axes]:
        """Returns the axes of its result that are known."""
        if name in ops.PRODUCTS:
            left, right = args[ops.PRODUCTS[name] :][:2]
            self.has_plain_product |= bool(self._origin(left).raw and self._origin(right).raw)
            for operand in (left, right):
                self[self._origin(operand).raw].is_multiplied = True
            self.summed.append((self._axes(left, -1), self._axes(right, -min(2, right.dim()))))
            bias = args[0] if ops.PRODUCTS[name] else None
            out, axis, made = results[0], -1, self._axes(right, -1) if right.dim() > 1 else ()
        elif name == "convolution":
            image, weight, bias, *_, is_transposed, _, groups = args
            is_dense = groups == 1
            summed = self._axes(weight, 0 if is_transposed else 1) if is_dense else ()
            self.summed.append((self._axes(image, 1), summed))
            out, axis = results[0], 1
            made = self._axes(weight, 1 if is_transposed else 0) if is_dense else ()
        elif name.startswith("_scaled_dot_product") and "backward" not in name:
            self.summed.append((self._axes(args[0], -1), self._axes(args[1], -1)))
            out, axis, made, bias = results[0], -1, self._axes(args[2], -1), None
        else:
            return {}
        for operand in tensors_in(args[ops.PRODUCTS.get(name, 0) :][:3]):
            for source in self._origin(operand).pointwise:
                self[source].enters_product = True
        if not made:
            return {}
        added = self._axes(bias, -1) if bias is not None and bias.dim() else ()
        return {(out.stride(axis), out.shape[axis]): (*made, *added)}

    def _scaled_axes(
        self, name: str, operands: list[Tensor], result: Tensor
    ) -> dict[tuple[int, int], Axes]:
        if name == "_unsafe_view":  # the same storage, so nothing has moved
            return dict(self._origin(operands[0]).axes)
        found = {}
        for axis in range(-result.dim(), 0):
            size = result.shape[axis]
            each = [
                axes
                for operand in (operands if name in (*_SUMS, "mul") else operands[:1])
                if operand.dim() >= -axis and operand.shape[axis] == size
                if (axes := self._axes(operand, axis))
            ]
            joined = sum(each if name in _SUMS else each[:1], ())
            if 0 < len(joined) <= _MOST_SUMMANDS:
                found[result.stride(axis), size] = joined
        return found

    def _axes(self, tensor: Tensor, axis: int) -> Axes:
        origin, stride, size = self._origin(tensor), tensor.stride(axis), tensor.shape[axis]
        if size < 2 or not stride or tensor.storage_offset() // stride % size:
            return ()
        if not origin.source:
            return origin.axes.get((stride, size), ())
        count = self._sizes[origin.source]
        return (Axis(origin.source, stride, size),) if count and not count % (stride * size) else ()


def _shifted(name: str, given: dict[str, Any], origin: _Origin) -> tuple[str, int, int] | None:
    if name in COPIES:
        return origin.shifted
    number = given.get("other")
    if not origin.raw or type(number) is not int or given.get("alpha", 1) != 1:
        return None
    forms = {"add": (1, number), "sub": (1, -number), "rsub": (-1, number)}
    return (origin.raw, *forms[name]) if name in forms else None


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*sets)
