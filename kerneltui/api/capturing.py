"""`kerneltui.capture`."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kerneltui.capturing.destination import Destination


def capture(
    module_or_function: Callable[..., Any],
    /,
    *example_inputs: Any,
    path: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    force: bool = False,
    save_inputs: bool | None = None,
) -> Path:
    """Write the call `module_or_function(*example_inputs, **kwargs)` as a problem file.

    The file is loaded and compared with the original first. The module, the inputs and the random
    state are left as they were. Raises `UserError` with the cause if the call cannot be captured,
    or if `path` exists and `force` is not set.

    The example tensors are saved in your data folder for the judge, if they take at most 1 GB.
    `save_inputs=False` never saves them, and `True` always does.
    """
    from kerneltui.capturing.pipeline import capture_problem
    from kerneltui.capturing.subject import Subject

    destination = Destination(Path(path).expanduser(), force, save_inputs)
    destination.check()
    subject = Subject(module_or_function, example_inputs, kwargs or {})
    written = capture_problem(subject, destination)
    destination.write(written.files)
    if written.saved_inputs:
        print(written.saved_inputs.notice, file=sys.stderr)
    for caveat in written.caveats:
        warnings.warn(f"In {destination.path}, {caveat}", stacklevel=2)
    return destination.path
