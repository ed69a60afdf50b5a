"""How states and figures read, in every pane alike. No state is told by colour alone."""

import time
from typing import NamedTuple

from rich.text import Text

from kerneltui.llm.specs import MAILBOX
from kerneltui.present.figures import format_bytes, format_factor, format_time
from kerneltui.present.names import assignments, baseline_name, candidate_title
from kerneltui.present.status import OLDER_JUDGE
from kerneltui.records.comparison import USER_BASELINE, speedup_over
from kerneltui.records.measurement import Measurement, TunedValues, Verdict
from kerneltui.records.search import Call, Candidate
from kerneltui.tui.safe import one_line
from kerneltui.tui.view import SessionView

BEST, LINEAGE, PINNED, MARKED, DRAFT, TIE, SUSPECT = "★", "┃", "⚑", "◆", "✎", "≈", "!"
CORRECT, FAULTY, BUSY, WAITING, PROPOSED, SET_ASIDE = "✓", "✗", "◐", "·", "○", "–"
SEED = "←"
BASELINE_STYLE = "bold blue"  # the user's baseline

LEGEND = (
    (BEST, "the best"),
    (LINEAGE, "on the best's lineage"),
    (CORRECT, "correct, and timed"),
    (FAULTY, "wrong, or did not run"),
    (BUSY, "being written, compiled, judged or tuned"),
    (WAITING, "queued, or not ranked on this device"),
    (PROPOSED, "an idea that waits for you"),
    (SET_ASIDE, "dropped, left unbranched or cancelled"),
    (TIE, "ties with the best or your baseline, within the noise"),
    (SUSPECT, "under the floor: doubt this time"),
    (PINNED, "pinned as a seed"),
    (MARKED, "marked for diffs"),
    (SEED, "the kernel that an idea starts from"),
    (DRAFT, "has a draft that you have not sent"),
)


class Standing(NamedTuple):
    """How a candidate's or a call's state is shown."""

    glyph: str
    word: str
    style: str


def standing(view: SessionView, candidate: int) -> Standing:
    activity = view.activity
    for word, busy in (
        ("judging", activity.judging),
        ("compiling", activity.compiling),
        ("tuning", activity.tuning),
    ):
        if candidate in busy:
            return Standing(BUSY, word, "cyan")
    measurement = view.session.measurement(candidate)
    if measurement is None:
        return Standing(WAITING, "queued", "dim")
    if measurement.verdict is not Verdict.OK:
        return _standing_when_not_correct(measurement.verdict)
    return _standing_when_correct(view, candidate, measurement)


def _standing_when_not_correct(verdict: Verdict) -> Standing:
    if verdict.blames_kernel:
        return Standing(FAULTY, verdict.words, "red")
    return Standing(WAITING, verdict.words, "yellow")


def _standing_when_correct(view: SessionView, candidate: int, measurement: Measurement) -> Standing:
    if not view.session.timing(candidate):
        word = "emulated" if measurement.emulated else "unranked"
        return Standing(WAITING, OLDER_JUDGE if measurement.is_outdated else word, "dim")
    best = view.ranking.order[0] == candidate
    if measurement.under_floor:
        return Standing(BEST if best else CORRECT, "under floor", "yellow")
    if best:
        return Standing(BEST, "best", "bold yellow")
    return Standing(CORRECT, "tie" if view.session.ties_with_best(candidate) else "ok", "green")


def call_standing(view: SessionView, call: Call) -> Standing:
    if call.state == "pending":
        if call.model == MAILBOX:
            return Standing(WAITING, "awaited", "cyan")
        if call.id in view.activity.calls:
            return Standing(BUSY, "writing", "cyan")
        return Standing(WAITING, "queued", "dim")
    if call.state == "cancelled":
        return Standing(SET_ASIDE, "cancelled", "dim")
    return Standing(FAULTY, "failed" if call.state == "failed" else "no code", "red")


def progress_of(view: SessionView, call: Call) -> str:
    """Such as `1:05 · 3.4 kB`, while a model is writing."""
    if call.state != "pending" or (began := view.activity.began.get(call.id)) is None:
        return ""
    minutes, seconds = divmod(max(int(time.time() - began), 0), 60)
    size = view.live.partial_bytes(call.id)
    return f"{minutes}:{seconds:02}" + (f" · {format_bytes(size)}" if size else "")


def against(view: SessionView) -> str:
    """The name of what speed-ups are against."""
    return one_line(baseline_name(view.baseline))


def lead(view: SessionView, candidate: int | None) -> Text:
    """Its speed-up over the strongest baseline. Empty if the candidate cannot be ranked."""
    speedup = view.speedup(candidate)
    if candidate is None or speedup is None:
        return Text()
    measurement = view.session.measurement(candidate)
    if measurement and measurement.under_floor:
        return Text(SUSPECT + format_factor(speedup), "yellow")
    sign = TIE if view.session.ties_with_best(candidate) else ""
    return Text(sign + format_factor(speedup), "green" if speedup >= 1 else "")


def lead_over_baseline(view: SessionView, candidate: int) -> Text:
    """Over the user's baseline. Empty if there is none, or the candidate cannot be ranked."""
    theirs, timing = view.session.user_baseline, view.session.timing(candidate)
    measurement = view.session.result(candidate) if theirs and timing else None
    if not (theirs and theirs.timing and timing and measurement):
        return Text()
    share = format_factor(speedup_over(measurement, USER_BASELINE))
    if timing.beats(theirs.timing):
        return Text(share, "green")
    return Text(share if theirs.timing.beats(timing) else TIE + share)


def baseline_standing(view: SessionView) -> Standing:
    measurement = view.session.baseline_measurement
    if measurement is None:
        return Standing(WAITING, "queued", "dim")
    if measurement.verdict is Verdict.OK:
        return Standing(CORRECT, "to beat", BASELINE_STYLE)
    return _standing_when_not_correct(measurement.verdict)


def ranked_time(view: SessionView, candidate: int) -> str:
    timing = view.session.timing(candidate)
    return format_time(timing.median_us) if timing else ""


def result(view: SessionView, candidate: int) -> Text:
    """Such as `★ best  772 µs  1.85× torch.compile`."""
    glyph, word, style = standing(view, candidate)
    line = Text.assemble((f"{glyph} {word}", style))
    if figure := ranked_time(view, candidate):
        line.append(f"  {'emulated ' if view.session.emulated else ''}{figure}")
    if share := lead(view, candidate):
        line += Text.assemble("  ", share, f" {against(view)}")
    return line


def author(spec: str) -> str:
    """A model's name without its provider, the tuner, the bank or the user."""
    return one_line(spec.partition(":")[2] or spec)


def spread(left: Text, right: Text, width: int) -> Text:
    """One line with `right` at its end. `left` gives way."""
    line = Text.assemble(left)
    line.truncate(max(width - right.cell_len - bool(right), 1), overflow="ellipsis", pad=True)
    return Text.assemble(line, " ", right) if right else line


def title(view: SessionView, candidate: Candidate) -> str:
    return one_line(candidate_title(view.session, candidate))


def tuned_values(tuned: TunedValues) -> str:
    return one_line(assignments(tuned, " "))
