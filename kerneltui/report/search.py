"""A session as reports and datasets read it: its kernels' times, its rounds and their cost."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from kerneltui.export.gpus import gpus_that_judged
from kerneltui.llm.model import NO_USAGE
from kerneltui.llm.specs import MAILBOX
from kerneltui.present.names import baseline_name
from kerneltui.present.summary import speedup_of, strongest_baseline
from kerneltui.records.measurement import Timing
from kerneltui.records.search import TUNER, Call, Candidate, Status, Usage
from kerneltui.store.session import Session

_CHARS_PER_TOKEN = 4
ESTIMATE_NOTE = (
    f"≈ marks an estimate. The mailbox counts no tokens, so its prompts and replies are taken at "
    f"{_CHARS_PER_TOKEN} characters a token. That leaves out the model's reasoning: the true "
    "count may be much higher, and the price is unknown."
)
CEILING_NOTE = "≤ marks a ceiling: a call whose server reported no usage counts at its worst case."


@dataclass(frozen=True)
class Spent:
    """What some calls cost, and whether that is exact."""

    calls: int = 0
    usage: Usage = NO_USAGE
    estimated: bool = False
    ceiling: bool = False

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(
            self.calls + other.calls,
            self.usage + other.usage,
            self.estimated or other.estimated,
            self.ceiling or other.ceiling,
        )

    @property
    def is_exact(self) -> bool:
        return not (self.estimated or self.ceiling)

    @property
    def tokens(self) -> str:
        return self.spelled(self.usage.tokens)

    @property
    def dollars(self) -> str:
        if (usd := self.usage.usd) is None:
            return "unknown"
        if 0 < usd < 0.005:
            return "under $0.01"
        return f"≤ ${usd:,.2f}" if self.ceiling and usd else f"${usd:,.2f}"

    @property
    def notes(self) -> list[str]:
        holds = {ESTIMATE_NOTE: self.estimated, CEILING_NOTE: self.ceiling}
        return [note for note, is_so in holds.items() if is_so]

    def spelled(self, tokens: int) -> str:
        if self.estimated:
            return f"≈ {round(tokens, -3 if tokens >= 10_000 else -1):,}"
        return f"≤ {tokens:,}" if self.ceiling else f"{tokens:,}"


@dataclass(frozen=True)
class Stage:
    """A round, and where the search stood after it."""

    round: int
    candidates: list[Candidate]
    fastest: Candidate | None
    best_so_far: Candidate | None
    spent_so_far: Spent


class SearchFindings:
    """A session's kernels with their times. All are from one GPU setup, so any two compare."""

    def __init__(self, session: Session) -> None:
        """Turns the session, in memory only, to the last GPU that judged any of its kernels."""
        self.session = session
        session.setup = next(iter(gpus_that_judged(session)), session.setup)
        self.emulated = session.emulated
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
        return self.session.tuned_source(candidate)


class Search(SearchFindings):
    """A session's findings with its name, status, bills and rounds."""

    def __init__(self, name: str, session: Session, status: Status) -> None:
        self.latest_setup = session.setup
        super().__init__(session)
        self.name = name
        self.status = status
        self.bills = [(call, spent_on(session, call)) for call in session.calls.values()]
        self.spent = total(spent for _, spent in self.bills)
        self.lineage = session.lineage(self.best.id) if self.best else []
        self.stages = self._stages()
        self.baseline = strongest_baseline(session)  # what its speed-ups are against

    @property
    def against(self) -> str:
        return f"vs {baseline_name(self.baseline)}"

    def lead(self, candidate: Candidate | None) -> float | None:
        """The speed-up over `baseline`."""
        number = candidate.id if candidate and self.timing(candidate) else None
        return speedup_of(self.session, number, self.baseline)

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


def spent_on(session: Session, call: Call) -> Spent:
    prompt = session.text(call.prompt)
    if call.model != MAILBOX:
        # A worst case has a token for each byte of the prompt, which no real count comes near.
        return Spent(1, call.usage, ceiling=call.usage.input_tokens > len(prompt.encode()))
    if call.reply is None:
        return Spent(1)
    guess = Usage(
        input_tokens=len(prompt) // _CHARS_PER_TOKEN,
        output_tokens=len(session.text(call.reply)) // _CHARS_PER_TOKEN,
        usd=None,
    )
    return Spent(1, guess, estimated=True)


def total(parts: Iterable[Spent]) -> Spent:
    return sum(parts, Spent())
