"""The memory that a candidate sees: aligned, poisoned, and between guard bands."""

from collections.abc import Iterable

import numpy
import torch
from torch import Tensor

from kerneltui.device.faults import out_of_bounds
from kerneltui.records.problem import TensorInfo

# As floats: NaN, a huge positive and a huge negative. `fmaxf` would swallow NaN alone.
POISONS = (0xFF, 0x7B, 0xFB)

_ALIGNMENT = 256
_GUARD_BYTES = 64 * 1024
_CHECKSUM_ROW = 1021  # words; odd, so that flipping every top bit does not cancel out


class Buffer:
    """One tensor, between guard bands."""

    def __init__(self, info: TensorInfo, device: torch.device) -> None:
        self.info = info
        size = info.nbytes + 2 * _GUARD_BYTES + _ALIGNMENT
        raw = torch.empty(size, dtype=torch.uint8, device=device)
        start = _GUARD_BYTES + -raw.data_ptr() % _ALIGNMENT
        end = start + info.nbytes
        self.address = raw.data_ptr() + start
        self.bytes = raw[start:end]
        self.tensor = self.bytes.view(getattr(torch, info.dtype)).view(info.shape)
        self._guards = (raw[:start], raw[end:])
        self._words = raw[start : end + -end % 8].view(torch.int64)
        self._poison = POISONS[0]
        self._checksum: Tensor | None = None

    def poison(self, pattern: int) -> None:
        self.bytes.fill_(pattern)

    def seal(self, pattern: int, read_only: bool) -> None:
        self._poison = pattern
        for guard in self._guards:
            guard.fill_(pattern)
        self._checksum = self._sums() if read_only else None

    def freeze(self) -> None:
        """Makes a sealed buffer read-only from now on."""
        self._checksum = self._sums()

    def is_broken(self) -> Tensor:
        changed = [(guard != self._poison).any() for guard in self._guards]
        if self._checksum is not None:
            changed.append((self._sums() != self._checksum).any())
        return torch.stack(changed).any()

    def stray_write(self) -> str | None:
        before, after = ((guard != self._poison).nonzero() for guard in self._guards)
        if len(after):
            first, last = (self.info.nbytes + int(after[end]) for end in (0, -1))
            return out_of_bounds(self.info, first, is_write=True, last_offset=last)
        if len(before):
            return out_of_bounds(self.info, int(before[0]) - len(self._guards[0]), is_write=True)
        return None

    def _sums(self) -> Tensor:
        """Along both axes, so that moving values shows too. A copy might not fit on the card."""
        whole = len(self._words) // _CHECKSUM_ROW * _CHECKSUM_ROW
        rows = self._words[:whole].view(-1, _CHECKSUM_ROW)
        return torch.cat((rows.sum(0), rows.sum(1), self._words[whole:]))


def first_broken(buffers: Iterable[Buffer]) -> Buffer | None:
    listed = list(buffers)
    broken = torch.stack([buffer.is_broken() for buffer in listed]).tolist()
    return next((buffer for buffer, flag in zip(listed, broken, strict=True) if flag), None)


def is_poison(element: Tensor) -> bool:
    values = set(element.reshape(1).view(torch.uint8).tolist())
    return len(values) == 1 and values <= set(POISONS) and element.element_size() > 1


def place_in(info: TensorInfo, flat_index: int) -> str:
    index = numpy.unravel_index(flat_index % max(info.numel, 1), info.shape)
    return f"{info.name}[{', '.join(map(str, index))}]" if index else info.name
