"""Printing a session, one of its kernels, or one of its calls."""

import math
from collections.abc import Sequence

from kerneltui.app.sessions import current_status
from kerneltui.cli.json_output import candidate_fields, session_fields
from kerneltui.cli.printing import print_json, print_table, say
from kerneltui.present import figures
from kerneltui.present.figures import format_error, format_factor, format_time
from kerneltui.present.names import baseline_name, candidate_title
from kerneltui.present.notices import comparison_notice, mode_notices, reserved_notice, ties_notice
from kerneltui.present.status import baseline_notice, result_text, verdict_text
from kerneltui.present.summary import headline, steps_to, strongest_baseline
from kerneltui.records.comparison import (
    EAGER,
    USER_BASELINE,
    Times,
    baselines,
    compared,
    speedup_over,
    times_of,
)
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Measurement
from kerneltui.records.search import Candidate
from kerneltui.records.text import first_line, one_line, printable
from kerneltui.store.session import Session

_BRIEF_ROWS = 20
_LEADERS = 5


def print_session(session: Session, *, as_json: bool, brief: bool = False) -> None:
    if session.survey:
        from kerneltui.cli.show_model import print_model

        print_model(session, as_json)
        return
    if as_json:
        print_json(session_fields(session))
        return
    if not brief:
        say("\n".join([f"Session {session.folder}", *mode_notices(session), ""]))
        _print_summary(session)
    _print_ideas(session, brief)
    _print_candidates(session, brief)
    _print_times(session, graph=False)
    _print_times(session, graph=True)
    if not brief:
        _print_failed_calls(session)
    say("\n".join(_closing_lines(session)))


def print_candidate(session: Session, name: str, as_json: bool) -> None:
    number = int(name) if name.isdecimal() else 0
    candidate = session.best if name == "best" else session.candidates.get(number)
    if candidate is None:
        raise UserError(f"{session.folder} has no candidate '{name}'. `kerneltui show` lists them.")
    source = session.tuned_source(candidate)
    if as_json:
        print_json({**candidate_fields(session, candidate), "source": source})
    else:
        print(printable(source).rstrip("\n"))


def print_call(session: Session, number: int, as_json: bool) -> None:
    if (call := session.calls.get(number)) is None:
        raise UserError(
            f"{session.folder} has no call {number}. `kerneltui show --json` lists them."
        )
    prompt, reply = session.text(call.prompt), session.text(call.reply) if call.reply else None
    if as_json:
        print_json({**call.model_dump(), "prompt": prompt, "reply": reply})
    else:
        say(f"{prompt}\n===== {call.model}: {call.state} {call.error}\n\n{reply or ''}")


def _print_summary(session: Session) -> None:
    if not (session.best and (best := session.best_result)):
        return
    say(f"#{session.best.id}: {' · '.join(headline(best, session.setup))}\n")
    rows = (
        (
            s.candidate.id,
            format_time(s.time_us),
            format_factor(s.gain) if s.gain else "",
            one_line(s.title, 100),
        )
        for s in steps_to(session, session.best.id)
    )
    print_table(("#", "time", "gain", "the steps to it"), rows)
    print()


def _print_ideas(session: Session, brief: bool) -> None:
    ideas = session.proposed_ideas if brief else list(session.ideas.values())
    if ideas:
        print_table(
            ("idea", "round", "parent", "state", "author", "title"),
            ((i.id, i.round, i.parent, i.state, i.author, one_line(i.title, 100)) for i in ideas),
        )
        print()


def _print_candidates(session: Session, brief: bool) -> None:
    ranked = session.ranking()
    candidates = ranked + [c for c in session.candidates.values() if not session.timing(c.id)]
    if not candidates:
        return
    shown = candidates[:_BRIEF_ROWS] if brief else candidates
    time = figures.MEAN if session.origin.info.dynamic else "time"
    time = f"emulated {time}" if session.emulated else time
    against = _compared_with(session)
    speed, memory = (time, *(f"vs {baseline_name(n)}" for n in against)), _memory_columns(session)
    headings = ("#", "round", "idea", "verdict", *speed, "error", *memory, "what")
    rows = [_row(session, candidate, against) for candidate in shown]
    if session.baseline:
        timed = session.user_baseline
        timings = [session.timing(candidate.id) for candidate in ranked]
        limit = (timed and timed.time_us) or math.inf
        place = sum(timing.median_us < limit for timing in timings if timing)
        rows.insert(place, _baseline_row(session, session.baseline.main, against))
    print_table(headings, rows)
    if rest := len(candidates) - len(shown):
        print(f"... and {rest} more: `kerneltui show {session.folder}`")
    print()


