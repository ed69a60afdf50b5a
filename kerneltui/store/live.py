"""Throwaway files under `live/`: what the engine is doing this moment."""

import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from kerneltui.records.base import Record
from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole
from kerneltui.records.text import redact


class Activity(Record):
    """What the engine has in flight."""

    phase: str = ""  # in words, such as "vetting the problem"
    calls: tuple[int, ...] = ()  # being written by a model
    began: dict[int, float] = {}  # when each of those calls did, in seconds since 1970
    compiling: tuple[int, ...] = ()  # candidates
    judging: tuple[int, ...] = ()
    tuning: tuple[int, ...] = ()


class Live:
    """A file that cannot be written is skipped: it must never cost a reply that is streaming."""

    def __init__(self, session_folder: Path) -> None:
        self._folder = session_folder / "live"

    def activity(self) -> Activity:
        try:
            return Activity.model_validate_json(self._read("activity.json"))
        except ValidationError:
            return Activity()

    def set_activity(self, activity: Activity) -> None:
        self._write("activity.json", activity.model_dump_json())

    def partial_reply(self, call: int) -> str:
        return self._read(f"{call}.txt")

    def partial_bytes(self, call: int) -> int:
        try:
            return (self._folder / f"{call}.txt").stat().st_size
        except OSError:
            return 0

    def set_partial_reply(self, call: int, text: str) -> None:
        self._write(f"{call}.txt", redact(text))

    def drop_partial_reply(self, call: int) -> None:
        with suppress(OSError):
            (self._folder / f"{call}.txt").unlink()

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _read(self, name: str) -> str:
        try:
            return (self._folder / name).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def _write(self, name: str, text: str) -> None:
        with suppress(UserError):
            write_whole(self._folder / name, text)
