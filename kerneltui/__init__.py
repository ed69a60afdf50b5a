"""A terminal workbench that searches for CUDA kernels faster than PyTorch's.

The commands, the file formats and the names in `__all__` are public. Every submodule is private,
and may change in any release. Each name is imported when it is first used.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kerneltui.api import capture, check, open_session, optimize, search, search_training
    from kerneltui.app.model.results import Optimized
    from kerneltui.app.results import Candidate, Idea, Result, Session, SizeResult, Usage
    from kerneltui.records.errors import UserError

__all__ = [
    "Candidate",
    "Idea",
    "Optimized",
    "Result",
    "Session",
    "SizeResult",
    "Usage",
    "UserError",
    "capture",
    "check",
    "open_session",
    "optimize",
    "search",
    "search_training",
]

_HOMES = {name: "api" if name.islower() else "app.results" for name in __all__}
_HOMES |= {"Optimized": "app.model.results", "UserError": "records.errors"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
