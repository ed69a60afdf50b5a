"""A name for what a candidate runs: its binary and its evaluated plan.

Sessions store fingerprints, and an export compares one with its own build. So the hashed text is
a stored format: its words are spelled out here, and must not follow a rename.
"""

from kerneltui.compile.launches import Argument, Launch
from kerneltui.compile.nvrtc import Kernel
from kerneltui.plan.parse import Plan
from kerneltui.plan.resolve import Resolved
from kerneltui.plan.symbols import TensorMap, View
from kerneltui.records.base import digest


class _Text(str):
    """Text that stands in a tuple or a list without quotes."""

    def __repr__(self) -> str:
        return str(self)


def fingerprint(cubin: bytes, resolved: Resolved, launches: list[Launch]) -> str:
    plan = resolved.plan
    # What depends on the size or the card's capacity has its text to stand in for it.
    written = _written(plan.written)
    open_ended = (written, plan.macros) if plan.info.dynamic or "MAX_" in written else None
    scratch = tuple(
        _record("TensorInfo", t, "name shape dtype", extents={}) for t in resolved.scratch
    )
    return digest(cubin, repr(([*map(_launch, launches)], scratch, plan.zero, open_ended)))


def _record(title: str, owner: object = None, attributes: str = "", **more: object) -> _Text:
    fields = {name: getattr(owner, name) for name in attributes.split()} | more
    return _Text(f"{title}({', '.join(f'{name}={value!r}' for name, value in fields.items())})")


def _written(plan: Plan) -> str:
    keys = "kernel grid block shared cooperative args when once for_ overlap"
    launches = [_record("LaunchPlan", launch, keys) for launch in plan.launch]
    scratch = {name: _record("ScratchPlan", s, "dtype shape") for name, s in plan.scratch.items()}
    keys = "tensor box swizzle shape strides offset dtype"
    maps = {name: _record("TensorMapPlan", view, keys) for name, view in plan.tensor_map.items()}
    return repr((launches, scratch, maps))


def _launch(launch: Launch) -> _Text:
    lowered, loop = launch.step.launch, None
    if variable := lowered.written.variable:
        loop = _record("Loop", first=lowered.first, variable=variable, count=launch.step.turns)
    keys = "index kernel block shared cooperative once overlap"
    step = _record("Step", launch.step, keys, loop=loop)
    calls = tuple(
        _record("Call", call, "grid", arguments=(*map(_argument, call.arguments),), turn=call.turn)
        for call in launch.calls
    )
    return _record("Launch", step=step, kernel=_kernel(launch.kernel), calls=calls)


def _kernel(kernel: Kernel) -> _Text:
    keys = "registers spill_bytes stack_bytes shared_bytes"
    return _record(
        "Kernel",
        symbol=kernel.symbol,
        parameters=tuple(_record("Parameter", each, "type size") for each in kernel.parameters),
        resources=_record("Resources", kernel.resources, keys),
        most_threads=kernel.most_threads,
        cluster=kernel.cluster,
        can_wait=kernel.can_wait,
    )


def _argument(argument: Argument) -> object:
    if isinstance(argument, View):
        return _record("Slice", argument, "tensor dtype shape offset")
    if isinstance(argument, TensorMap):
        return _record("TensorMap", argument, "tensor dtype shape strides offset box swizzle")
    return tuple(map(_argument, argument)) if isinstance(argument, tuple) else argument
