"""How fast and how exact the best kernel is."""

from kerneltui.present import figures
from kerneltui.present.figures import (
    checked_sizes,
    format_error,
    format_factor,
    format_percent,
    format_time,
)
from kerneltui.present.names import baseline_name
from kerneltui.present.notices import ties_notice
from kerneltui.present.status import baseline_notice
from kerneltui.records.comparison import baselines
from kerneltui.records.measurement import Measurement, Precision, Setup, Trial
from kerneltui.records.text import clipped
from kerneltui.report.blocks import Block, Cell, Paragraph, asides, section, table
from kerneltui.report.search import Search


def speed(search: Search) -> list[Block]:
    session, setup = search.session, search.session.setup
    if setup is None or search.emulated:
        return []
    best = session.result(search.best.id) if search.best else None
    dynamic = setup.problem.dynamic
    blocks = [*_race(search, setup, best), *_timing_notes(search, best)]
    if best and (sizes := figures.size_table(best, dynamic)):
        others = {
            baseline_name(name): times
            for name, times in baselines(setup, session.user_baseline).items()
        }
        against = figures.times_table("baselines", others, dynamic)
        tables = [block for rows in (sizes, against) if rows for block in table(rows[0], rows[1:])]
        blocks += section("At each size", tables)
    if best and best.graph_us:
        times = {baseline_name(name): time for name, time in best.graph_baselines_us.items()}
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
    named = {baseline_name(name): time for name, time in times.items()}
    return _bars(search, best.time_us if best else None, named)


def _bars(search: Search, own: float | None, others: dict[str, float]) -> list[Block]:
    kernel = f"kernel #{search.best.id}" if search.best else ""
    times = others | ({kernel: own} if own else {})
    longest = max(times.values(), default=0)
    rows = (
        (
            Cell(name, "good" if name == kernel else ""),
            Cell(format_time(time), "good" if name == kernel else "", time / longest),
            format_factor(time / own) if own and name != kernel else "",
        )
        for name, time in sorted(times.items(), key=lambda item: -item[1])
    )
    return table(("", "time", "kernel's speed-up"), rows)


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
    notes += filter(None, [ties_notice(session)])
    if best.floor_share:
        notes.append("The GPU's floor is the least time that its bandwidth and arithmetic allow.")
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


def accuracy(search: Search) -> list[Block]:
    kernel, dynamic = search.session.best, search.session.origin.info.dynamic
    measurement = search.session.measurement(kernel.id) if kernel else None
    if not (kernel and measurement and measurement.trials):
        return []
    met = f", and met {measurement.reached}" if measurement.reached else ""
    intro = (
        f"Kernel #{kernel.id} was checked against the torch code on {search.device}. It was held "
        f"to {measurement.precision} precision{met}. An error is the norm of the difference over "
        "the norm of the true result."
    )
    if dynamic and (sizes := checked_sizes(measurement)):
        intro += f" It was checked at {dynamic.label} = {sizes}; each row is the worst of those."
    rows = map(_row, measurement.worst_trials)
    headings = ("input", dynamic.label if dynamic else "", "error", "bound", "of the bound", "note")
    return section("Accuracy", [Paragraph(intro), *table(headings, rows, words=(0, 5))])


def _row(trial: Trial) -> tuple[str | Cell, ...]:
    share = trial.error / trial.bound if trial.error is not None and trial.bound else None
    return (
        trial.kind,
        "" if trial.size is None else str(trial.size),
        format_error(trial.error),
        format_error(trial.bound),
        "" if share is None else Cell(format_percent(share), bar=min(share, 1)),
        f"skipped: {clipped(trial.skipped, 200)}" if trial.skipped else "",
    )
