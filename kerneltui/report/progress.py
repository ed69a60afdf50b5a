"""How a search went: its trajectory, the way to its best kernel, and each round's ideas."""

from kerneltui.present.figures import format_error
from kerneltui.present.names import baseline_name, candidate_title
from kerneltui.records.comparison import COMPILED, EAGER, FLOOR, USER_BASELINE, baselines
from kerneltui.records.search import Candidate, Idea
from kerneltui.records.text import one_line
from kerneltui.report import words
from kerneltui.report.blocks import (
    Block,
    Cell,
    Fold,
    Paragraph,
    Plot,
    PlotPoint,
    Series,
    asides,
    section,
    table,
)
from kerneltui.report.search import Search, Stage

_NOT_TRIED = {"proposed": "not branched", "dropped": "dropped", "branched": "no kernel"}


def trajectory(search: Search) -> list[Block]:
    if search.best is None:
        return []
    kernels = [_point(search, c.round, c) for c in search.session.candidates.values()]
    bests = [_point(search, stage.round, stage.best_so_far) for stage in search.stages]
    series = [
        Series("best so far", [point for point in bests if point]),
        Series("each correct kernel", [point for point in kernels if point], "dots"),
    ]
    plot = Plot(f"Speed-up by round, {search.against}", "round", series, levels(search))
    headings = ("round", "correct", "fastest", search.against, "best so far", "tokens so far")
    rows = (_stage_row(search, stage) for stage in search.stages)
    steps = section("The way to the best kernel", _lineage(search))
    return section("Trajectory", [plot, *table(headings, rows), *steps])


def levels(search: Search) -> list[tuple[str, float]]:
    """The speed of each baseline, over the strongest one's."""
    setup = search.session.setup
    found = baselines(setup, search.session.user_baseline) if setup else {}
    times = {name: sizes[None] for name, sizes in found.items() if None in sizes}
    compiled = sorted((name for name in COMPILED if name in times), key=lambda name: times[name])
    wanted = dict.fromkeys((EAGER, *compiled[:1], search.baseline, USER_BASELINE, FLOOR))
    shown, unit = [name for name in wanted if name in times], times.get(search.baseline)
    return [(baseline_name(name), unit / times[name]) for name in shown if unit]


def rounds(search: Search) -> list[Block]:
    blocks: list[Block] = []
    for stage in search.stages:
        ideas = [idea for idea in search.session.ideas.values() if idea.round == stage.round]
        folds = [_idea(search, idea) for idea in ideas]
        if others := [candidate for candidate in stage.candidates if candidate.idea is None]:
            title = "Kernels from the bank or from you"
            folds.append(Fold(title, _result(search, others), _kernels(search, others)))
        blocks += section(f"Round {stage.round}", [*folds, *_failed_calls(search, stage.round)])
    return section("Ideas, round by round", blocks)


def _point(search: Search, round: int, candidate: Candidate | None) -> PlotPoint | None:
    if not (candidate and (speedup := search.lead(candidate))):
        return None
    figures = f"{words.time(search, candidate)}, {words.speedup(search, candidate)}"
    return PlotPoint(
        round, speedup, f"#{candidate.id}: {figures}. {candidate_title(search.session, candidate)}"
    )


def _stage_row(search: Search, stage: Stage) -> tuple[str, ...]:
    fastest = stage.fastest
    return (
        str(stage.round),
        words.correct(search, stage.candidates),
        f"#{fastest.id}, {words.time(search, fastest)}" if fastest else "",
        words.speedup(search, fastest),
        words.speedup(search, stage.best_so_far),
        stage.spent_so_far.tokens if search.spent.usage.tokens else "",
    )


def _lineage(search: Search) -> list[Block]:
    rows = (
        (
            f"#{step.id}",
            str(step.round),
            one_line(candidate_title(search.session, step), 160),
            words.time(search, step) or words.verdict(search, step),
            words.speedup(search, step),
            words.gain(search, step, search.start(step)),
        )
        for step in search.lineage
    )
    headings = ("kernel", "round", "change", "time", search.against, "over its parent")
    return table(headings, rows, words=(0, 2))


def _idea(search: Search, idea: Idea) -> Fold:
    branches = search.of_idea[idea.id]
    seed = search.session.candidates.get(idea.parent or 0)
    gain = words.gain(search, search.fastest(branches), seed)
    result = _result(search, branches) if branches else _NOT_TRIED[idea.state]
    if seed and gain.text:
        result += f", {gain.text} {'with' if gain.tone == 'quiet' else 'the speed of'} #{seed.id}"
    origin = f"By {idea.author}, edited by you" if idea.edited else f"By {idea.author}"
    origin += f", to improve #{seed.id}." if seed else "."
    blocks = [
        *asides(origin),
        *(Paragraph(line) for line in idea.hypothesis.split("\n") if line.strip()),
        *_kernels(search, branches),
    ]
    remark = " · ".join(filter(None, (idea.category, result)))
    return Fold(idea.title, remark, blocks, "good" if gain.tone == "good" else "")


def _result(search: Search, candidates: list[Candidate]) -> str:
    fastest = search.fastest(candidates)
    return words.time(search, fastest) if fastest else words.tally(search, candidates)


def _kernels(search: Search, candidates: list[Candidate]) -> list[Block]:
    rows: list[tuple[str | Cell, ...]] = []
    faults = []
    for candidate in candidates:
        measurement = search.session.measurement(candidate.id)
        call = search.session.calls.get(candidate.call or 0)
        if call:
            what = f"repair of #{candidate.parent}" if call.kind == "repair" else ""
        else:
            what = one_line(candidate_title(search.session, candidate), 160)
        rows.append(
            (
                f"#{candidate.id}",
                candidate.author,
                words.verdict(search, candidate),
                words.time(search, candidate),
                words.speedup(search, candidate),
                format_error(measurement.error) if measurement else "",
                what,
            )
        )
        if measurement and measurement.reason:
            faults.append(f"#{candidate.id}: {one_line(measurement.reason, 400)}")
    headings = ("kernel", "author", "verdict", "time", search.against, "error", "note")
    return [*table(headings, rows, words=(0, 1, 2, 6)), *asides(*faults)]


def _failed_calls(search: Search, round: int) -> list[Block]:
    failed = (call for call, _ in search.bills if (call.round, call.state) == (round, "failed"))
    return asides(
        *(f"Call {c.id} ({c.kind}, {c.model}) failed: {one_line(c.error, 300)}" for c in failed)
    )
