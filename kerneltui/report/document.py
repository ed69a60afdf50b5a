"""The order of a report's sections."""

from collections.abc import Sequence

from kerneltui.records.choices import CodeShown
from kerneltui.report import comparison, outcome, payoff, progress
from kerneltui.report.accuracy import accuracy
from kerneltui.report.blocks import Block, Section
from kerneltui.report.listings import listings
from kerneltui.report.search import Search
from kerneltui.report.speed import speed


def document(searches: Sequence[Search], code: CodeShown) -> Section:
    if len(searches) == 1:
        return Section(f"Kernel search: {searches[0].name}", _session(searches[0], code))
    return Section(
        "Kernel searches compared",
        [
            *comparison.overview(searches),
            *comparison.against_tokens(searches),
            *payoff.payoff(_without_copies(searches), "What paid off in all"),
            *(Section(search.name, _session(search, code)) for search in searches),
        ],
    )


def _session(search: Search, code: CodeShown) -> list[Block]:
    return [
        *outcome.opening(search),
        *speed(search),
        *progress.trajectory(search),
        *payoff.payoff([search]),
        *accuracy(search),
        *payoff.cost(search),
        *progress.rounds(search),
        *outcome.conditions(search),
        *listings(search, code),
    ]


def _without_copies(searches: Sequence[Search]) -> list[Search]:
    """Copies of a session share their first rounds, so only the one that went furthest counts."""
    by_progress = sorted(searches, key=lambda search: search.session.revision)
    return list({search.session.origin.id: search for search in by_progress}.values())
