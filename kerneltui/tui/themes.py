"""Colours. Panes name only the eight ANSI colours, and each theme says what those look like."""

import os
from contextlib import suppress
from dataclasses import replace

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import BUILTIN_THEMES, Theme

from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole
from kerneltui.records.paths import data_dir

DARK, LIGHT, TERMINAL = NAMES = ("dark", "light", "terminal")

# Background, foreground, red, green, yellow, blue, magenta and cyan.
_DARK_COLOURS = "#16181d #d5d9e0 #f07178 #8fd17a #e8c36f #74aef6 #cb9bf2 #62cfd4"
_LIGHT_COLOURS = "#fbfbf9 #23272e #c22532 #1d7a2e #8f6200 #1659c9 #8738c4 #06747f"


def palette(*, dark: bool) -> TerminalTheme:
    colours = _DARK_COLOURS if dark else _LIGHT_COLOURS
    back, fore, *six = (Color.parse(colour).rgb for colour in colours.split())
    return TerminalTheme(back, fore, [back, *six, fore], [Color(128, 132, 140).rgb, *six, fore])


def themes() -> list[Theme]:
    native = BUILTIN_THEMES["ansi-light" if _terminal_is_light() else "ansi-dark"]
    return [
        _painted(DARK, _DARK_COLOURS, panel="#23272f", dark=True),
        _painted(LIGHT, _LIGHT_COLOURS, panel="#e8e9e6", dark=False),
        replace(native, name=TERMINAL),
    ]


def first_theme() -> str:
    if os.environ.get("NO_COLOR"):
        return TERMINAL
    with suppress(OSError, UnicodeError):
        if (chosen := (data_dir() / "theme").read_text(encoding="utf-8").strip()) in NAMES:
            return chosen
    return LIGHT if _terminal_is_light() else DARK


def remember(name: str) -> None:
    with suppress(UserError):  # with nowhere to keep it, the choice lasts for this run
        write_whole(data_dir() / "theme", name)


def _terminal_is_light() -> bool:
    return os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")


def _painted(name: str, colours: str, *, panel: str, dark: bool) -> Theme:
    back, fore, red, green, yellow, blue, magenta, cyan = colours.split()
    return Theme(
        name=name,
        primary=blue,
        secondary=cyan,
        accent=magenta,
        success=green,
        warning=yellow,
        error=red,
        foreground=fore,
        background=back,
        surface=back,
        panel=panel,
        dark=dark,
    )
