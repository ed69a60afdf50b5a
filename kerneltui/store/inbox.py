"""Commands for the engine: files that are renamed into `inbox/` and taken in order."""

import functools
import secrets
import time
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from kerneltui.records.commands import Command
from kerneltui.records.files import write_whole
from kerneltui.records.text import redact


class Inbox:
    """A command stays here until its Receipt is stored, so a crash neither loses nor repeats it."""

    def __init__(self, session_folder: Path) -> None:
        self._folder = session_folder / "inbox"

    def post(self, command: Command) -> str:
        """Returns the id that its Receipt will carry."""
        name = f"{time.time_ns():020d}-{secrets.token_hex(4)}"
        write_whole(self._path(name), redact(command.model_dump_json()))
        return name

    def waiting(self) -> list[str]:
        """Ids, oldest first."""
        return sorted(path.stem for path in self._folder.glob("[!.]*.json") if path.is_file())

    def read(self, name: str) -> Command | None:
        """None if the file is not a command that this release knows."""
        try:
            return _commands().validate_json(self._path(name).read_bytes())
        except (OSError, ValidationError):
            return None

    def remove(self, name: str) -> None:
        with suppress(OSError):  # one that stays has its receipt
            self._path(name).unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.json"


@functools.cache
def _commands() -> TypeAdapter[Command]:
    return TypeAdapter(Command)
