"""Choosing from a list by typing: commands, bank entries and files."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.fuzzy import FuzzySearch
from textual.widgets import OptionList

from kerneltui.tui import keymap, safe
from kerneltui.tui.dialogs.dialog import Dialog, line_input

_MOST_SHOWN = 200


class ListEntry(NamedTuple):
    """One line of a chooser."""

    name: str
    detail: str
    choose: Callable[[], object]  # may raise UserError
    closes: bool = True


class Chooser(Dialog):
    """A list that narrows as the user types."""

    BINDINGS = keymap.bindings(keymap.CHOOSER)

    def __init__(
        self, title: str, choices: Sequence[ListEntry], hint: str = "type to narrow"
    ) -> None:
        super().__init__(title, keymap.CHOOSER)
        self.field = line_input(hint=hint)
        self._choices = choices
        self._shown: Sequence[ListEntry] = ()
        self._options = OptionList(compact=True, markup=False)
        self._options.can_focus = False

    def matching(self, typed: str) -> Sequence[ListEntry]:
        """Those that hold every word first, and then those that hold its letters in order."""
        words, letters = typed.lower().split(), FuzzySearch()
        exact = [c for c in self._choices if all(word in c.name.lower() for word in words)]
        return exact or [c for c in self._choices if letters.match(typed, c.name)[0]]

    def body(self) -> ComposeResult:
        yield from (self.field, self._options)

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        self._shown = self.matching(self.field.value)[:_MOST_SHOWN]
        self._options.set_options(
            Text.assemble(safe.label(choice.name), "  ", safe.label(choice.detail, "blue"))
            for choice in self._shown
        )
        self._options.highlighted = 0 if self._shown else None

    def on_input_submitted(self) -> None:
        self.action_choose()

    def on_option_list_option_selected(self) -> None:
        self.action_choose()

    def action_step(self, direction: int) -> None:
        (self._options.action_cursor_down if direction > 0 else self._options.action_cursor_up)()

    def action_choose(self) -> None:
        if self._options.highlighted is not None and self.is_active:
            choice = self._shown[self._options.highlighted]
            if self.attempt(choice.choose) and choice.closes:
                self.dismiss()


class FileChooser(Chooser):
    """Completes a path as a shell does. Other choices stand above the files."""

    def __init__(
        self,
        title: str,
        suffix: str | tuple[str, ...],
        choose: Callable[[Path], object],
        others: Sequence[ListEntry],
    ) -> None:
        super().__init__(title, others, "type a name, or a path such as ../ or ~/")
        self._suffix = suffix
        self._choose = choose

    def matching(self, typed: str) -> Sequence[ListEntry]:
        head, slash, start = typed.rpartition("/")
        folder = Path(os.path.expanduser(head + slash))  # noqa: PTH111 - never raises
        try:
            with os.scandir(folder) as entries:
                found = [(entry.is_dir(), entry.name) for entry in entries]
        except (OSError, ValueError):
            found = []
        found.sort(key=lambda entry: (entry[1] != start, entry))
        files = []
        for is_folder, name in found:
            if start.lower() not in name.lower() or (name[0] in "._" and name[0] != start[:1]):
                continue
            shown = head + slash + name
            if is_folder:
                files.append(ListEntry(f"{shown}/", "", partial(self._enter, f"{shown}/"), False))
            elif name.endswith(self._suffix):
                files.append(ListEntry(shown, "file", partial(self._choose, folder / name)))
        others = super().matching(typed)
        return [*files, *others] if typed else [*others, *files]

    def _enter(self, folder: str) -> None:
        self.field.value = safe.one_line(folder)
        self.field.cursor_position = len(folder)
