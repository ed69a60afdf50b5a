"""The real tensors that `capture` saw. They stay in the user's data folder, outside any session.

A problem names them by digest, as `CAPTURED_INPUTS = "..."`, so its text reveals nothing of them.
"""

import io
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole
from kerneltui.records.paths import data_dir

CONSTANT = "CAPTURED_INPUTS"


def save(inputs: Mapping[str, Tensor]) -> str:
    """`inputs` are named as a plan names them. Returns the digest."""
    stream = io.BytesIO()
    copies = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in inputs.items()}
    torch.save(copies, stream)
    data = stream.getvalue()
    write_whole(path_of(name := digest(data)), data)
    return name


def load(name: object) -> dict[str, Tensor] | None:
    """None on a machine that does not have them."""
    try:  # opening it puts even a missing file into the judge's footprint
        tensors: dict[str, Tensor] = torch.load(path_of(name), weights_only=True, mmap=True)
    except FileNotFoundError:
        return None
    return tensors


def path_of(name: object) -> Path:
    if not isinstance(name, str) or not re.fullmatch("[0-9a-f]{32}", name):
        raise UserError(f"{CONSTANT} must be the digest that capture wrote. Remove that line.")
    return data_dir() / "captured" / f"{name}.pt"
