"""A session as the JSON of `show`, which is also what the Python API returns."""

from typing import Any

from kerneltui.cli.results import baseline_fields, check_fields, problem_fields
from kerneltui.engine.catalog import current_status, is_running
from kerneltui.llm.specs import MAILBOX
from kerneltui.records.comparison import compared
from kerneltui.records.search import Candidate
from kerneltui.store.session import Session


def session_fields(session: Session) -> dict[str, Any]:
    status, setup, own = current_status(session), session.setup, session.baseline_measurement
    return {
        "session": str(session.folder),
        "problem": session.origin.problem.name,
        "state": status.state.value,
        "reason": status.reason,
        "running": is_running(session.folder),
        "device": setup.card.label if setup else None,
        "precision": setup.precision.value if setup else None,
        "older_judge": bool(setup and setup.is_outdated),
        "baselines_us": setup.baselines_us if setup else {},
        "graph_baselines_us": setup.graph_baselines_us if setup else {},
        **problem_fields(session.origin.info.dynamic, setup),
        "baseline": baseline_fields(session.baseline, own and compared(own, setup)),
        "round": max(session.rounds, default=None),
        "best": session.best.id if session.best else None,
        "pinned": list(session.steering.pinned),
        "note": session.steering.note,
        "usage": session.usage.model_dump(),
        "settings": session.settings.model_dump(mode="json"),
        "awaiting": [
            f"{call.id:04d}-{call.kind}"
            for call in session.pending_calls.values()
            if call.model == MAILBOX
        ],
        "ideas": [idea.model_dump() for idea in session.ideas.values()],
        "calls": [
            call.model_dump(exclude={"prompt", "reply", "count"}) for call in session.calls.values()
        ],
        "candidates": [candidate_fields(session, c) for c in session.candidates.values()],
    }


def candidate_fields(session: Session, candidate: Candidate) -> dict[str, Any]:
    fields = check_fields(session.result(candidate.id))
    own = candidate.model_dump(exclude={"source", "name"})
    return {**own, "candidate": candidate.name or str(candidate.id), **fields}
