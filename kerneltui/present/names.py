"""What candidates and their tuned values are called in lists."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from kerneltui.records.search import USER, Candidate

if TYPE_CHECKING:
    from kerneltui.store.session import Session


def candidate_title(session: "Session", candidate: Candidate) -> str:
    """Where its source came from, for lists."""
    if candidate.name:
        return candidate.name
    if candidate.author == USER:
        return f"your edit of #{candidate.parent}" if candidate.parent else "your own kernel"
    title = session.ideas[candidate.idea].title if candidate.idea else ""
    if candidate.call and session.calls[candidate.call].kind == "repair":
        return (
            f"{title} (repair of #{candidate.parent})"
            if title
            else f"repair of #{candidate.parent}"
        )
    return title or "from the torch code"


def assignments(values: Mapping[str, object], separator: str = ", ") -> str:
    return separator.join(f"{name}={value}" for name, value in values.items())
