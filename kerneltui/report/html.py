"""A document as one page that has no script and loads nothing.

A plot is laid out in percent of its box, so that its text keeps its size on any screen.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markupsafe import Markup

from kerneltui.present.figures import format_factor
from kerneltui.present.templates import templates_in
from kerneltui.records.text import printable, redact
from kerneltui.report.blocks import Plot, PlotPoint, Section, Series

_HERE = Path(__file__).parent
_INSET = 4  # keeps the first and last points off the edges
_LABEL_HEIGHT = 7


def as_html(document: Section) -> str:
    environment = templates_in(_HERE).overlay(autoescape=True, finalize=_cleaned)
    environment.filters.update(kind=lambda block: type(block).__name__, lay_out=lay_out)
    return environment.get_template("page.html.j2").render(document=document)


def _cleaned(value: object) -> object:
    """Every text passes through here before it is escaped. Markup is a macro's output."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return redact(printable(str(value))) if is_text else value


@dataclass(frozen=True)
class Curve:
    """A series, placed in its plot."""

    series: Series
    points: list[PlotPoint]
    corners: str  # of its line, as a polyline's points


@dataclass(frozen=True)
class Level:
    """A labelled horizontal line."""

    label: str
    y: float
    label_y: float


@dataclass(frozen=True)
class Layout:
    """A plot's ticks, curves and levels, all placed."""

    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    traces: list[Curve]
    levels: list[Level]


def lay_out(plot: Plot) -> Layout:
    points = [point for series in plot.series for point in series.points]
    right = max((point.x for point in points), default=0) or 1
    fastest = max([1.0, *(point.y for point in points)])
    # A floor far above every kernel would flatten the curve.
    levels = [(label, level) for label, level in plot.levels if level <= 3 * fastest]
    top = 1.08 * max([fastest, *(level for _, level in levels)])

    def across(x: float) -> float:
        return round(_INSET + (100 - 2 * _INSET) * x / right, 2)

    def down(y: float) -> float:
        return round(100 - 100 * y / top, 2)

    return Layout(
        [(across(x), _short(x)) for x in _ticks(right, least_step=1)],
        [(down(y), format_factor(y)) for y in _ticks(top, least_step=0.01)],
        [_trace(series, across, down) for series in plot.series],
        _spaced([(f"{label}, {format_factor(level)}", down(level)) for label, level in levels]),
    )


def _trace(
    series: Series, across: Callable[[float], float], down: Callable[[float], float]
) -> Curve:
    points = [PlotPoint(across(point.x), down(point.y), point.label) for point in series.points]
    steps = (f"{a.x},{a.y} {b.x},{a.y} {b.x},{b.y}" for a, b in pairwise(points))
    return Curve(series, points, "" if series.style == "dots" else " ".join(steps))


def _ticks(end: float, least_step: float) -> list[float]:
    """From zero, in at most five round steps."""
    power = 10 ** math.floor(math.log10(end / 5))
    step = max(least_step, next(power * n for n in (1, 2, 5, 10) if end / (power * n) <= 5))
    return [step * n for n in range(int(end / step) + 1)]


def _short(number: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:g}{suffix}"
    return f"{number:g}"


def _spaced(levels: list[tuple[str, float]]) -> list[Level]:
    """From the bottom up, each label is lifted clear of the one below."""
    spaced, limit = [], 100.0
    for label, y in sorted(levels, key=lambda level: -level[1]):
        spaced.append(Level(label, y, min(y, limit)))
        limit = min(y, limit) - _LABEL_HEIGHT
    return spaced
