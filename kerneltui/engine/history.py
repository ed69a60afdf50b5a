"""What has been tried and what it measured, in a bounded number of lines."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from kerneltui.present.figures import format_percent
from kerneltui.records.measurement import Measurement
from kerneltui.records.search import Candidate, Category, Idea
from kerneltui.records.text import one_line
from kerneltui.store.session import Session

RECENT_IDEAS = 24
ANCESTORS = 8


@dataclass(frozen=True)
class History:
    lines: list[str]
    omitted: int


def recent_history(session: Session, seed: Candidate | None) -> History:
    """The latest ideas, and those that led to the seed."""
    ideas = [idea for idea in session.ideas.values() if idea.parent]
    ancestors = [candidate.idea for candidate in session.lineage(seed.id)] if seed else []
    kept = {idea.id for idea in ideas[-RECENT_IDEAS:]} | set(ancestors[-ANCESTORS:])
    branches: dict[int | None, list[Candidate]] = defaultdict(list)
    for candidate in session.candidates.values():
        branches[candidate.idea].append(candidate)
    lines = [_line(session, idea, branches[idea.id]) for idea in ideas if idea.id in kept]
    return History(lines, omitted=len(ideas) - len(lines))


def least_explored(session: Session) -> list[Category]:
    tried = Counter(idea.category for idea in session.ideas.values())
    return sorted(get_args(Category), key=lambda category: tried[category])


def failure_line(measurement: Measurement) -> str:
    return f"{measurement.verdict}: {one_line(measurement.reason, 200)}"


def _line(session: Session, idea: Idea, branches: Sequence[Candidate]) -> str:
    start = session.measurement(idea.parent) if idea.parent else None
    speed = f" ({format_percent(start.speedup)})" if start and start.speedup else ""
    category = f" [{idea.category}]" if idea.category else ""
    return (
        f"Round {idea.round}, on #{idea.parent}{speed}: {one_line(idea.title, 100)}{category}. "
        f"{one_line(idea.hypothesis, 200)} → {_outcome(session, idea, branches)}"
    )


def _outcome(session: Session, idea: Idea, branches: Sequence[Candidate]) -> str:
    if idea.state == "dropped":
        return "rejected by the engineer"
    measured = [(c.id, m) for c in branches if (m := session.measurement(c.id))]
    if speeds := [(m.speedup, number) for number, m in measured if m.speedup]:
        speedup, number = max(speeds)
        return f"#{number}, {format_percent(speedup)}"
    failures = [m for _, m in measured if m.verdict.blames_kernel]
    return f"no right kernel ({failure_line(failures[-1])})" if failures else "not measured yet"
