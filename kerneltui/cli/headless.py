"""A search, or a folder of them, with no screen: a line for each event, and then a table."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import typer

from kerneltui.app.run import work_on
from kerneltui.app.scores import BASELINES, ProblemOutcome, score_lines, scores
from kerneltui.app.suite import Suite, run_suite
from kerneltui.cli.printing import print_json, print_table, say
from kerneltui.cli.show import print_session
from kerneltui.present.figures import format_factor, format_time
from kerneltui.present.notices import mode_notices
from kerneltui.present.status import judge_label
from kerneltui.records.search import State, Usage
from kerneltui.records.text import one_line
from kerneltui.store.lease import Lease
from kerneltui.store.session import Session

EXIT_INTERRUPTED = 130


def announce(folder: Path, message: str, as_json: bool) -> None:
    with Session(folder) as session:
        say("\n".join([*mode_notices(session), message]), as_json)
        if as_json:
            print_session(session, as_json=True)


def run_headless(folder: Path, *, review: bool, waits_for_mail: bool, as_json: bool) -> None:
    tell = partial(say, as_json=as_json)
    status, faulted = work_on(folder, review=review, waits_for_mail=waits_for_mail, say=tell)
    say("", as_json)
    with Session(folder) as session:
        print_session(session, as_json=as_json, brief=True)
        if advice := _what_next(session):
            say(advice, as_json)
    if status.state is State.STOPPED:
        raise typer.Exit(EXIT_INTERRUPTED)
    if faulted or status.state is State.FAILED:
        raise typer.Exit(1)


def _what_next(session: Session) -> str:
    state, name = session.status.state, shlex.quote(str(session.folder))
    if state is State.STOPPED:
        return f"Nothing is lost. Go on with `kerneltui resume {name}`."
    if session.survey:
        result = session.verification
        can_export = state is State.DONE and result and result.on_gpu and result.kept
        return f"`kerneltui export {name} -o DIR` makes it a package." if can_export else ""
    if state is State.REVIEW:
        return f"See `kerneltui idea --help`; `kerneltui branch {name}` branches all that wait."
    if state is State.DONE and session.best and session.setup:
        export = f", and `kerneltui export {name} -o DIR` makes it a torch op"
        ending = "" if session.setup.card.emulated else export
        return f"`kerneltui show {name} --candidate best` prints the best kernel{ending}."
    return ""


def search_suite(suite: Suite, as_json: bool) -> None:
    with Lease(suite.root):
        outcomes, halt = run_suite(suite, partial(say, as_json=as_json))
    _report(outcomes, suite.skipped, suite.root, as_json)
    if halt:
        say("Nothing is lost. Run the same command to go on.", as_json)
        raise typer.Exit(EXIT_INTERRUPTED if halt is State.STOPPED else 1)
    if all(outcome.state is State.FAILED for outcome in outcomes):
        raise typer.Exit(1)


def _report(
    outcomes: Sequence[ProblemOutcome], skipped: Sequence[str], root: Path, as_json: bool
) -> None:
    by_baseline = {baseline: scores(outcomes, baseline) for baseline in BASELINES}
    if as_json:
        problems = [
            {**asdict(outcome), "usage": outcome.usage.model_dump()} for outcome in outcomes
        ]
        usage = sum((outcome.usage for outcome in outcomes), Usage()).model_dump()
        print_json(
            {
                "session": str(root),
                "problems": problems,
                "skipped": list(skipped),
                "scores": by_baseline,
                "usage": usage,
            }
        )
        return
    print()
    print_table(
        ("problem", "time", *(f"vs {baseline}" for baseline in BASELINES), "state"),
        (
            (
                outcome.problem,
                format_time(outcome.time_us) + judge_label(outcome.older_judge),
                *(format_factor(outcome.speedups.get(baseline)) for baseline in BASELINES),
                f"{outcome.state}. {one_line(outcome.reason, 300)}",
            )
            for outcome in outcomes
        ),
    )
    devices = ", ".join(sorted({outcome.device for outcome in outcomes if outcome.device}))
    print(f"\nOn {devices or 'no device'}; the sessions are in {root}.")
    if skipped:
        print(one_line(f"Skipped, for want of a get_inputs(): {', '.join(skipped)}", 600))
    if waiting := sum(outcome.state not in (State.DONE, State.FAILED) for outcome in outcomes):
        print(f"These are the scores so far: {waiting} of {len(outcomes)} are not finished.")
    if older := sum(outcome.older_judge for outcome in outcomes):
        print(
            f"An older judge gave the verdicts of {older} of {len(outcomes)}. They are not scored "
            "beside newer ones: run this on a GPU to have them judged again."
        )
    print("\n".join(score_lines(outcomes)))
