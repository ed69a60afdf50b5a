"""The application: it holds the colours, and moves between the screens."""

import gc
import os
import shlex
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

from rich.text import Text
from textual import events
from textual.app import App
from textual.screen import Screen

from kerneltui.app.sessions import remember
from kerneltui.records.errors import UserError
from kerneltui.store.folder import is_session
from kerneltui.store.lease import is_held
from kerneltui.tui import terminal, themes
from kerneltui.tui.safe import clean
from kerneltui.tui.view import SessionView


def run_workbench(folder: Path | None, *, readonly: bool = False) -> None:
    """Open a session or a suite, or with None the home screen.

    Quitting leaves a running search running."""
    app = WorkbenchApp(folder, readonly=readonly)
    # Painting leaves many small cycles. These keep each collection short, and full ones rare.
    gc.set_threshold(4000, 3, 50)
    terminal.suit_encoding()
    app.run()
    if app.return_code:
        raise SystemExit(app.return_code)
    if app.folder and is_held(app.folder) and not readonly:
        name = clean(shlex.quote(str(app.folder)))
        print(f"The search goes on: `kerneltui open {name}` returns to it, and")
        print(f"`kerneltui stop {name}` ends it.")


class WorkbenchApp(App[None], inherit_bindings=False):
    """The Textual application, which shows the home screen, a board or one search."""

    TITLE = "kerneltui"
    CSS_PATH = "workbench.tcss"
    ENABLE_COMMAND_PALETTE = False  # the keymap opens ours
    NOTIFICATION_TIMEOUT = 4

    def __init__(self, folder: Path | None, *, readonly: bool = False) -> None:
        super().__init__(ansi_color=True if os.environ.get("NO_COLOR") else None)
        self.readonly = readonly
        self.folder = folder
        self.is_nested = False  # a board lies beneath the search on show
        self.last_key = 0.0
        self._first_screen = self._prepared(folder)  # here, a fault is still a plain message
        self.animation_level = "none"  # every frame crosses the network
        self.ansi_theme_dark = themes.palette(dark=True)
        self.ansi_theme_light = themes.palette(dark=False)
        for theme in themes.themes():
            self.register_theme(theme)
        # Among 16 colours, a painted theme's cursor and text fall on the same one.
        self._has_few_colours = self.console.color_system == "standard"
        self.theme = themes.TERMINAL if self._has_few_colours else themes.first_theme()

    def on_mount(self) -> None:
        self.push_screen(self._first_screen())

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key):
            self.last_key = time.monotonic()
        await super().on_event(event)

    def open(self, folder: Path | None) -> None:
        """Go to a session or a suite, or with None to the home screen."""
        screen = self._prepared(folder)()
        self.folder, self.is_nested = folder, False
        while len(self.screen_stack) > 2:  # the lowest is Textual's own
            self.pop_screen()
        self.switch_screen(screen)

    def open_within(self, folder: Path) -> None:
        """One search of the board on show."""
        screen = self._prepared(folder)()
        self.is_nested = True
        self.push_screen(screen)

    def back_to_board(self) -> None:
        self.is_nested = False
        self.pop_screen()

    def tell(
        self, message: str, severity: Literal["information", "warning", "error"] = "information"
    ) -> None:
        timeout = self.NOTIFICATION_TIMEOUT + len(message) / 25
        self.notify(clean(message), severity=severity, timeout=timeout, markup=False)

    def action_next_theme(self) -> None:
        if self._has_few_colours:
            self.tell("This terminal has 16 colours. For themes, set TERM to a 256color one.")
            return
        names = themes.NAMES
        self.theme = names[(names.index(self.theme) + 1) % len(names)]
        themes.remember(self.theme)

    def _prepared(self, folder: Path | None) -> Callable[[], Screen[None]]:
        """Only the screen that is wanted is imported, which keeps its first paint early."""
        if folder is None:
            from kerneltui.tui.picker import Picker

            return partial(Picker, readonly=self.readonly)
        if not self.readonly:
            remember(folder)
        if is_session(folder):
            view = SessionView(folder, readonly=self.readonly)
            if not view.session.survey:
                from kerneltui.tui.workbench import Workbench

                return partial(Workbench, view)
            view.session.close()
        from kerneltui.tui.board.screen import BoardScreen

        return partial(BoardScreen, folder, readonly=self.readonly)

    def _fatal_error(self) -> None:
        # Textual's own report prints local variables, and one of those may hold a key.
        error = self._exception
        cause = getattr(error, "error", error)  # a worker's failure wraps the real one
        if isinstance(cause, UserError):
            report = str(cause)
        else:
            report = "".join(traceback.format_exception(cause))
            report += "The screen failed. The search and your drafts are safe: open it again."
        self.panic(Text(clean(report)))
