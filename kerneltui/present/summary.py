"""A search's result in brief: how fast its kernel is, what made it so, and what limits it."""

from typing import NamedTuple

from kerneltui.present.figures import MEAN, format_percent, format_time, speedup_texts
from kerneltui.present.names import written_title
from kerneltui.records.comparison import EAGER, USER_BASELINE, speedup_over, strongest
from kerneltui.records.measurement import Measurement, Setup
from kerneltui.records.search import TUNER, Candidate
from kerneltui.store.session import Session

_NEAR_FLOOR = 0.6  # further from the floor, neither bandwidth nor arithmetic holds a kernel back


class Step(NamedTuple):
    """One change on the way to a kernel, with its repairs and its tuning."""

    candidate: Candidate  # where the step ended
    title: str
    time_us: float
    gain: float | None  # over the step before; None for the first
    paid: bool  # by more than the noise


def strongest_baseline(session: Session) -> str:
    """The key of the baseline that all of a session's speed-ups are against."""
    times = dict(session.setup.baselines_us) if session.setup else {}
    if session.user_baseline and session.user_baseline.time_us:
        times[USER_BASELINE] = session.user_baseline.time_us
    if best := session.best_result:
        times |= best.baselines_us
    return strongest(times) or EAGER


def speedup_of(session: Session, candidate: int | None, baseline: str) -> float | None:
    """None if the candidate cannot be ranked."""
    measurement = session.result(candidate) if candidate and session.timing(candidate) else None
    return speedup_over(measurement, baseline) if measurement else None


def headline(measurement: Measurement, setup: Setup | None) -> list[str]:
    """Such as `148 µs`, `2.2× torch.compile`, `54× eager torch`, `90% of the floor` and
    `memory-bound`. Where room is short, drop parts from the end.
    """
    time = format_time(measurement.time_us) + (f" {MEAN}" if measurement.sizes else "")
    parts = [f"emulated {time}" if measurement.emulated else time, *speedup_texts(measurement)]
    if measurement.floor_share:
        parts.append(f"{format_percent(measurement.floor_share)} of the floor")
    if setup and not measurement.emulated and (limit := _bound(measurement, setup)):
        parts.append(limit)
    return parts


def _bound(measurement: Measurement, setup: Setup) -> str:
    """Empty unless the times show it, and it is the same at every size."""
    rate, found = setup.card.copy_gbps, set()
    for timed in measurement.sizes or (measurement,):
        share = timed.floor_share or 0
        if share < _NEAR_FLOOR or not (rate and timed.gbps):
            found.add("")
        else:
            found.add("memory-bound" if timed.gbps / rate >= 0.99 * share else "compute-bound")
    return found.pop() if len(found) == 1 else ""


def steps_to(session: Session, candidate: int) -> list[Step]:
    """Oldest first. An ancestor that has no time is part of the next step."""
    line = [ancestor for ancestor in session.lineage(candidate) if session.timing(ancestor.id)]
    steps: list[Step] = []
    before = None
    for end, following in zip(line, [*line[1:], None], strict=False):
        is_tuned_next = following and following.author == TUNER and following.idea == end.idea
        if is_tuned_next or not (timing := session.timing(end.id)):
            continue
        title = written_title(session, end)
        if end.author == TUNER and end.idea and session.ideas[end.idea].author == TUNER:
            title = session.ideas[end.idea].title  # with no model, the tuning is the idea
        elif end.author == TUNER:
            title += " (tuned)"
        gain = before.median_us / timing.median_us if before else None
        steps.append(
            Step(end, title, timing.median_us, gain, bool(before and timing.beats(before)))
        )
        before = timing
    return steps
