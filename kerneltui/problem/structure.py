"""What a problem's own draws of a tensor have in common, which other inputs must keep."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from kerneltui.problem.operators import count_true, widened

# Where a tensor must lie for the reference to be defined.
Domain = Literal["positive", "between 0 and 1", "between -1 and 1", "as given"]

_SAMPLE = 1 << 16
_MOST_LEVELS = 16
_LARGEST_FACTORISED = 4096


@dataclass(frozen=True)
class Structure:
    """A property that a kernel may rely on, such as symmetry."""

    name: str = ""
    impose: Callable[[Tensor], Tensor] | None = None  # on a draw of any kind
    as_given: bool = False  # the problem's own draws are better than ours, or the only ones

    def drawable(self) -> "Structure":
        """For an input that the problem never changes, so that we have to."""
        if not self.as_given or self.name == "discrete":
            return self
        return Structure(self.name, self.impose) if self.impose else Structure()


@contextmanager
def drawing(
    target: Tensor, domain: Domain | None, structure: Structure, to_the_ends: bool = False
) -> Iterator[Tensor]:
    """Gives a tensor to fill, which then reaches `target` in its domain, structure and range.

    It stays inside its domain, unless it may go `to_the_ends`: then its zeros stay, and a
    probability can be 1.
    """
    tensor = widened(target)
    yield tensor
    largest = torch.finfo(target.dtype).max
    if largest < 1e6:
        tensor.clamp_(-largest, largest)
    zeros = tensor == 0 if domain and to_the_ends else None
    if domain == "positive":
        tensor.abs_().clamp_(min=torch.finfo(target.dtype).tiny)
    elif domain == "between 0 and 1":
        if to_the_ends:
            tensor.masked_fill_(tensor > 1.5, torch.inf)
        tensor.sigmoid_().clamp_(0.01, 1 if to_the_ends else 0.99)
    elif domain == "between -1 and 1":
        tensor.tanh_().clamp_(-0.99, 0.99)
    if zeros is not None:
        tensor.masked_fill_(zeros, 0)
    if structure.impose:
        tensor = structure.impose(tensor)
    if tensor is not target:
        target.copy_(tensor)


def find_structure(tensor: Tensor, again: Tensor) -> Structure:
    """`again` is another draw of the same tensor, to tell patterns from chance."""
    if not tensor.is_floating_point():
        return Structure("discrete", as_given=True)
    if tensor.numel() < 2 or tensor.element_size() == 1 or is_constant(tensor):
        return Structure()
    if _is_discrete(tensor):
        return Structure("discrete", as_given=True)
    found = [*_along_an_axis(tensor), *_as_a_matrix(tensor), *_fixed_entries(tensor, again)]
    if len(found) < 2:
        return found[0] if found else Structure()
    name = " and ".join(structure.name for structure in found)
    first, last = found[0].impose, found[-1].impose
    if first and last and name in ("symmetric and patterned", "skew-symmetric and patterned"):
        return Structure(name, lambda draw: last(first(draw)))
    return Structure(name, as_given=True)  # imposing one would undo another


def is_constant(tensor: Tensor) -> bool:
    tensor = widened(tensor)
    return tensor.numel() == 0 or bool((tensor == tensor[(0,) * tensor.dim()]).all())


def _is_discrete(tensor: Tensor) -> bool:
    """Labels, signs or a mask, stored as floats."""
    sample = tensor.flatten()[:: max(1, tensor.numel() // _SAMPLE) | 1].double()
    is_coarse = tensor.element_size() == 2 and bool(sample.abs().median() > 100)
    if bool((sample == sample.round()).all()) and not is_coarse:
        return bool((tensor == tensor.round()).all())
    return len(torch.unique(sample)) <= min(_MOST_LEVELS, sample.numel() // 16)


def _along_an_axis(tensor: Tensor) -> list[Structure]:
    tolerance = max(1e-4, 2 * torch.finfo(tensor.dtype).eps)

    def all_one(values: Tensor) -> bool:
        return bool(((values - 1).abs() < tolerance).all())

    for axis in reversed(range(tensor.dim())):
        if tensor.shape[axis] < 2:
            continue
        lines = _some_lines(tensor, axis)
        if all_one(lines.sum(-1)) and bool((lines >= 0).all()):
            return [Structure("probabilities", partial(_probabilities, axis))]
        if all_one(lines.exp().sum(-1)):
            return [Structure("log-probabilities", partial(_fresh, torch.log_softmax, axis))]
        if all_one(lines.square().sum(-1)):
            return [Structure("of unit length", partial(_fresh, _unit, axis), as_given=True)]
        steps = lines.diff()
        rises, falls = bool((steps > 0).any()), bool((steps < 0).any())
        if steps.count_nonzero() >= 16 and rises != falls:
            return [Structure("sorted", partial(_sorted, axis, falls))]
    return []


def _some_lines(tensor: Tensor, axis: int) -> Tensor:
    lines = tensor.movedim(axis, -1)
    while lines.dim() > 2 and lines.numel() > _SAMPLE:
        lines = lines[0]
    if lines.dim() == 2 and lines.numel() > _SAMPLE:
        lines = lines[:: max(1, len(lines) // 2)]
    return lines.double()


def _sorted(axis: int, descending: bool, draw: Tensor) -> Tensor:
    return draw.sort(axis, descending).values


def _fresh(normalise: Callable[[Tensor, int], Tensor], axis: int, draw: Tensor) -> Tensor:
    return normalise(torch.randn_like(draw).mul_(2), axis)


def _probabilities(axis: int, draw: Tensor) -> Tensor:
    """Zeros stay, as in a sparse target, unless they fill a line."""
    zeros = draw == 0
    zeros &= ~zeros.all(axis, keepdim=True)
    return torch.randn_like(draw).mul_(2).masked_fill_(zeros, -torch.inf).softmax(axis)


def _unit(draw: Tensor, axis: int) -> Tensor:
    return torch.nn.functional.normalize(draw, dim=axis)


def _positive_definite(draw: Tensor) -> Tensor:
    size, factor = draw.shape[-1], torch.randn_like(draw)
    product = factor @ factor.mT / (2 * size)
    return product + product.mT + torch.eye(size, dtype=draw.dtype, device=draw.device)


def _as_a_matrix(tensor: Tensor) -> list[Structure]:
    if tensor.dim() < 2 or not tensor.shape[-1] == tensor.shape[-2] > 1:
        return []
    matrix = tensor[(0,) * (tensor.dim() - 2)][:_LARGEST_FACTORISED, :_LARGEST_FACTORISED].float()
    if torch.allclose(matrix, -matrix.mT):
        return [Structure("skew-symmetric", lambda draw: draw / 2 - draw.mT / 2)]
    is_diagonal = torch.equal(matrix, matrix.diagonal().diag())
    if is_diagonal or not torch.allclose(matrix, matrix.mT, rtol=1e-4, atol=1e-6):
        return []
    if not torch.linalg.cholesky_ex(matrix[:256, :256].cpu()).info:
        return [Structure("positive definite", _positive_definite, as_given=True)]
    return [Structure("symmetric", lambda draw: draw / 2 + draw.mT / 2)]


def _fixed_entries(tensor: Tensor, again: Tensor) -> list[Structure]:
    """The zeros of a triangular or banded matrix, and a unit diagonal. Padding can change."""
    if tensor.dim() < 2 or tensor.shape[-1] != tensor.shape[-2]:
        return []
    fixed = (tensor == 0).logical_or_(tensor == 1).logical_and_(tensor == again)
    if count_true(fixed) <= 1e-5 * tensor.numel():  # as many coincide by chance
        return []
    values = tensor.to(torch.float16)
    return [Structure("patterned", lambda draw: torch.where(fixed, values, draw))]
