"""When a search has gone far enough."""

from kerneltui.present.figures import format_percent
from kerneltui.records.comparison import EAGER, MARK, speedup_over
from kerneltui.store.session import Session

# A kernel this far under the floor has saved work, so the floor says nothing of what is left.
_FLOOR_DISPROVED = 1.1


def stop_reason(session: Session, finished: int) -> str:
    """Why no round follows round `finished`; empty if one does."""
    if finished >= session.steering.insist_through and (reason := _good_enough(session, finished)):
        return reason
    if finished >= session.settings.rounds:
        return f"It finished round {finished}, the last that was asked for (--rounds)."
    return ""


def _good_enough(session: Session, finished: int) -> str:
    settings, best = session.settings, session.best
    measurement = session.result(best.id) if best else None
    if not (best and measurement):
        return ""
    rival, name = (MARK, "your baseline") if session.mark else (EAGER, "torch")
    if settings.target and (speedup_over(measurement, rival) or 0) >= settings.target:
        return f"It reached the target of {format_percent(settings.target)} of {name} (--target)."
    share = None if measurement.emulated else measurement.floor_share
    if settings.near_floor and share and settings.near_floor <= share <= _FLOOR_DISPROVED:
        return f"The best runs at {format_percent(share)} of the floor's speed (--near-floor)."
    if settings.patience and settings.patience <= finished - best.round:
        return f"It reached a plateau: no new best since round {best.round} (--patience)."
    return ""
