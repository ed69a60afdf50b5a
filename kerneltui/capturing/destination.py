"""Where a captured problem goes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole


@dataclass(frozen=True)
class Destination:
    """The problem's file, and whether the example inputs are saved with it."""

    path: Path
    force: bool = False
    save_inputs: bool | None = None  # None: unless they are very large

    def check(self, others: Iterable[str] = ()) -> None:
        """`others` are the names of files that go beside it."""
        if self.path.suffix != ".py" or self.path.is_dir():
            raise UserError(
                f"A problem is a Python file, and {self.path} is not. Give a path ending in .py."
            )
        for path in (self.path, *map(self.path.with_name, others)):
            if not self.force and (path.exists() or path.is_symlink()):
                raise UserError(
                    f"{path} exists. Choose another path, or replace it with --force (force=True)."
                )

    def write(self, files: Mapping[str, str]) -> None:
        self.check(files)
        for name in reversed(list(files)):  # the problem comes last, once its tables are there
            write_whole(self.path.with_name(name), files[name], private=False)
