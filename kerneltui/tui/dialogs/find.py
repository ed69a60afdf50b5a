"""A line at the foot of the screen whose words take effect as they are typed."""

from collections.abc import Callable

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import ModalScreen
from textual.widgets import Input, Label

from kerneltui.tui import keymap
from kerneltui.tui.dialogs.dialog import line_input


class FindBar(ModalScreen[None], inherit_bindings=False):
    BINDINGS = keymap.bindings(keymap.FIND)

    def __init__(self, hint: str, words: str, apply: Callable[[str], None]) -> None:
        super().__init__()
        self._field = line_input(words, hint)
        self._apply = apply

    def compose(self) -> ComposeResult:
        yield Horizontal(Label(" /"), self._field)

    def on_mount(self) -> None:
        self.set_focus(self._field)

    def on_input_changed(self, event: Input.Changed) -> None:
        self._apply(event.value)

    def on_input_submitted(self) -> None:
        if self.is_active:
            self.dismiss()

    def action_clear(self) -> None:
        self._apply("")
        self.on_input_submitted()
