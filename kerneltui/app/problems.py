"""A problem, a baseline and a judge as the user names them, and what a worker finds in them."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from kerneltui.judge.control import reusing_imports as reusing_imports
from kerneltui.problem.dynamic import Listed
from kerneltui.problem.sharing.sources import is_same_code, maybe_unread, read_part, used_part
from kerneltui.problem.source import read_problem, read_python
from kerneltui.records.card import Card
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Precision, TunedValues
from kerneltui.records.problem import ProblemInfo, ProblemSource, PythonSource

if TYPE_CHECKING:
    from kerneltui.judge.opening import AnyJudge

_WARM_VARIABLE = "KERNELTUI_WARM_SECONDS"
_WARM_SECONDS, _MOST_WARM_SECONDS = 300, 86400


@dataclass(frozen=True)
class ProblemOptions:
    """How the user shapes a problem. A string in `overrides` is Python, as "torch.float16" is."""

    overrides: Mapping[str, object] = field(default_factory=dict)
    eval_mode: bool = False
    ignore_nan: bool = False
    dynamic: str | Sequence[str] | None = None  # each as NAME=LOW..HIGH
    sizes: str | Sequence[Listed] | None = None  # the points to time
    bound: str | Sequence[str] | None = None

    def read(self, name_or_path: str) -> ProblemSource:
        overrides = [f"{name}={value}" for name, value in self.overrides.items()]
        dynamic, bound = self.dynamic or None, self.bound or None
        return read_problem(
            name_or_path, overrides, self.eval_mode, dynamic, self.sizes, self.ignore_nan, bound
        )


@dataclass(frozen=True)
class JudgeOptions:
    """Where and how strictly to judge. None is the default of each."""

    device: str | None = None
    ray: str | None = None
    precision: Precision | None = None
    timeout_s: float | None = None
    fresh: bool = False  # vet and time torch again, whatever an earlier run found
    warm_seconds: float = 0  # for which the judge's workers stay afterwards

    def open(self, problem: ProblemSource) -> "AnyJudge":
        from kerneltui.judge.cluster.address import cluster_of
        from kerneltui.judge.opening import open_judge

        if cluster_of(self.ray):
            problem = shareable(problem)
        where = self.device or "auto", self.precision, self.timeout_s, self.ray
        return open_judge(problem, *where, self.fresh, self.warm_seconds)


def warm_seconds(given: float | None = None) -> float:
    """How long a judge stays ready after `check` or `describe`."""
    text = os.environ.get(_WARM_VARIABLE) or _WARM_SECONDS
    with suppress(ValueError):
        if 0 <= (seconds := float(text if given is None else given)) <= _MOST_WARM_SECONDS:
            return seconds
    name = f"{_WARM_VARIABLE}={text}" if given is None else f"--warm-seconds {given:g}"
    raise UserError(f"{name} is not a number of seconds from 0 to {_MOST_WARM_SECONDS}.")


def stop_warm_judges() -> bool:
    """Whether there was one."""
    from kerneltui.judge import warm

    return warm.stop()


def read_baseline(path: Path) -> PythonSource:
    """With the files that it imports. Nothing is run."""
    if path.suffix.lower() == ".cu":
        raise UserError(
            f"{path} is a kernel, and a baseline is a Python file with a ModelNew. A kernel is "
            "judged as a candidate: give it to --seed-file, `kerneltui seed` or `kerneltui check`."
        )
    source = read_python(path)
    if not any("ModelNew" in text for text in source.files.values()):
        raise UserError(
            f"{path} has no ModelNew. A baseline is a class of that name, built and called as the "
            "problem's Model is."
        )
    return source


async def describe(problem: ProblemSource, warm_seconds: float = 0) -> ProblemInfo:
    from kerneltui.judge.judge import Judge

    async with Judge(problem, warm_seconds=warm_seconds) as judge:
        return await judge.describe()


@reusing_imports()
def shareable(
    problem: ProblemSource, info: ProblemInfo | None = None, baseline: PythonSource | None = None
) -> ProblemSource:
    """Only the definitions and the text that it uses, once traces show the same problem."""
    from kerneltui.app.run import wait_for

    used = used_part(problem, baseline)
    if not is_same_code(used, problem):
        wait_for(_check_same(used, info or wait_for(describe(problem))))
    return wait_for(_read_part(used, baseline)) if maybe_unread(used) else used


async def _read_part(used: ProblemSource, baseline: PythonSource | None) -> ProblemSource:
    from kerneltui.judge.messages import Task
    from kerneltui.judge.worker_client import WorkerClient

    client = WorkerClient(Task(used, "cpu", None, None))
    try:
        return await read_part(used, baseline, client.trace_digest)
    finally:
        await client.close()


async def _check_same(problem: ProblemSource, info: ProblemInfo) -> None:
    try:
        if repr(await describe(problem)) == repr(info):
            return
        cause = "it has other shapes, numbers or operators"
    except UserError as error:
        cause = str(error).removesuffix(". Mend the file.")
    raise UserError(
        f"Only the definitions that {problem.main} uses are shared, and with those alone {cause}. "
        "If it looks a name up at run time, list that name in its __all__."
    )


async def assembly_of(
    problem: ProblemSource, source: str, tuned: TunedValues, info: ProblemInfo, card: Card
) -> tuple[str, str]:
    """A kernel's PTX and SASS. Nothing is run."""
    await asyncio.to_thread(import_module, "kerneltui.judge.judge")  # a screen's keys stay quick
    from kerneltui.judge.judge import Judge

    async with Judge(problem) as judge:
        return await judge.listing(source, tuned, info, card)