def _compared_with(session: Session) -> list[str]:
    own = [USER_BASELINE] if session.user_baseline else []
    return list(dict.fromkeys((strongest_baseline(session), *own, EAGER)))


def _memory_columns(session: Session) -> tuple[str, ...]:
    best = session.best_result
    return figures.MEMORY_KINDS if best and any(figures.memory_cells(best)) else ()


def _print_times(session: Session, *, graph: bool) -> None:
    """The leaders at each size, or as graph replays, beside all that they are compared with."""
    setup = session.setup
    if not (setup and (graph or setup.sizes)):
        return
    rows: dict[str, Times] = {
        f"#{candidate.id}": times_of(measurement, graph=graph)
        for candidate in session.ranking()[:_LEADERS]
        if (measurement := session.measurement(candidate.id))
    }
    rows |= baselines(setup, session.user_baseline, graph=graph)
    corner = "as graphs" if graph else "emulated" if setup.card.emulated else "by size"
    if table := figures.times_table(corner, rows, setup.problem.dynamic):
        print(printable("\n".join(figures.aligned(table))), end="\n\n")


def _print_failed_calls(session: Session) -> None:
    if failed := [call for call in session.calls.values() if call.state == "failed"]:
        print_table(
            ("call", "round", "idea", "kind", "why it failed"),
            ((c.id, c.round, c.idea, c.kind, one_line(c.error, 200)) for c in failed),
        )
        print()


def _row(session: Session, candidate: Candidate, against: list[str]) -> Sequence[object]:
    what = candidate_title(session, candidate)
    is_ranked = bool(session.timing(candidate.id))
    cells = _cells(session, session.result(candidate.id), against, is_ranked, what)
    return (candidate.id, candidate.round, candidate.idea, *cells)


def _baseline_row(session: Session, name: str, against: list[str]) -> Sequence[object]:
    measurement, timed = session.baseline_measurement, session.user_baseline
    measurement = measurement and compared(measurement, session.setup, timed)
    return (
        "–",
        "",
        "",
        *_cells(session, measurement, against, bool(timed), f"your baseline, {name}"),
    )


def _cells(
    session: Session,
    measurement: Measurement | None,
    against: list[str],
    is_ranked: bool,
    what: str,
) -> Sequence[object]:
    speed = [""] * (1 + len(against))
    if measurement and is_ranked:
        ratios = (speedup_over(measurement, name) for name in against)
        speed = [format_time(measurement.time_us), *map(format_factor, ratios)]
    fault = measurement.reason if measurement and measurement.verdict.blames_kernel else ""
    memory = figures.memory_cells(measurement or Measurement.awaited())
    return (
        verdict_text(measurement) if measurement else "queued",
        *speed,
        format_error(measurement.error if measurement else None),
        *memory[: len(_memory_columns(session))],
        ": ".join(filter(None, (one_line(what, 80), first_line(fault, 120)))),
    )


def _closing_lines(session: Session) -> list[str]:
    lines, setup, usage = [], session.setup, session.usage
    if setup and setup.baselines_us:
        lines.append(f"Torch on {setup.card.label}: {figures.baselines_text(setup)}")
        lines += figures.problem_notices(setup)
    if session.baseline:
        lines.append(baseline_notice(session.baseline.main, session.baseline_measurement))
    if session.best and (measurement := session.result(session.best.id)):
        lines.append(f"Best: #{session.best.id}, {result_text(measurement)}")
        lines += [f"  {line}" for line in figures.launch_lines(measurement)]
        lines += filter(None, [comparison_notice(session), ties_notice(session)])
    if usage.tokens:
        cost = "price unknown" if usage.usd is None else f"${usage.usd:.2f}"
        lines.append(f"Used: {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {cost}")
    if notice := reserved_notice(session):
        lines.append(notice)
    status = current_status(session)
    return [*lines, f"State: {status.state}. {status.reason}".strip()]
