"""Reaching past the screen: its encoding, the clipboard, and the user's own editor."""

import codecs
import io
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from textual.app import App, SuspendNotSupported
from textual.drivers import linux_driver

from kerneltui.records.errors import UserError

_TMUX_PATIENCE_S = 2


def suit_encoding() -> None:
    if isinstance(sys.stderr, io.TextIOWrapper) and sys.stderr.errors == "stand-in":
        # Over SSH, the terminal is often UTF-8 whatever the locale says. ASCII suits both.
        sys.stderr.reconfigure(encoding="ascii", errors="stand-in")
    # Textual takes keys for strict UTF-8, so that an é from a Latin-1 terminal would end it.
    decoder = partial(codecs.getincrementaldecoder(sys.stdin.encoding), "replace")
    vars(linux_driver)["getincrementaldecoder"] = lambda name: decoder


def copy(app: App[None], text: str) -> None:
    """By OSC 52, which works over SSH. A default tmux swallows that, so tmux is told as well."""
    app.copy_to_clipboard(text)
    if not os.environ.get("TMUX"):
        return
    try:
        # -w, which passes the text on to the outer terminal, came with tmux 3.2.
        if not any(_load_tmux_buffer(text, *flags) for flags in (["-w"], [])):
            raise UserError("tmux refused the text. Save it to a file instead.")
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"Cannot reach tmux to copy: {error}. Save it to a file.") from error


def _load_tmux_buffer(text: str, *flags: str) -> bool:
    command = ["tmux", "load-buffer", *flags, "-"]
    done = subprocess.run(
        command, input=text.encode(), capture_output=True, timeout=_TMUX_PATIENCE_S, check=False
    )
    return done.returncode == 0


def edit_file(app: App[None], path: Path) -> bool:
    """Hand the terminal to $VISUAL or $EDITOR. False if it exits with a failure, as `:cq` does."""
    named = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        command = shlex.split(named)
    except ValueError:
        command = []
    if not (command and shutil.which(command[0])):
        raise UserError(f"Cannot run the editor '{named}'. Set EDITOR to one that is installed.")
    return_code = 1
    try:
        # An error that reached `suspend` would leave the screen suspended.
        with app.suspend(), suppress(OSError, KeyboardInterrupt):
            return_code = subprocess.run([*command, str(path)], check=False).returncode
    except SuspendNotSupported as error:
        raise UserError("This terminal cannot be handed to an editor. Edit in place.") from error
    return return_code == 0
