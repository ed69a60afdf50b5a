"""Shows one page: scrolls it, wraps it, numbers it and finds words in it."""

import re
import textwrap
from bisect import bisect_left
from collections.abc import Sequence

from rich.text import Text
from textual import events

from kerneltui.tui.pages.page import Page, remark
from kerneltui.tui.panes.lines import Lines

_SIDEWAYS_STEP = 8
_HEAT = ((0.2, "█", "bold red"), (0.1, "▊", "red"), (0.05, "▌", "yellow"), (0.005, "▎", "dim"))
_LABEL = re.compile(r"\S.{0,30}?  +(?=\S)| *")  # what a wrapped line hangs under


class PageReader(Lines):
    """A scrolling view of a `Page`."""

    def __init__(self) -> None:
        super().__init__()
        self.page = remark("")
        self.heading = Text()
        self.sought = ""
        self.spotlight: int | None = None  # the page's line that a jump or a search last reached
        self._lines: Sequence[Text] = ()
        self._rows: Sequence[int | Text] = ()  # an index of `_lines`, or a remark beneath one
        self._starts: Sequence[int] = ()  # where each of the page's lines begins, once wrapped
        self._column = 0

    def show(self, page: Page, *, same_subject: bool) -> None:
        """A page that grows is followed, unless the reader has scrolled back."""
        if same_subject and page == self.page:
            return
        at_end = not same_subject or self.top >= self.last_top
        self.page = page
        if not same_subject:
            self._column, self.spotlight = 0, None
        self.fit()
        if page.growing and at_end:
            self.scroll_to_line(self.line_count)
        else:
            self.scroll_to_line(self.top if same_subject else 0)

    @property
    def top_line(self) -> int:
        """The index of the page's first line that is in view."""
        return bisect_left(self._starts, self.top)

    def set_heading(self, heading: Text) -> None:
        if heading != self.heading:
            self.heading = heading
            self.changed()

    def go_to(self, index: int) -> None:
        self.spotlight = min(index, len(self._starts) - 1)
        self.scroll_to_line(self._starts[self.spotlight] - self.page_height // 3)

    def find(self, words: str) -> None:
        self.sought, self.spotlight = words, None
        self.changed()
        self.find_next()

    def find_next(self) -> bool:
        sought, lines = self.sought.lower(), self.page.text.lower().split("\n")
        hits = [index for index, line in enumerate(lines) if sought and sought in line]
        if hits:
            after = -1 if self.spotlight is None else self.spotlight
            self.go_to(next((hit for hit in hits if hit > after), hits[0]))
        return bool(hits)

    def move_sideways(self, direction: int) -> None:
        longest = 0 if self.page.wrap else max(map(len, self.page.text.expandtabs(4).split("\n")))
        most = max(longest + self._gutter_width - self.line_width, 0)
        self._column = min(max(self._column + direction * _SIDEWAYS_STEP, 0), most)
        self.changed()

    def on_mouse_scroll_right(self, event: events.MouseScrollRight) -> None:
        self.move_sideways(1)

    def on_mouse_scroll_left(self, event: events.MouseScrollLeft) -> None:
        self.move_sideways(-1)

    def draw_heading(self) -> Text:
        heading = self.heading.copy()
        heading.truncate(self.line_width, overflow="ellipsis")
        return heading

    def draw_line(self, index: int) -> tuple[Text, bool]:
        if index >= len(self._rows):
            return Text(), False
        if isinstance(row := self._rows[index], Text):
            return row, False
        line = self._lines[row][self._column :] if self._column else self._lines[row]
        line = Text.assemble(self._gutter(row + 1), line, self._beside(row + 1))
        if self.sought:
            line.highlight_words([self.sought], "reverse yellow", case_sensitive=False)
        if line.cell_len > self.line_width:
            line.truncate(self.line_width - 1)
            line.append("›", "dim")
        return line, self.page.numbered and row == self.spotlight

    @property
    def _gutter_width(self) -> int:
        return self._gutter(1).cell_len

    def _gutter(self, number: int) -> Text:
        if not self.page.numbered:
            return Text()
        figure = str(number).rjust(len(str(len(self._lines))))
        if number in self.page.faults:
            return Text.assemble(self._heat(number), (f"{figure}✗ ", "bold red"))
        return Text.assemble(self._heat(number), (f"{figure}  ", "dim"))

    def _heat(self, number: int) -> Text:
        share = self.page.heat.get(number, 0)
        for least, bar, style in _HEAT:
            if share >= least:
                return Text(f"{min(share, 0.99):3.0%}{bar} ", style)
        return Text("     " if self.page.heat else "")

    def _beside(self, number: int) -> Text:
        """The line's remark, if there is room for it."""
        if said := self.page.remarks.get(number):
            said = Text.assemble("  ◂ ", said.plain, style=said.style)
            taken = self._gutter_width + self._lines[number - 1].cell_len
            if taken + said.cell_len <= self.line_width:
                return said
        return Text()

    def _place_remarks(self) -> None:
        """Those with no room beside their line go beneath it."""
        rows: list[int | Text] = []
        starts, margin = [], " " * self._gutter_width
        for index in range(len(self._lines)):
            starts.append(len(rows))
            rows.append(index)
            if (said := self.page.remarks.get(index + 1)) and not self._beside(index + 1):
                parts = textwrap.wrap(said.plain, max(self.line_width - len(margin) - 2, 10))
                rows += (
                    Text(f"{margin}{' ' if place else '▴'} {part}", said.style)
                    for place, part in enumerate(parts)
                )
        self._rows, self._starts = rows, starts

    def fit(self) -> None:
        self._lines, self._starts = self.page.lines, range(len(self.page.lines))
        if self.page.wrap and self.line_width > 1:
            lines: list[Text] = []
            starts = []
            for line in self.page.lines:
                starts.append(len(lines))
                lines += self._wrapped(line) if line.cell_len > self.line_width else (line,)
            self._lines, self._starts = lines, starts
        self._rows = range(len(self._lines))
        if self.page.remarks:
            self._place_remarks()
        self.line_count = len(self._rows)

    def _wrapped(self, line: Text) -> list[Text]:
        label = _LABEL.match(line.plain)
        hang = label.end() if label and label.end() < self.line_width // 2 else 0
        first, *rest = line[hang:].wrap(self.app.console, self.line_width - hang, no_wrap=False)
        return [Text.assemble(line[:hang], first), *(Text.assemble(" " * hang, r) for r in rest)]
