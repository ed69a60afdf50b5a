"""What baselines, candidates and tuned values are called."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from kerneltui.records.comparison import EAGER, FLOOR, USER_BASELINE
from kerneltui.records.search import TUNER, USER, Candidate

if TYPE_CHECKING:
    from kerneltui.store.session import Session


_BASELINES = {
    EAGER: "eager torch",
    "compile": "torch.compile",
    "max-autotune": "torch.compile (max-autotune)",
    USER_BASELINE: "your baseline",
    FLOOR: "the GPU's floor",
}


def baseline_name(key: str) -> str:
    """For a key of `baselines_us`, or the floor."""
    return _BASELINES.get(key, key.replace(f"{EAGER}-", "eager torch in "))


def candidate_title(session: "Session", candidate: Candidate) -> str:
    """Where it came from, for lists."""
    title = written_title(session, candidate)
    if candidate.author == TUNER:
        return f"{title} (tuned: {assignments(candidate.tuned) or 'the defaults'})"
    return title


def written_title(session: "Session", candidate: Candidate) -> str:
    """That of the kernel as its author wrote it, before any tuning."""
    while candidate.author == TUNER and candidate.parent and candidate.parent < candidate.id:
        candidate = session.candidates[candidate.parent]
    if candidate.name:
        return candidate.name
    if candidate.author == USER:
        return f"your edit of #{candidate.parent}" if candidate.parent else "your own kernel"
    title = session.ideas[candidate.idea].title if candidate.idea else ""
    if candidate.call and session.calls[candidate.call].kind == "repair":
        repair = f"repair of #{candidate.parent}"
        return f"{title} ({repair})" if title else repair
    return title or "from the torch code"


def tuning_change(session: "Session", candidate: Candidate) -> str:
    """The tuned values in which it differs from its parent."""
    before = session.candidates[candidate.parent].tuned if candidate.parent else {}
    after = dict.fromkeys(before, "default") | candidate.tuned
    return assignments({k: v for k, v in after.items() if before.get(k) != v}) or "no change"


def assignments(values: Mapping[str, object], separator: str = ", ") -> str:
    return separator.join(f"{name}={value}" for name, value in values.items())
