"""Editors for ideas, notes and kernels. Every change is kept as a draft at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.widgets import Input, Static, TextArea
from textual.widgets.text_area import TextAreaTheme

from kerneltui.tui import keymap, terminal
from kerneltui.tui.dialogs.dialog import Dialog, Field, row
from kerneltui.tui.drafts import CATEGORIES, DraftFile, idea_as_text, split_idea
from kerneltui.tui.pages import syntax
from kerneltui.tui.safe import clean


@dataclass(frozen=True)
class Writing:
    """A text to edit, and where it goes."""

    title: str
    draft: DraftFile
    original: str
    submit: Callable[[str], None]  # may raise UserError
    hint: str = ""
    line: int = 0  # where a kernel's cursor starts
    errors: Mapping[int, str] = field(default_factory=dict)  # by the original's line numbers

    def current(self) -> str:
        draft = self.draft.read()
        return clean(self.original if draft is None else draft)

    def is_changed(self, text: str) -> bool:
        return text.rstrip() != clean(self.original).rstrip()

    def keep(self, text: str) -> None:
        if self.is_changed(text):
            self.draft.write(text)
        else:
            self.draft.discard()

    def edit_outside(self, app: App[None], text: str) -> bool:
        """Leaves the outcome in the draft. False if the editor gave up."""
        self.draft.write(text)
        try:
            return terminal.edit_file(app, self.draft.path)
        finally:
            self.keep(self.current())


class AnnotatedArea(TextArea):
    """A text area with a message beside some of its lines."""

    messages: Mapping[int, str] = {}  # by the line's index

    def annotate(self, original: str, errors: Mapping[int, str]) -> None:
        """Each message follows its line through the edits, and goes if the line is deleted."""
        matcher = SequenceMatcher(None, original.split("\n"), self.text.split("\n"))
        messages = {
            min(new + number - 1 - old, new_end - 1): message
            for _, old, old_end, new, new_end in matcher.get_opcodes()
            for number, message in errors.items()
            if old < number <= old_end and new < new_end
        }
        if messages != self.messages:
            self.messages = messages
            self.notify_style_update()  # drops the lines that were drawn
            self.refresh()

    def get_line(self, line_index: int) -> Text:
        line = super().get_line(line_index)
        if message := self.messages.get(line_index):
            line.append(f"  ◂ {message}", "bold red")
        return line


class Editor(Dialog):
    """A text area over a draft."""

    BINDINGS = keymap.bindings(keymap.EDITOR)

    def __init__(self, writing: Writing) -> None:
        restored = " (your unsent draft)" if writing.draft.read() is not None else ""
        super().__init__(writing.title + restored, keymap.EDITOR)
        self._writing = writing
        self._sent = False
        self.area = AnnotatedArea(
            compact=True, placeholder=writing.hint, highlight_cursor_line=False
        )
        self.area.cursor_blink = False

    @property
    def text(self) -> str:
        return self.area.text

    def fill(self, text: str) -> None:
        self.area.replace(text, (0, 0), self.area.document.end, maintain_selection_offset=False)

    def body(self) -> ComposeResult:
        yield self.area

    def on_mount(self) -> None:
        self.fill(self._writing.current())
        self.area.history.clear()

    def on_text_area_changed(self) -> None:
        self._keep()

    def on_input_changed(self) -> None:
        self._keep()

    def action_submit(self) -> None:
        self._keep()
        if self.is_active and self.attempt(self._submit):
            self._sent = True
            self.dismiss()

    def action_close(self) -> None:
        self._keep()
        super().action_close()

    def action_outside(self) -> None:
        if self.attempt(lambda: self._writing.edit_outside(self.app, self.text)):
            self.fill(self._writing.current())

    def action_revert(self) -> None:
        self.fill(clean(self._writing.original))

    def _submit(self) -> None:
        self._writing.submit(self.text)

    def _keep(self) -> None:
        if not self._sent:
            self.attempt(lambda: self._writing.keep(self.text))


class IdeaEditor(Editor):
    """An editor with fields for an idea's title and category."""

    def __init__(self, writing: Writing) -> None:
        super().__init__(writing)
        categories = CATEGORIES
        self.headline = Field("title", hint="what to try").input(select=False)
        self.category = Field("category", "", " ".join(categories), categories).input()
        self.area.placeholder = "Why it should be faster, and how to go about it."

    @property
    def text(self) -> str:
        return idea_as_text(self.headline.value, self.category.value, self.area.text)

    def fill(self, text: str) -> None:
        self.headline.value, self.category.value, hypothesis = split_idea(text)
        self.headline.cursor_position = len(self.headline.value)
        super().fill(hypothesis)

    def body(self) -> ComposeResult:
        yield row("title", self.headline)
        yield self.area
        yield row("category", self.category)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.input is self.headline:
            self.set_focus(self.area)
        else:
            self.action_submit()


class KernelEditor(Editor):
    """An editor with CUDA's colours and line numbers."""

    def __init__(self, writing: Writing) -> None:
        super().__init__(writing)
        styles = {name: Style.parse(style) for name, style in syntax.STYLES.items()}
        area = self.area
        area.register_language("cuda", syntax.cuda_language(), syntax.CUDA_QUERY)
        area.register_theme(TextAreaTheme("cuda", syntax_styles=styles))
        area.show_line_numbers, area.soft_wrap, area.indent_width = True, False, 2
        self._error = Static(id="error", markup=False)  # a long line hides the message beside it
        self._error.display = bool(writing.errors)

    def body(self) -> ComposeResult:
        yield from (self.area, self._error)

    def on_text_area_changed(self) -> None:
        if self._writing.errors:
            self.area.annotate(clean(self._writing.original), self._writing.errors)
            self.on_text_area_selection_changed()

    def on_text_area_selection_changed(self) -> None:
        messages, cursor = self.area.messages, self.area.cursor_location[0]
        nearest = min(messages, key=lambda index: abs(index - cursor), default=None)
        said = "" if nearest is None else f"line {nearest + 1}: {messages[nearest]}"
        if said != self._error.content:
            self._error.update(said)

    def on_mount(self) -> None:
        self.area.language = self.area.theme = "cuda"

    def fill(self, text: str) -> None:
        super().fill(text)
        self.area.move_cursor((self._writing.line, 0))
        self.call_after_refresh(self.area.scroll_cursor_visible, center=True)

    def on_key(self, event: events.Key) -> None:
        if event.key == "tab":
            event.stop()
            self.area.insert(" " * self.area.indent_width)
