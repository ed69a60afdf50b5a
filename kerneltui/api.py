"""The functions that `kerneltui` exports."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from kerneltui.app.capture import Destination, capture_call
from kerneltui.app.check import Check
from kerneltui.app.create import new_search
from kerneltui.app.model.results import Optimized, optimized
from kerneltui.app.problems import JudgeOptions, ProblemOptions, reusing_imports, warm_seconds
from kerneltui.app.results import Result, Session, result_of, snapshot
from kerneltui.app.run import wait_for, work_on
from kerneltui.app.sessions import check_is_search, read_session
from kerneltui.records.choices import Save
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import CompileMode, Precision
from kerneltui.records.problem import Scalar

if TYPE_CHECKING:
    from torch import nn

PathLike = str | os.PathLike[str]
Choice = TypeVar("Choice", bound=StrEnum)


def check(
    problem: PathLike,
    *files: PathLike,
    baseline: PathLike | None = None,
    precision: str | None = None,
    overrides: Mapping[str, object] | None = None,
    eval_mode: bool = False,
    ignore_nan: bool = False,
    dynamic: str | Sequence[str] | None = None,
    sizes: Sequence[int | Mapping[str, float]] | None = None,
    bound: str | Sequence[str] | None = None,
    device: str = "auto",
    ray: str | None = None,
    compile: str = "default",
    define: Mapping[str, bool | int | float] | None = None,
    tune_seconds: float = 0,
    sanitize: bool = False,
    timeout: float | None = None,
    fresh: bool = False,
) -> list[Result]:
    """Compile, check and time files, as `kerneltui check` does. Gives a result for each, in order.

    A kernel that is wrong, or does not compile, is a result and not an error.
    """
    if not files or isinstance(files[0], list | tuple):
        raise UserError("Name the files one by one after the problem: check(problem, *files).")
    if tune_seconds < 0 or (timeout is not None and timeout <= 0):
        raise UserError("tune_seconds cannot be negative, and timeout must be positive.")
    options = ProblemOptions(overrides or {}, eval_mode, ignore_nan, dynamic, sizes, bound)
    exactness = _chosen(Precision, "precision", precision) if precision else None
    job = Check(
        options.read(os.fspath(problem)),
        [Path(file) for file in files],
        baseline=Path(baseline) if baseline else None,
        judging=JudgeOptions(device, ray, exactness, timeout, fresh, warm_seconds()),
        compile_mode=_chosen(CompileMode, "compile", compile),
        defined={name: _scalar(name, value) for name, value in (define or {}).items()},
        tune_seconds=tune_seconds,
        sanitize=sanitize,
    )
    return [result_of(f.name, f.measurement, f.tuned) for f in wait_for(job.run()).files]


@reusing_imports()
def search(
    problem: PathLike,
    *,
    session: PathLike | None = None,
    seed_files: Sequence[PathLike] = (),
    baseline: PathLike | None = None,
    overrides: Mapping[str, object] | None = None,
    eval_mode: bool = False,
    ignore_nan: bool = False,
    dynamic: str | Sequence[str] | None = None,
    sizes: Sequence[int | Mapping[str, float]] | None = None,
    bound: str | Sequence[str] | None = None,
    progress: Callable[[str], object] | None = None,
    **settings: Any,
) -> Session:
    """Run a new search to its end, as `kerneltui run --headless` does.

    `settings` are those of kerneltui.toml, such as `models`, `rounds`, `device` and `ray`.
    `progress` is given each line that the command would print, from another thread. An interrupt
    stops the search with nothing lost.
    """
    options = ProblemOptions(overrides or {}, eval_mode, ignore_nan, dynamic, sizes, bound)
    source = options.read(os.fspath(problem))
    files = [seed_files] if isinstance(seed_files, str | os.PathLike) else seed_files
    place, own = (Path(path) if path else None for path in (session, baseline))
    with ThreadPoolExecutor(1, "kerneltui") as thread:  # tracing the problem runs a loop
        folder = thread.submit(
            new_search, source, settings, place, [*map(Path, files)], own
        ).result()
    say = progress or (lambda line: None)
    work_on(folder, review=False, waits_for_mail=True, say=say, in_thread=True)
    return open_session(folder)


def search_training(
    problem: PathLike,
    *,
    save: str | None = None,
    session: PathLike | None = None,
    overrides: Mapping[str, object] | None = None,
    eval_mode: bool = False,
    ignore_nan: bool = False,
    dynamic: str | Sequence[str] | None = None,
    sizes: Sequence[int | Mapping[str, float]] | None = None,
    bound: str | Sequence[str] | None = None,
    progress: Callable[[str], object] | None = None,
    **settings: Any,
) -> Optimized:
    """Search for a forward and a backward kernel, as `kerneltui run --train --headless` does."""
    from kerneltui.app.model.create import new_pair

    options = ProblemOptions(overrides or {}, eval_mode, ignore_nan, dynamic, sizes, bound)
    source, place = options.read(os.fspath(problem)), Path(session) if session else None
    saved = _chosen(Save, "save", save) if save else None
    with ThreadPoolExecutor(1, "kerneltui") as thread:  # recording the problem runs a loop
        folder = thread.submit(new_pair, source, settings, place, saved).result()
    say = progress or (lambda line: None)
    work_on(folder, review=False, waits_for_mail=True, say=say, in_thread=True)
    with read_session(str(folder)) as stored:
        return optimized(stored)


def optimize(
    model: "nn.Module",
    /,
    *inputs: Any,
    run: Callable[..., Any] | None = None,
    train: bool = False,
    session: PathLike | None = None,
    progress: Callable[[str], object] | None = None,
    **settings: Any,
) -> Optimized:
    """Search for kernels that make a live model faster, as `kerneltui optimize --headless` does.

    `run(model, *inputs)` is the real call, if that is not `model(*inputs)`. `settings` are as for
    `search`. With the `session` of an earlier call, it goes on from there. The model is left as it
    was: `apply` or `export` the result. torch forgets what it has compiled in this process.
    """
    from kerneltui.app.model.live import optimize_live

    folder = Path(session) if session else None
    return optimize_live(
        model, inputs, run, train, folder, settings, progress or (lambda line: None)
    )


def open_session(session: PathLike) -> Session:
    """Read a session, by folder or by name, as `kerneltui show` does. Runs none of its code."""
    with read_session(os.fspath(session)) as stored:
        return snapshot(check_is_search(stored))


def capture(
    module_or_function: Callable[..., Any],
    /,
    *example_inputs: Any,
    path: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    force: bool = False,
    save_inputs: bool | None = None,
) -> Path:
    """Write the call `module_or_function(*example_inputs, **kwargs)` as a problem file.

    The file is loaded and compared with the original first. The module, the inputs and the random
    state are left as they were. Raises `UserError` with the cause if the call cannot be captured,
    or if `path` exists and `force` is not set.

    The example tensors are saved in your data folder for the judge, if they take at most 1 GB.
    `save_inputs=False` never saves them, and `True` always does.
    """
    destination = Destination(Path(path).expanduser(), force, save_inputs)
    written = capture_call(module_or_function, example_inputs, kwargs or {}, destination)
    if written.saved_inputs:
        print(written.saved_inputs.notice, file=sys.stderr)
    for caveat in written.caveats:
        warnings.warn(f"In {destination.path}, {caveat}", stacklevel=2)
    return destination.path


def _scalar(name: str, value: object) -> Scalar:
    """NumPy's numbers become Python's."""
    if not isinstance(value, Real):
        raise UserError(f"define: {name}={value!r} is not a number, True or False.")
    if isinstance(value, bool):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


def _chosen(kind: type[Choice], name: str, value: str) -> Choice:
    try:
        return kind(value)
    except ValueError:
        raise UserError(f"{name}={value!r} is not one of: {', '.join(kind)}.") from None
