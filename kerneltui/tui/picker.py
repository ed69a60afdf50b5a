"""The first screen: recent sessions, the examples, the bundled problems, and a file picker."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from kerneltui.app import control
from kerneltui.app.create import new_search
from kerneltui.app.sessions import Summary, list_examples, list_sessions
from kerneltui.present.figures import format_count
from kerneltui.present.status import judge_label
from kerneltui.problem.source import bundled_names, read_problem
from kerneltui.records.errors import UserError
from kerneltui.tui import keymap, safe
from kerneltui.tui.dialogs.chooser import FileChooser
from kerneltui.tui.pages.page import facts, prose
from kerneltui.tui.pages.reference import python_lines
from kerneltui.tui.panes.bars import KeyBar
from kerneltui.tui.panes.reader import PageReader
from kerneltui.tui.screen import BaseScreen

_NAME_WIDTH = 17
_START = "Start a search"


class _Entry(NamedTuple):
    name: str
    detail: str
    preview: Callable[[], list[Text]]
    choose: Callable[[], object]


class Picker(BaseScreen):
    """The screen that lists sessions to open and problems to search."""

    BINDINGS = keymap.bindings(keymap.PICKER, priority=True)

    def __init__(self, *, readonly: bool) -> None:
        super().__init__()
        self._readonly = readonly
        self._starting = False
        self._headings: dict[str, int] = {}  # their places in the list
        self._entries: list[_Entry | None] = []
        self._options = OptionList(classes="pane", markup=False)
        self._options.can_focus = False  # the keymap moves it
        self._preview = PageReader()
        self._preview.can_focus = False
        self._headline = Static(_headline("finds CUDA kernels faster than PyTorch's"), id="title")

    def compose(self) -> ComposeResult:
        yield self._headline
        yield Horizontal(self._options, Container(self._preview, classes="pane"))
        yield KeyBar(keymap.PICKER)

    def on_mount(self) -> None:
        self._list({"Reading your sessions…": []})
        self.in_background(self._sections, self._list)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if event.option_index < len(self._entries) and (entry := self._entries[event.option_index]):
            self._preview.set_heading(safe.label(entry.name, "bold"))
            self._preview.show(prose(entry.preview()), same_subject=False)

    def on_option_list_option_selected(self) -> None:
        self.action_choose()

    def action_choose(self) -> None:
        index = self._options.highlighted
        if index is not None and (entry := self._entries[index]) and not self._starting:
            try:
                entry.choose()
            except UserError as error:
                self.shell.tell(str(error), "error")

    def action_step(self, direction: int) -> None:
        (self._options.action_cursor_down if direction > 0 else self._options.action_cursor_up)()

    def action_new(self) -> None:
        if _START in self._headings:
            self._options.highlighted = self._headings[_START] + 1

    async def action_browse(self) -> None:
        await self._browse()

    def _browse(self) -> Awaitable[object]:
        title = "A Python file with Model and get_inputs(), or a definition.json"
        chooser = FileChooser(title, (".py", ".json"), lambda path: self._start(str(path)), ())
        return self.app.push_screen(chooser)

    def _sections(self) -> dict[str, list[_Entry]]:
        sections = {
            "Your sessions": [self._session(summary) for summary in list_sessions()],
            "Examples: no GPU or key needed": [self._session(s) for s in list_examples()],
            _START: [] if self._readonly else self._problems(),
        }
        return {title: entries for title, entries in sections.items() if entries}

    def _list(self, sections: dict[str, list[_Entry]]) -> None:
        options: list[Option] = []
        self._entries = []
        for title, entries in (sections or {"There are no sessions here.": []}).items():
            self._headings[title] = len(options)
            heading = Text.assemble("\n" if options else "", (title, "bold blue"))
            options += [
                Option(heading, disabled=True),
                *(Option(_line(entry)) for entry in entries),
            ]
            self._entries += [None, *entries]
        self._options.set_options(options)
        self._options.action_first()

    def _session(self, summary: Summary) -> _Entry:
        emulated = " emulated" if "emulated" in summary.device else ""
        best = f"{summary.lead}{emulated}" if summary.lead else ""
        best += judge_label(summary.older_judge)
        preview = facts(
            ("folder", str(summary.folder)),
            ("problem", summary.problem),
            ("state", f"{summary.state}: {summary.reason}" if summary.reason else summary.state),
            ("device", summary.device),
            ("round", "" if summary.round is None else str(summary.round)),
            ("tried", format_count(summary.candidates, "candidate")),
            ("best", best),
            ("changed", time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.modified))),
        )
        return _Entry(
            summary.folder.name,
            f"{summary.state:8}{best}",
            lambda: preview,
            partial(self.shell.open, summary.folder),
        )

    def _problems(self) -> list[_Entry]:
        def source(name: str) -> list[Text]:
            return python_lines(safe.clean(read_problem(name).text))

        about = [Text("A file in KernelBench's format: Model, get_inputs() and get_init_inputs().")]
        return [
            *(
                _Entry(name, "", partial(source, name), partial(self._start, name))
                for name in bundled_names()
            ),
            _Entry("Your own file…", "", lambda: about, self._browse),
        ]

    def _start(self, name_or_path: str) -> None:
        if self._readonly:
            raise UserError("This terminal only watches. Leave out --readonly to start a search.")
        problem = read_problem(name_or_path)
        before = self._headline.content

        def create() -> Path:
            folder = new_search(problem, {})
            control.start(folder)
            return folder

        def failed() -> None:
            self._starting = False
            self._headline.update(before)

        self._starting = True
        self._headline.update(_headline(f"is tracing {problem.name} with torch…"))
        self.in_background(create, self.shell.open, otherwise=failed)


def _headline(text: str) -> Text:
    return Text.assemble((" kerneltui ", "bold reverse blue"), " ", safe.label(text))


def _line(entry: _Entry) -> Text:
    label = safe.label(entry.name)
    label.pad_right(max(_NAME_WIDTH - label.cell_len, 0))
    return Text.assemble(" ", label, " ", (entry.detail, "dim"), no_wrap=True)
