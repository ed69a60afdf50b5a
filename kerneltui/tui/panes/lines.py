"""Scrolling widgets that draw only the lines on show, so that their size costs nothing."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, TypeVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

Row = TypeVar("Row")


class Lines(ScrollView, can_focus=True, inherit_bindings=False):
    """Lines under a heading that stays put."""

    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = {"lines--heading", "lines--cursor"}
    HEADING_HEIGHT = 1

    @property
    def page_height(self) -> int:
        return max(self.size.height - self.HEADING_HEIGHT, 1)

    @property
    def line_width(self) -> int:
        return max(self.size.width - self.styles.scrollbar_size_vertical, 1)

    def draw_heading(self) -> Text:
        raise NotImplementedError

    def draw_line(self, index: int) -> Strip:
        raise NotImplementedError

    def move(self, lines: int) -> None:
        self.scroll_to_line(self.scroll_offset.y + lines)

    def move_sideways(self, direction: int) -> None:
        """Nothing lies to the side, unless a subclass says so."""

    def set_line_count(self, count: int) -> None:
        self.virtual_size = Size(0, count + self.HEADING_HEIGHT)
        self.refresh()

    def scroll_to_line(self, index: int) -> None:
        self.scroll_to(y=index, animate=False, force=True)

    def render_line(self, y: int) -> Strip:
        if y < self.HEADING_HEIGHT:
            return self.strip(self.draw_heading(), self.get_component_rich_style("lines--heading"))
        return self.draw_line(self.scroll_offset.y + y - self.HEADING_HEIGHT)

    def strip(self, text: Text, style: Style | None = None) -> Strip:
        base = style or self.rich_style
        segments = Text.assemble(text).render(self.app.console)
        return Strip(segments).adjust_cell_length(self.line_width).apply_style(base)


class Rows(Lines, Generic[Row]):
    """Lines with a cursor, which stays on its row while others come and go."""

    def __init__(self, on_pick: Callable[[Row], None]) -> None:
        super().__init__()
        self.rows: Sequence[Row] = ()
        self.cursor: int | None = None
        self._on_pick = on_pick

    @property
    def current(self) -> Row | None:
        return None if self.cursor is None else self.rows[self.cursor]

    def draw_row(self, row: Row) -> Text:
        raise NotImplementedError

    def draw_empty(self) -> Text:
        raise NotImplementedError

    def draw_line(self, index: int) -> Strip:
        if index >= len(self.rows):
            return self.strip(Text() if index else self.draw_empty())
        text = self.draw_row(self.rows[index])
        if index != self.cursor:
            return self.strip(text)
        style = self.get_component_rich_style("lines--cursor")
        # Reversed, each colour of the row would become a block of its own.
        return self.strip(Text(text.plain) if style.reverse else text, style)

    def set_rows(self, rows: Sequence[Row]) -> None:
        current, before = self.current, self.cursor
        self.rows = rows
        self.cursor = self._index(current)
        self.set_line_count(len(rows))
        top = self.scroll_offset.y
        if before is not None and self.cursor is not None and top:
            top += self.cursor - before
        self.scroll_to_line(top)

    def show_cursor_on(self, row: Row | None) -> None:
        if row == self.current:
            return
        for index in (self.cursor, cursor := self._index(row)):
            if index is not None:
                self.refresh_line(index + self.HEADING_HEIGHT)
        self.cursor = cursor
        self._scroll_to_cursor()

    def move(self, lines: int) -> None:
        if self.rows:
            start = self.scroll_offset.y - (lines > 0) if self.cursor is None else self.cursor
            self.pick(self.rows[min(max(start + lines, 0), len(self.rows) - 1)])

    def pick(self, row: Row) -> None:
        self.show_cursor_on(row)
        self._on_pick(row)

    def on_resize(self) -> None:
        self._scroll_to_cursor()

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.y >= self.HEADING_HEIGHT:
            index = self.scroll_offset.y + offset.y - self.HEADING_HEIGHT
            if index < len(self.rows):
                self.pick(self.rows[index])

    def _index(self, row: Row | None) -> int | None:
        try:
            return self.rows.index(row)
        except ValueError:
            return None

    def _scroll_to_cursor(self) -> None:
        if self.cursor is not None and self.size.height:
            margin = min(2, (self.page_height - 1) // 3)
            lowest = self.cursor + margin + 1 - self.page_height
            self.scroll_to_line(max(min(self.scroll_offset.y, self.cursor - margin), lowest))
