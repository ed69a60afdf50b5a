"""Expressions that draw a tensor like a given one: in its range, and with its pattern."""

import ast
import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import torch
from torch import Tensor

from kerneltui.problem.operators import widened

_SAMPLE = 1 << 20
MASKING = -9e3  # a score at or below this is masked out: -1e4 is -9984 in bfloat16
_PLAIN = 16  # an integer up to this tells nothing of the data

Shape = Sequence[str]


def number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def made(function: str, shape: Shape, dtype: torch.dtype, *first: str) -> str:
    """A call of a torch factory."""
    sizes = list(shape) if shape and not first and function != "full" else [as_tuple(shape)]
    usual = torch.int64 if function == "randint" else torch.float32
    arguments = [*sizes, *first] if function == "full" else [*first, *sizes]
    if dtype != usual or function == "full":
        arguments.append(f"dtype={dtype}")
    return f"torch.{function}({', '.join(arguments)})"


def grouped(text: str) -> str:
    """So that a method or an operator applies to all of it."""
    is_atom = isinstance(ast.parse(text, mode="eval").body, ast.Name | ast.Call | ast.Attribute)
    return text if is_atom else f"({text})"


def as_tuple(shape: Shape) -> str:
    return f"({shape[0]},)" if len(shape) == 1 else f"({', '.join(shape)})"


def constant(tensor: Tensor, shape: Shape) -> str | None:
    values = comparable(tensor).flatten()
    value = values[0].item() if len(values) else 0
    if not bool((values == value).all()):
        return None
    if value in (0, 1):
        return made("ones" if value else "zeros", shape, tensor.dtype)
    return made("full", shape, tensor.dtype, number(value))


def patterned(tensor: Tensor, shape: Shape, dtype: torch.dtype) -> str | None:
    """Exactly this tensor, if it is a count, or two values in a triangle."""
    values = comparable(tensor)
    if values.numel() < 3:
        return None
    start = values.flatten()[0].item()
    count = torch.arange(values.shape[-1], device=values.device)
    if len(count) > 2 and start == 0 and bool((values == count).all()):
        typed = "" if dtype is torch.int64 else f", dtype={dtype}"
        return _repeated(f"torch.arange({shape[-1]}{typed})", shape, 1)
    if (levels := levels_of(values)) and (mask := _triangle(values == levels[1], shape)):
        return _from_mask(mask, levels, dtype)
    return None


def drawn_weight(tensor: Tensor, shape: Shape) -> str:
    return constant(tensor, shape) or drawn(tensor, shape)


def comparable(tensor: Tensor) -> Tensor:
    """torch has few operators for float8."""
    return widened(tensor.detach())


def drawn(tensor: Tensor, shape: Shape) -> str:
    """One of the module's own tensors."""
    values, dtype = comparable(tensor), tensor.dtype
    levels = (0, 1) if dtype is torch.bool else levels_of(values)
    if levels and (levels[1] == 1 or levels[1] <= MASKING):
        return _from_mask(_mask(values == levels[1], shape), levels, dtype)
    if not tensor.is_floating_point():
        return _integers(values, shape)
    text = floats(values, shape)
    return text if values.dtype == dtype else f"{grouped(text)}.to({dtype})"


def levels_of(values: Tensor) -> tuple[float, float] | None:
    """Its two values, if it has just two, and one of them is 0."""
    if values.numel() < 2:
        return None
    low, high = values.amin().item(), values.amax().item()
    if low == high or 0 not in (low, high) or not bool(((values == low) | (values == high)).all()):
        return None
    return 0, low or high


def _from_mask(mask: str, levels: tuple[float, float], dtype: torch.dtype) -> str:
    if dtype is torch.bool:
        return mask
    if levels[1] == 1:
        return f"{grouped(mask)}.to({dtype})"
    return f"torch.where({mask}, torch.tensor({number(levels[1])}, dtype={dtype}), 0)"


def _triangle(mask: Tensor, shape: Shape) -> str | None:
    if mask.dim() < 2 or min(mask.shape[-2:]) < 2:
        return None
    full = torch.ones(mask.shape[-2:], dtype=torch.bool, device=mask.device)
    ones = made("ones", shape[-2:], torch.bool)
    for side, diagonal in (("tril", 0), ("triu", 1), ("triu", 0), ("tril", -1)):
        if bool((mask == getattr(full, side)(diagonal)).all()):
            return _repeated(f"{ones}.{side}({diagonal or ''})", shape, 2)
    return None


