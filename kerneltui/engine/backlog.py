"""Which candidates still need a verdict, kept up to date without looking at them all again."""

from collections import Counter

from kerneltui.records.base import Record
from kerneltui.records.measurement import Measurement, Setup, Verdict
from kerneltui.records.search import Candidate, Judgement
from kerneltui.store.session import Session

UNJUDGED_TRIES = 2  # each time that an engine starts


class Backlog:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.open: dict[int, Candidate] = {}
        self.known: dict[str, Measurement] = {}  # by fingerprint, under the current setup
        self._key: str | None = None
        self._unjudged: Counter[int] = Counter()
        self._rebuild()
        repaired = {call.parent for call in session.calls.values() if call.kind == "repair"}
        latest = session.current_round
        # An engine may have died between storing a verdict and asking for the repair.
        self.failed = [
            candidate
            for candidate in session.candidates.values()
            if candidate.round == latest
            and candidate.id not in repaired
            and (measurement := session.measurement(candidate.id))
            and measurement.verdict.blames_kernel
            and self._is_worth_repair(candidate)
        ]
        session.watch(self._take)

    def _take(self, record: Record) -> None:
        if isinstance(record, Candidate):
            self._review(record)
        elif isinstance(record, Judgement):
            candidate = self._session.candidates[record.candidate]
            self._unjudged[candidate.id] += record.measurement.verdict is Verdict.UNJUDGED
            self._review(candidate)
            if record.measurement.verdict.blames_kernel and self._is_worth_repair(candidate):
                self.failed.append(candidate)
        elif isinstance(record, Setup) and record.key != self._key:
            self._rebuild()

    def _is_worth_repair(self, candidate: Candidate) -> bool:
        """A stricter judge may fail dozens of a session's kernels. Only the winner is mended."""
        session = self._session
        passed = [m for m in session.measurements(candidate.id) if m.is_outdated and m.timing]
        winner = session.best_under(passed[-1].setup) if passed else None
        return winner is None or winner.source == candidate.source  # it may be a tuning of this

    def _rebuild(self) -> None:
        self._key = self._session.setup.key if self._session.setup else None
        self.known.clear()
        for candidate in self._session.candidates.values():
            self._review(candidate)

    def _review(self, candidate: Candidate) -> None:
        measurement = self._session.measurement(candidate.id)
        if measurement is None:
            settled = False
        elif measurement.verdict is Verdict.UNJUDGED:
            settled = self._unjudged[candidate.id] >= UNJUDGED_TRIES
        else:
            current = measurement.setup == self._key
            settled = current or measurement.verdict.blames_kernel
            if current and measurement.fingerprint:
                self.known.setdefault(measurement.fingerprint, measurement)
        if settled:
            self.open.pop(candidate.id, None)
        else:
            self.open[candidate.id] = candidate
