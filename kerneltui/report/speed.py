"""How fast the best kernel is, beside everything that it was timed against."""

from kerneltui.present import figures
from kerneltui.present.figures import format_percent, format_time
from kerneltui.present.status import baseline_notice
from kerneltui.records.comparison import FLOOR, baselines
from kerneltui.records.measurement import Measurement, Precision, Setup
from kerneltui.report import words
from kerneltui.report.blocks import (
    Block,
    Cell,
    asides,
    section,
    table,
)
from kerneltui.report.search import Search

_MOST_TIES = 12


def speed(search: Search) -> list[Block]:
    session, setup = search.session, search.session.setup
    if setup is None or search.emulated:
        return []
    best = session.result(search.best.id) if search.best else None
    dynamic = setup.problem.dynamic
    blocks = [*_race(search, setup, best), *_timing_notes(search, best)]
    if best and (sizes := figures.size_table(best, dynamic)):
        others = {
            words.rival(name): times
            for name, times in baselines(setup, session.user_baseline).items()
        }
        against = figures.times_table("its rivals", others, dynamic)
        tables = [block for rows in (sizes, against) if rows for block in table(rows[0], rows[1:])]
        blocks += section("At each size", tables)
    if best and best.graph_us:
        times = {words.rival(name): time for name, time in best.graph_baselines_us.items()}
        blocks += section("As CUDA graph replays", _bars(search, best.graph_us, times))
    notes = [*figures.problem_notices(setup), *setup.notes]
    if session.baseline and not session.user_baseline:
        notes.append(baseline_notice(session.baseline.main, session.baseline_measurement))
    launches = section("Launches", _launches(best)) if best else []
    return section("Speed", [*asides(*notes), *blocks, *launches])


def _race(search: Search, setup: Setup, best: Measurement | None) -> list[Block]:
    found = baselines(setup, search.session.user_baseline)
    times = {name: sizes[None] for name, sizes in found.items() if None in sizes}
    times |= best.baselines_us if best else {}  # timed turn about with it, so fairer
    named = {words.rival(name): time for name, time in times.items()}
    return _bars(search, best.time_us if best else None, named)


def _bars(search: Search, own: float | None, others: dict[str, float]) -> list[Block]:
    kernel = f"kernel #{search.best.id}" if search.best else ""
    times = others | ({kernel: own} if own else {})
    longest = max(times.values(), default=0)
    rows = (
        (
            Cell(name, "good" if name == kernel else ""),
            Cell(format_time(time), "good" if name == kernel else "", time / longest),
            format_percent(time / own) if own and name != kernel else "",
        )
        for name, time in sorted(times.items(), key=lambda item: -item[1])
    )
    return table(("", "time", "kernel's relative speed"), rows)


def _timing_notes(search: Search, best: Measurement | None) -> list[Block]:
    if not (best and (timing := best.timing)):
        return []
    session = search.session
    runs = "" if best.sizes else f", from {timing.samples} runs"
    notes = [f"The kernel's time has a 95% interval of {figures.interval_text(timing)}{runs}."]
    if best.once_us:
        place = "in" if best.precision is Precision.PAPER else "not in"
        notes.append(
            f"Launches that run once, when the parameters change, take "
            f"{format_time(best.once_us)}, which is {place} that time."
        )
    notes.append(f"Its {figures.EXTRA_MEMORY}: {figures.memory_text(best)}.")
    if ties := [f"#{c.id}" for c in session.ranking() if session.ties_with_best(c.id)]:
        more = f" and {len(ties) - _MOST_TIES} more" * (len(ties) > _MOST_TIES)
        notes.append(f"Within the noise of it: {', '.join(ties[:_MOST_TIES])}{more}.")
    if best.floor_share:
        floor = words.rival(FLOOR).capitalize()
        notes.append(f"{floor} is the least time that its bandwidth and arithmetic allow.")
    return asides(" ".join(notes))


def _launches(best: Measurement) -> list[Block]:
    headings = ("kernel", "runs", "time", "grid", "block", "registers", "spilled", "shared")
    rows = (
        (
            launch.kernel,
            figures.launch_role(launch),
            format_time(launch.time_us) if launch.time_us else "",
            "×".join(map(str, launch.grid)),
            "×".join(map(str, launch.block)),
            str(launch.registers),
            f"{launch.spill_bytes:,} B" if launch.spill_bytes else "",
            f"{launch.shared_bytes:,} B",
        )
        for launch in best.launches
    )
    return table(headings, rows, words=(0, 1))
