"""All that a front end needs to make, find and steer searches. It loads no torch and no SDK.

These functions block: in an app, call `create_session`, `send` and `stop` from a thread.
"""

from kerneltui.engine.bank import BankEntry, bank_entries
from kerneltui.engine.baseline import read_baseline
from kerneltui.engine.catalog import (
    Summary,
    copy_example,
    current_status,
    find_session,
    is_example,
    is_running,
    list_examples,
    list_sessions,
)
from kerneltui.engine.configuration import load_settings
from kerneltui.engine.creation import create_session
from kerneltui.engine.notices import mode_notices
from kerneltui.engine.remote import choose_device, send, start, stop

__all__ = [
    "BankEntry",
    "Summary",
    "bank_entries",
    "choose_device",
    "copy_example",
    "create_session",
    "current_status",
    "find_session",
    "is_example",
    "is_running",
    "list_examples",
    "list_sessions",
    "load_settings",
    "mode_notices",
    "read_baseline",
    "send",
    "start",
    "stop",
]
