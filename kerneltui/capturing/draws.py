"""Expressions that draw a tensor like a given one: in its range, and with its pattern."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_SAMPLE = 1 << 20
_MASKING = -1e4  # a score at or below this is masked out

Shape = Sequence[str]


def number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def made(function: str, shape: Shape, dtype: torch.dtype, *first: str) -> str:
    """A call of a torch factory."""
    sizes = list(shape) if shape and not first and function != "full" else [as_tuple(shape)]
    usual = torch.int64 if function == "randint" else torch.float32
    arguments = [*sizes, *first] if function == "full" else [*first, *sizes]
    typed = [f"dtype={dtype}"] * (dtype != usual or function == "full")
    return f"torch.{function}({', '.join([*arguments, *typed])})"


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


def patterned(tensor: Tensor, shape: Shape) -> str | None:
    """Exactly this tensor, if it is a count, or two values in a triangle."""
    values = comparable(tensor)
    if values.numel() < 3:
        return None
    start = values.flatten()[0].item()
    count = torch.arange(values.shape[-1], device=values.device)
    if len(count) > 2 and start == 0 and bool((values == count).all()):
        typed = f", dtype={tensor.dtype}" * (tensor.dtype != torch.int64)
        return _repeated(f"torch.arange({shape[-1]}{typed})", shape, 1)
    if (levels := _levels(values)) and (mask := _triangle(values == levels[1], shape)):
        return _from_mask(mask, levels, tensor.dtype)
    return None


def drawn_weight(tensor: Tensor, shape: Shape) -> str:
    return constant(tensor, shape) or _drawn(tensor, shape, None, is_weight=True)


def drawn_input(tensor: Tensor, shape: Shape, bound: str | None) -> str:
    """`bound` is the length of the axis that it indexes."""
    values = comparable(tensor)
    is_data = tensor.is_floating_point() and not _levels(values)
    return (not is_data and patterned(tensor, shape)) or _drawn(tensor, shape, bound)


def comparable(tensor: Tensor) -> Tensor:
    """torch has few operators for float8."""
    is_tiny = tensor.is_floating_point() and tensor.element_size() == 1
    return tensor.detach().float() if is_tiny else tensor.detach()


def _drawn(tensor: Tensor, shape: Shape, bound: str | None, is_weight: bool = False) -> str:
    values, dtype = comparable(tensor), tensor.dtype
    if not values.numel():
        return made("zeros", shape, dtype)
    if dtype is torch.bool:
        return _mask(values, shape)
    levels = _levels(values)
    if levels and not bound and (levels == (0, 1) or levels[1] <= _MASKING):
        return _from_mask(_mask(values == levels[1], shape), levels, dtype)
    if not tensor.is_floating_point():
        return _integers(values, shape, bound)
    if values.dtype != dtype:
        return f"({_floats(values, shape, is_weight)}).to({dtype})"
    return _floats(values, shape, is_weight)


def _levels(values: Tensor) -> tuple[float, float] | None:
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
        return f"({mask}).to({dtype})" if " < " in mask or " >= " in mask else f"{mask}.to({dtype})"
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
    if not mask.dim():
        return "torch.rand(()) < 0.5"
    first = mask[..., :1]
    kept = mask if first.all() else ~mask
    if kept[..., 0].all() and bool((kept[..., 1:] <= kept[..., :-1]).all()):  # padding at the end
        lengths = f"torch.randint(1, {shape[-1]} + 1, {as_tuple([*shape[:-1], '1'])})"
        return f"torch.arange({shape[-1]}) {'<' if first.all() else '>='} {lengths}"
    share = min(0.9, max(0.1, round(mask.float().mean().item(), 1)))
    draw = f"{made('rand', shape, torch.float32)} < {share}"
    # A row that is masked throughout makes a softmax NaN.
    has_true, has_false = bool(mask.any(-1).all()), bool((~mask).any(-1).all())
    if mask.dim() < 2 or not (has_true or has_false):
        return draw
    ends = [(0, True)] * has_true + [(-1, False)] * has_false
    return f"({draw})" + "".join(f".index_fill(-1, torch.tensor({i}), {v})" for i, v in ends)


def _integers(values: Tensor, shape: Shape, bound: str | None) -> str:
    low, high, count = int(values.amin()), int(values.amax()), values.numel()
    typed = f".to({values.dtype})" * (values.dtype != torch.int64)
    is_sorted = values.dim() == 1 and count > 2 and low < high and bool((values.diff() >= 0).all())
    if is_sorted and low == 0 and not bound:  # offsets: their ends are fixed
        inner = f"torch.randint({high + 1}, ({shape[0]} - 2,)).sort().values"
        return f"torch.cat([torch.tensor([0]), {inner}, torch.tensor([{high}])]){typed}"
    first, end = ("0", bound) if bound else (str(low), str(high + 1))
    if values.dim() == 1 and count > 2 and first == "0" and len(torch.unique(values)) == count:
        # Repeats would make a scatter's result depend on its order.
        draw = f"torch.randperm({end})" + f"[:{shape[0]}]" * (end != shape[0])
        return draw + ".sort().values" * is_sorted + typed
    return made("randint", shape, values.dtype, first, end) + ".sort().values" * is_sorted


def _floats(values: Tensor, shape: Shape, is_weight: bool) -> str:
    dtype = values.dtype
    sample = values.flatten()[:: max(1, values.numel() // _SAMPLE) | 1].double()
    sample = sample[sample.isfinite()]
    normal, uniform = made("randn", shape, dtype), made("rand", shape, dtype)
    if not len(sample) or not sample.any():
        return normal
    low, high, mean = sample.min().item(), sample.max().item(), sample.mean().item()
    if low == high:
        return _scaled(f"({uniform} + 0.5)", mean, 0)
    if low >= 0 and values.dim() and bool(((values.sum(-1) - 1).abs() < 0.01).all()):
        return f"{normal}.softmax(-1)"
    if low >= 0 or (high <= 0 and not is_weight):
        is_unit = 0 <= low < 0.1 and 0.9 < high <= 1
        return (
            uniform if is_unit else f"{made('empty', shape, dtype)}.uniform_({low:.3g}, {high:.3g})"
        )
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
