"""What `--device` means."""

import ctypes
import re

from kerneltui.records.errors import UserError


def check_spelling(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise UserError(f"--device {name} is not a device. Use cuda, cuda:N or cpu.")


def is_emulator(name: str) -> bool:
    """Whether it is certain without loading torch. Otherwise a worker must look."""
    return name == "cpu" or (name == "auto" and not has_driver())


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
