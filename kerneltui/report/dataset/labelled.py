"""The forms that teach: chat examples of improvements, and preferences between siblings."""

from collections.abc import Iterator, Sequence

from kerneltui.plan.names import name_lines
from kerneltui.present.names import assignments
from kerneltui.problem.sharing.sources import shown_part
from kerneltui.records.base import digest
from kerneltui.records.measurement import Timing
from kerneltui.records.search import Candidate
from kerneltui.records.text import fenced
from kerneltui.report.dataset.rows import Row, as_json, problem_id, provenance
from kerneltui.report.search import SearchFindings

Message = dict[str, str]
_SYSTEM = (
    "You write CUDA kernels that compute the same result as a PyTorch module, faster. Reply with "
    "one complete .cu file in a fenced block: a TOML launch plan in a comment that opens with "
    "`/* plan`, and then device code only."
)


def chat_rows(searches: Sequence[SearchFindings]) -> Iterator[Row]:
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
                    "messages": _prompt(findings, written) + _answer(findings, tuned),
                    "candidate": tuned.id,
                    "author": written.author,
                    "tuned": as_json(tuned.tuned),
                    "parent": start.id if start else 0,
                    "time_us": after.median_us,
                    "before_us": before.median_us,
                    "speedup": findings.speedup(tuned),
                }


def pair_rows(searches: Sequence[SearchFindings]) -> Iterator[Row]:
    """Each branch that lost is paired once, with the fastest sibling that it lost to."""
    for findings in searches:
        for siblings in _sibling_groups(findings):
            trusted = [(c, best) for c in siblings if (best := _trusted_best(findings, c))]
            for loser in siblings:
                winners = [best for c, best in trusted if _is_preferred(findings, c, best, loser)]
                if chosen := findings.fastest(winners):
                    yield _pair(findings, chosen, loser)


def _sibling_groups(findings: SearchFindings) -> list[list[Candidate]]:
    """What models wrote for one idea from one kernel, repairs included."""
    groups: dict[tuple[int, int], list[Candidate]] = {}
    for candidate in findings.session.candidates.values():
        if candidate.call and candidate.idea:
            start = findings.start(candidate)
            groups.setdefault((candidate.idea, start.id if start else 0), []).append(candidate)
    return list(groups.values())


def _trusted_best(findings: SearchFindings, written: Candidate) -> Candidate | None:
    """Its fastest tuning, unless that is doubtful or not new."""
    best = findings.fastest(findings.variants(written))
    result = findings.session.measurement(best.id) if best else None
    if not result or result.is_doubtful:
        return None
    as_written = findings.session.measurement(written.id)
    return None if as_written and as_written.repeat else best


def _time_to_beat(
    findings: SearchFindings, start: Candidate | None, new: Candidate
) -> Timing | None:
    """The parent's at its best tuning, or eager torch's, with as much noise as the kernel's own."""
    if start:
        return findings.timing(findings.fastest(findings.variants(findings.written(start))))
    timing, speedup = findings.timing(new), findings.speedup(new)
    if not (timing and speedup):
        return None
    scaled = {name: getattr(timing, name) * speedup for name in ("median_us", "low_us", "high_us")}
    return timing.model_copy(update=scaled)


def _is_preferred(
    findings: SearchFindings, written: Candidate, tuned: Candidate, other: Candidate
) -> bool:
    if against := findings.fastest(findings.variants(other)):
        # Only some branches get tuned, so a lead that comes from tuning alone proves nothing.
        return findings.beats(written, other) and findings.beats(tuned, against)
    failure = findings.session.measurement(other.id)
    failed = failure and failure.verdict.blames_kernel and not failure.emulated
    return bool(failed) and other.source != written.source


def _pair(findings: SearchFindings, chosen: Candidate, loser: Candidate) -> Row:
    winner = findings.written(chosen)
    rejected = findings.fastest(findings.variants(loser)) or loser
    row = {
        **provenance(findings, chosen, digest(problem_id(findings), loser.source)),
        "prompt": _prompt(findings, winner),
        "chosen": _answer(findings, chosen),
        "rejected": _answer(findings, rejected),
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


def _prompt(findings: SearchFindings, candidate: Candidate) -> list[Message]:
    """The stored prompts will not do: siblings get different ones, a repair's shows the broken
    kernel, and an early one may name another GPU than the one that judged it."""
    parts = [*_problem(findings), *_task(findings, candidate)]
    return [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": "\n\n".join(parts)}]


def _answer(findings: SearchFindings, candidate: Candidate) -> list[Message]:
    return [{"role": "assistant", "content": fenced(findings.code(candidate), "cuda")}]


def _problem(findings: SearchFindings) -> list[str]:
    origin, setup = findings.session.origin, findings.session.setup
    problem = shown_part(origin.problem)
    assert setup
    # An answer was held to the demands of the judge that passed it.
    info = origin.info if setup.is_outdated else findings.session.info
    parts = ["# The problem"]
    for path, text in problem.files.items():
        if len(problem.files) > 1:
            parts.append(f"{path}:")
        parts.append(fenced(text, "python"))
    if problem.overrides:
        parts.append(f"These constants are overridden: {assignments(problem.overrides)}.")
    if problem.eval_mode:
        parts.append("The module runs in eval mode.")
    if problem.ignore_nan:
        parts.append("The kernel may turn a NaN into a number.")
    return [
        *parts,
        "The names that the plan can use:",
        fenced("\n".join(name_lines(info)), "text"),
        f"Card: {setup.card.name} (sm_{setup.card.capability}, {setup.card.sm_count} SMs). "
        f"Precision: {setup.precision}.",
    ]


def _task(findings: SearchFindings, candidate: Candidate) -> list[str]:
    start = findings.start(candidate)
    # A user's edit is filed under its parent's idea, which it did not set out to follow.
    idea = findings.session.ideas.get(candidate.idea or 0) if candidate.call else None
    if idea and idea.parent != (start.id if start else None):
        idea = None
    parts = ["# The kernel to start from", fenced(findings.code(start), "cuda")] if start else []
    parts += ["# Your task", "Write a faster version." if start else "Write a fast kernel for it."]
    if idea:
        parts.append(f"The idea: {idea.title}\n\n{idea.hypothesis}".strip())
    return parts
