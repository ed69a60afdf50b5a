"""A package's kernels as one torch operator."""

import operator
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true

from .fallback import StandIn, warn_of_fallback
from .formulas import At, Point, Sizes, value
from .guard_cache import GuardCache
from .inductor import shorten_operator_messages
from .records import Plan, Range
from .variant import Launcher, Variant

NAMESPACE = "kerneltui"

_PLAIN_TENSORS = (Tensor, torch.nn.Parameter, FakeTensor)
_MOST_ARGUMENTS = 64  # that torch lets an operator have


class Kernel:
    """`op` takes the plan's inputs and then its parameters, and refuses any that differ.

    If there are too many, it takes a list of those that it reads, and one of any that it updates.
    """

    def __init__(self, plans: Sequence[Plan], folder: Path, reference: ModuleType) -> None:
        self.variants = [Variant(plan, folder, reference) for plan in plans]
        self._plan = plan = plans[0]  # all have the same operands, and read their sizes alike
        self._operands = (*plan.inputs, *plan.parameters)
        names = [operand.name for operand in plan.inputs]
        self._sizers = [names.index(size.tensor) for size in plan.dynamic]
        self._takes_lists = len(self._operands) > _MOST_ARGUMENTS
        self._is_mutated = [operand.name in plan.mutated for operand in self._operands]
        self.needs_only_addresses = not any(
            p.once or p.has_assumptions or p.mutated or p.updated_buffers for p in plans
        )
        self._stand_in = StandIn(plan, reference)
        self.warned: set[str] = set()
        places = sorted(set(self._sizers))
        self.guard_cache = GuardCache[Launcher](places)  # of `launcher`
        self._dispatched = GuardCache[Launcher](places)  # of `op`
        # The name holds a digest, so one that is taken is from another copy of this package.
        if not hasattr(getattr(torch.ops, NAMESPACE), plan.op_name):
            self._register()
        self.op = getattr(getattr(torch.ops, NAMESPACE), plan.op_name).default

    def launcher(self, tensors: Sequence[Tensor]) -> Launcher:
        """For tensors that have been checked. It leaves the dispatcher out where none is needed."""
        if torch.compiler.is_compiling() or _is_watched() or FakeTensor in map(type, tensors):
            return self.dispatch
        self.guard_cache.add(tensors, launch := self._chosen(tensors, may_share_memory=False))
        return launch

    def at_addresses(self, tensors: Sequence[Tensor]) -> Callable[[list[int]], list[Tensor] | None]:
        """A launcher for a caller whose own guards ensure that later tensors have these forms."""
        self._check(tensors)
        if not all(tensor.is_contiguous() for tensor in tensors):
            return lambda addresses: None
        point, device = self.point(tensors), tensors[0].device
        return self._variant(point, device).at_addresses(device, point)

    def mismatch(self, tensors: Sequence[Any]) -> str | None:
        """How these differ from the tensors that any of the kernels was verified on."""
        device, is_symbolic = getattr(tensors[0], "device", None), self._is_symbolic(tensors)
        # An unbacked size cannot be known yet. The operator checks it when it runs.
        differ: Callable[[Any, Any], bool] = _are_known_to_differ if is_symbolic else operator.ne
        may_hold: Callable[[Any], bool] = guard_or_true if is_symbolic else bool
        sizes: Sizes = {}
        for place, size in enumerate(self._plan.dynamic):
            sizes[size.name] = found = _read(size, tensors[self._sizers[place]], sizes)
            if not may_hold(found >= 1):  # the next one may divide by it
                return f"{size.name} is outside {size.low}..{size.high}"
        causes: list[str] = []
        for variant in self.variants:
            if not (cause := variant.excludes(sizes, may_hold)):
                break
            if cause not in causes:
                causes.append(cause)
        else:
            return ", and ".join(causes)
        at = At(sizes)
        for tensor, operand in zip(tensors, self._operands, strict=True):
            if type(tensor) not in _PLAIN_TENSORS or tensor.layout is not torch.strided:
                return f"{operand.name} is not a plain, dense tensor"
            shape = operand.shape(at) if callable(operand.shape) else operand.shape
            if tensor.dtype is not operand.dtype or differ(tensor.shape, shape):
                return f"{operand.name} is not {operand.dtype} of shape {operand.spelled or shape}"
            if tensor.device != device:
                return f"{operand.name} is not on the same device as {self._operands[0].name}"
        return None

    def point(self, tensors: Sequence[Tensor]) -> Point:
        """The sizes of tensors that have been checked. Under torch.compile they are symbolic."""
        sizes: Sizes = {}
        for size, place in zip(self._plan.dynamic, self._sizers, strict=True):
            sizes[size.name] = _read(size, tensors[place], sizes)
        return tuple(sizes.items())

    def obstacle(
        self, tensors: Sequence[Tensor], ask: Callable[[int, torch.device], str | None]
    ) -> str | None:
        """Why no kernel for their sizes runs on their device. `ask` answers for one of them."""
        may_hold: Callable[[Any], bool] = guard_or_true if self._is_symbolic(tensors) else bool
        sizes, cause = dict(self.point(tensors)), None
        for place, variant in enumerate(self.variants):
            if not variant.excludes(sizes, may_hold):
                if not (found := ask(place, tensors[0].device)):
                    return None
                cause = cause or found
        return cause

    def _is_symbolic(self, tensors: Sequence[Any]) -> bool:
        is_traced = torch.compiler.is_compiling() or type(tensors[0]) is FakeTensor
        return is_traced and len(self._plan.dynamic) > 0  # torch 2.11 cannot trace `bool` here

    def _chosen(self, tensors: Sequence[Tensor], may_share_memory: bool) -> Launcher:
        point, device = self.point(tensors), tensors[0].device
        return self._variant(point, device).launcher(device, point, may_share_memory)

    def _variant(self, point: Point, device: torch.device) -> Variant:
        """The kernel that was verified on the most alike card."""
        fitting = [variant for variant in self.variants if not variant.excludes(dict(point))]
        if not (usable := [variant for variant in fitting if not variant.obstacle(device)]):
            raise ValueError(self._refusal(str(fitting[0].obstacle(device))))
        if usable[1:]:
            usable.sort(key=lambda variant: variant.distance(device))
        return usable[0]

    def _register(self) -> None:
        # `torch.library.custom_op` would add a layer of Python, for autograd, to every call.
        name = self._plan.op_name
        self._library = torch.library.Library(NAMESPACE, "FRAGMENT")  # type: ignore[no-untyped-call]
        tags = [torch.Tag.pt2_compliant_tag]
        # So that torch.compile's own CUDA graphs leave the check of the weights and tables in.
        if any(variant.plan.once or variant.plan.has_assumptions for variant in self.variants):
            tags.append(torch.Tag.cudagraph_unsafe)
        self._library.define(name + self._schema(), tags=tags)  # type: ignore[no-untyped-call]
        run = torch.compiler.disable(self._run)  # type: ignore[no-untyped-call]
        self._library.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        torch.library.register_fake(f"{NAMESPACE}::{name}", self._fake, lib=self._library)

    def _schema(self) -> str:
        returned = ", ".join(["Tensor"] * len(self._plan.outputs))
        if self._takes_lists:
            updated = ", Tensor(a!)[] updated" if self._plan.mutated else ""
            return f"(Tensor[] read{updated}) -> ({returned})"
        names = [re.sub(r"\W+", "_", o.name, flags=re.ASCII).rstrip("_") for o in self._operands]
        if len(set(names)) < len(names) or not all(names):
            names = [f"{name}_{index}" for index, name in enumerate(names)]
        kinds = [
            f"Tensor(a{index}!)" if is_mutated else "Tensor"
            for index, is_mutated in enumerate(self._is_mutated)
        ]
        parameters = ", ".join(f"{kind} {name}" for kind, name in zip(kinds, names, strict=True))
        return f"({parameters}) -> ({returned})"

    def _as_lists(self, tensors: Sequence[Tensor]) -> list[list[Tensor]]:
        read = [t for place, t in enumerate(tensors) if not self._is_mutated[place]]
        updated = [t for place, t in enumerate(tensors) if self._is_mutated[place]]
        return [read, updated] if updated else [read]

    def _from_lists(self, *lists: Sequence[Tensor]) -> list[Tensor]:
        counts = [self._is_mutated.count(kind) for kind in (False, True)][: len(lists)]
        if [*map(len, lists)] != counts:
            raise ValueError(self._refusal(f"its lists must hold {counts} tensors"))
        rests = [*map(iter, lists)]
        return [next(rests[is_mutated]) for is_mutated in self._is_mutated]

    def _run(self, *arguments: Any) -> object:
        tensors = self._from_lists(*arguments) if self._takes_lists else arguments
        if not (launch := self._dispatched.find(tensors)):
            self._check(tensors)
            self._dispatched.add(tensors, launch := self._chosen(tensors, may_share_memory=True))
        outputs = launch(tensors)
        if isinstance(outputs, str):
            warn_of_fallback(self._plan, outputs, self.warned)
            outputs = self._stand_in.run(tensors)
        return _returned(outputs)

    def dispatch(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        returned = self.op(*(self._as_lists(tensors) if self._takes_lists else tensors))
        return [returned] if isinstance(returned, Tensor) else list(returned or ())

    def _fake(self, *arguments: Any) -> object:
        shorten_operator_messages()
        tensors = self._from_lists(*arguments) if self._takes_lists else arguments
        self._check(tensors)
        at, new = At(dict(self.point(tensors))), tensors[0].new_empty
        return _returned([new(value(o.shape, at), dtype=o.dtype) for o in self._plan.outputs])

    def _check(self, tensors: Sequence[Tensor]) -> None:
        if cause := self.mismatch(tensors) or needs_gradients(tensors):
            raise ValueError(self._refusal(cause))

    def _refusal(self, cause: str) -> str:
        return f"{self._plan.op_name} cannot run: {cause}. ModelNew would use the reference."


def needs_gradients(tensors: Sequence[Tensor]) -> str | None:
    is_recorded = torch.is_grad_enabled() and any([tensor.requires_grad for tensor in tensors])  # noqa: C419 - quicker than a generator
    if is_recorded or torch.autograd.forward_ad._current_level >= 0:
        return "gradients are needed, and the kernel has none; for inference, use torch.no_grad()"
    return None


def _read(size: Range, tensor: Any, known: Sizes) -> int:
    """Any size will do for what has no such axis, since it is refused for its shape."""
    shape = getattr(tensor, "shape", ())
    return size.size(shape[size.axis], known) if size.axis < len(shape) else size.low


def _are_known_to_differ(shape: Sequence[int], other: Sequence[int]) -> bool:
    if len(shape) != len(other):
        return True
    return any(guard_or_false(a != b) for a, b in zip(shape, other, strict=True))


def _is_watched() -> bool:
    """By a tracer, a mode or the profiler, each of which must see the operator."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or torch.autograd.profiler._is_profiler_enabled
    )


def _returned(outputs: list[Tensor]) -> object:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None
