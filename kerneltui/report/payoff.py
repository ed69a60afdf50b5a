"""Which kinds of idea and which authors paid off, and what they cost."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from kerneltui.present.figures import format_factor
from kerneltui.records.search import TUNER, Candidate
from kerneltui.report import words
from kerneltui.report.blocks import Block, Cell, asides, section, table
from kerneltui.report.search import Search, Spent, total

_RULES = (
    "An idea or a kernel paid off if it beat the kernel that it started from by more than the "
    "noise. An idea counts at its fastest, tuning included. A kernel counts as it was written, so "
    "the gains of tuning are the tuner's. A slow start is easier to beat than a fast one."
)
_UNTIMED = "With no time from a GPU, this can only say what came out correct."


@dataclass
class _Tally:
    tried: int = 0
    correct: int = 0
    compared: int = 0  # timed on a GPU, or failed, against a parent with a time
    wins: int = 0
    gains: list[float] = field(default_factory=list)
    in_lineage: int = 0

    def add(self, search: Search, kernels: list[Candidate], start: Candidate | None) -> None:
        fastest = search.fastest(kernels)
        self.tried += 1
        self.correct += any(words.is_correct(search, kernel) for kernel in kernels)
        self.in_lineage += any(kernel in search.lineage for kernel in kernels)
        verdicts = (search.session.measurement(kernel.id) for kernel in kernels)
        failed = all(m and m.verdict.blames_kernel for m in verdicts)
        self.compared += bool(search.timing(start) and (fastest or failed))
        if search.beats(fastest, start) and (gain := search.gain(fastest, start)):
            self.wins += 1
            self.gains.append(gain)

    def cells(self, any_timed: bool) -> list[str | Cell]:
        share = self.wins / self.compared if self.compared else None
        return [
            str(self.tried),
            str(self.correct),
            "" if share is None else Cell(f"{self.wins} of {self.compared}", bar=share),
            format_factor(max(self.gains)) if self.gains else "",
            str(self.in_lineage) if any_timed else "",
        ]


def payoff(searches: Sequence[Search], title: str = "What paid off") -> list[Block]:
    categories: dict[str, _Tally] = defaultdict(_Tally)
    thinkers: dict[str, _Tally] = defaultdict(_Tally)
    writers: dict[str, _Tally] = defaultdict(_Tally)
    for search in searches:
        for idea in search.session.ideas.values():
            if idea.parent and (kernels := search.of_idea[idea.id]):
                seed = search.session.candidates[idea.parent]
                category = idea.category or ("tuning" if idea.author == TUNER else "no category")
                categories[category].add(search, kernels, seed)
                thinkers[idea.author].add(search, kernels, seed)
        for kernel in search.session.candidates.values():
            writers[kernel.author].add(search, [kernel], search.start(kernel))
    timed = any(search.best for search in searches)
    blocks = [
        *section("Ideas, by category", _table("category", "ideas", categories, timed)),
        *section("Ideas, by author", _table("author", "ideas", thinkers, timed)),
        *section("Kernels, by author", _table("author", "kernels", writers, timed)),
    ]
    return section(title, [*asides(_RULES if timed else _UNTIMED), *blocks] if blocks else [])


def cost(search: Search) -> list[Block]:
    if not search.bills:
        return section("Cost", asides("No model was called."))
    bills: dict[tuple[str, str], Spent] = defaultdict(Spent)
    for call, spent in search.bills:
        bills[call.model, call.kind] += spent
    rows = [_bill_row(*key, spent) for key, spent in sorted(bills.items())]
    if len(rows) > 1:
        rows.append(_bill_row("in all", "", total(bills.values())))
    headings = ("model", "asked for", "calls", "tokens in", "tokens out", "cost")
    notes = search.spent.notes
    if held := search.session.reserved.tokens:
        notes.append(f"Calls in flight or cut off may have used up to {held:,} tokens more.")
    return section("Cost", [*table(headings, rows, words=(0, 1)), *asides(*notes)])


def _table(corner: str, noun: str, tallies: dict[str, _Tally], timed: bool) -> list[Block]:
    ranked = sorted(
        tallies.items(), key=lambda item: (-item[1].wins, -max(item[1].gains, default=0), item[0])
    )
    headings = (corner, noun, "correct", "paid off", "best gain", "led to the best")
    return table(headings, ([name, *tally.cells(timed)] for name, tally in ranked))


def _bill_row(model: str, kind: str, spent: Spent) -> tuple[str, ...]:
    tokens = (spent.usage.input_tokens, spent.usage.output_tokens)
    return (model, kind, str(spent.calls), *map(spent.spelled, tokens), spent.dollars)
