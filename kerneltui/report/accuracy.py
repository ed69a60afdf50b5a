"""How exact the best kernel is."""

from kerneltui.present.figures import checked_sizes, format_error, format_percent
from kerneltui.records.measurement import Trial
from kerneltui.records.text import clipped
from kerneltui.report.blocks import Block, Cell, Paragraph, section, table
from kerneltui.report.search import Search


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
        intro += f" It was checked at {dynamic.name} = {sizes}; each row is the worst of those."
    rows = map(_row, measurement.worst_trials)
    headings = ("input", dynamic.name if dynamic else "", "error", "bound", "of the bound", "note")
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
