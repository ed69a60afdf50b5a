"""A session in brief: what was found, what to doubt, and under what conditions."""

from datetime import UTC, datetime

from kerneltui.plan.names import name_lines
from kerneltui.present import figures
from kerneltui.present.figures import format_error, format_factor, format_percent, format_time
from kerneltui.present.names import assignments, baseline_name
from kerneltui.present.status import IGNORE_NAN_NOTICE, OLDER_JUDGE_NOTICE, UNDER_FLOOR_NOTICE
from kerneltui.records.comparison import COMPILED, EAGER, USER_BASELINE, speedup_over
from kerneltui.records.measurement import Measurement, Precision
from kerneltui.records.search import BANK, State
from kerneltui.report import words
from kerneltui.report.blocks import Block, Paragraph, Tile, Tiles, section, table
from kerneltui.report.search import Search


def opening(search: Search) -> list[Block]:
    best = search.session.result(search.best.id) if search.best else None
    return [
        Paragraph(_headline(search, best), "lead"),
        *(Paragraph(text, "warning") for text in _warnings(search, best)),
        Tiles(_tiles(search, best)),
    ]


def conditions(search: Search) -> list[Block]:
    session, problem = search.session, search.session.origin.problem
    settings, setup = session.settings, session.setup
    info = session.shapes
    tensors = name_lines(info.model_copy(update={"parameters": ()}))
    facts = {
        "problem": f"{problem.name}, in eval mode" if problem.eval_mode else problem.name,
        "NaN": "ignored (--ignore-nan)" if problem.ignore_nan else "",
        "overrides": assignments(problem.overrides),
        "dynamic size": figures.range_text(info.dynamic) if info.dynamic else "",
        "tensors": "; ".join(tensors[: len(info.inputs) + len(info.outputs)]),
        "device": search.device or "none yet",
        "precision": str(setup.precision if setup else settings.precision or ""),
        "your baseline": session.baseline.main if session.baseline else "",
        "models": ", ".join(settings.models),
        "search": f"{settings.strategy}; rounds={settings.rounds}, ideas={settings.ideas}, "
        f"branches={settings.branches}, seeds={settings.seeds}",
        "started": f"{datetime.fromtimestamp(session.origin.created, UTC):%Y-%m-%d %H:%M} UTC",
        "state": f"{search.status.state}. {search.status.reason}",
    }
    rows = ((name, text) for name, text in facts.items() if text)
    return section("Conditions", table(("", ""), rows, words=(0, 1)))


def _headline(search: Search, best: Measurement | None) -> str:
    if not (candidates := list(search.session.candidates.values())):
        return "No kernel has been written yet."
    if not (search.best and best):
        return f"No kernel has a time from a GPU. Verdicts: {words.tally(search, candidates)}."
    origin = f"from round {search.best.round}"
    if search.written(search.best).author == BANK:
        origin = "from the bank" if search.best.author == BANK else "from the bank, tuned"
    against = figures.speedup_texts(best)
    if replayed := speedup_over(best, EAGER, graph=True):
        against.append(f"{figures.speedup_text(replayed, EAGER)} when both are CUDA graph replays")
    mean = " (geometric mean)" if best.sizes else ""
    return (
        f"The best kernel, #{search.best.id} {origin}, takes "
        f"{format_time(best.time_us)}{mean} on {search.device} "
        f"at {best.precision} precision: {', '.join(against)}."
    )


def _warnings(search: Search, best: Measurement | None) -> list[str]:
    status, setup, found = search.status, search.session.setup, []
    if status.state is State.FAILED:
        found.append(f"The search failed. {status.reason}")
    elif status.state is not State.DONE:
        found.append(f"The search is unfinished: its state is {status.state}. {status.reason}")
    if setup and setup.fault and setup.reason not in status.reason:
        found.append(f"Nothing can be run on this device ({setup.fault}): {setup.reason}")
    if search.emulated:
        found.append(
            "No GPU has judged these kernels. The CPU emulator runs small shapes, and its times "
            "say nothing about a GPU, so no speed-up is given and no kernel is ranked."
        )
    if setup and setup.is_outdated:
        found.append(OLDER_JUDGE_NOTICE)
    if setup and search.latest_setup and search.latest_setup.key != setup.key:
        found.append(
            f"The session has since gone on with {search.latest_setup.card.label}. This report is "
            f"of its last verdicts from a GPU, on {setup.card.name}."
        )
    if best and best.under_floor:
        found.append(UNDER_FLOOR_NOTICE)
    if best and best.precision is Precision.PAPER:
        found.append("Paper precision is allclose at 1e-2, which a wrong kernel can pass.")
    if best and search.session.origin.problem.ignore_nan:
        found.append(IGNORE_NAN_NOTICE)
    return [*found, *(best.warnings if best else ())]


def _tiles(search: Search, best: Measurement | None) -> list[Tile]:
    tiles = []
    if best:
        for key in dict.fromkeys((search.baseline, USER_BASELINE, *COMPILED[:1], EAGER)):
            if speedup := speedup_over(best, key):
                tiles.append(Tile(format_factor(speedup), f"as fast as {baseline_name(key)}"))
        if best.floor_share:
            tiles.append(Tile(format_percent(best.floor_share), "of the GPU's floor"))
        if best.error is not None:
            tiles.append(Tile(format_error(best.error), "relative error"))
    if correct := words.correct(search, list(search.session.candidates.values())):
        tiles.append(Tile(correct, "judged kernels correct"))
    if (spent := search.spent).usage.tokens:
        price = "price unknown" if spent.usage.usd is None else spent.dollars
        tiles.append(Tile(spent.tokens, f"tokens, {price}"))
    return tiles
