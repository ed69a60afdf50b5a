"""`kerneltui.check`."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from kerneltui.api.calling import PathLike, assignments, problem_of, wait_for
from kerneltui.api.results import Result, from_json
from kerneltui.cli.checking import Check, read_defines
from kerneltui.engine.baseline import read_baseline
from kerneltui.judge.opening import open_judge
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import CompileMode, Precision

Choice = TypeVar("Choice", bound=StrEnum)


def check(
    problem: PathLike,
    *files: PathLike,
    baseline: PathLike | None = None,
    precision: str | None = None,
    overrides: Mapping[str, object] | None = None,
    eval_mode: bool = False,
    ignore_nan: bool = False,
    dynamic: str | None = None,
    sizes: Sequence[int] | None = None,
    device: str = "auto",
    ray: str | None = None,
    compile: str = "default",
    define: Mapping[str, bool | int | float] | None = None,
    tune_seconds: float = 0,
    sanitize: bool = False,
    timeout: float | None = None,
) -> list[Result]:
    """Compile, check and time files, as `kerneltui check` does. Gives a result for each, in order.

    A kernel that is wrong, or does not compile, is a result and not an error.
    """
    if not files or isinstance(files[0], list | tuple):
        raise UserError("Name the files one by one after the problem: check(problem, *files).")
    if tune_seconds < 0 or (timeout is not None and timeout <= 0):
        raise UserError("tune_seconds cannot be negative, and timeout must be positive.")
    source = problem_of(problem, overrides, eval_mode, dynamic, sizes, ignore_nan)
    exactness = _chosen(Precision, "precision", precision) if precision else None
    mode = _chosen(CompileMode, "compile", compile)

    async def rows() -> object:
        return await Check(
            open_judge(source, device, exactness, timeout, ray),
            [Path(file) for file in files],
            baseline=read_baseline(Path(baseline)) if baseline else None,
            defined=read_defines(assignments(define)),
            tune_seconds=tune_seconds,
            sanitize=sanitize,
        ).rows(mode)

    return from_json(list[Result], wait_for(rows()))


def _chosen(kind: type[Choice], name: str, value: str) -> Choice:
    try:
        return kind(value)
    except ValueError:
        raise UserError(f"{name}={value!r} is not one of: {', '.join(kind)}.") from None
