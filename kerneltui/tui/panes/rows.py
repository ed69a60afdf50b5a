"""Lines with a cursor, which stays on its row while other rows come and go."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from rich.text import Text
from textual import events

from kerneltui.tui.panes.lines import Lines

Row = TypeVar("Row", bound=Hashable)

_MOST_KEPT = 500


class Rows(Lines, Generic[Row]):
    KEEPS_CURSOR_IN_VIEW = True  # when the pane changes size

    def __init__(self, on_pick: Callable[[Row], None]) -> None:
        super().__init__()
        self.rows: Sequence[Row] = ()
        self.cursor: int | None = None
        self._on_pick = on_pick
        self._texts: dict[Row, Text] = {}

    @property
    def current(self) -> Row | None:
        return None if self.cursor is None else self.rows[self.cursor]

    def draw_row(self, row: Row) -> Text:
        raise NotImplementedError

    def draw_empty(self) -> Text:
        raise NotImplementedError

    def draw_line(self, index: int) -> tuple[Text, bool]:
        if index >= len(self.rows):
            return Text() if index else self.draw_empty(), False
        if len(self._texts) > _MOST_KEPT:
            self._texts.clear()
        if (row := self.rows[index]) not in self._texts:
            self._texts[row] = self.draw_row(row)
        return self._texts[row], index == self.cursor

    def set_rows(self, rows: Sequence[Row]) -> None:
        current, before = self.current, self.cursor
        self.rows, self.line_count = rows, len(rows)
        self.cursor = self._index(current)
        self._texts.clear()
        shift = 0 if before is None or self.cursor is None else self.cursor - before
        self.scroll_to_line(self.top + shift if self.top else 0)

    def show_cursor_on(self, row: Row | None, *, scroll: bool = True) -> None:
        if row != self.current:
            before, self.cursor = self.cursor, self._index(row)
            if any(at is not None and self._is_in_view(at) for at in (before, self.cursor)):
                self.changed()
        if scroll:
            self._scroll_to_cursor()

    def move(self, lines: int) -> None:
        if self.rows:
            start = self.cursor
            if start is None or not self._is_in_view(start):
                start = self.top - (lines > 0)
            self.pick(self.rows[min(max(start + lines, 0), len(self.rows) - 1)])

    def pick(self, row: Row) -> None:
        self.show_cursor_on(row)
        self._on_pick(row)

    def fit(self) -> None:
        self._texts.clear()
        if self.KEEPS_CURSOR_IN_VIEW:
            self.top = 0
            self._scroll_to_cursor()

    def on_click(self, event: events.Click) -> None:
        if (index := self.line_at(event)) is not None:
            self.pick(self.rows[index])

    def _is_in_view(self, index: int) -> bool:
        return not self.size.height or self.top <= index < self.top + self.page_height

    def _index(self, row: Row | None) -> int | None:
        try:
            return None if row is None else self.rows.index(row)
        except ValueError:
            return None

    def _scroll_to_cursor(self) -> None:
        top = self.top
        if self.cursor is not None:
            margin = min(2, (self.page_height - 1) // 3)
            top = max(min(top, self.cursor - margin), self.cursor + margin + 1 - self.page_height)
        self.scroll_to_line(top)