def _repeated(text: str, shape: Shape, axes: int) -> str:
    """`text` makes the last `axes` axes."""
    leading = shape[:-axes]
    if any(size != "1" for size in leading):
        return f"{text}.repeat({', '.join([*leading, *'1' * axes])})"
    return f"{text}[{', '.join(['None'] * len(leading))}]" if leading else text


def _mask(mask: Tensor, shape: Shape) -> str:
    """Never the same everywhere, or a kernel that ignores it would pass."""
    share = min(0.9, max(0.1, round(mask.float().mean().item(), 1)))
    draw = f"{made('rand', shape, torch.float32)} < {share}"
    if mask.dim() < 2:
        return draw
    # A row that is masked throughout makes a softmax NaN.
    ends = [(i, v) for i, v in ((0, True), (-1, False)) if (mask == v).any(-1).all()]
    return f"({draw})" + "".join(f".index_fill(-1, torch.tensor({i}), {v})" for i, v in ends)


def _integers(values: Tensor, shape: Shape) -> str:
    low, high, count = int(values.amin()), int(values.amax()), values.numel()
    is_line = values.dim() == 1 and count > 2
    order = ".sort().values" if is_line and bool((values.long().diff() >= 0).all()) else ""
    if is_line and low == 0 and len(torch.unique(values)) == count:
        # Repeats would make a scatter's result depend on its order.
        return f"torch.randperm({high + 1})[:{shape[0]}]{order}.to({values.dtype})"
    first, last = integer_range(low, high)
    return made("randint", shape, values.dtype, str(first), str(last + 1)) + order


def integer_range(low: int, high: int) -> tuple[int, int]:
    """Most of this range, between round numbers: its own ends are values of the data."""

    def is_plain(end: int) -> bool:
        return abs(end) <= _PLAIN or abs(end).bit_count() == 1 or (end + 1).bit_count() == 1

    if inner := _within(low, high):
        first, last = math.ceil(inner[0]), math.floor(inner[1])
        return low if is_plain(low) else first, high if is_plain(high) else last
    if is_plain(low) and is_plain(high):
        return low, high
    size = 1 << (abs(high).bit_length() - 1)
    return (size // 2, size) if high > 0 else (-size, -size // 2)


def _within(low: float, high: float) -> tuple[float, float] | None:
    """The shortest numbers that span most of this range, and no more than it."""
    for digits in (1, 2, 3):
        first = float(Context(digits, ROUND_CEILING).create_decimal(low))
        last = float(Context(digits, ROUND_FLOOR).create_decimal(high))
        if last - first > 0.75 * (high - low):
            return first, last
    return None


def are_probabilities(values: Tensor) -> bool:
    return bool(values.dim() and values.amin() >= 0 and ((values.sum(-1) - 1).abs() < 0.01).all())


def floats(values: Tensor, shape: Shape, marked: Tensor | None = None) -> str:
    """`marked` are the places of an input that hold no data. A weight has none."""
    dtype = values.dtype
    count = values.numel() - (0 if marked is None else int(marked.count_nonzero()))
    every = slice(None, None, max(1, count // _SAMPLE) | 1)
    sample = values.flatten()[every]
    sample = (sample if marked is None else sample[~marked.flatten()[every]]).double()
    sample = sample[sample.isfinite()]
    normal, uniform = made("randn", shape, dtype), made("rand", shape, dtype)
    if not len(sample) or not sample.any():
        return normal
    low, high, mean = sample.min().item(), sample.max().item(), sample.mean().item()
    if low < high and are_probabilities(values):
        return f"{normal}.softmax(-1)"
    if low >= 0 or low == high or (high <= 0 and marked is not None):
        if 0 <= low < 0.1 and 0.9 < high <= 1:
            return uniform
        if inner := _within(low, high):
            return f"{made('empty', shape, dtype)}.uniform_({inner[0]:g}, {inner[1]:g})"
        return _scaled(f"({uniform} + 0.5)", float(f"{mean:.0e}"), 0)
    deviation = sample.std().item()
    if low >= -1 and high <= 1 and deviation > 0.5 and len(sample) > 64:
        return f"{uniform} * 2 - 1"
    chance = max(0.2, 3 / math.sqrt(len(sample)))
    return _scaled(
        normal,
        1 if abs(deviation - 1) < chance else deviation,
        0 if abs(mean) < chance * deviation else mean,
    )


def _scaled(draw: str, scale: float, shift: float) -> str:
    text = draw if scale == 1 else f"{draw} * {float(f'{scale:.2g}'):g}"
    return f"{text} {'+' if shift > 0 else '-'} {abs(shift):.3g}" if shift else text
