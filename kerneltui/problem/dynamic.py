"""A problem's dynamic sizes, from `--dynamic`, `--bound`, `--at` and `--sizes` or from its file."""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kerneltui.problem.literals import stated
from kerneltui.records import arithmetic
from kerneltui.records.errors import UserError
from kerneltui.records.sizes import Dynamic, Point, Range, ascending

Listed = int | str | Mapping[str, float]  # a point: 64, "batch=8,tokens=512" or {"batch": 8, ...}
Weighted = tuple[Point, float]

MOST_TIMED = 64
WEIGHT = "weight"

_EXAMPLE = "tokens=1..8192"
_BOUND = "batch * tokens <= 16384"
_NUMBER = r"\s*([0-9]{1,12})\s*"
_USUALLY_TIMED = 4
_TEXTS: Any = str | list[str]
_POINTS: Any = list[int | dict[str, int | float]]


def read_dynamic(
    tree: ast.Module,
    file: str,
    fixed: Mapping[str, str],
    ranges: str | Sequence[str] | None,
    points: str | Sequence[Listed] | None,
    bounds: str | Sequence[str] | None,
) -> Dynamic | None:
    """`fixed` are the values of `--set`, which fix the file's sizes. None is the file's word."""
    texts = stated(tree, file, "DYNAMIC", _TEXTS, f'"{_EXAMPLE}"') if ranges is None else ranges
    every = [*map(_parse_range, _each(texts))]
    names = [each.name for each in every]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"{name} is given two ranges. Give it one.")
        if ranges is not None and name in fixed:
            raise UserError(f"{name} is in both --dynamic and --set. Give it a range or a value.")
    free = tuple(each for each in every if each.name not in fixed)
    if not free:
        if points is not None or bounds is not None:
            flag = "--bound" if points is None else "--sizes" if isinstance(points, str) else "--at"
            raise UserError(f"{flag} needs a range, such as --dynamic {_EXAMPLE}.")
        return None
    dynamic = Dynamic(ranges=free, timed=())
    is_narrowed = bounds is not None or len(free) < len(every)
    if bounds is None:
        own = _each(stated(tree, file, "DYNAMIC_BOUND", _TEXTS, f'"{_BOUND}"'))
        # Under --dynamic, the file's bounds may speak of sizes that are constants now.
        bounds = [b for b in own if ranges is None or {*_names_in(b)} <= {*names, *fixed}]
    kept = (_parse_bound(bound, dynamic.names, fixed) for bound in _each(bounds))
    dynamic = dynamic.model_copy(update={"bounds": tuple(filter(None, kept))})
    if points is not None:
        listed = [*_parse_points(points, dynamic.names, dynamic.names)]
    elif ranges is None:
        example = '[1, 64, 8192] or [{"batch": 1, "tokens": 64}]'
        points = stated(tree, file, "DYNAMIC_SIZES", _POINTS, example) or []
        listed = [*_parse_points(points, names, dynamic.names)]
        listed = [pair for pair in listed if not is_narrowed or dynamic.holds(pair[0])]
    else:
        listed = []
    for point, _ in listed:
        if broken := dynamic.broken_by(point):
            raise UserError(f"The point {dynamic.spelled(point)} is outside {broken}.")
    dynamic = _timing(dynamic, listed or _spread(dynamic))
    listed_only = ranges is None and stated(tree, file, "DYNAMIC_LISTED_ONLY", bool, "True")
    if listed_only and not listed:
        raise UserError(f"{file} has DYNAMIC_LISTED_ONLY, and no listed point is left. Add one.")
    return dynamic.model_copy(update={"listed_only": bool(listed_only)})


def ending_at(dynamic: Dynamic, highs: Mapping[str, int]) -> Dynamic:
    """The part of the ranges that the emulator runs."""

    def cut(each: Range) -> Range:
        high = min(max(highs.get(each.name, each.high), each.low + 1), each.high)
        return each.model_copy(update={"high": high})

    small = dynamic.model_copy(update={"ranges": tuple(map(cut, dynamic.ranges))})
    if not small.inside:
        wanted = "is listed" if dynamic.listed_only else f"meets {' and '.join(dynamic.bounds)}"
        raise UserError(f"No point up to EMULATOR_SHAPES {wanted}.")
    if dynamic.listed_only:
        return _timing(small, [(p, dynamic.weight(p)) for p in small.timed if small.holds(p)])
    return _timing(small, [(small.within(point), dynamic.weight(point)) for point in small.timed])


