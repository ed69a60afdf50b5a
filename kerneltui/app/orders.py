"""What the user has asked of a suite.

It is kept with the user's own data, so a suite's folder that came from elsewhere runs nothing.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kerneltui.app.problems import ProblemOptions
from kerneltui.records.base import Record, digest
from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole
from kerneltui.records.paths import data_dir
from kerneltui.records.settings import Settings


class Orders(Record):
    """A suite's problems, its settings, and the user's wishes for single problems by name."""

    folder: Path
    options: ProblemOptions
    settings: Settings  # for a new session. The budget is the whole suite's.
    changes: dict[str, Any]  # for a session that is there already
    skipped: frozenset[str] = frozenset()
    favoured: frozenset[str] = frozenset()
    paused: bool = False
    halted: frozenset[str] = frozenset()  # a skip or a pause has paused their searches

    def next_of(self, waiting: Iterable[str]) -> str | None:
        wanted = (name for name in waiting if not (self.paused or name in self.skipped))
        return min(wanted, key=lambda name: name not in self.favoured, default=None)

    def write(self, root: Path) -> None:
        write_whole(_path(root), self.model_dump_json())


def read_orders(root: Path) -> Orders | None:
    try:
        return Orders.model_validate_json(_path(root).read_bytes())
    except (OSError, ValidationError):
        return None


def own_orders(root: Path) -> Orders:
    if orders := read_orders(root):
        return orders
    raise UserError(
        f"No suite was started in {root} on this machine. To go on with one, run `kerneltui run "
        f"FOLDER --session {root}`."
    )


def _path(root: Path) -> Path:
    return data_dir() / "suites" / f"{digest(bytes(root.resolve()))}.json"
