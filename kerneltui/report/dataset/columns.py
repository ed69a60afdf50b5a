"""The columns that the forms share.

Arrow fixes a file's types from its first rows. So a missing text is "", a missing id is 0, and
what has varying keys or may be empty is JSON in a string. Only a measured number can be null.
"""

import json
from typing import Any

from kerneltui.problem.sharing.sources import shown_part
from kerneltui.records.base import digest, finite
from kerneltui.records.measurement import Measurement
from kerneltui.records.search import Candidate
from kerneltui.report.findings import Findings

SCHEMA_VERSION = 1

Row = dict[str, Any]


def as_json(value: object) -> str:
    return json.dumps(finite(value), sort_keys=True, allow_nan=False)


def problem_id(findings: Findings) -> str:
    """Of what is computed, whatever the problem or its file is called."""
    problem = shown_part(findings.session.origin.problem)
    imported = {path: text for path, text in problem.files.items() if path != problem.main}
    dynamic = problem.dynamic.model_dump() if problem.dynamic else None
    parts = [problem.text, as_json([imported, problem.overrides, problem.eval_mode, dynamic])]
    if problem.ignore_nan:  # a part of its own, so that other problems keep their ids
        parts.append("ignore_nan")
    return digest(*parts)


def card_name(findings: Findings, measurement: Measurement | None) -> str:
    """The GPU that gave this verdict, if one did."""
    setup = findings.session.setups.get(measurement.setup) if measurement else None
    return setup.card.name if setup and not setup.card.emulated else ""


def provenance(findings: Findings, candidate: Candidate, row_id: str) -> Row:
    session = findings.session
    measurement = session.measurement(candidate.id)
    idea = session.ideas.get(candidate.idea or 0)
    return {
        "schema_version": SCHEMA_VERSION,
        "id": row_id,
        "session": session.origin.id,
        "problem": session.origin.problem.name,
        "problem_id": problem_id(findings),
        "card": card_name(findings, measurement),
        "precision": str(measurement.precision or "") if measurement else "",
        "judge_version": measurement.judge_version if measurement and measurement.setup else 0,
        "round": candidate.round,
        "idea": idea.title if idea else "",
        "category": (idea.category or "") if idea else "",
    }
