"""The kernel as a torch operator."""

import functools
import hashlib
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
from .gpu import Unusable
from .guard_cache import GuardCache
from .program import Program
from .records import Plan, Range
from .tables import Tables

NAMESPACE = "kerneltui"

Launched = list[Tensor] | str  # the outputs, or why the tables rule the kernel out
Launcher = Callable[[Sequence[Tensor]], Launched]

_PLAIN_TENSORS = (Tensor, torch.nn.Parameter, FakeTensor)
_MOST_ARGUMENTS = 64  # that torch lets an operator have


class Kernel:
    """`op` takes the plan's inputs and then its parameters, and refuses any that differ.

    If there are too many, it takes a list of those that it reads, and one of any that it updates.
    """

    def __init__(self, plan: Plan, folder: Path, reference: ModuleType) -> None:
        self._plan = plan
        self._operands = (*plan.inputs, *plan.parameters)
        names = [operand.name for operand in plan.inputs]
        self._sizers = [names.index(size.tensor) for size in plan.dynamic]
        places = sorted({*self._sizers} or {0})
        self._takes_lists = len(self._operands) > _MOST_ARGUMENTS
        self._is_mutated = [operand.name in plan.mutated for operand in self._operands]
        self._tables, self._stand_in = Tables(plan, reference), StandIn(plan, reference)
        self.warned: set[str] = set()
        self._cubins = [(folder / f"{name}.cubin").read_bytes() for name in ("kernel", "sentry")]
        self._edited = [name for name, sha in plan.sha256.items() if _sha256(folder / name) != sha]
        # torch.compile must not trace the launcher, even where it gives up on the caller.
        run = self._guarded_run if plan.assumed else Program.run
        self._untraced_run = torch.compiler.disable(run)  # type: ignore[no-untyped-call]
        self.guard_cache = GuardCache[Launcher](places)  # of `launcher`
        self._dispatched = GuardCache[tuple[Program, Point]](places)  # of `op`
        self._programs: dict[torch.device, Program | str] = {}
        # The name holds a digest, so one that is taken is from another copy of this package.
        if not hasattr(getattr(torch.ops, NAMESPACE), plan.op_name):
            self._register()
        self.op = getattr(getattr(torch.ops, NAMESPACE), plan.op_name).default

    def launcher(self, tensors: Sequence[Tensor]) -> Launcher:
        """For tensors that have been checked. It leaves the dispatcher out where none is needed."""
        if torch.compiler.is_compiling() or _is_watched() or FakeTensor in map(type, tensors):
            return self._dispatch
        program = self._programs[tensors[0].device]
        assert isinstance(program, Program)
        launch = functools.partial(self._untraced_run, program, self.point(tensors))
        self.guard_cache.add(tensors, launch)
        return launch

    def mismatch(self, tensors: Sequence[Any]) -> str | None:
        """How these differ from the tensors that the kernel was verified on."""
        dynamic, device = self._plan.dynamic, getattr(tensors[0], "device", None)
        differ: Callable[[Any, Any], bool] = operator.ne
        may_hold: Callable[[Any], bool] = bool
        if dynamic and (torch.compiler.is_compiling() or type(tensors[0]) is FakeTensor):
            # An unbacked size cannot be known yet. The operator checks it when it runs.
            differ, may_hold = _are_known_to_differ, guard_or_true
        sizes: Sizes = {}
        for place, size in enumerate(dynamic):  # the next one may divide by it
            sizes[size.name] = found = _read(size, tensors[self._sizers[place]], sizes)
            if not (may_hold(found >= size.low) and may_hold(found <= size.high)):
                return f"{size.name} is outside {size.low}..{size.high}"
        for text, bound in self._plan.bounds.items():
            if not may_hold(bound(sizes)):
                return f"{text} does not hold"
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

    def obstacle(self, device: torch.device) -> str | None:
        """Why the kernel cannot run on this device. The first question loads it there."""
        program = self._programs.get(device) or self._load(device)
        return program if isinstance(program, str) else None

    def _guarded_run(
        self,
        program: Program,
        point: Point,
        tensors: Sequence[Tensor],
        may_share_memory: bool = False,
    ) -> Launched:
        run = functools.partial(program.run, point, tensors, may_share_memory)
        return self._tables.guarding(program, run, tensors) if self._plan.assumed else run()

    def _load(self, device: torch.device) -> Program | str:
        try:
            if self._edited:
                raise Unusable(f"{self._edited[0]} has changed since the export; export it again")
            self._programs[device] = Program(self._plan, self._cubins[0], self._cubins[1], device)
        except Unusable as cause:
            self._programs[device] = str(cause)
        return self._programs[device]

    def _register(self) -> None:
        # `torch.library.custom_op` would add a layer of Python, for autograd, to every call.
        name = self._plan.op_name
        self._library = torch.library.Library(NAMESPACE, "FRAGMENT")  # type: ignore[no-untyped-call]
        tags = [torch.Tag.pt2_compliant_tag]
        # So that torch.compile's own CUDA graphs leave the check of the weights and tables in.
        if self._plan.once or self._plan.assumed:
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
        if not (known := self._dispatched.find(tensors)):
            self._check(tensors)
            device = tensors[0].device
            program = self._programs.get(device) or self._load(device)
            if isinstance(program, str):
                raise ValueError(self._refusal(program))
            self._dispatched.add(tensors, known := (program, self.point(tensors)))
        program, point = known
        outputs = self._guarded_run(program, point, tensors, may_share_memory=True)
        if isinstance(outputs, str):
            warn_of_fallback(self._plan, outputs, self.warned)
            outputs = self._stand_in.run(tensors)
        return _returned(outputs)

    def _dispatch(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        returned = self.op(*(self._as_lists(tensors) if self._takes_lists else tensors))
        return [returned] if isinstance(returned, Tensor) else list(returned or ())

    def _fake(self, *arguments: Any) -> object:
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


def _sha256(path: Path) -> str:
    data = path.read_bytes()
    # git may change a text's line ends.
    plain = data if path.suffix == ".cubin" else data.replace(b"\r\n", b"\n")
    return hashlib.sha256(plain).hexdigest()
