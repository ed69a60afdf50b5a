"""Checking again whenever a file that the check has read is saved."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from kerneltui.app.check import Check
from kerneltui.judge.footprint import Footprint, Stamps, is_unchanged, stamp
from kerneltui.records.errors import UserError

_LOOK_SECONDS = 0.1  # polling also sees an editor on another host


def watch(
    read: Callable[[], Check],
    run: Callable[[Check], object],
    on_wait: Callable[[UserError | None], None],
) -> NoReturn:
    """Raises UserError only if the first `read` does, which a mistyped command would."""
    footprint, stamps = Footprint(), Stamps()
    while True:
        stamps = {each: stamp(each) for each in stamps}
        is_first, fault = not stamps, None
        footprint.stamps.clear()
        try:
            try:
                job = read()
            finally:
                stamps = _users_own(footprint.stamps) | stamps
            stamps, is_first = _folders_of_modules(stamps) | stamps, False
            run(job)
            stamps = _users_own(job.problems_footprint) | stamps
        except UserError as error:
            if is_first:
                raise
            fault = error
        on_wait(fault)
        while is_unchanged(stamps):
            time.sleep(_LOOK_SECONDS)
        time.sleep(_LOOK_SECONDS / 2)  # an editor saves in several steps


def _users_own(stamps: Stamps) -> Stamps:
    """Python's and the libraries' files are too many to look at so often."""
    libraries = ("-packages", f"{sys.base_prefix}/lib")
    return {read: old for read, old in stamps.items() if not any(s in read[1] for s in libraries)}


def _folders_of_modules(stamps: Stamps) -> Stamps:
    """A neighbour that the problem imports may be yet to come."""
    folders = {str(Path(path).parent) for _, path in stamps if path.endswith(".py")}
    return {("modules", folder): stamp(("modules", folder)) for folder in folders}
