"""A problem's shapes, names and work, found without allocating its tensors."""

from functools import partial

import torch
from torch import Tensor, nn

from kerneltui.problem.extents import with_extents
from kerneltui.problem.instance import CPU, Instance, Problem, named_outputs
from kerneltui.problem.listing import Listing
from kerneltui.problem.load import blamed_on
from kerneltui.problem.placement import seed_everything
from kerneltui.problem.tracing import CallLog, Trace, WholeLayers, storage_of
from kerneltui.problem.wiring import Wiring
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.problem import (
    DTYPE_BYTES,
    RUNNING_STATISTICS,
    ProblemInfo,
    ProblemSource,
    TensorInfo,
)

_META = torch.device("meta")
_NEEDS_VALUES = ("meta", "data-dependent", "data dependent", "data-independent", "fake")
_GROUPED_MM_ON_META = "Expected inputs of BF16 type"  # with values, it takes other types too


def describe(source: ProblemSource, device: torch.device = CPU) -> ProblemInfo:
    """`device` is used only if the problem needs values."""
    if source.dynamic:
        return with_extents(source, describe)
    try:
        return _describe_on(source, _META)
    except UserError as error:
        cause = error.__cause__
        lacks_values = any(sign in str(cause).lower() for sign in _NEEDS_VALUES)
        lacks_values |= _GROUPED_MM_ON_META in str(cause)
        if not (lacks_values or isinstance(cause, NotImplementedError)):
            raise
    # `.item()` or a boolean index cannot run on shapes alone.
    return _describe_on(source, device)


def trace_digest(source: ProblemSource) -> str:
    """Differs between two problems that are built or run by other operators or arguments."""
    seed_everything(0)
    with CallLog() as log:
        points = source.dynamic.corners if source.dynamic else [None]
        described = [repr(describe(source.at(point))) for point in points]
    return digest(*described, *log.lines)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _describe_on(source: ProblemSource, device: torch.device) -> ProblemInfo:
    try:
        return _trace(Problem(source, device), needs_grad=False)
    except UserError as error:
        if "require grad" not in str(error.__cause__):
            raise
    return _trace(Problem(source, device), needs_grad=True)


@torch.no_grad()
def _trace(problem: Problem, needs_grad: bool) -> ProblemInfo:
    model = problem.build()
    arguments = problem.draw(model, seed=0)
    instance = Instance(model, arguments, problem.device, needs_grad=needs_grad)
    inputs = {
        name: tensor.to(problem.device, copy=True, memory_format=torch.contiguous_format)
        for name, tensor in arguments.tensors.items()
    }
    state = instance.state
    given = inputs | state.tensors
    wiring, listing = Wiring(given), Listing(given)
    trace = Trace(wiring, listing)
    _follow_modules(model, trace)
    call = instance.bind(inputs)
    with blamed_on(problem.source), WholeLayers(trace), trace:
        outputs = named_outputs(call())

    trace.note_reads(outputs)  # one may be a view of an input
    written = {name: trace.written[storage_of(t)] for name, t in given.items()}
    written = {
        name: count for name, count in written.items() if storage_of(given[name]) in trace.written
    }
    written |= {name: given[name].nbytes for name in state.rebound() if name in given}
    changed = [name for name in written if name not in inputs]
    checked = [name for name in changed if _can_be_checked(name, given[name], state.current(name))]
    updated = [name for name in written if name in inputs]
    if not outputs and not updated and not checked:
        raise UserError(f"In {problem.source.main}, forward returns no tensor. Return its result.")
    moved = [(name, trace.read[storage_of(tensor)]) for name, tensor in given.items()]
    moved += [(name, written[name]) for name in (*updated, *checked)]
    left = {name: inputs[name] for name in updated} | {n: state.current(n) for n in checked}
    return ProblemInfo(
        inputs=tuple(map(_info, inputs, inputs.values())),
        outputs=tuple(map(_info, outputs, outputs.values())),
        parameters=tuple(map(_info, state.tensors, state.tensors.values())),
        scalars={**arguments.scalars, **state.scalars},
        aliases=state.aliases,
        updated_inputs=tuple(updated),
        updated_buffers=tuple(dict.fromkeys([*changed, *state.rebound()])),
        checked_buffers=tuple(checked),
        needs_grad=needs_grad,
        bytes=sum(min(count, given[name].nbytes) for name, count in moved)
        + sum(tensor.nbytes for tensor in outputs.values()),
        flops=trace.flops,
        ops=tuple(trace.ops),
        graph=wiring.graph(outputs.values(), left),
        listing=listing.lines(outputs),
        longest_reduction=trace.longest_reduction,
        float_dtypes=tuple(sorted(map(dtype_name, trace.float_dtypes))),
        random_modules=tuple(dict.fromkeys(trace.random)),
    )


def _can_be_checked(name: str, built: Tensor, now: object) -> bool:
    """A kernel can only write in place, so it cannot follow a cache that grows."""
    is_alike = isinstance(now, Tensor) and (now.shape, now.dtype) == (built.shape, built.dtype)
    return is_alike and not name.endswith(RUNNING_STATISTICS)


def _info(name: str, tensor: Tensor) -> TensorInfo:
    dtype = dtype_name(tensor.dtype)
    if dtype not in DTYPE_BYTES or tensor.layout != torch.strided:
        what = dtype if dtype not in DTYPE_BYTES else "sparse"
        raise UserError(f"{name} is a {what} tensor. Kernels take dense tensors of real numbers.")
    return TensorInfo(name=name, shape=tuple(tensor.shape), dtype=dtype)


def _follow_modules(model: nn.Module, trace: Trace) -> None:
    """Keeps `trace.module` at the innermost module that runs, to name what is random."""
    stack = [""]

    def enter(label: str, *_: object) -> None:
        stack.append(label)
        trace.module = label

    def leave(*_: object) -> None:
        stack.pop()
        trace.module = stack[-1]

    for name, module in model.named_modules():
        if name and not isinstance(module, torch.jit.ScriptModule):
            module.register_forward_pre_hook(partial(enter, f"{type(module).__name__} ({name})"))
            module.register_forward_hook(leave)
