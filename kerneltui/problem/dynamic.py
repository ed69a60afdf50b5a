"""The range of a dynamic size, from `--dynamic` and `--sizes` or from the problem's file."""

import ast
import math
import re
from collections.abc import Collection, Sequence

from kerneltui.problem.literals import stated
from kerneltui.records.errors import UserError
from kerneltui.records.problem import Dynamic

_EXAMPLE = "tokens=1..8192"
_NUMBER = r"\s*([0-9]{1,12})\s*"
_USUALLY_TIMED = 4
MOST_TIMED = 12


def read_dynamic(
    tree: ast.Module, file: str, fixed: Collection[str], flag: str | None, sizes: str | None
) -> Dynamic | None:
    """`fixed` are the constants that `--set` names: one of them switches the file's range off."""
    text = stated(tree, file, "DYNAMIC", str, f'"{_EXAMPLE}"') if flag is None else flag
    name, low, high = _parse_range(text) if text is not None else ("", 0, 0)
    if flag and name in fixed:
        raise UserError(f"{name} is in both --dynamic and --set. Give it a range or a value.")
    if not name or name in fixed:
        if sizes is not None:
            raise UserError(f"--sizes needs a range, such as --dynamic {_EXAMPLE}.")
        return None
    listed = None if sizes is None else _parse_sizes(sizes)
    if listed is None and flag is None:
        listed = stated(tree, file, "DYNAMIC_SIZES", list[int], "[1, 64, 8192]")
    timed = sorted(set(listed or _spread(low, high)))
    if outside := [size for size in timed if not low <= size <= high]:
        raise UserError(f"The size {outside[0]} is outside the range {name}={low}..{high}.")
    if len(timed) > MOST_TIMED:
        raise UserError(f"{len(timed)} sizes are too many to time. List at most {MOST_TIMED}.")
    return Dynamic(name=name, low=low, high=high, timed=tuple(timed))


def ending_at(dynamic: Dynamic, high: int) -> Dynamic:
    """The part of the range that the emulator runs."""
    high = min(max(high, dynamic.low + 1), dynamic.high)
    timed = sorted({min(size, high) for size in dynamic.timed})
    return dynamic.model_copy(update={"high": high, "timed": tuple(timed)})


def _parse_range(text: str) -> tuple[str, int, int]:
    parts = re.fullmatch(rf"\s*(\w+)\s*={_NUMBER}\.\.{_NUMBER}", text)
    if not parts or not parts[1].isidentifier():
        raise UserError(f"{text!r} is not NAME=LOW..HIGH. Write it like {_EXAMPLE}.")
    low, high = int(parts[2]), int(parts[3])
    if not 1 <= low < high:
        raise UserError(
            f"The range {text} must rise from at least 1. For one size, use --set {parts[1]}=SIZE."
        )
    return parts[1], low, high


def _parse_sizes(text: str) -> list[int]:
    if not re.fullmatch(rf"{_NUMBER}(,{_NUMBER})*", text):
        raise UserError(f"--sizes {text!r} is not a list of sizes. Write it like 1,64,8192.")
    return [int(size) for size in text.split(",")]


def _spread(low: int, high: int) -> Sequence[int]:
    """The ends, and the powers of two that are nearest to even ratios between them."""
    steps = range(1, _USUALLY_TIMED - 1)
    logs = (math.log2(low) + step * math.log2(high / low) / (_USUALLY_TIMED - 1) for step in steps)
    return [low, *(size for log in logs if low < (size := 2 ** round(log)) < high), high]
