"""The frame that dialogs share: a title, a line for what went wrong, and their keys."""

from collections.abc import Callable, Iterable

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, Static

from kerneltui.records.errors import UserError
from kerneltui.tui import safe
from kerneltui.tui.keymap import Key
from kerneltui.tui.panes.footer import KeyBar


class Dialog(ModalScreen[None], inherit_bindings=False):
    ALLOW_SELECT = False

    def __init__(self, title: str, keys: Iterable[Key]) -> None:
        super().__init__()
        self._frame_title = safe.label(title, "bold")
        self._keys = keys
        self._complaint = Static(id="complaint", markup=False)

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        self._complaint.display = False
        with Vertical(id="frame") as frame:
            frame.border_title = self._frame_title
            yield from self.body()
            yield self._complaint
            yield KeyBar(self._keys)

    def on_mount(self) -> None:
        # Now, not after the first paint, so that keys which are typed ahead find their field.
        first: Widget | None = next(iter(self.query("Input, TextArea")), None)
        self.set_focus(first)
        self.app.clear_notifications()  # they would cover the dialog's keys

    def attempt(self, work: Callable[[], object]) -> bool:
        """A UserError is shown in the dialog, which keeps what was typed."""
        try:
            work()
        except UserError as error:
            self._complaint.update(Text(safe.clean(str(error))))
            self._complaint.display = True
            return False
        self._complaint.display = False
        return True

    def action_close(self) -> None:
        if self.is_active:
            self.dismiss()


def line_input(value: str = "", hint: str = "", *, select: bool = True) -> Input:
    """A one-line field whose cursor does not blink: an idle screen sends nothing."""
    field = Input(safe.one_line(value), safe.one_line(hint), compact=True, select_on_focus=select)
    field.cursor_blink = False
    return field
