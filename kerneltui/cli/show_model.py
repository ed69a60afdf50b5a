"""Printing a whole model's session."""

from kerneltui.app.model.board import Board
from kerneltui.app.model.results import region_fields
from kerneltui.app.model.verifying import is_verified
from kerneltui.app.sessions import current_status
from kerneltui.cli.printing import print_json, print_table, say
from kerneltui.present.figures import format_factor, format_percent, format_time
from kerneltui.present.model import Standing, survey_line, verification_lines
from kerneltui.records.text import one_line
from kerneltui.store.session import Session


def print_model(session: Session, as_json: bool) -> None:
    survey, status, result = session.survey, current_status(session), session.verification
    assert survey
    with Board(session) as board:
        standings, usage, is_current = board.standings(), board.usage, is_verified(board)
    if as_json:
        print_json(
            {
                "session": str(session.folder),
                "model": session.origin.problem.name,
                **status.model_dump(),
                **survey.model_dump(include={"device", "on_gpu", "train", "time_us", "left"}),
                "saved_bytes": survey.pair and survey.pair.saved_bytes,
                "regions": [*map(region_fields, standings)],
                "result": result and {**result.model_dump(), "is_current": is_current},
                "usage": usage.model_dump(),
            }
        )
        return
    say(f"{survey_line(session.origin.problem.name, survey)}\n")
    torch = "torch.compile" if survey.on_gpu else "CPU time"
    print_table(
        ("region", "repeats", "share", torch, "floor", "best", "state"), map(_row, standings)
    )
    lines = [f"Stays with torch: {one_line(cause, 300)}" for cause in survey.left]
    lines.append(f"The regions' problem files and searches are in {session.folder / 'regions'}.")
    if result:
        lines += ["", *verification_lines(result)]
        lines += [] if is_current else ["The regions' winners have changed since."]
    say("\n".join(["", *lines, "", f"{status.state}. {status.reason}".strip()]))


def _row(standing: Standing) -> tuple[object, ...]:
    region, speedup = standing.region, standing.speedup
    best = format_time(standing.best_us) + (f", {format_factor(speedup)}" if speedup else "")
    return (
        region.name,
        f"{region.repeats:.3g}" if region.repeats < 100 else round(region.repeats),
        format_percent(standing.share),
        format_time(region.time_us or None),
        format_time(region.floor_us or None),
        "correct" if standing.is_emulated and standing.best else best,
        one_line(standing.state_text, 300),
    )
