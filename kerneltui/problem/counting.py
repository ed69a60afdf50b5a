"""Counting in a mask of billions of elements."""

import torch
from torch import Tensor

_CHUNK = 1 << 26


def count_true(mask: Tensor) -> int:
    """On a GPU, torch would first widen the whole mask to int64."""
    return sum(int(part.count_nonzero()) for part in torch.split(mask.reshape(-1), _CHUNK))
