"""A problem's shapes, names and work, found without allocating its tensors."""

from functools import partial

import torch
from torch import Tensor, nn

from kerneltui.problem.extents import with_extents
from kerneltui.problem.instance import CPU, Instance, Problem, named_outputs
from kerneltui.problem.load import blamed_on
from kerneltui.problem.tracing import Trace, WholeLayers, storage_of
from kerneltui.records.errors import UserError
from kerneltui.records.problem import DTYPE_BYTES, ProblemInfo, ProblemSource, TensorInfo

_META = torch.device("meta")
_NEEDS_VALUES = ("meta", "data-dependent", "data dependent", "data-independent", "fake")


def describe(source: ProblemSource) -> ProblemInfo:
    if source.dynamic:
        return with_extents(source.dynamic, lambda size: describe(source.at(size)))
    try:
        return _trace(Problem(source, _META))
    except UserError as error:
        if not any(sign in str(error.__cause__).lower() for sign in _NEEDS_VALUES):
            raise
    # `.item()` or a boolean index cannot run on shapes alone.
    return _trace(Problem(source, CPU))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@torch.no_grad()
def _trace(problem: Problem) -> ProblemInfo:
    model = problem.build()
    arguments = problem.draw(model, seed=0)
    instance = Instance(model, arguments, problem.device)
    inputs = {
        name: tensor.to(problem.device, copy=True, memory_format=torch.contiguous_format)
        for name, tensor in arguments.tensors.items()
    }
    trace = Trace()
    _follow_modules(model, trace)
    call = instance.bind(inputs)
    with blamed_on(problem.source), WholeLayers(trace), trace:
        outputs = named_outputs(call())
    if not outputs and not any(storage_of(t) in trace.written for t in inputs.values()):
        raise UserError(f"In {problem.source.main}, forward returns no tensor. Return its result.")

    state = instance.state
    read = trace.read | {storage_of(tensor) for tensor in outputs.values()}
    used = [t for t in (*inputs.values(), *state.tensors.values()) if storage_of(t) in read]
    updated = {name: t for name, t in inputs.items() if storage_of(t) in trace.written}
    changed = [name for name, t in state.tensors.items() if storage_of(t) in trace.written]
    return ProblemInfo(
        inputs=tuple(map(_info, inputs, inputs.values())),
        outputs=tuple(map(_info, outputs, outputs.values())),
        parameters=tuple(map(_info, state.tensors, state.tensors.values())),
        scalars={**arguments.scalars, **state.scalars},
        aliases=state.aliases,
        updated_inputs=tuple(updated),
        updated_buffers=tuple(dict.fromkeys([*changed, *state.rebound()])),
        bytes=sum(tensor.nbytes for tensor in (*used, *updated.values(), *outputs.values())),
        flops=trace.flops,
        ops=tuple(trace.ops),
        longest_reduction=trace.longest_reduction,
        float_dtypes=tuple(sorted(map(dtype_name, trace.float_dtypes))),
        random_modules=tuple(dict.fromkeys(trace.random)),
    )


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
