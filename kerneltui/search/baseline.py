"""Measuring the user's baseline, once under each setup."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from kerneltui.records.measurement import Measurement, Verdict
from kerneltui.records.problem import PythonSource
from kerneltui.records.search import BaselineJudgement
from kerneltui.store.session import Session


class _Judge(Protocol):
    async def measure_solution(self, solution: PythonSource) -> Measurement: ...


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

    async def measure(self, judge: Callable[[], Awaitable[_Judge]]) -> None:
        source, setup = self._session.baseline, self._session.setup
        if not (source and setup):  # it was removed in the meantime
            return
        number = self._session.baseline_id
        self._tried.add((number, setup.key))
        self.under_way = True
        try:
            measurement = await (await judge()).measure_solution(source)
        finally:
            self.under_way = False
        self._session.write(BaselineJudgement(baseline=number, measurement=measurement))
