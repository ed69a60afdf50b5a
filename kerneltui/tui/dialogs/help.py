"""The help: every key of the keymap, and what the marks mean."""

from collections.abc import Iterable, Mapping, Sequence

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Static

from kerneltui.tui import keymap, safe
from kerneltui.tui.dialogs.dialog import Dialog

_COLUMN_WIDTH = 66
_KEYS_WIDTH = 10


class Help(Dialog):
    """Every key and sign, and what kind of search this is."""

    BINDINGS = keymap.bindings(keymap.HELP)

    def __init__(
        self,
        notices: Sequence[str],
        groups: Mapping[str, Iterable[keymap.Key]],
        marks: Sequence[tuple[str, str]],
    ) -> None:
        super().__init__("Help", keymap.HELP)
        self._notices, self._groups, self._marks = notices, groups, marks
        self._scroller = VerticalScroll(can_focus=False)

    def body(self) -> ComposeResult:
        blocks = [
            _block(title, ((" ".join(key.spellings), key.help) for key in keys))
            for title, keys in self._groups.items()
        ]
        if self._marks:
            blocks.append(_block("Marks", self._marks))
        columns: list[list[Text]] = [
            [] for _ in range(max(self.app.size.width // _COLUMN_WIDTH, 1))
        ]
        for block in blocks:
            min(columns, key=len).extend(block)
        with self._scroller:
            yield Horizontal(*(Static(Text("\n").join(column)) for column in columns))
            yield Static(Text.assemble(safe.label(" ".join(self._notices), "yellow")))

    def action_scroll(self, lines: int) -> None:
        self._scroller.scroll_relative(y=lines, animate=False)


def _block(title: str, rows: Iterable[tuple[str, str]]) -> list[Text]:
    lines = (
        Text.assemble((f"{keys} ".ljust(_KEYS_WIDTH), "bold blue"), what) for keys, what in rows
    )
    return [Text(title, "bold underline"), *lines, Text()]
