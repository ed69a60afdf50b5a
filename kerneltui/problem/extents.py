"""How each axis of a problem follows its dynamic sizes.

torch's symbolic shapes propose a formula, and plain traces at a few points must bear it out.
"""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from kerneltui.problem.literals import stated
from kerneltui.problem.source import parse_python
from kerneltui.problem.symbolic import Lengths, symbolic_lengths
from kerneltui.records.arithmetic import evaluate, names_in, tidy
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemInfo, ProblemSource, TensorInfo
from kerneltui.records.sizes import Dynamic, Point, ascending

Length = Callable[[Point], int]


def with_extents(
    source: ProblemSource, describe: Callable[[ProblemSource], ProblemInfo]
) -> ProblemInfo:
    """The problem at the top of its ranges."""
    dynamic = source.dynamic
    assert dynamic

    @functools.cache
    def traced(point: Point) -> ProblemInfo:
        with failing_at(dynamic, point):
            info = describe(source.at(point))
        if point != dynamic.top:
            _check_alike(dynamic, point, info, traced(dynamic.top))
        return info

    top = traced(dynamic.top)
    points = [dynamic.corners[0], dynamic.top]
    if not (proposed := _stated_lengths(source, {point: traced(point) for point in points})):
        points, proposed = _proposed_lengths(source, top.needs_grad)

    def extent(name: str, axis: int) -> str | None:
        def length(point: Point) -> int:
            return traced(point).tensors[name].shape[axis]

        def fits(formula: str) -> bool:
            return all(evaluate(formula, dynamic.named(p)) == length(p) for p in points)

        if fits(own := proposed.get((name, axis), "-1")):
            return own if names_in(own) else None
        if len(set(map(length, points))) == 1:
            return None
        known = [*dynamic.names, *proposed.values()]
        if match := next(filter(fits, _matches(dynamic, known, length, points)), None):
            return match
        seen = ", ".join(f"{length(point)} at {point}" for point in points)
        raise UserError(
            f"Axis {axis} of {name} follows {dynamic.label} by no formula that was found ({seen}). "
            "Compute its length from the sizes with + - * // and %, with no branch or random draw."
        )

    def following(tensor: TensorInfo) -> TensorInfo:
        found = {axis: extent(tensor.name, axis) for axis in range(len(tensor.shape))}
        return tensor.model_copy(update={"extents": {a: e for a, e in found.items() if e}})

    inputs, outputs = (tuple(map(following, tensors)) for tensors in (top.inputs, top.outputs))
    info = top.model_copy(update={"inputs": inputs, "outputs": outputs, "dynamic": dynamic})
    _check_readable(info, dynamic, points)
    return info


def check_point(info: ProblemInfo, point: Point, traced: ProblemInfo) -> None:
    """Raises UserError unless the formulas give what a trace at that point has found."""
    assert info.dynamic
    # A number that get_inputs() draws is another on another device. The first one is used.
    _check_alike(info.dynamic, point, traced.model_copy(update={"scalars": info.scalars}), info)
    for name, tensor in info.at(point).tensors.items():
        if (shape := traced.tensors[name].shape) != tensor.shape:
            raise UserError(
                f"With {info.dynamic.spelled(point)}, {name} has the shape {list(shape)}, and "
                f"elsewhere it is [{', '.join(tensor.axes)}]. One formula must hold throughout: "
                "narrow the range, or take the branch out."
            )


@contextmanager
def failing_at(dynamic: Dynamic, point: Point) -> Iterator[None]:
    """Names the point in a problem's fault."""
    try:
        yield
    except UserError as error:
        if str(error).startswith(where := f"With {dynamic.spelled(point)}"):
            raise
        fix = ""
        if point == dynamic.between(0):
            fix = " If it is never that small, start the range higher."
        elif point[1:] and point != dynamic.top:
            fix = " If the sizes are never like that, rule it out with --bound."
        raise UserError(f"{where}: {error}{fix}") from error


def _stated_lengths(source: ProblemSource, traces: Mapping[Point, ProblemInfo]) -> Lengths:
    """The file's `DYNAMIC_SHAPES`, if they give every shape of these traces."""
    assert source.dynamic
    tree, example = parse_python(source.text, source.main), '{"x": ["batch + 1", 64]}'
    shapes = stated(tree, source.main, "DYNAMIC_SHAPES", dict[str, list[int | str]], example) or {}
    try:
        found = {(n, a): tidy(str(own)) for n in shapes for a, own in enumerate(shapes[n])}
        for point, info in traces.items():
            sizes = source.dynamic.named(point)
            for tensor in (*info.inputs, *info.outputs):
                lengths = enumerate(tensor.shape)
                if any(evaluate(found[tensor.name, axis], sizes) != n for axis, n in lengths):
                    return {}
    except (KeyError, ValueError, ZeroDivisionError):  # as when --set has fixed a size
        return {}
    return found


