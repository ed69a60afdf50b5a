"""How far a result is from the truth."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kerneltui.problem.operators import count_true

_CHUNK = 1 << 26  # elements at a time, so that a 16 GiB tensor needs no float64 copies
LEAST_SCALE = 1e-31  # differences that underflow float32 are no errors


@dataclass(frozen=True)
class Deviation:
    """For whole numbers, `norm` is the share that differ and `worst` is 0."""

    norm: float  # of the difference, over the norm of the truth
    worst: float  # the largest difference of an element, over (its magnitude + the truth's RMS)
    place: int  # of the worst element
    scale: float = 0.0  # the truth's RMS

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.norm + self.worst)


def deviation(
    got: Tensor, truth: Tensor, sentinel: float | None = None, least_scale: float = LEAST_SCALE
) -> Deviation:
    """Infinities must match. They, overflows and a mask's `sentinel` do not set the scale."""
    got, truth = got.reshape(-1), truth.reshape(-1)
    if not got.numel():
        return Deviation(0.0, 0.0, 0)
    if not got.is_floating_point():
        return _mismatches(got, truth)
    largest = torch.finfo(got.dtype).max
    size = _norm(truth)
    is_plain = sentinel is None and size <= largest
    if not is_plain:
        size = math.hypot(*(_norm(t[_ordinary(t, largest, sentinel)]) for t in _chunks(truth)))
    scale = max(size / math.sqrt(len(truth)), least_scale)
    norms, peaks, places = [], [], []
    for got_part, truth_part in zip(_chunks(got), _chunks(truth), strict=True):
        exact = truth_part.double()
        if is_plain:
            difference = exact - got_part
            norms.append(torch.linalg.vector_norm(difference))
        else:
            difference = _extreme_difference(got_part.double(), exact, largest)
            norms.append(torch.linalg.vector_norm(difference[_ordinary(exact, largest, sentinel)]))
            exact = exact.clamp(-largest, largest)
        peak, place = difference.abs_().div_(exact.abs().add_(scale)).max(0)
        peaks.append(peak)
        places.append(place)
    worst, chunk = torch.stack(peaks).max(0)
    return Deviation(
        norm=_or_infinite(_norm(torch.stack(norms)) / (scale * math.sqrt(len(truth)))),
        worst=_or_infinite(worst.item()),
        place=int(chunk) * _CHUNK + int(places[int(chunk)]),
        scale=scale,
    )


def has_nan(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and bool(tensor.numel()) and math.isnan(_norm(tensor))


def is_finite(tensor: Tensor) -> bool:
    return not tensor.numel() or math.isfinite(_norm(tensor))


def _chunks(tensor: Tensor) -> tuple[Tensor, ...]:
    return torch.split(tensor.reshape(-1), _CHUNK)


def _norm(tensor: Tensor) -> float:
    if tensor.dtype is torch.float64:
        return float(torch.linalg.vector_norm(tensor))
    return math.hypot(*(_norm(part.double()) for part in _chunks(tensor)))


def _or_infinite(error: float) -> float:
    return math.inf if math.isnan(error) else error


def _ordinary(truth: Tensor, largest: float, sentinel: float | None) -> Tensor:
    size = truth.double().abs()
    ordinary = size < largest
    return ordinary if sentinel is None else ordinary & ((size - sentinel).abs() > 0.01 * sentinel)


def _extreme_difference(got: Tensor, truth: Tensor, largest: float) -> Tensor:
    # Where the truth is finite but at the edge of the dtype or beyond, infinity is as good.
    at_edge = truth.isfinite() & (truth.abs() >= 0.99 * largest)
    clamped = truth.clamp(-largest, largest) - got.clamp(-largest, largest)
    return torch.where(at_edge, clamped, truth - got).masked_fill_(got == truth, 0)


def _mismatches(got: Tensor, truth: Tensor) -> Deviation:
    if got.dtype is torch.bool:  # poison would read as true
        got, truth = got.view(torch.uint8), truth.to(torch.uint8)
    differs = got != truth
    share = count_true(differs) / len(got)
    return Deviation(share, 0.0, int(differs.view(torch.uint8).argmax()) if share else 0)
