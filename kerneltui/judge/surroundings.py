"""What a new worker would start with. Nothing is reused from other surroundings."""

import os
import re
import socket
import sys
from pathlib import Path

import kerneltui
from kerneltui.judge.footprint import stamp
from kerneltui.judge.workers import worker_environment
from kerneltui.records.base import digest

_DRIVER = Path("/proc/driver/nvidia/version")
# They differ between terminals or between commands, and say nothing of the work.
_INCIDENTAL = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|DISPLAY|WINDOW(ID)?|STY|GPG_TTY|MAKE(FLAGS|LEVEL)|MFLAGS"
    r"|(TERM|TMUX|ITERM|KITTY|WEZTERM|ALACRITTY|KONSOLE|ZELLIJ)(_.*)?"
    r"|(SSH|XDG_SESSION|DBUS|GNOME_TERMINAL|VSCODE|ATUIN|STARSHIP)_.*"
    r"|KERNELTUI_(WARM_SECONDS|FRESH)"
)


def lasting_environment() -> dict[str, str]:
    found = worker_environment().items()
    return {name: value for name, value in found if not _INCIDENTAL.fullmatch(name)}


def surroundings() -> str:
    """A name for the host, its driver, Python, kerneltui's files, the folder and the variables."""
    own_files = []
    for folder, folders, names in os.walk(Path(kerneltui.__file__).parent):
        folders[:] = sorted(set(folders) - {"__pycache__", "bundled"})
        own_files += [stamp(("file", f"{folder}/{name}")) for name in sorted(names)]
    here = os.path.realpath("/proc/self/cwd"), Path().stat().st_ino  # it may have been removed
    environment = sorted(lasting_environment().items())
    host = socket.gethostname(), _DRIVER.read_bytes() if _DRIVER.is_file() else None
    return digest(repr((host, sys.executable, own_files, here, environment)))


def privileges() -> str:
    """A name for what this process may use, which a server that it starts inherits."""
    spaces = [os.path.realpath(f"/proc/self/ns/{name}") for name in ("mnt", "net", "pid")]
    shares = os.sched_getaffinity(0), os.getpriority(os.PRIO_PROCESS, 0)
    return digest(repr(([Path(space).name for space in spaces], shares, os.getgroups())))
