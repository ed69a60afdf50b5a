"""The screen of a board. What the keys do is in `actions.py`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container
from textual.widgets import Static

from kerneltui.app.overview import Row, Sheet, overview_of
from kerneltui.present.notices import budget_text
from kerneltui.records.errors import UserError
from kerneltui.records.search import State
from kerneltui.records.text import clipped
from kerneltui.tui import keymap, safe, wording
from kerneltui.tui.board import actions
from kerneltui.tui.board.table import WHOLE, BoardTable, spent_text
from kerneltui.tui.menu import said
from kerneltui.tui.pages.page import facts, prose
from kerneltui.tui.pages.reference import python_lines
from kerneltui.tui.panes.bars import STATE_STYLES, KeyBar
from kerneltui.tui.panes.reader import PageReader
from kerneltui.tui.screen import BaseScreen

_POLL_S = 0.5
_PAUSE_S = 0.15  # colouring a file waits until the cursor rests
_ADVICE = {
    State.WAITING: "Some wait for an answer or a GPU: enter on one shows what it needs.",
    State.REVIEW: "Some have ideas to review: enter opens one.",
}
_STEERING = {key.action for key in keymap.BOARD_KEYS if key.steers}


class BoardScreen(BaseScreen):
    """A whole model or a suite."""

    BINDINGS = keymap.bindings(keymap.BOARD_KEYS, priority=True)

    def __init__(self, folder: Path, *, readonly: bool) -> None:
        super().__init__()
        self.folder, self._readonly = folder, readonly
        self.overview = overview_of(folder)
        self.sheet = self.overview.look(lambda: False)
        self.table = BoardTable(self.sheet, self.overview.NOUN, self._show_row)
        self.details = PageReader()
        self.details.can_focus = False
        self._rows_pane = Container(self.table, classes="pane")
        self._headline, self._status = Static(id="title"), Static(id="status")
        self._footer = KeyBar()
        self._chores: list[str] = []  # slow work that the user has asked for
        self._coloured = ""

    def compose(self) -> ComposeResult:
        details = Container(self.details, classes="pane", id="details")
        yield from (self._headline, self._rows_pane, details, self._status, self._footer)

    def on_mount(self) -> None:
        self.set_focus(self.table)
        self.redraw()
        self.keep_looking(self.overview.look, self._show, _POLL_S)

    def on_resize(self) -> None:
        self.redraw()

    def on_unmount(self) -> None:
        self.overview.close()

    @property
    def row(self) -> Row:
        if not self.table.current:
            raise UserError(f"Select a {self.overview.NOUN} first, with j and k.")
        return self.table.by_name[self.table.current]

    async def action_do(self, action: str, argument: int | None = None) -> None:
        if self._readonly and action in _STEERING:
            self.shell.tell("This terminal only watches. Leave out --readonly to steer.", "warning")
        else:
            await self.perform(getattr(actions, action.removeprefix("board.")), argument)

    def steer(self, work: Callable[[], str | None], chore: str = "") -> None:
        """`work` may give something to tell. A `chore` is slow, and holds up no other steering."""

        def ended(message: str | None = None) -> None:
            if chore:
                self._chores.remove(chore)
                self.redraw()
            if message:
                self.shell.tell(message)
            self.look_now()

        if chore:
            if self._chores:
                raise UserError(f"Wait a little: it is still {self._chores[0]}.")
            self._chores.append(chore)
            self.redraw()
        self.in_background(work, ended, otherwise=ended, in_order=not chore)

    def redraw(self) -> None:
        sheet, (width, height) = self.sheet, self.app.size
        self.table.show(sheet)
        self._rows_pane.styles.height = min(len(sheet.rows) + 4, (height - 3) * 5 // 8)
        self._show_row(self.table.current or WHOLE, same_subject=True)
        self._headline.update(_headline(sheet, self._readonly, width), layout=False)
        self._status.update(_status_line(sheet, self._chores, width), layout=False)

    def _show(self, sheet: Sheet) -> None:
        if sheet != self.sheet:
            self.sheet = sheet
            self.redraw()

    def _show_row(self, key: str, *, same_subject: bool = False) -> None:
        row = self.table.by_name[key]
        lines = _details(row) if key else _result(self.sheet)
        if row.source and row.source == self._coloured:
            lines += python_lines(safe.clean(row.source))
        elif row.source:
            lines += safe.lines(row.source[:4000])
            self.set_timer(_PAUSE_S, partial(self._colour, key))
        self.details.set_heading(safe.label(row.name, "bold"))
        self.details.show(prose(lines), same_subject=same_subject)
        self._footer.show(self._keys(row))

    def _colour(self, key: str) -> None:
        if key == self.table.current:
            self._coloured = self.table.by_name[key].source
            self._show_row(key, same_subject=True)

    def _keys(self, row: Row) -> list[keymap.Key]:
        sheet, place = self.sheet, "row" if self.table.current else "whole"
        moment = {"always", "any", place, f"{self.overview.NOUN}-{place}"}
        if self.overview.NOUN == "region" and any(r.state is State.REVIEW for r in sheet.rows):
            moment.add("review")
        labels = {
            "board.pause": "pause" if sheet.is_running else "resume",
            "board.skip": "restore" if row.is_skipped else "skip",
            "board.favour": "unfavour" if row.is_favoured else "favour",
        }
        can_steer = sheet.settings and not self._readonly
        return [
            replace(key, label=labels.get(key.action, key.label))
            for key in keymap.BOARD_KEYS
            if moment.intersection(key.when.split()) and (can_steer or not key.steers)
        ]


def _headline(sheet: Sheet, readonly: bool, width: int) -> Text:
    state = sheet.status.state
    left = Text.assemble(
        (f" {state.upper()} ", f"bold reverse {STATE_STYLES.get(state, '')}"),
        " ",
        safe.label(sheet.name, "bold"),
        (" read-only" if readonly else "", "yellow"),
    )
    parts = safe.one_line(sheet.headline).split(" · ")
    while len(parts) > 1 and left.cell_len + len(" · ".join(parts)) + 3 > width:
        parts.pop()
    style = "bold green" if (sheet.total.speedup or 0) > 1 and not sheet.total.is_emulated else ""
    return wording.spread(Text.assemble(left, "  ", (" · ".join(parts), style)), Text(), width)


def _status_line(sheet: Sheet, chores: Sequence[str], width: int) -> Text:
    counts = Counter(row.state for row in sheet.rows if row.state and not row.left_because)
    parts = [f"{counts[state]} {state}" for state in State if counts[state]]
    parts += [f"reading {sheet.unread} more"] if sheet.unread else []
    left = Text.assemble(
        " ",
        *(safe.label(f"{chore}…", "bold cyan") + " " for chore in chores),
        safe.label(" · ".join(filter(None, [", ".join(parts), sheet.device]))),
    )
    spent, settings = spent_text(sheet.total.usage) or "$0.00", sheet.settings
    cap = f" of {budget_text(settings)}" if settings and budget_text(settings) else ""
    models = ", ".join(map(wording.author, settings.models)) if settings and width >= 100 else ""
    return wording.spread(left, Text.assemble((models, "dim"), f" {spent}{cap} "), width)


def _result(sheet: Sheet) -> list[Text]:
    status = sheet.status
    style = "red" if status.state is State.FAILED else "yellow"
    lines = [line for text in sheet.result for line in safe.lines(text)]
    reason = said(clipped(status.reason, 300), style)
    if status.state is State.DONE:
        return [*lines, Text(), *reason]
    return [*reason, *said(_advice(sheet), "yellow"), *lines]


def _advice(sheet: Sheet) -> str:
    states = {row.state for row in sheet.rows if not row.left_because}
    advice = [_ADVICE[state] for state in _ADVICE if state in states]
    if sheet.settings and not sheet.is_running and sheet.status.state is not State.REVIEW:
        advice.append("p goes on with the search.")
    return " ".join(advice)


def _details(row: Row) -> list[Text]:
    state = f"left to torch, because {row.left_because}" if row.left_because else row.state or ""
    state += f". {row.reason}" if row.reason and not row.left_because else ""
    calls = f"{row.repeats:.4g} in a run of the model" if row.repeats else ""
    return [*facts(("state", state), *row.facts, ("calls", calls)), Text()]