def _proposed_lengths(source: ProblemSource, needs_grad: bool) -> tuple[list[Point], Lengths]:
    """With the points that must bear them out."""
    dynamic = source.dynamic
    assert dynamic
    # Small, since a loop may run as often as a size says; and all unlike 1 and each other.
    small = dynamic.within(each.low + 18 + 4 * n for n, each in enumerate(dynamic.ranges))
    points, proposed = _samples(dynamic, small), {}
    for key, formula in symbolic_lengths(source, small, needs_grad).items():
        with suppress(ZeroDivisionError):  # it came from a branch that is not taken everywhere
            for point in points:
                evaluate(formula, dynamic.named(point))
            proposed[key] = formula
    return points, proposed


def _samples(dynamic: Dynamic, small: Point) -> list[Point]:
    """Few, since a trace may need values. The judge also checks each point that it runs."""
    steps = (small.moved(place, size + 1) for place, size in enumerate(small))
    lowest, top = dynamic.corners[0], dynamic.top
    uneven = [a + (b - a) * 5 // 17 for a, b in zip(lowest, top, strict=True)]
    others = map(dynamic.within, (*steps, uneven))
    return ascending([*dynamic.corners, small, *others, *dynamic.odd_points[:2]])


def _check_alike(dynamic: Dynamic, point: Point, info: ProblemInfo, top: ProblemInfo) -> None:
    def fixed_parts(of: ProblemInfo) -> Mapping[str, object]:
        calls = {
            t.name: (t.dtype, len(t.shape), t.name in of.updated_inputs)
            for t in (*of.inputs, *of.outputs)
        }
        return {**calls, **{tensor.name: tensor for tensor in of.parameters}, **of.scalars}

    here, there = fixed_parts(info), fixed_parts(top)
    for name in (*there, *here):
        if repr(here.get(name)) != repr(there.get(name)):  # a NaN equals itself as text
            raise UserError(
                f"{name} is not the same with {dynamic.spelled(point)} as with "
                f"{dynamic.spelled(dynamic.top)}. Only the lengths of inputs and outputs can "
                "follow a dynamic size: build the module for the largest, and read the size from "
                "an input's shape."
            )


def _check_readable(info: ProblemInfo, dynamic: Dynamic, points: Sequence[Point]) -> None:
    """A kernel knows a size only by its inputs' shapes."""
    read = {reading.name for reading in info.readings}
    if unknown := [name for name in dynamic.names if name not in read]:
        fix = ", or make one constant of sizes that only occur together" if unknown[1:] else ""
        raise UserError(
            f"No input's shape tells what {unknown[0]} is, so it cannot be dynamic. Name a "
            f"constant that get_inputs() uses as a size{fix}."
        )
    for point in points:
        there = info.at(point)
        told = info.point_of({tensor.name: tensor.shape for tensor in there.inputs})
        if told is None or info.at(told) != there:
            raise UserError(
                f"With {dynamic.spelled(point)}, the inputs' shapes do not tell the sizes exactly "
                "enough for every shape and bound. Make the rounded length the dynamic constant."
            )


def _matches(
    dynamic: Dynamic, known: Sequence[str], length: Length, points: Sequence[Point]
) -> Iterator[str]:
    """For a length that torch lost, as after a Python loop, a branch or a trip through NumPy."""
    terms = list(dict.fromkeys(known))
    pairs = list(itertools.combinations_with_replacement(terms, 2))
    for term in (*terms, *(f"({a}) {sign} ({b})" for sign in "*+" for a, b in pairs)):
        lengths = {evaluate(term, dynamic.named(point)): length(point) for point in points}
        least, most = min(lengths), max(lengths)
        if least < most and (scale := (lengths[most] - lengths[least]) // (most - least)) > 0:
            yield tidy(f"{scale} * ({term}) + {lengths[least] - scale * least}")
        yield tidy(f"min({term}, {lengths[most]})")
        yield tidy(f"max({term}, {lengths[least]})")
    for place, name in () if dynamic.listed_only else enumerate(dynamic.names):
        yield _strided(dynamic, place, name, length)


def _strided(dynamic: Dynamic, place: int, name: str, length: Length) -> str:
    """As after a pooling layer. Two places where the length rises give the stride."""
    start = dynamic.corners[0]
    end = max(c[place] for c in dynamic.corners if c.moved(place, start[place]) == start)
    sizes, least = range(start[place], end + 1), length(start)
    first, second = (
        sizes.start
        + bisect.bisect_left(sizes, least + rise, key=lambda n: length(start.moved(place, n)))
        for rise in (1, 2)
    )
    divisor = max(1, second - first) if second in sizes else len(sizes)
    return tidy(f"({name} + {(least + 1) * divisor - first}) // {divisor}")
