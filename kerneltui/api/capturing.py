"""`kerneltui.capture`."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kerneltui.capturing.destination import check_destination, save


def capture(
    module_or_function: Callable[..., Any],
    /,
    *example_inputs: Any,
    path: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    force: bool = False,
) -> Path:
    """Write the call `module_or_function(*example_inputs, **kwargs)` as a problem file.

    The file is loaded and compared with the original first. The module, the inputs and the random
    state are left as they were. Raises `UserError` with the cause if the call cannot be captured,
    or if `path` exists and `force` is not set.
    """
    from kerneltui.capturing.pipeline import capture_problem
    from kerneltui.capturing.subject import Subject

    path = Path(path).expanduser()
    check_destination(path, force)
    files, caveats = capture_problem(
        Subject(module_or_function, example_inputs, kwargs or {}), path
    )
    save(path, files, force)
    for caveat in caveats:
        warnings.warn(f"In {path}, {caveat}", stacklevel=2)
    return path
