"""What a search found on one device, as reports and datasets both read it."""

from collections import defaultdict

from kerneltui.export.gpus import gpus_that_judged
from kerneltui.plan.source import with_defaults
from kerneltui.records.measurement import Timing
from kerneltui.records.search import TUNER, Candidate
from kerneltui.store.session import Session


class Findings:
    """Speeds come only from a GPU, and only from one setup, so any two can be compared."""

    def __init__(self, session: Session) -> None:
        """Turns the session, in memory only, to the last GPU that judged any of its kernels."""
        self.session = session
        session.setup = next(iter(gpus_that_judged(session)), session.setup)
        self.emulated = bool(session.setup and session.setup.card.emulated)
        self.is_judged_today = bool(
            session.setup and not (self.emulated or session.setup.is_outdated)
        )
        ranking = [] if self.emulated else session.ranking()
        self._places = {candidate.id: place for place, candidate in enumerate(ranking)}
        self.best = ranking[0] if ranking else None
        self.of_idea: dict[int | None, list[Candidate]] = defaultdict(list)
        self._variants: dict[int, list[Candidate]] = defaultdict(list)
        for candidate in session.candidates.values():
            self.of_idea[candidate.idea].append(candidate)
            self._variants[self.written(candidate).id].append(candidate)

    def timing(self, candidate: Candidate | None) -> Timing | None:
        ranked = candidate and candidate.id in self._places
        return self.session.timing(candidate.id) if candidate and ranked else None

    def speedup(self, candidate: Candidate | None) -> float | None:
        """Over eager torch."""
        measurement = self.session.measurement(candidate.id) if candidate else None
        return measurement.speedup if measurement and self.timing(candidate) else None

    def fastest(self, candidates: list[Candidate]) -> Candidate | None:
        ranked = [candidate for candidate in candidates if candidate.id in self._places]
        return min(ranked, key=lambda candidate: self._places[candidate.id], default=None)

    def beats(self, new: Candidate | None, old: Candidate | None) -> bool:
        """By more than the noise."""
        faster, slower = self.timing(new), self.timing(old)
        return bool(faster and slower and faster.beats(slower))

    def gain(self, new: Candidate | None, old: Candidate | None) -> float | None:
        """How many times as fast `new` is."""
        after, before = self.timing(new), self.timing(old)
        return before.median_us / after.median_us if after and before else None

    def parent(self, candidate: Candidate) -> Candidate | None:
        return self.session.candidates[candidate.parent] if candidate.parent else None

    def start(self, candidate: Candidate) -> Candidate | None:
        """The kernel that it set out to improve. A repair has that of the kernel it repairs."""
        parent, call = self.parent(candidate), self.session.calls.get(candidate.call or 0)
        return self.start(parent) if parent and call and call.kind == "repair" else parent

    def written(self, candidate: Candidate) -> Candidate:
        """The kernel as its author wrote it, before any tuning."""
        while candidate.author == TUNER and (parent := self.parent(candidate)):
            candidate = parent
        return candidate

    def variants(self, written: Candidate) -> list[Candidate]:
        """It, and what the tuner made of it."""
        return self._variants[written.id]

    def code(self, candidate: Candidate) -> str:
        """The file that was measured: its tuned values are the plan's defaults."""
        return with_defaults(self.session.text(candidate.source), candidate.tuned)[0]
