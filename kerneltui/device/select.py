"""What `--device` means."""

import ctypes
import re
import subprocess
import sys

from kerneltui.records.errors import UserError

ALL_CARDS = "cuda:all"

# The driver applies CUDA_VISIBLE_DEVICES. It is asked in a process of its own, because it keeps
# the cards open in whichever process has started it.
_COUNT_CARDS = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""
_COUNT_SECONDS = 60


def check_spelling(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:all|:[0-9]{1,4}(,[0-9]{1,4})*)?", name):
        raise UserError(
            f"--device {name} is not a device. Use cuda, cuda:N, cuda:0,1,2, cuda:all or cpu."
        )
    if len(set(indices := _indices(name))) < len(indices):
        raise UserError(f"--device {name} names a GPU twice. Name each once.")


def single_devices(name: str) -> list[str]:
    """A name for each card that `name` stands for. With no card at all, opening one says why."""
    check_spelling(name)
    indices = _indices(name)
    if name != ALL_CARDS and len(indices) < 2:
        return [name]
    if not (count := count_cards()):
        return ["cuda"]
    for index in indices:
        check_index(index, count)
    return [f"cuda:{index}" for index in indices or range(count)]


def check_index(index: int, count: int) -> None:
    if index >= count:
        cards = f"GPUs are cuda:0 to cuda:{count - 1}" if count > 1 else "only GPU is cuda:0"
        raise UserError(f"There is no cuda:{index}. The {cards}.")


def count_cards() -> int:
    if not has_driver():
        return 0
    command = [sys.executable, "-I", "-S", "-c", _COUNT_CARDS]
    try:
        return int(subprocess.check_output(command, timeout=_COUNT_SECONDS))
    except subprocess.SubprocessError:
        raise UserError("The NVIDIA driver does not list its GPUs. Check nvidia-smi.") from None


def is_emulator(name: str) -> bool:
    """Whether it is certain without loading torch. Otherwise a worker must look."""
    return name == "cpu" or (name == "auto" and not has_driver())


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _indices(name: str) -> list[int]:
    return [int(index) for index in re.findall(r"[0-9]+", name)]
