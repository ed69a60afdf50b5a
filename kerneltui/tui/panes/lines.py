"""Scrolling widgets that draw only the lines on show, and repaint only those that changed.

Textual's own scrolling widgets lay the screen out and repaint in full whenever their content grows.
While results stream in, that would hold up the keys and flood a slow link.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import ClassVar, Generic, TypeVar

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

_WHEEL_LINES = 3
Row = TypeVar("Row", bound=Hashable)
_MOST_KEPT = 500


class Lines(Widget, can_focus=True):
    """Lines under a heading that stays put, with a scroll bar in the last column. No frame."""

    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = {"lines--heading", "lines--cursor", "lines--thumb"}
    HEADING_HEIGHT = 1

    def __init__(self) -> None:
        super().__init__()
        self.top = 0
        self.line_count = 0
        self.line_width = 1
        self._height = 0
        self._stale = True
        self._looks: tuple[Style, ...] = ()  # Textual would work them out again for each frame
        self._strips: list[Strip] = []
        self._drawn: dict[Hashable, Strip] = {}  # the last frame's strips, by what they show

    @property
    def page_height(self) -> int:
        return max(self._height - self.HEADING_HEIGHT, 1)

    @property
    def last_top(self) -> int:
        return max(self.line_count - self.page_height, 0)

    def draw_heading(self) -> Text:
        raise NotImplementedError

    def draw_line(self, index: int) -> tuple[Text, bool]:
        """The line, and whether the cursor is on it."""
        raise NotImplementedError

    def fit(self) -> None:
        """The size has changed."""

    def move(self, lines: int) -> None:
        self.scroll_to_line(self.top + lines)

    def move_sideways(self, direction: int) -> None:
        """Nothing lies to the side, unless a subclass says so."""

    def scroll_to_line(self, index: int) -> None:
        self.top = min(max(index, 0), self.last_top)
        self.changed()

    def changed(self) -> None:
        self._stale = True
        self.check_idle()

    def line_at(self, event: events.MouseEvent) -> int | None:
        offset = event.get_content_offset(self)
        if offset is None or offset.y < self.HEADING_HEIGHT or offset.x >= self.line_width:
            return None
        index = self.top + offset.y - self.HEADING_HEIGHT
        return index if index < self.line_count else None

    def on_idle(self) -> None:
        self._catch_up()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._looks, self._stale = (), True

    def render_lines(self, crop: Region) -> list[Strip]:
        """With no border or padding to add, a strip can be used again after it has scrolled."""
        self._catch_up()
        strips, background = self._strips[crop.y : crop.bottom], self.background_colors[1]
        for line_filter in self.get_line_filters():
            strips = [strip.apply_filter(line_filter, background) for strip in strips]
        return [strip.crop(crop.x, crop.right) for strip in strips]

    def on_mouse_scroll_down(self) -> None:
        self.scroll_to_line(self.top + _WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_to_line(self.top - _WHEEL_LINES)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.x == self.line_width:
            self.capture_mouse()
            self._drag_to(offset.y)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self.app.mouse_captured is self:
            self._drag_to(event.get_content_offset_capture(self).y)

    def on_mouse_up(self) -> None:
        self.release_mouse()

    def _drag_to(self, y: int) -> None:
        self.scroll_to_line(round(y / max(self._height - 1, 1) * self.last_top))

    def _catch_up(self) -> None:
        width, height = self.size
        if width and (width - 1, height) != (self.line_width, self._height):
            self.line_width, self._height = width - 1, height
            self.fit()
            self.scroll_to_line(self.top)
        if not (self._stale and width):
            return
        self._stale = False
        before, self._strips = self._strips, self._frame()
        changed = [y for y, strip in enumerate(self._strips) if before[y : y + 1] != [strip]]
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def _frame(self) -> list[Strip]:
        if not self._looks:
            parts = (f"lines--{part}" for part in ("heading", "cursor", "thumb"))
            self._looks = (self.rich_style, *map(self.get_component_rich_style, parts))
        plain, heading, cursor, thumb = self._looks
        length = max(self._height * self.page_height // max(self.line_count, 1), 1)
        start = round((self._height - length) * self.top / max(self.last_top, 1))
        drawn, self._drawn, strips = self._drawn, {}, []
        for y in range(self._height):
            text, style = self.draw_heading() if y < self.HEADING_HEIGHT else None, heading
            if text is None:
                text, lit = self.draw_line(self.top + y - self.HEADING_HEIGHT)
                style = cursor if lit else plain
            on_thumb = self.last_top and start <= y < start + length
            edge = Segment("▐", thumb) if on_thumb else Segment(" ", plain)
            look = (text.plain, text.style, tuple(text.spans), style, edge, self.line_width)
            strips.append(drawn.get(look) or self._strip(text, style, edge))
            self._drawn[look] = strips[-1]
        return strips

    def _strip(self, text: Text, style: Style, edge: Segment) -> Strip:
        if style.reverse:  # each colour of the line would become a block of its own
            text = Text(text.plain)
        elif text.style:  # `render` drops the style of a text that has no spans
            text = Text.assemble(text)
        segments = list(Segment.apply_style(text.render(self.app.console), style))
        fitted = Segment.adjust_line_length(segments, self.line_width, style)
        return Strip([*fitted, edge], self.line_width + 1)


class Rows(Lines, Generic[Row]):
    """Lines with a cursor, which stays on its row while other rows come and go."""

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

    def redraw_rows(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if self._texts.pop(row, None):
                self.changed()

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
