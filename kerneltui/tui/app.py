"""The application: it holds the colours, and moves between the picker and a workbench."""

import gc
import os
import shlex
import traceback
from pathlib import Path
from typing import Literal

from rich.text import Text
from textual.app import App
from textual.screen import Screen

from kerneltui.records.errors import UserError
from kerneltui.tui import terminal, themes
from kerneltui.tui.safe import clean
from kerneltui.tui.view import SessionView
from kerneltui.tui.workbench import Workbench


def run_workbench(folder: Path | None, *, readonly: bool = False) -> None:
    """Open a session, or with None the picker. Quitting leaves a running search running."""
    app = WorkbenchApp(folder, readonly=readonly)
    # Painting leaves many small cycles. These keep each collection short, and full ones rare.
    gc.set_threshold(4000, 3, 50)
    terminal.read_keys_in_own_encoding()
    app.run()
    if app.return_code:
        raise SystemExit(app.return_code)
    if app.view and app.view.engine_running and not readonly:
        name = clean(shlex.quote(str(app.view.session.folder)))
        print(f"The search goes on: `kerneltui open {name}` returns to it, and")
        print(f"`kerneltui stop {name}` ends it.")


class WorkbenchApp(App[None], inherit_bindings=False):
    """The Textual application, which shows the picker or one session."""

    TITLE = "kerneltui"
    CSS_PATH = "workbench.tcss"
    ENABLE_COMMAND_PALETTE = False  # the keymap opens ours
    NOTIFICATION_TIMEOUT = 4

    def __init__(self, folder: Path | None, *, readonly: bool = False) -> None:
        self.view = SessionView(folder, readonly=readonly) if folder else None
        super().__init__(ansi_color=True if os.environ.get("NO_COLOR") else None)
        self.readonly = readonly
        self.animation_level = "none"  # every frame crosses the network
        self.ansi_theme_dark = themes.palette(dark=True)
        self.ansi_theme_light = themes.palette(dark=False)
        for theme in themes.themes():
            self.register_theme(theme)
        # Among 16 colours, a painted theme's cursor and text fall on the same one.
        self._has_few_colours = self.console.color_system == "standard"
        self.theme = themes.TERMINAL if self._has_few_colours else themes.first_theme()

    def on_mount(self) -> None:
        self.push_screen(self._screen_for(self.view))

    def open(self, folder: Path | None) -> None:
        """Go to a session, or with None to the picker."""
        self.view = SessionView(folder, readonly=self.readonly) if folder else None
        self.switch_screen(self._screen_for(self.view))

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

    def _screen_for(self, view: SessionView | None) -> Screen[None]:
        if view:
            return Workbench(view)
        from kerneltui.tui.picker import Picker

        return Picker(readonly=self.readonly)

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
