"""A few one-line questions or, with none, a request to confirm."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.suggester import SuggestFromList
from textual.widgets import Input, Label, Static

from kerneltui.records.errors import UserError
from kerneltui.records.settings import MAX_COUNT
from kerneltui.tui import keymap, safe
from kerneltui.tui.dialogs.dialog import Dialog, line_input


class Field(NamedTuple):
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
    BINDINGS = keymap.bindings(keymap.FORM)

    def __init__(
        self,
        title: str,
        fields: Sequence[Field],
        submit: Callable[[dict[str, str]], None],
        about: str = "",
    ) -> None:
        keys = [key for key in keymap.FORM if len(fields) > 1 or key.shown != "tab"]
        super().__init__(title, keys)
        self._inputs = {field.name: field.input() for field in fields}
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
