"""The board's table, which sheds columns to fit."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rich.text import Text
from textual import events

from kerneltui.app.overview import Row, Sheet
from kerneltui.present.figures import format_factor, format_percent, format_time
from kerneltui.records.search import Usage
from kerneltui.tui import safe, wording
from kerneltui.tui.panes.bars import STATE_STYLES, thousands
from kerneltui.tui.panes.lines import Rows

WHOLE = ""  # the key of the first row
LEGEND = (
    ("share", "Its part of torch's time"),
    ("calls", "How often it runs. Times are for one call"),
    ("floor", "The least time that the GPU allows"),
    ("left", "It is left to torch. Its details say why"),
    (wording.BEST, "Favoured"),
)
_SHORT = {"torch.compile": "compile", "eager torch": "eager"}
_BAR_WIDTH = 10
_LEAST_NAME, _LEAST_STATE = 14, 10


class _Column(NamedTuple):
    title: str
    width: int
    cell: Callable[[Row], str | Text]
    needs: int = 0  # left out of a table narrower than this


def _time(time_us: float | None) -> str:
    return format_time(time_us) if time_us else ""


def _share(row: Row) -> str:
    return format_percent(row.share) if row.share else ""


def _bar(row: Row) -> Text:
    eighths = round((row.share or 0) * _BAR_WIDTH * 8)
    return Text(("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()).ljust(_BAR_WIDTH), "blue")


def _speedup(row: Row) -> Text:
    if row.is_emulated:
        return Text("emulated" if row.best_us else "", "yellow")
    if not row.speedup:
        return Text()
    return Text(format_factor(row.speedup), "bold green" if row.speedup > 1 else "")


def spent_text(usage: Usage) -> str:
    if usage.usd or not usage.tokens:
        return f"${usage.usd:.2f}" if usage.usd else ""
    return f"{thousands(usage.tokens)} tok"


def _state(row: Row) -> Text:
    if row.left_because:
        return Text("skipped" if row.is_skipped else "left", "dim")
    return Text(row.state, STATE_STYLES.get(row.state, "dim")) if row.state else Text("…", "dim")


ORDERS: dict[str, Callable[[Row], Any]] = {
    "": lambda row: 0,  # as the sheet has them
    "share": lambda row: -(row.share or 0),
    "speed-up": lambda row: -(row.speedup or 0),
    "spent": lambda row: (-(row.usage.usd or 0), -row.usage.tokens),
    "state": lambda row: _state(row).plain,
}


class BoardTable(Rows[str]):
    """Its rows go by name, and the first stands for the whole."""

    def __init__(self, sheet: Sheet, noun: str, on_pick: Callable[[str], None]) -> None:
        super().__init__(on_pick)
        self._noun = noun
        self.order = self.filter = ""
        self.show(sheet)

    def show(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self.by_name = {row.name: row for row in sheet.rows} | {WHOLE: sheet.total}
        self._longest = max(len(row.name) for row in self.by_name.values()) + 3
        self._has_repeats = any(row.repeats for row in sheet.rows)
        words = self.filter.lower().split()
        rows = [r for r in sheet.rows if all(w in f"{r.name} {_state(r)}".lower() for w in words)]
        self.set_rows([WHOLE, *(row.name for row in sorted(rows, key=ORDERS[self.order]))])
        if self.current is None:
            self.show_cursor_on(WHOLE)

    def _columns(self) -> list[_Column]:
        is_roomy = self.line_width >= 100
        torch = self._sheet.torch if is_roomy else _SHORT.get(self._sheet.torch, self._sheet.torch)
        calls = _Column("calls", 6, lambda row: f"{row.repeats:.4g}" if row.repeats else "", 90)
        columns = (
            _Column("share", 5, _share),
            *([_Column("", _BAR_WIDTH, _bar, 110), calls] if self._has_repeats else []),
            _Column(torch, max(len(torch) + is_roomy, 8), lambda row: _time(row.torch_us)),
            _Column("best", 8, lambda row: _time(row.best_us)),
            _Column("floor", 8, lambda row: _time(row.floor_us)),
            _Column("speed-up", 9, _speedup),
            _Column("spent", 8, lambda row: spent_text(row.usage)),
        )
        return [column for column in columns if column.needs <= self.line_width]

    def _lay_out(self, name: Text, cells: Callable[[_Column], str | Text], state: Text) -> Text:
        columns = self._columns()
        spare = self.line_width - sum(column.width + 1 for column in columns) - _LEAST_STATE
        name.truncate(max(min(self._longest, spare), _LEAST_NAME), overflow="ellipsis", pad=True)
        for column in columns:
            cell = Text.assemble(cells(column))
            cell.pad_left(max(column.width - cell.cell_len, 0) + 1)
            name += cell
        line = Text.assemble(name, "  ", state)
        line.truncate(self.line_width, overflow="ellipsis")
        return line

    def draw_heading(self) -> Text:
        def title(name: str) -> str:
            return f"{name}▾" if name and name == self.order else name

        first = safe.label(f"/{self.filter}", "yellow") if self.filter else Text(self._noun)
        return self._lay_out(Text(" ") + first, lambda c: title(c.title), Text(title("state")))

    def draw_row(self, key: str) -> Text:
        row = self.by_name[key]
        mark = (wording.BEST if row.is_favoured else " ", "yellow")
        name = Text.assemble(mark, safe.label(row.name, "" if key else "bold"))
        state = _state(row)
        if self.line_width >= 100 and not row.is_skipped:
            gap = " " * (_LEAST_STATE - len(state))
            state = Text.assemble(state, gap, safe.label(row.left_because or row.reason, "dim"))
        line = self._lay_out(name, lambda column: column.cell(row), state)
        if row.left_because:
            line.stylize("dim")
        return line

    def draw_empty(self) -> Text:
        return Text()

    async def on_click(self, event: events.Click) -> None:  # type: ignore[override]
        if event.chain > 1:
            await self.screen.run_action("do('board.enter')")