def _timing(dynamic: Dynamic, listed: Sequence[Weighted]) -> Dynamic:
    """A point that is listed twice counts once, unless there are weights, which add up."""
    totals: dict[Point, float] = defaultdict(float)
    for point, weight in listed:
        totals[point] += weight
    timed = tuple(ascending(totals))
    if len(timed) > MOST_TIMED:
        raise UserError(f"{len(timed)} points are too many to time. List at most {MOST_TIMED}.")
    has_weights = any(weight != 1 for _, weight in listed)
    weights = tuple(totals[point] for point in timed) if has_weights else ()
    return dynamic.model_copy(update={"timed": timed, "weights": weights})


def _each(texts: str | Sequence[str] | None) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts or []


def _parse_range(text: str) -> Range:
    parts = re.fullmatch(rf"\s*(\w+)\s*={_NUMBER}\.\.{_NUMBER}", str(text))
    if not parts or not parts[1].isidentifier():
        raise UserError(f"{text!r} is not NAME=LOW..HIGH. Write it like {_EXAMPLE}.")
    low, high = int(parts[2]), int(parts[3])
    if not 1 <= low < high:
        raise UserError(
            f"The range {text} must rise from at least 1. For one size, use --set {parts[1]}=SIZE."
        )
    return Range(name=parts[1], low=low, high=high)


def _names_in(bound: str) -> list[str]:
    try:
        if arithmetic.is_comparison(bound):
            return arithmetic.names_in(bound)
        cause = "it has no <="
    except ValueError as error:
        cause = str(error)
    raise UserError(f"{bound!r} is not a bound: {cause}. Write it like '{_BOUND}'.")


def _parse_bound(text: str, names: Sequence[str], fixed: Mapping[str, str]) -> str | None:
    """With the values of `--set` filled in. None if nothing is left of it, and it holds."""
    values = {}
    for name in sorted(set(_names_in(text)).difference(names)):
        try:
            values[name] = arithmetic.evaluate(fixed[name], {})
        except (KeyError, ValueError, ZeroDivisionError):
            raise UserError(
                f"The bound {text} names {name}, which is neither a dynamic size "
                f"({', '.join(names)}) nor set to a whole number."
            ) from None
    bound = arithmetic.tidy(text, values)
    return bound if arithmetic.names_in(bound) or not arithmetic.evaluate(bound, {}) else None


def _parse_points(
    points: str | Sequence[Listed], names: Sequence[str], kept: Sequence[str]
) -> Iterator[Weighted]:
    """Each gives all of `names`, of which `kept` are still dynamic."""
    if isinstance(points, str):
        if not re.fullmatch(rf"{_NUMBER}(,{_NUMBER})*", points):
            raise UserError(f"--sizes {points!r} is not a list of sizes. Write it like 1,64,8192.")
        points = [*map(int, points.split(","))]
    for listed in points:
        if isinstance(listed, str | Mapping) and WEIGHT in names:
            raise UserError(
                f"A size cannot be called {WEIGHT}, which is a point's share of the mean. "
                "Rename that constant."
            )
        pairs = [(name.strip(), str(value).strip()) for name, value in _pairs(listed, names[0])]
        values = dict(pairs)
        is_whole = all(re.fullmatch(_NUMBER, values.get(name, "")) for name in names)
        if not is_whole or len(values) < len(pairs) or values.keys() - {*names, WEIGHT}:
            example = ",".join(f"{name}=N" for name in names)
            raise UserError(
                f"The point {listed!r} must give each dynamic size once, as a whole number. "
                f"Write it like --at {example} or --at {example},{WEIGHT}=3."
            )
        point = Point(int(values.pop(name)) for name in kept)
        yield point, _parse_weight(values.get(WEIGHT, "1"))


def _pairs(listed: Listed, first: str) -> Iterable[tuple[str, object]]:
    if isinstance(listed, str):
        return [part.partition("=")[::2] for part in listed.split(",")]
    if isinstance(listed, Mapping):
        return [(str(name), size) for name, size in listed.items()]
    return [(first, listed)]


def _parse_weight(text: str) -> float:
    try:
        if 0 < (weight := float(text)) < math.inf:
            return weight
    except ValueError:
        pass
    raise UserError(f"A point's {WEIGHT} must be a number above 0, and {text!r} is not.")


def _spread(dynamic: Dynamic) -> list[Weighted]:
    """The corners, and the powers of two that are nearest to even ratios from the lowest to top."""
    if not dynamic.inside:
        raise UserError(
            f"No corner of {' and '.join(map(str, dynamic.ranges))} meets "
            f"{' and '.join(dynamic.bounds)}. Loosen the bound, or list a point with --at."
        )
    corners = dynamic.corners
    ends = [*zip(corners[0], dynamic.top, strict=True)]
    shares = (step / (_USUALLY_TIMED - 1) for step in range(1, _USUALLY_TIMED - 1))
    between = (
        dynamic.within(2 ** round(math.log2(a) + share * math.log2(b / a)) for a, b in ends)
        for share in shares
    )
    return [(point, 1) for point in (*corners, *between)]
