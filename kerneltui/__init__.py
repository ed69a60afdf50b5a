"""A terminal workbench that searches for CUDA kernels faster than PyTorch's.

The commands, the file formats and the names in `__all__` are public. Every submodule is private,
and may change in any release. Each name is imported when it is first used.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kerneltui.api.capturing import capture
    from kerneltui.api.checking import check
    from kerneltui.api.results import Candidate, Idea, Result, Session, SizeResult, Usage
    from kerneltui.api.sessions import open_session, search
    from kerneltui.records.errors import UserError

__all__ = [
    "Candidate",
    "Idea",
    "Result",
    "Session",
    "SizeResult",
    "Usage",
    "UserError",
    "capture",
    "check",
    "open_session",
    "search",
]

_HOMES = dict.fromkeys(__all__, "api.results") | {
    "UserError": "records.errors",
    "capture": "api.capturing",
    "check": "api.checking",
    "open_session": "api.sessions",
    "search": "api.sessions",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
