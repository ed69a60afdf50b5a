"""The raw form: one row for each kernel, whatever its verdict."""

from collections.abc import Iterator, Sequence

from kerneltui.problem.sharing.sources import shown_part, shown_prompt
from kerneltui.records.base import digest, finite
from kerneltui.records.measurement import Measurement, Verdict
from kerneltui.records.search import Candidate
from kerneltui.report.dataset.columns import Row, as_json, card_name, problem_id, provenance
from kerneltui.report.findings import Findings


def raw_rows(searches: Sequence[Findings]) -> Iterator[Row]:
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


def _row(findings: Findings, candidate: Candidate) -> Row:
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
