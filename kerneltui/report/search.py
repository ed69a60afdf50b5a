"""A session as a report sees it."""

from dataclasses import dataclass
from itertools import groupby

from kerneltui.records.search import Candidate, Status
from kerneltui.report.findings import Findings
from kerneltui.report.spending import Spent, spent_on, total
from kerneltui.store.session import Session


@dataclass(frozen=True)
class Stage:
    """A round, and where the search stood after it."""

    round: int
    candidates: list[Candidate]
    fastest: Candidate | None
    best_so_far: Candidate | None
    spent_so_far: Spent


class Search(Findings):
    def __init__(self, name: str, session: Session, status: Status) -> None:
        self.latest_setup = session.setup
        super().__init__(session)
        self.name = name
        self.status = status
        self.bills = [(call, spent_on(session, call)) for call in session.calls.values()]
        self.spent = total(spent for _, spent in self.bills)
        self.lineage = session.lineage(self.best.id) if self.best else []
        self.stages = self._stages()

    @property
    def device(self) -> str:
        if self.emulated:
            return "the CPU emulator"
        return self.session.setup.card.name if self.session.setup else ""

    def _stages(self) -> list[Stage]:
        session = self.session
        by_round = sorted(session.candidates.values(), key=lambda candidate: candidate.round)
        written = {number: list(group) for number, group in groupby(by_round, lambda c: c.round)}
        stages: list[Stage] = []
        best, spent = None, Spent()
        for number in sorted({*session.rounds, *written}):
            candidates = written.get(number, [])
            fastest = self.fastest(candidates)
            best = self.fastest([candidate for candidate in (best, fastest) if candidate])
            spent += total(bill for call, bill in self.bills if call.round == number)
            stages.append(Stage(number, candidates, fastest, best, spent))
        return stages
