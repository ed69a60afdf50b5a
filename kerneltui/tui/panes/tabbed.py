"""A framed pane whose tabs sit in its top border."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from rich.style import Style
from rich.text import Text
from textual import events
from textual.containers import Vertical
from textual.geometry import Region

from kerneltui.tui.safe import label

_SUPERSCRIPTS = "¹²³⁴⁵⁶⁷⁸⁹⁰"
_FRAME_WIDTH = 5  # corners and the title's padding, less the last tab's gap
_ARROWS_WIDTH = 5


class TabbedPane(Vertical):
    """A pane with tabs in its top border and a note in its bottom one."""

    ALLOW_SELECT = False
    TABS: Sequence[str] = ()
    NUMBERED: Sequence[str] = ()  # the tabs that the digits reach
    _retitled: tuple[Region, ...] = ()

    def __init__(self) -> None:
        super().__init__(classes="pane")
        self.tab = self.TABS[0]
        self._note = ""

    def refresh(self, *regions: Region, **options: bool) -> Self:
        return super().refresh(*(regions or self._retitled), **options)

    def set_note(self, note: str) -> None:
        """In the bottom border."""
        if note != self._note:
            self._note = note
            with self._repainting_line(self.size.height):
                self.border_subtitle = label(note) if note else None

    def switch_to(self, tab: str) -> None:
        self.tab = tab
        self.draw_tabs()

    def step_tab(self, direction: int) -> None:
        self.switch_to(self.TABS[(self.TABS.index(self.tab) + direction) % len(self.TABS)])

    def draw_tabs(self) -> None:
        labels = [self._label(tab) for tab in self.TABS]
        active = self.TABS.index(self.tab)
        first, last = 0, len(labels) - 1
        room = self.outer_size.width - _FRAME_WIDTH
        if sum(len(text) + (1 if self.NUMBERED else 2) for text in labels) > room:
            room -= _ARROWS_WIDTH
        while first < last and sum(len(text) + 1 for text in labels[first : last + 1]) > room:
            if active - first > last - active:
                first += 1
            else:
                last -= 1
        shown = labels[first : last + 1]
        if first:
            shown.insert(0, _link("◂", self.TABS[first - 1]))
        if last < len(labels) - 1:
            shown.append(_link("▸", self.TABS[last + 1]))
        with self._repainting_line(-1):
            self.border_title = Text(" " if self.NUMBERED else "  ").join(shown)

    def on_resize(self) -> None:
        self.draw_tabs()

    def on_click(self, event: events.Click) -> None:
        if tab := event.style.meta.get("tab"):
            self.switch_to(tab)

    @contextmanager
    def _repainting_line(self, y: int) -> Iterator[None]:
        """Left to itself, a new title repaints the whole pane. `y` counts from the content."""
        self._retitled = (Region(-1, y, self.outer_size.width, 1),)
        try:
            yield
        finally:
            self._retitled = ()

    def _label(self, tab: str) -> Text:
        number = Text(
            _SUPERSCRIPTS[self.NUMBERED.index(tab)] if tab in self.NUMBERED else "", "dim"
        )
        return Text.assemble(number, _link(tab, tab, active=tab == self.tab))


def _link(text: str, tab: str, *, active: bool = False) -> Text:
    look = Style(bold=True, reverse=True) if active else Style()
    return Text.assemble((text, look + Style.from_meta({"tab": tab})))
