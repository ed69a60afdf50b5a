"""The user's baseline: reading it, and measuring it once under each setup."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from kerneltui.problem.source import read_python
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Verdict
from kerneltui.records.problem import PythonSource
from kerneltui.records.search import BaselineJudgement
from kerneltui.store.session import Session

if TYPE_CHECKING:
    from kerneltui.judge.opening import AnyJudge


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


class BaselineDuty:
    """If the machine was at fault, the next engine tries again."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._tried: set[tuple[int, str]] = set()  # the baseline's id, and the setup's key
        self.under_way = False

    @property
    def is_due(self) -> bool:
        session = self._session
        source, setup, measurement = session.baseline, session.setup, session.baseline_measurement
        if not (source and setup) or setup.fault:
            return False
        settled = measurement and measurement.verdict is not Verdict.UNJUDGED
        return not settled and (session.baseline_id, setup.key) not in self._tried

    async def measure(self, judge: Callable[[], Awaitable["AnyJudge"]]) -> None:
        source, setup = self._session.baseline, self._session.setup
        if not (source and setup):  # it was removed in the meantime
            return
        number = self._session.baseline_id
        self._tried.add((number, setup.key))
        self.under_way = True
        try:
            measurement = await (await judge()).measure_baseline(source)
        finally:
            self.under_way = False
        self._session.write(BaselineJudgement(baseline=number, measurement=measurement))
