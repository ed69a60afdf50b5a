"""Exporting a kernel as a package. It loads no torch, and runs none of the problem's code."""

from pathlib import Path

from kerneltui.export.contents import Contents, caveats, package_files
from kerneltui.export.destination import check_destination, write_files
from kerneltui.export.recompiling import compiled_again
from kerneltui.export.verified import Verified


def export(verified: Verified, folder: Path, *, force: bool = False) -> list[str]:
    """Returns what its user should know before relying on it. The README says the same.

    Blocks while it compiles, so call it from a thread in an app.
    """
    check_destination(folder, force)
    contents = Contents(verified, compiled_again(verified), folder.resolve().name)
    write_files(folder, package_files(contents), force)
    return list(caveats(contents))
