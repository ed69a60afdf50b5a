"""Asking for a few words: the frame of every dialog, a form, and the find bar."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.screen import ModalScreen
from textual.suggester import SuggestFromList
from textual.widget import Widget
from textual.widgets import Input, Label, Static

from kerneltui.records.errors import UserError
from kerneltui.records.settings import MAX_COUNT
from kerneltui.tui import keymap, safe
from kerneltui.tui.keymap import Key
from kerneltui.tui.panes.bars import KeyBar


class Dialog(ModalScreen[None], inherit_bindings=False):
    """A titled box with its own keys, which shows an error without closing."""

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


class Field(NamedTuple):
    """One labelled input of a form."""

    name: str
    value: str = ""
    hint: str = ""
    suggestions: Sequence[str] = ()  # → completes one

    def input(self, *, select: bool = True) -> Input:
        field = line_input(self.value, self.hint, select=select)
        if self.suggestions:
            field.suggester = SuggestFromList([safe.one_line(text) for text in self.suggestions])
        return field


def row(name: str, field: Input) -> Horizontal:
    return Horizontal(Label(name), field, classes="field")


class Form(Dialog):
    """A dialog that asks for a few values, or only for confirmation."""

    BINDINGS = keymap.bindings(keymap.FORM)

    def __init__(
        self,
        title: str,
        fields: Sequence[Field],
        submit: Callable[[dict[str, str]], None],
        about: str = "",
        *,
        select: bool = True,
    ) -> None:
        keys = [key for key in keymap.FORM if len(fields) > 1 or key.shown != "tab"]
        super().__init__(title, keys)
        self._inputs = {field.name: field.input(select=select) for field in fields}
        self._submit = submit
        self._about = about

    def body(self) -> ComposeResult:
        if self._about:
            yield Static(Text(safe.one_line(self._about)), classes="about")
        for name, field in self._inputs.items():
            yield row(name, field)

    def on_input_submitted(self) -> None:
        self.action_submit()

    def action_submit(self) -> None:
        values = {name: field.value for name, field in self._inputs.items()}
        if self.is_active and self.attempt(lambda: self._submit(values)):
            self.dismiss()


def model_field(models: Sequence[str]) -> Field:
    return Field("model", hint=f"{', '.join(models)} (or name one)", suggestions=models)


def count_from(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_COUNT):
        raise UserError(f"'{text}' will not do. Give a whole number from 1 to {MAX_COUNT}.")
    return int(text)


class FindBar(ModalScreen[None], inherit_bindings=False):
    """One line of input, which filters or searches as the user types."""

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
