"""Optimizing a model that lives in this process, whose caller has loaded torch already."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kerneltui.app.model import verifying
from kerneltui.app.model.board import Board
from kerneltui.app.model.create import create_model_session, settings_for
from kerneltui.app.model.results import Optimized, optimized
from kerneltui.app.run import prepare, work_on
from kerneltui.app.sessions import find_model
from kerneltui.graph.subject import from_live
from kerneltui.graph.worker import Handler, device_of
from kerneltui.records.problem import ProblemSource
from kerneltui.store.lease import Lease
from kerneltui.store.session import Session


def optimize_live(
    model: Any,
    inputs: Sequence[Any],
    run: Callable[..., Any] | None,
    train: bool,
    folder: Path | None,
    changes: Mapping[str, Any],
    say: Callable[[str], object],
) -> Optimized:
    """The model runs only in the caller's thread, under its autocast and on its stream."""
    device, handler = device_of(model), Handler(lambda phase: None)
    subject, name = from_live(model, inputs, run, train), type(model).__name__
    if folder and (found := find_model(str(folder))):
        folder = prepare(found, changes)
    else:
        settings = settings_for(changes, folder)
        survey, recording, regions = handler.survey(subject, train, device)
        source = ProblemSource(main=name, files={name: ""}, name=name)
        live = survey.model_copy(update={"is_live": True})
        folder = create_model_session(source, settings, folder, live, recording, regions)
    work_on(folder, review=False, waits_for_mail=True, say=say, in_thread=True)
    with Lease(folder), Session(folder, writable=True) as session, Board(session) as board:
        assert session.survey
        if verifying.won(board) and not verifying.is_verified(board):
            say(verifying.VERIFYING)
            with verifying.winners_of(board) as winners:
                session.write(handler.verify(subject, session.survey, winners, device))
        return optimized(session)
