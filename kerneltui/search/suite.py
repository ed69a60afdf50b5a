"""A folder of problems, each searched in its own session, and KernelBench's scores for it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

from kerneltui.problem.source import bundled_names
from kerneltui.records.comparison import compared
from kerneltui.records.errors import UserError
from kerneltui.records.search import State, Usage
from kerneltui.records.settings import Settings
from kerneltui.search.budget import Ledger
from kerneltui.store.folder import is_session
from kerneltui.store.session import Session

BASELINES = ("eager", "compile")
THRESHOLDS = (0, 1, 2)


@dataclass(frozen=True)
class Outcome:
    problem: str
    state: State
    reason: str = ""
    device: str = ""
    best: int | None = None
    time_us: float | None = None
    speedups: dict[str, float] = field(default_factory=dict)  # by baseline
    usage: Usage = field(default_factory=Usage)
    older_judge: bool = False  # its verdicts are from one


def is_suite(name: str) -> bool:
    path = Path(name)
    return path.is_dir() and name not in bundled_names() and not (path / "problem.py").is_file()


def find_problems(folder: Path) -> dict[str, Path]:
    """The files at any depth that define `get_inputs`, by session name, in natural order."""
    files = [path.relative_to(folder) for path in folder.rglob("*.py") if path.is_file()]
    problems = {
        "-".join(path.with_suffix("").parts).removesuffix("-problem"): folder / path
        for path in sorted(files, key=lambda path: re.sub(r"\d+", _padded, str(path)))
        if not any(part.startswith(".") for part in path.parts)
        and b"def get_inputs" in (folder / path).read_bytes()
    }
    if not problems:
        raise UserError(f"{folder} holds no problem: no .py file in it defines get_inputs().")
    return problems


def caps_left(settings: Settings, others: Sequence[Path]) -> dict[str, float]:
    """The budget is the whole suite's: a problem gets what the other sessions have left of it."""
    tokens, usd = 0, 0.0
    for folder in filter(is_session, others):
        with Session(folder) as session:
            spent = Ledger(session)
        tokens, usd = tokens + spent.tokens, usd + float(spent.usd)
    caps = {
        "budget_tokens": (settings.budget_tokens, tokens),
        "budget_usd": (settings.budget_usd, usd),
    }
    return {name: max(cap - used, 0) for name, (cap, used) in caps.items() if cap is not None}


def outcome_of(name: str, folder: Path) -> Outcome:
    with Session(folder) as session:
        setup, best = session.setup, session.best
        measurement = session.measurement(best.id) if best else None
        time_us = measurement.time_us if measurement else None
        baselines = compared(measurement, setup).baselines_us if measurement else {}
        return Outcome(
            name,
            session.status.state,
            session.status.reason,
            device=setup.card.label if setup else "",
            best=best.id if best else None,
            time_us=time_us,
            speedups={b: baselines[b] / time_us for b in BASELINES if time_us and b in baselines},
            usage=session.usage,
            older_judge=bool(setup and setup.is_outdated),
        )


def scores(outcomes: Sequence[Outcome], baseline: str) -> dict[str, float | None] | None:
    """fast_p is the share of all problems with a right kernel more than p times as fast.

    The geometric mean is over those with a right kernel. None if the baseline was never timed.
    Beside today's verdicts, an older judge's count as unsolved.
    """
    if any(outcome.device and not outcome.older_judge for outcome in outcomes):
        outcomes = [Outcome(o.problem, o.state) if o.older_judge else o for o in outcomes]
    solved = [outcome for outcome in outcomes if outcome.best is not None]
    speedups = [outcome.speedups[baseline] for outcome in solved if baseline in outcome.speedups]
    if not speedups and (solved or baseline != "eager"):
        return None
    counts = {p: sum(speedup > p for speedup in speedups) if p else len(solved) for p in THRESHOLDS}
    return {
        **{f"fast_{p}": count / len(outcomes) for p, count in counts.items()},
        "geometric_mean": geometric_mean(speedups) if speedups else None,
    }


def _padded(number: re.Match[str]) -> str:
    return number[0].zfill(12)
