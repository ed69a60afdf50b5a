"""Timing torch itself: eager, at a lower precision, and compiled."""

import math

import torch

from kerneltui.judge import bounds, graphs, timing
from kerneltui.judge.messages import Baselines
from kerneltui.judge.runnables import Torch
from kerneltui.judge.workload import Workload
from kerneltui.problem.load import is_out_of_memory
from kerneltui.records.measurement import Precision

# torch's own CUDA graphs would add a copy of every input to each call.
_TORCH_MODES = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}
_DRIFT, _DRIFT_US = 0.03, 0.5  # about twice what torch differs from itself


def time_eager(workload: Workload, default: Precision) -> Baselines:
    times = _eager_times(workload, default)
    replay_us = graphs.eager_replay_if_launch_bound(workload, times["eager"])
    return Baselines(times, {"eager": replay_us} if replay_us else {}, bool(replay_us))


def load_compiler() -> None:
    """The slow part of a first compile that needs no card."""
    import torch._inductor.compile_fx

    torch.compile(torch.neg, backend="aot_eager")(torch.zeros(1))


def time_compiled(workload: Workload, name: str) -> Baselines:
    """Compiled for this size alone, which is the strongest that torch can be."""
    torch.compiler.reset()
    model = workload.reference.native.model
    function = torch.compile(model, mode=_TORCH_MODES[name], dynamic=False)
    compiled = Torch(workload, function, name=name)
    workload.fill(timing.timing_kind(workload), 0)
    for _ in range(2):  # the first call compiles, and the second would show a recompile
        compiled.ready()()
    time_us = timing.race(workload, compiled, timing.CAREFUL)[0].median_us
    replays = graphs.race(compiled, timing.USUAL) if workload.figures.launch_bound else None
    is_disturbed = not is_as_fast_as_vetted(workload) and workload.device.is_shared()
    return Baselines({name: time_us}, {name: replays[0]} if replays else {}, False, is_disturbed)


def is_as_fast_as_vetted(workload: Workload) -> bool:
    """Whether eager torch takes the time that it did. Clocks, heat and other programs change it."""
    if workload.device.card.emulated:
        return True  # its times are only a rough guide
    figures = workload.figures
    # A launch-bound problem's ordinary time wanders with the host.
    then = (figures.graph_baselines_us if figures.launch_bound else figures.baselines_us)["eager"]
    for effort in (timing.PROBE, timing.USUAL):
        if figures.launch_bound:
            now = (graphs.race(Torch(workload), effort) or (0, 0))[1]
        else:
            now = timing.race(workload, Torch(workload), effort)[1].median_us
        if math.isclose(now, then, rel_tol=_DRIFT, abs_tol=_DRIFT_US):
            return True
    return False


def _eager_times(workload: Workload, default: Precision) -> dict[str, float]:
    """Also at the user's precision, if that is lower than torch's `default`."""
    allowed = workload.findings.setup.precision
    allowed = Precision.FP16 if allowed is Precision.PAPER else allowed
    is_lower = bounds.CLASSES.index(allowed) > bounds.CLASSES.index(default)
    if workload.device.card.emulated or not is_lower:
        return {"eager": timing.race(workload, Torch(workload), timing.USUAL)[1].median_us}
    try:
        lower, eager = timing.race(workload, Torch(workload, precision=allowed), timing.USUAL)
    except RuntimeError as error:  # some operators refuse autocast
        if is_out_of_memory(error):
            raise
        return _eager_times(workload, allowed)
    return {"eager": eager.median_us, f"eager-{allowed}": lower.median_us}
