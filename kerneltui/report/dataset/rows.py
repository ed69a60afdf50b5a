"""The raw form, with a row for each kernel, and the columns that all forms share.

Arrow fixes a file's types from its first rows. So a missing text is "", a missing id is 0, and
what has varying keys or may be empty is JSON in a string. Only a measured number can be null.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from kerneltui.problem.sharing.sources import shown_part, shown_prompt
from kerneltui.records.base import digest, finite
from kerneltui.records.measurement import Measurement, Verdict
from kerneltui.records.search import Candidate
from kerneltui.report.search import SearchFindings

SCHEMA_VERSION = 1

Row = dict[str, Any]


def as_json(value: object) -> str:
    return json.dumps(finite(value), sort_keys=True, allow_nan=False)


def problem_id(findings: SearchFindings) -> str:
    """Of what is computed, whatever the problem or its file is called."""
    problem = shown_part(findings.session.origin.problem)
    imported = {path: text for path, text in problem.files.items() if path != problem.main}
    dynamic = problem.dynamic.model_dump() if problem.dynamic else None
    parts = [problem.text, as_json([imported, problem.overrides, problem.eval_mode, dynamic])]
    if problem.ignore_nan:  # a part of its own, so that other problems keep their ids
        parts.append("ignore_nan")
    return digest(*parts)


def card_name(findings: SearchFindings, measurement: Measurement | None) -> str:
    """The GPU that gave this verdict, if one did."""
    setup = findings.session.setups.get(measurement.setup) if measurement else None
    return setup.card.name if setup and not setup.card.emulated else ""


def provenance(findings: SearchFindings, candidate: Candidate, row_id: str) -> Row:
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


def raw_rows(searches: Sequence[SearchFindings]) -> Iterator[Row]:
    """A kernel has a row for each GPU that judged it, or else one row."""
    rows = [
        _row(findings, candidate)
        for findings in searches
        for candidate in findings.session.candidates.values()
    ]
    # An earlier copy of a session holds the same kernels, still waiting for a card.
    on_a_gpu = {(row["problem_id"], row["code"]) for row in rows if _is_gpu_verdict(row)}
    for row in rows:
        if _is_gpu_verdict(row) or (row["problem_id"], row["code"]) not in on_a_gpu:
            yield row


def _is_gpu_verdict(row: Row) -> bool:
    return bool(row["card"]) and Verdict(row["verdict"]).is_decided


def _row(findings: SearchFindings, candidate: Candidate) -> Row:
    session, origin = findings.session, findings.session.origin
    measurement = session.result(candidate.id) or Measurement.awaited()
    code, parent = findings.code(candidate), findings.parent(candidate)
    idea, call = session.ideas.get(candidate.idea or 0), session.calls.get(candidate.call or 0)
    card = card_name(findings, measurement)
    conditions = (card, str(measurement.precision)) if card else ()
    is_timed = card and measurement.verdict is Verdict.OK
    parent_timing = findings.timing(parent) if findings.timing(candidate) else None
    problem = shown_part(origin.problem)
    return {
        **provenance(findings, candidate, digest(problem_id(findings), code, *conditions)),
        "hypothesis": idea.hypothesis if idea else "",
        "idea_author": idea.author if idea else "",
        "problem_source": problem.text,
        "problem_details": as_json(
            problem.model_dump(exclude={"name"})
            | origin.info.model_dump(include={"inputs", "outputs", "parameters"})
        ),
        "candidate": candidate.id,
        "author": candidate.author,
        "prompt": shown_prompt(session.text(call.prompt), session.sources) if call else "",
        "code": code,
        "tuned": as_json(candidate.tuned),
        "parent": parent.id if parent else 0,
        "parent_code": findings.code(parent) if parent else "",
        "parent_time_us": parent_timing.median_us if parent_timing else None,
        "verdict": measurement.verdict.value,
        "reason": measurement.reason,
        "emulated": measurement.emulated,
        "error": finite(measurement.error),
        **_times(measurement if is_timed else Measurement(verdict=measurement.verdict)),
    }


def _times(measurement: Measurement) -> Row:
    timing = measurement.timing
    return {
        "time_us": measurement.time_us,
        "time_low_us": timing.low_us if timing else None,
        "time_high_us": timing.high_us if timing else None,
        "speedup": measurement.speedup,
        "under_floor": measurement.under_floor,
        "baselines_us": as_json(measurement.baselines_us),
        # As columns, these would be null all through most files, and so have no type.
        "time_details": as_json(
            measurement.model_dump(include={"sizes", "once_us", "graph_us", "graph_baselines_us"})
        ),
        "memory": as_json(measurement.model_dump(include={"scratch_bytes", "packed_bytes"})),
    }
