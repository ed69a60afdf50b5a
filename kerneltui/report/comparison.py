"""Several sessions, by best speed-up against tokens spent. Only like is ranked with like."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy

from kerneltui.present.figures import format_factor, speedup_text
from kerneltui.present.names import assignments
from kerneltui.present.status import judge_label
from kerneltui.records.comparison import EAGER, USER_BASELINE
from kerneltui.report import words
from kerneltui.report.blocks import (
    Block,
    Cell,
    Paragraph,
    Plot,
    PlotPoint,
    Series,
    asides,
    section,
    table,
)
from kerneltui.report.progress import levels
from kerneltui.report.search import Search, total


def overview(searches: Sequence[Search]) -> list[Block]:
    timed = sum(search.best is not None for search in searches)
    lead = f"{len(searches)} searches, of which {timed or 'none'} timed a correct kernel on a GPU."
    headings = ("session", "problem", "device", "state", "best", "speed-up", "tokens", "cost")
    rows = (
        (
            search.name,
            search.session.origin.problem.name,
            search.device,
            search.status.state.value,
            words.time(search, search.best),
            _lead(search) + judge_label(search.session.is_outdated),
            search.spent.tokens,
            search.spent.dollars,
        )
        for search in searches
    )
    notes = total(search.spent for search in searches).notes
    return [Paragraph(lead, "lead"), *table(headings, rows, words=range(4)), *asides(*notes)]


def _lead(search: Search) -> str:
    lead = search.lead(search.best)
    return speedup_text(lead, search.baseline) if lead else ""


def against_tokens(searches: Sequence[Search]) -> list[Block]:
    groups: dict[str, list[Search]] = defaultdict(list)
    for search in searches:
        if search.best and search.session.setup:
            groups[search.session.setup.key].append(search)
    if not groups:
        return []
    rule = (
        "Sessions are ranked together only if they share a problem, its shapes, a GPU, a "
        "precision and a version of the judge. Each point is the end of a round."
    )
    if apart := [search.name for search in searches if search.best is None]:
        rule += f" With no time from a GPU, and so left out: {', '.join(apart)}."
    blocks = [block for group in groups.values() for block in _group(group)]
    return section("Best speed-up against tokens spent", [*asides(rule), *blocks])


def _group(group: list[Search]) -> list[Block]:
    first, setup = group[0], group[0].session.setup
    assert setup
    # They are set against one baseline, which all of them must have timed.
    shared = {search.baseline for search in group}
    if len(shared) > 1 or USER_BASELINE in shared:
        group = [copy(search) for search in group]
        for search in group:
            search.baseline = EAGER
        first = group[0]
    ranked = sorted(
        group, key=lambda search: timing.median_us if (timing := search.timing(search.best)) else 0
    )
    series = [_curve(search) for search in ranked]
    plot = Plot(f"Best speed-up, {first.against}", "tokens", series, levels(first))
    # A guess and a count are not the same tokens, so only counts are set equal.
    counted = [s.spent.usage.tokens for s in group if s.spent.is_exact and s.spent.usage.tokens]
    budget = min(counted) if len(counted) > 1 else 0
    headings = ("session", "search", "best", first.against, "tokens to reach it", "tokens in all")
    rows = (_row(search, ranked[0], budget) for search in ranked)
    blocks = [plot, *table((*headings, f"best within {budget:,} tokens"), rows, words=(0, 1))]
    problem = first.session.origin.problem
    shapes = f" ({assignments(problem.overrides)})" if problem.overrides else ""
    conditions = f"{setup.precision}{', --ignore-nan' if problem.ignore_nan else ''}"
    conditions += judge_label(setup.is_outdated)
    return section(f"{problem.name}{shapes} on {first.device}, {conditions}", blocks)


def _curve(search: Search) -> Series:
    points = [
        PlotPoint(
            stage.spent_so_far.usage.tokens,
            speedup,
            f"{search.name}, round {stage.round}: {format_factor(speedup)} after "
            f"{stage.spent_so_far.tokens} tokens",
        )
        for stage in search.stages
        if (speedup := search.lead(stage.best_so_far))
    ]
    if search.spent.is_exact:
        return Series(search.name, points)
    doubt = "estimated" if search.spent.estimated else "at most"
    return Series(f"{search.name} (tokens {doubt})", points, "dashed steps")


def _row(search: Search, leader: Search, budget: int) -> tuple[str | Cell, ...]:
    settings = search.session.settings
    own, leading = search.timing(search.best), leader.timing(leader.best)
    ties = search is not leader and own and leading and not leading.beats(own)
    reached = next(stage for stage in search.stages if stage.best_so_far == search.best)
    within = [s.best_so_far for s in search.stages if s.spent_so_far.usage.tokens <= budget]
    at_budget = words.speedup(search, within[-1] if within else None) or "none"
    return (
        search.name,
        f"{settings.strategy}, {', '.join(settings.models)}",
        words.time(search, search.best),
        words.speedup(search, search.best) + (" (a tie)" if ties else ""),
        reached.spent_so_far.tokens,
        search.spent.tokens,
        (at_budget if search.spent.is_exact else "unknown") if budget else "",
    )
