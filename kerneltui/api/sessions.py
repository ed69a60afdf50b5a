"""`kerneltui.search` and `kerneltui.open_session`."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kerneltui.api.calling import PathLike, problem_of, wait_for
from kerneltui.api.results import Session, from_json
from kerneltui.cli.headless import work_on
from kerneltui.cli.searching import create
from kerneltui.cli.session_json import session_fields
from kerneltui.engine.catalog import find_session
from kerneltui.engine.engine import Engine, Mode
from kerneltui.plan.source import with_defaults
from kerneltui.records.search import Status
from kerneltui.store.session import Session as Store


def search(
    problem: PathLike,
    *,
    session: PathLike | None = None,
    seed_files: Sequence[PathLike] = (),
    baseline: PathLike | None = None,
    overrides: Mapping[str, object] | None = None,
    eval_mode: bool = False,
    ignore_nan: bool = False,
    dynamic: str | None = None,
    sizes: Sequence[int] | None = None,
    progress: Callable[[str], object] | None = None,
    **settings: Any,
) -> Session:
    """Run a new search to its end, as `kerneltui run --headless` does.

    `settings` are those of kerneltui.toml, such as `models`, `rounds`, `device` and `ray`.
    `progress` is given each line that the command would print, from another thread. An interrupt
    stops the search with nothing lost.
    """
    source = problem_of(problem, overrides, eval_mode, dynamic, sizes, ignore_nan)
    files = [seed_files] if isinstance(seed_files, str | os.PathLike) else seed_files
    place, mark = (Path(path) if path else None for path in (session, baseline))
    with ThreadPoolExecutor(1, "kerneltui") as thread:  # tracing the problem runs a loop
        seeds = [Path(file) for file in files]
        folder = thread.submit(create, source, place, settings, seeds, mark, quiet=True).result()

    def say(line: str) -> None:
        if progress:
            progress(line)

    work_on(folder, review=False, waits_for_mail=True, say=say, run=_run_engine)
    return open_session(folder)


def open_session(session: PathLike) -> Session:
    """Read a session, by folder or by name, as `kerneltui show` does. Runs none of its code."""
    with Store(find_session(os.fspath(session))) as store:
        fields = session_fields(store)
        for shown, candidate in zip(fields["candidates"], store.candidates.values(), strict=True):
            shown["source"], _ = with_defaults(store.text(candidate.source), candidate.tuned)
    best = next((shown for shown in fields["candidates"] if shown["id"] == fields["best"]), None)
    return from_json(Session, fields | {"path": fields["session"], "best": best})


def _run_engine(store: Store, mode: Mode) -> Status:
    engine = Engine(store, mode)
    return wait_for(engine.run(), engine.stop)
