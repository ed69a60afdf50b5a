"""From a caller's Python to the commands' code: its values as flags, and a loop to run in."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from kerneltui.problem.source import read_problem
from kerneltui.records.problem import ProblemSource

Result = TypeVar("Result")
PathLike = str | os.PathLike[str]


def problem_of(
    problem: PathLike,
    overrides: Mapping[str, object] | None,
    eval_mode: bool,
    dynamic: str | None,
    sizes: Sequence[int] | None,
    ignore_nan: bool,
) -> ProblemSource:
    timed = sizes if sizes is None or isinstance(sizes, str) else ",".join(map(str, sizes))
    return read_problem(
        os.fspath(problem), assignments(overrides), eval_mode, dynamic, timed, ignore_nan
    )


def assignments(values: Mapping[str, object] | None) -> list[str]:
    """A string is taken as the command line would take it, so "torch.float16" is a dtype."""
    return [f"{name}={value}" for name, value in (values or {}).items()]


def wait_for(work: Coroutine[Any, Any, Result], stop: Callable[[], None] | None = None) -> Result:
    """Runs it in a thread of its own, since the caller's may have a loop running, as Jupyter's has.

    On an interrupt it is stopped, or else cancelled, and the interrupt goes on once it has ended.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    async def outcome() -> Result:
        return await task

    def run() -> Result:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(outcome())

    with ThreadPoolExecutor(1, "kerneltui") as thread:
        try:
            return thread.submit(run).result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # it has just ended
                loop.call_soon_threadsafe(stop or task.cancel)
            raise
