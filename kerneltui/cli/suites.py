"""`run FOLDER`: search each problem in turn, and report the scores."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import typer

from kerneltui.cli.headless import EXIT_INTERRUPTED, say, work_on
from kerneltui.cli.printing import print_json, print_table
from kerneltui.cli.search_options import Flags
from kerneltui.engine.configuration import load_settings
from kerneltui.engine.creation import create_session
from kerneltui.engine.remote import change_settings
from kerneltui.engine.suite import BASELINES, Outcome, SharedBudget, Suite, outcome_of, scores
from kerneltui.present.figures import format_percent, format_time
from kerneltui.present.status import judge_label
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource
from kerneltui.records.search import State, Usage
from kerneltui.records.text import one_line
from kerneltui.store.folder import SESSIONS, is_session


def run_suite(
    folder: Path,
    root: Path | None,
    flags: Flags,
    read: Callable[[str], ProblemSource],
    as_json: bool,
) -> None:
    """Sessions that are there already are carried on, so the same command resumes a suite."""
    root = root or SESSIONS / f"{folder.resolve().name}-suite"
    suite, settings = Suite(folder, root, read), load_settings(flags)
    budget = SharedBudget(settings, (member.session for member in suite.members if member.session))
    outcomes, exit_code = [], 0
    for place, member in enumerate(suite.members, start=1):
        name, problem, session = member.name, member.problem, member.session
        if not exit_code:
            say(f"[{place}/{len(suite.members)}] {name}", as_json)
        if not (problem and session):
            outcomes.append(Outcome(name, State.FAILED, member.fault))
            continue
        try:
            if not exit_code:
                caps = budget.left_for(session)
                if is_session(session):
                    change_settings(session, flags | caps)
                else:
                    create_session(problem, settings.model_copy(update=caps), session)
                exit_code = _search(session, as_json)
            outcomes.append(
                outcome_of(name, session) if is_session(session) else Outcome(name, State.NEW)
            )
        except UserError as error:  # one bad problem must not end the suite
            outcomes.append(Outcome(name, State.FAILED, str(error)))
        budget.count(session)
    _report(outcomes, suite.skipped, root, as_json)
    if exit_code:
        say("Nothing is lost. Run the same command to go on.", as_json)
        raise typer.Exit(exit_code)
    if all(outcome.state is State.FAILED for outcome in outcomes):
        raise typer.Exit(1)


def _search(session: Path, as_json: bool) -> int:
    """The exit code if the whole suite must stop here, else 0."""
    tell = partial(say, as_json=as_json)
    status, faulted = work_on(session, review=False, waits_for_mail=False, say=tell)
    return EXIT_INTERRUPTED if status.state is State.STOPPED else int(faulted)


def _report(outcomes: Sequence[Outcome], skipped: Sequence[str], root: Path, as_json: bool) -> None:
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
        ("problem", "time", *(f"% of {baseline}" for baseline in BASELINES), "state"),
        (
            (
                outcome.problem,
                format_time(outcome.time_us) + judge_label(outcome.older_judge),
                *(format_percent(outcome.speedups.get(baseline)) for baseline in BASELINES),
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
    for baseline, score in by_baseline.items():
        figures = [f"{name} {format_percent(value)}" for name, value in (score or {}).items()]
        print(f"Against {baseline}: {', '.join(figures) or 'not timed'}")
