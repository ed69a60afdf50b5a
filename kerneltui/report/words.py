"""How kernels and figures read, alike in every section."""

from collections import Counter

from kerneltui.present.figures import format_factor, format_time
from kerneltui.present.status import emulated_label, judge_label
from kerneltui.records.measurement import Verdict
from kerneltui.records.search import Candidate
from kerneltui.report.blocks import Cell, Tone
from kerneltui.report.search import Search


def time(search: Search, candidate: Candidate | None) -> str:
    timing = search.session.timing(candidate.id) if candidate else None
    return format_time(timing.median_us) + emulated_label(search.emulated) if timing else ""


def speedup(search: Search, candidate: Candidate | None) -> str:
    lead = search.lead(candidate)
    return format_factor(lead) if lead else ""


def gain(search: Search, new: Candidate | None, old: Candidate | None) -> Cell:
    if (ratio := search.gain(new, old)) is None:
        return Cell("")
    if search.beats(new, old):
        return Cell(format_factor(ratio), "good")
    return Cell(format_factor(ratio), "bad") if search.beats(old, new) else Cell("a tie", "quiet")


def is_correct(search: Search, candidate: Candidate) -> bool:
    measurement = search.session.measurement(candidate.id)
    return bool(measurement and measurement.verdict is Verdict.OK)


def correct(search: Search, candidates: list[Candidate]) -> str:
    """Such as `3 of 4`. A kernel that still waits for a verdict counts neither way."""
    measurements = (search.session.measurement(candidate.id) for candidate in candidates)
    verdicts = [m.verdict for m in measurements if m and m.verdict.is_decided]
    return f"{verdicts.count(Verdict.OK)} of {len(verdicts)}" if verdicts else ""


def tally(search: Search, candidates: list[Candidate]) -> str:
    verdicts = Counter(verdict(search, candidate).text for candidate in candidates)
    return ", ".join(f"{word} ({number})" for word, number in verdicts.most_common())


def verdict(search: Search, candidate: Candidate) -> Cell:
    measurement = search.session.measurement(candidate.id)
    if measurement is None:
        return Cell("not judged", "quiet")
    if measurement.is_outdated and search.session.setup and not search.session.setup.is_outdated:
        return Cell(measurement.verdict.words + judge_label(True), "quiet")
    if measurement.verdict is not Verdict.OK:
        tone: Tone = "bad" if measurement.verdict.blames_kernel else "quiet"
        return Cell(measurement.verdict.words, tone)
    if not search.session.timing(candidate.id):
        return Cell("ok on the emulator" if measurement.emulated else "ok, not ranked", "quiet")
    if measurement.under_floor:
        return Cell("ok, under the floor", "bad")
    return Cell("ok, the best", "good") if candidate == search.best else Cell("ok")
