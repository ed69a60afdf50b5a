"""All that a front end needs to make, find and steer searches. It loads no torch and no SDK.

These functions block: in an app, call `create_session`, `send` and `stop` from a thread.
"""

from kerneltui.search.bank import BankEntry, bank_entries
from kerneltui.search.baseline import read_baseline
from kerneltui.search.catalog import (
    Summary,
    copy_example,
    current_status,
    find_session,
    is_example,
    is_running,
    list_examples,
    list_sessions,
)
from kerneltui.search.configuration import load_settings
from kerneltui.search.creation import create_session
from kerneltui.search.notices import mode_notices
from kerneltui.search.remote import choose_device, send, start, stop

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
