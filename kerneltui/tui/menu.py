"""A list beside a page: the shape of the home screen and of the forms."""

from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.widgets import Static

from kerneltui.tui import keymap, safe
from kerneltui.tui.dialogs.help import Help
from kerneltui.tui.pages.page import prose
from kerneltui.tui.panes.bars import KeyBar
from kerneltui.tui.panes.lines import Rows
from kerneltui.tui.panes.reader import PageReader
from kerneltui.tui.screen import BaseScreen


class Entry(NamedTuple):
    """A line of a menu. With nothing to choose, it is a heading or a gap."""

    line: Text
    choose: Callable[[], object] | None = None  # may raise UserError
    about: Callable[[], list[Text]] = list


class _List(Rows[str], can_focus=False):
    HEADING_HEIGHT = 0

    def __init__(self, on_pick: Callable[[str], None]) -> None:
        super().__init__(on_pick)
        self.entries: Mapping[str, Entry] = {}

    def draw_row(self, row: str) -> Text:
        line = self.entries[row].line.copy()
        line.truncate(self.line_width, overflow="ellipsis")
        return line

    def draw_empty(self) -> Text:
        return Text()

    def move(self, lines: int) -> None:
        if choices := [key for key in self.rows if self.entries[key].choose]:
            place = choices.index(self.current) + lines if self.current in choices else 0
            self.pick(choices[min(max(place, 0), len(choices) - 1)])

    def pick(self, row: str) -> None:
        if self.entries[row].choose:
            super().pick(row)

    async def on_click(self, event: events.Click) -> None:  # type: ignore[override]
        event.prevent_default()
        if (index := self.line_at(event)) is not None and self.entries[self.rows[index]].choose:
            self.pick(self.rows[index])
            await self.screen.run_action("choose")


class MenuScreen(BaseScreen):
    """Enter chooses the entry under the cursor, which the page describes."""

    KEYS: ClassVar[tuple[keymap.Key, ...]]

    def __init__(self) -> None:
        super().__init__()
        self.menu = _List(lambda key: self.show_page(same_subject=False))
        self.page = PageReader()
        self.page.can_focus = False
        self._title = Static(id="title")

    def compose(self) -> ComposeResult:
        yield self._title
        yield Horizontal(
            Container(self.menu, classes="pane", id="menu"), Container(self.page, classes="pane")
        )
        yield KeyBar(self.keys())

    def keys(self) -> Iterable[keymap.Key]:
        return self.KEYS

    def set_title(self, text: str) -> None:
        self._title.update(
            Text.assemble((" kerneltui ", "bold reverse blue"), " ", safe.label(text))
        )

    def set_entries(self, entries: Mapping[str, Entry]) -> None:
        self.menu.entries = entries
        self.menu.set_rows(list(entries))
        if self.menu.current is None:
            self.menu.move(0)
        self.show_page(same_subject=True)

    def show_page(self, *, same_subject: bool) -> None:
        if key := self.menu.current:
            heading, *lines = self.menu.entries[key].about()
            self.page.set_heading(heading)
            self.page.show(prose(lines), same_subject=same_subject)

    def action_choose(self) -> None:
        if (key := self.menu.current) and (choose := self.menu.entries[key].choose):
            self.attempt(choose)

    def action_step(self, lines: int) -> None:
        self.menu.move(lines)

    def action_read(self, pages: int) -> None:
        self.page.move(pages * self.page.page_height // 2)

    async def action_help(self) -> None:
        await self.app.push_screen(Help((), {"Keys": self.KEYS}, ()))


def heading(text: str) -> Entry:
    return Entry(safe.label(text, "bold blue"))


def said(text: str, style: str = "") -> list[Text]:
    """A paragraph, and the gap after it. Nothing at all, if it is empty."""
    return [*safe.lines(text, style), Text()] if text else []
