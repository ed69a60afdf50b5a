"""The forms that teach: chat examples of improvements, and preferences between siblings."""

from collections.abc import Iterator, Sequence

from kerneltui.records.base import digest
from kerneltui.records.measurement import Timing
from kerneltui.records.search import Candidate
from kerneltui.report.dataset import messages
from kerneltui.report.dataset.columns import Row, as_json, problem_id, provenance
from kerneltui.report.findings import Findings


def chat_rows(searches: Sequence[Findings]) -> Iterator[Row]:
    for findings in searches:
        for written in findings.session.candidates.values():
            start = findings.start(written)
            is_a_reply = written == findings.written(written) and (written.call or start)
            tuned = _trusted_best(findings, written) if is_a_reply else None
            before = _time_to_beat(findings, start, tuned) if tuned else None
            if tuned and before and (after := findings.timing(tuned)) and after.beats(before):
                row_id = digest(problem_id(findings), written.source)
                yield {
                    **provenance(findings, tuned, row_id),
                    "messages": messages.prompt(findings, written)
                    + messages.answer(findings, tuned),
                    "candidate": tuned.id,
                    "author": written.author,
                    "tuned": as_json(tuned.tuned),
                    "parent": start.id if start else 0,
                    "time_us": after.median_us,
                    "before_us": before.median_us,
                    "speedup": findings.speedup(tuned),
                }


def pair_rows(searches: Sequence[Findings]) -> Iterator[Row]:
    """Each branch that lost is paired once, with the fastest sibling that it lost to."""
    for findings in searches:
        for siblings in _sibling_groups(findings):
            trusted = [(c, best) for c in siblings if (best := _trusted_best(findings, c))]
            for loser in siblings:
                winners = [best for c, best in trusted if _is_preferred(findings, c, best, loser)]
                if chosen := findings.fastest(winners):
                    yield _pair(findings, chosen, loser)


def _sibling_groups(findings: Findings) -> list[list[Candidate]]:
    """What models wrote for one idea from one kernel, repairs included."""
    groups: dict[tuple[int, int], list[Candidate]] = {}
    for candidate in findings.session.candidates.values():
        if candidate.call and candidate.idea:
            start = findings.start(candidate)
            groups.setdefault((candidate.idea, start.id if start else 0), []).append(candidate)
    return list(groups.values())


def _trusted_best(findings: Findings, written: Candidate) -> Candidate | None:
    """Its fastest tuning, unless that is doubtful or not new."""
    best = findings.fastest(findings.variants(written))
    result = findings.session.measurement(best.id) if best else None
    if not result or result.is_doubtful:
        return None
    as_written = findings.session.measurement(written.id)
    return None if as_written and as_written.repeat else best


def _time_to_beat(findings: Findings, start: Candidate | None, new: Candidate) -> Timing | None:
    """The parent's at its best tuning, or eager torch's, with as much noise as the kernel's own."""
    if start:
        return findings.timing(findings.fastest(findings.variants(findings.written(start))))
    timing, speedup = findings.timing(new), findings.speedup(new)
    if not (timing and speedup):
        return None
    scaled = {name: getattr(timing, name) * speedup for name in ("median_us", "low_us", "high_us")}
    return timing.model_copy(update=scaled)


def _is_preferred(
    findings: Findings, written: Candidate, tuned: Candidate, other: Candidate
) -> bool:
    if against := findings.fastest(findings.variants(other)):
        # Only some branches get tuned, so a lead that comes from tuning alone proves nothing.
        return findings.beats(written, other) and findings.beats(tuned, against)
    failure = findings.session.measurement(other.id)
    failed = failure and failure.verdict.blames_kernel and not failure.emulated
    return bool(failed) and other.source != written.source


def _pair(findings: Findings, chosen: Candidate, loser: Candidate) -> Row:
    winner = findings.written(chosen)
    rejected = findings.fastest(findings.variants(loser)) or loser
    row = {
        **provenance(findings, chosen, digest(problem_id(findings), loser.source)),
        "prompt": messages.prompt(findings, winner),
        "chosen": messages.answer(findings, chosen),
        "rejected": messages.answer(findings, rejected),
    }
    for side, candidate, written in (("chosen", chosen, winner), ("rejected", rejected, loser)):
        result, timing = findings.session.measurement(candidate.id), findings.timing(candidate)
        assert result
        row |= {
            f"{side}_candidate": candidate.id,
            f"{side}_author": written.author,
            f"{side}_verdict": result.verdict.value,
            f"{side}_time_us": timing.median_us if timing else None,
        }
    return row
