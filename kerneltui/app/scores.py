"""How far each problem of a suite has come, and KernelBench's scores for them all."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from kerneltui.present.figures import format_factor, format_percent
from kerneltui.records.search import State, Usage
from kerneltui.store.session import Session

BASELINES = ("eager", "compile")
THRESHOLDS = (0, 1, 2)


@dataclass(frozen=True)
class ProblemOutcome:
    """How far one problem of a suite has come."""

    problem: str
    state: State
    reason: str = ""
    session: str = ""
    device: str = ""
    best: int | None = None
    time_us: float | None = None
    speedups: dict[str, float] = field(default_factory=dict)  # by baseline
    usage: Usage = field(default_factory=Usage)
    older_judge: bool = False  # its verdicts are from one


def outcome_of(name: str, session: Session) -> ProblemOutcome:
    setup, best = session.setup, session.best
    measurement = session.best_result
    time_us = measurement.time_us if measurement else None
    baselines = measurement.baselines_us if measurement else {}
    return ProblemOutcome(
        name,
        session.status.state,
        session.status.reason,
        session=str(session.folder),
        device=setup.card.label if setup else "",
        best=best.id if best else None,
        time_us=time_us,
        speedups={b: baselines[b] / time_us for b in BASELINES if time_us and b in baselines},
        usage=session.usage,
        older_judge=session.is_outdated,
    )


def scores(outcomes: Sequence[ProblemOutcome], baseline: str) -> dict[str, float | None] | None:
    """fast_p is the share of all problems with a right kernel more than p times as fast.

    The geometric mean is over those with a right kernel. None if the baseline was never timed.
    Beside today's verdicts, an older judge's count as unsolved.
    """
    if any(outcome.device and not outcome.older_judge for outcome in outcomes):
        outcomes = [ProblemOutcome(o.problem, o.state) if o.older_judge else o for o in outcomes]
    solved = [outcome for outcome in outcomes if outcome.best is not None]
    speedups = [outcome.speedups[baseline] for outcome in solved if baseline in outcome.speedups]
    if not speedups and (solved or baseline != "eager"):
        return None
    counts = {p: sum(speedup > p for speedup in speedups) if p else len(solved) for p in THRESHOLDS}
    return {
        **{f"fast_{p}": count / len(outcomes) for p, count in counts.items()},
        "geometric_mean": geometric_mean(speedups) if speedups else None,
    }


def score_lines(outcomes: Sequence[ProblemOutcome]) -> list[str]:
    lines = []
    for baseline in BASELINES:
        score = scores(outcomes, baseline) or {}
        figures = [
            f"{name} {(format_percent if name.startswith('fast_') else format_factor)(value)}"
            for name, value in score.items()
        ]
        lines.append(f"Against {baseline}: {', '.join(figures) or 'not timed'}")
    return lines
