"""The home screen: how to start, the user's sessions as they stand now, and the examples."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from rich.text import Text

from kerneltui.app.glances import Glances
from kerneltui.app.roster import read_roster
from kerneltui.app.sessions import (
    Summary,
    changed_at,
    checked_status,
    elsewhere,
    example_folders,
    is_suite_root,
    owner_of,
    session_folders,
    summary_of,
)
from kerneltui.present.figures import format_count
from kerneltui.present.status import judge_label
from kerneltui.problem.source import bundled_names, read_problem
from kerneltui.records.errors import UserError
from kerneltui.store.folder import SESSIONS, is_session
from kerneltui.tui import keymap, safe
from kerneltui.tui.menu import Entry, MenuScreen, heading, said
from kerneltui.tui.pages.page import facts
from kerneltui.tui.pages.reference import python_lines
from kerneltui.tui.panes.bars import STATE_STYLES

_NAME_WIDTH = 18
_ROOMY = 110  # columns
_POLL_S = 1.0
_ON_A_MODEL = (
    "kerneltui records a real call of your model, cuts it into regions, and searches for a kernel "
    "for each. You export one package, and its apply(model) changes none of your code.\n\n"
    "It takes a transformers model by name, or a Python file with Model and get_inputs()."
)
_ON_A_KERNEL = (
    "A language model writes CUDA kernels for one torch module. Each is checked against torch and "
    "timed, and the best are improved round by round.\n\n"
    "It takes a Python file with Model and get_inputs(), a folder of them, or a bundled problem."
)
_FORM_FIRST = "Enter opens a form with its shapes and cost. Nothing starts until you confirm."

_Sections = dict[str, dict[str, Entry]]


class Picker(MenuScreen):
    """The screen that lists sessions to open and problems to search."""

    KEYS = keymap.PICKER
    BINDINGS = keymap.bindings(KEYS, priority=True)

    def __init__(self, *, readonly: bool) -> None:
        super().__init__()
        self._readonly = readonly
        self._summaries = Glances(summary_of)
        self._files: list[Path] | None = None

    def keys(self) -> Iterable[keymap.Key]:
        return (key for key in self.KEYS if not (self._readonly and key.steers))

    def on_mount(self) -> None:
        self.set_title("finds CUDA kernels faster than PyTorch's")
        self.keep_looking(self._look, self._list, _POLL_S)

    def on_unmount(self) -> None:
        self._summaries.close()

    async def action_new(self, scope: str = "kernel", name: str = "") -> None:
        if self._readonly:
            self.shell.tell("This terminal only watches. Leave out --readonly to start a search.")
            return
        from kerneltui.tui.start import StartForm

        await self.app.push_screen(StartForm(name, is_model=scope == "model"))

    def _look(self, has_time: Callable[[], bool]) -> _Sections:
        here = {owner_of(folder) for folder in session_folders()}
        here.update(filter(is_suite_root, SESSIONS.glob("*")))
        groups = {
            "Your sessions": sorted(here, key=changed_at, reverse=True),
            "In other folders": sorted(elsewhere(), key=changed_at, reverse=True),
            "Examples: no GPU or key needed": example_folders(),
        }
        self._summaries.update((f for folders in groups.values() for f in folders), has_time)
        sections = {
            title: {str(folder): self._session(folder) for folder in folders}
            for title, folders in groups.items()
        }
        if self._readonly:
            return sections if any(sections.values()) else {"There are no sessions.": {"": _GAP}}
        if self._files is None and not self._summaries.unread and has_time():
            from kerneltui.app.starting import problems_in

            self._files = problems_in(Path())
        starts = {
            "Make a whole model faster…": ("model", _ON_A_MODEL),
            "Find a kernel for one module…": ("kernel", _ON_A_KERNEL),
        }
        return {
            "Start": {name: self._start(name, *how) for name, how in starts.items()},
            "Your sessions": sections.pop("Your sessions"),
            "Problems in this folder": dict(map(self._problem, map(str, self._files or ()))),
            **sections,
            "Bundled problems": dict(map(self._problem, bundled_names())),
        }

    def _list(self, sections: _Sections) -> None:
        entries: dict[str, Entry] = {}
        for title, listed in sections.items():
            if listed:
                entries |= {f"above {title}": _GAP} if entries else {}
                entries |= {f"heading {title}": heading(title), **listed}
        is_first = not self.menu.entries
        self.set_entries(entries)
        if is_first and (latest := next(iter(sections.get("Your sessions", ())), None)):
            self.menu.pick(latest)

    def _start(self, name: str, scope: str, about: str) -> Entry:
        page = [Text(name.rstrip("…"), "bold"), *said(about), *said(_FORM_FIRST, "dim")]
        return Entry(Text(f" {name}"), partial(self.call_later, self.action_new, scope), page.copy)

    def _problem(self, name: str) -> tuple[str, Entry]:
        def about() -> list[Text]:
            lines = [safe.label(name, "bold"), *said(_FORM_FIRST, "dim")]
            with suppress(UserError):  # the form says what is wrong with it
                lines += python_lines(safe.clean(read_problem(name).text))
            return lines

        choose = partial(self.call_later, self.action_new, "kernel", name)
        return f"problem {name}", Entry(Text.assemble(" ", safe.label(name)), choose, about)

    def _session(self, folder: Path) -> Entry:
        state, result, about = "…", "", [("folder", str(folder))]
        if summary := self._summaries.found.get(folder):
            state, result = summary.state, _result(summary)
            about += _facts(summary)
        elif fault := self._summaries.faults.get(folder):
            state = "unreadable"
            about.append(("fault", fault))
        elif not is_session(folder) and (roster := read_roster(folder)):
            status = checked_status(roster.status, folder)
            state, result = status.state, f"suite of {len(roster.members)}"
            about += [
                ("problems", str(len(roster.members))),
                ("state", f"{state}. {status.reason}"),
            ]
        name = safe.label(folder.name)
        name.pad_right(max(_NAME_WIDTH - name.cell_len, 0))
        if self.app.size.width < _ROOMY:
            result = result.partition(" ")[0]
        style = STATE_STYLES.get(state, "dim")  # type: ignore[call-overload]
        return Entry(
            Text.assemble(" ", name, " ", (f"{state:8}", style), safe.one_line(result)),
            partial(self.shell.open, folder),
            lambda: [safe.label(folder.name, "bold"), *facts(*about)],
        )


_GAP = Entry(Text())


def _result(summary: Summary) -> str:
    return "emulated" if summary.lead and "emulated" in summary.device else summary.lead


def _facts(summary: Summary) -> list[tuple[str, str]]:
    emulated = " emulated" if "emulated" in summary.device else ""
    return [
        ("problem", summary.problem),
        ("best", summary.lead and summary.lead + emulated + judge_label(summary.older_judge)),
        ("state", f"{summary.state}. {summary.reason}" if summary.reason else summary.state),
        ("device", summary.device),
        ("round", "" if summary.round is None else str(summary.round)),
        ("tried", format_count(summary.candidates, "candidate") if summary.candidates else ""),
        ("changed", time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.modified))),
    ]
