"""A session with invented figures: a dynamic, launch-bound problem and a user's baseline."""

from statistics import geometric_mean

from kerneltui.records.measurement import LaunchReport, SizeResult, SizeSetup, Timing, Trial
from kerneltui.records.problem import PythonSource
from kerneltui.records.search import Baseline, BaselineJudgement, State, Status
from kerneltui.records.sizes import Dynamic
from tests.tui.sample import GPU, INFO, WRONG, Sample, timed

TOKENS = Dynamic(name="tokens", low=1, high=4096, timed=(1, 64, 4096))
EAGER_US = (40, 100, 2000)  # their geometric mean is 200
MINE = PythonSource(
    main="mine.py",
    files={"mine.py": "from fused import ModelNew\n", "fused.py": "class ModelNew:\n    pass\n"},
)
RANGED_INFO = INFO.model_copy(
    update={
        "dynamic": TOKENS,
        **{
            group: (getattr(INFO, group)[0].model_copy(update={"extents": {0: "tokens"}}),)
            for group in ("inputs", "outputs")
        },
    }
)
SETUP = GPU.model_copy(
    update={
        "card": GPU.card.model_copy(update={"copy_gbps": 4000}),
        "problem": RANGED_INFO,
        "baselines_us": {"eager": 200, "compile": 100},
        "floor_us": 10,
        "launch_bound": True,
        "sizes": tuple(
            SizeSetup(
                size=size,
                bytes=size * 2**19,
                flops=0,
                baselines_us={"eager": eager, "compile": eager / 2},
                floor_us=eager / 20,
                launch_bound=size == 1,
                graph_baselines_us={"eager": 12, "compile": 6} if size == 1 else {},
            )
            for size, eager in zip((1, 64, 4096), EAGER_US, strict=True)
        ),
    }
)
LAUNCHES = (
    LaunchReport(kernel="repack", once=True, time_us=77),
    LaunchReport(kernel="step", repeats=256, time_us=490),
)


def at_sizes(*times_us, graph_us, **fields):
    sizes = tuple(
        SizeResult(
            size=size,
            timing=Timing(median_us=time, low_us=time, high_us=time, samples=9),
            baselines_us={"eager": eager},
            gbps=size * 2**19 / time / 1e3,
            floor_share=eager / 20 / time,
            graph_us=graph_us if size == 1 else None,
            graph_baselines_us={"eager": 12} if size == 1 else {},
        )
        for size, time, eager in zip((1, 64, 4096), times_us, EAGER_US, strict=True)
    )
    errors = zip((1, 64, 4096), (1e-7, 3e-7, 2e-7), strict=True)
    trials = tuple(Trial(kind="given", error=e, bound=1e-5, size=size) for size, e in errors)
    measurement = timed(round(geometric_mean(times_us), 6), sizes=sizes, **fields)
    return measurement.model_copy(update={"baselines_us": {"eager": 200}, "trials": trials})


def ranged(folder, baseline=None):
    """#2 is the best at 50 µs, the baseline takes 80 µs, and #1 takes 160 µs."""
    sample = Sample(folder, SETUP, RANGED_INFO)
    measured = baseline or at_sizes(16, 40, 800, graph_us=8)
    sample.add(Baseline(id=1, source=MINE), BaselineJudgement(baseline=1, measurement=measured))
    sample.candidate(at_sizes(32, 80, 1600, graph_us=24), author="bank", name="norm/plain")
    sample.next_round(1)
    idea = sample.idea("A warp a row when there are few", 1)
    sample.candidate(at_sizes(10, 25, 500, graph_us=4, launches=LAUNCHES, once_us=77), idea, 1)
    sample.candidate(WRONG, idea, 1)
    return sample.add(Status(state=State.DONE, reason="All rounds have run.")).flush().folder
