"""Opening the device that `--device` names."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from kerneltui.device.base import Device
from kerneltui.device.cpu import Emulator
from kerneltui.device.select import check_index, has_driver, is_emulator
from kerneltui.records.errors import UserError

if TYPE_CHECKING:
    from kerneltui.device.cuda import Gpu


def open_device(name: str, leave: Callable[[], None] | None = None) -> Device:
    if is_emulator(name) or (name == "auto" and missing_gpu()):
        return Emulator(must_confine=name == "auto")
    return open_gpu(name, leave)


def open_gpu(name: str, leave: Callable[[], None] | None = None) -> "Gpu":
    if cause := missing_gpu():
        raise UserError(f"There is no GPU: {cause}. --device cpu emulates one.")
    index = int(name.partition(":")[2] or 0)
    check_index(index, torch.cuda.device_count())
    from kerneltui.device.cuda import Gpu

    return Gpu(index, leave)


def missing_gpu() -> str | None:
    if not has_driver():
        return "this machine has no NVIDIA driver"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is a CPU build; install a CUDA build"
    if not torch.cuda.is_available():
        return (
            f"torch (CUDA {torch.version.cuda}) sees no GPU; check nvidia-smi, "
            "CUDA_VISIBLE_DEVICES and that the driver is new enough"
        )
    return None
