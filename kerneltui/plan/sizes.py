"""The points of a dynamic problem at which a candidate is checked."""

import bisect
import functools
import itertools
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from kerneltui.plan import formulas, symbols
from kerneltui.plan.errors import CandidateError, PlanError
from kerneltui.plan.formulas import COMPARISONS, ExpressionError, Formula, Operation, Size
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import Plan
from kerneltui.plan.resolve import Lowered, Resolved, resolve
from kerneltui.records.card import Card
from kerneltui.records.measurement import TunedValues
from kerneltui.records.problem import ProblemInfo
from kerneltui.records.sizes import Dynamic, Point, ascending

Switch = tuple[Point, Point]  # neighbours at which different launches run

_SCANNED = 48  # points of a line, in even ratios, between which a change is looked for
_MOST_LINES = 16  # for each size
_MOST_SWITCHES = 8  # on one line, and for each size
_DRAWS = 20  # for a random point within the bounds, before one is moved there


def resolve_at(plan: Lowered, point: Point | None) -> Resolved:
    """At one point of the problem's ranges. None is the top, or a fixed problem's only one."""
    dynamic = plan.info.dynamic
    return resolve(plan, dynamic.named(point) if dynamic and point else None)


def allowed(plan: Plan, tuned: TunedValues, info: ProblemInfo, card: Card) -> bool:
    """Whether these values are worth compiling: `requires` holds and its launches are possible."""
    try:
        lowered = lower(plan, tuned, info, card)
        for point in usual_sizes(info.dynamic) if info.dynamic else [None]:
            resolve_at(lowered, point)
    except PlanError:
        return False
    return True


def usual_sizes(dynamic: Dynamic) -> list[Point]:
    return ascending([*dynamic.corners, *dynamic.timed, *dynamic.odd_points])


def random_sizes(dynamic: Dynamic, luck: random.Random | None = None) -> list[Point]:
    """One from anywhere, and two in which small sizes are as likely as large ones."""
    luck = luck or random.SystemRandom()  # a worker's global generator is seeded with each draw

    def drawn(is_even: bool) -> Point:
        for _ in range(_DRAWS):
            point = Point(
                luck.randint(each.low, each.high) if is_even else each.between(luck.random())
                for each in dynamic.ranges
            )
            if dynamic.holds(point):
                break
        return dynamic.within(point)

    return [drawn(True), drawn(False), drawn(False)]


def switches(plan: Lowered) -> list[Switch]:
    """Both sides of each place at which other launches run, where a gap between `when`s would be.

    It follows one size at a time: from the corners, and then from wherever a comparison in a
    `when` has changed, which leads into a region that touches no edge.
    """
    dynamic = plan.info.dynamic
    assert dynamic
    if dynamic.listed_only:  # each point is checked anyway
        return []
    whens = (symbols.number(launch.when.symbol) for launch in plan.launches)
    tests = list(dict.fromkeys(test for when in whens for test in _comparisons(when)))

    @functools.cache
    def state(point: Point) -> tuple[object, ...] | None:
        """The launches that run, and then each comparison's result."""
        if not dynamic.holds(point):
            return None
        with at_size(dynamic, point):
            resolved = resolve_at(plan, point)
        return resolved.running, *(_result(test, resolved.scope.point) for test in tests)

    usual, starts = usual_sizes(dynamic), [*dynamic.corners, dynamic.odd_points[1]]
    seen, lines = set(map(state, starts)), set[Point]()
    found: dict[object, list[Switch]] = {}
    for start in starts:  # which grows
        for place, each in enumerate(dynamic.ranges):
            if (line := start.moved(place, 0)) in lines or len(lines) >= _MOST_LINES * len(start):
                continue
            lines.add(line)
            sizes = {each.between(n / _SCANNED) for n in range(_SCANNED + 1)}
            sizes.update(point[place] for point in (start, *usual))
            changes = _changes(state, line, place, sorted(sizes))
            for sides in itertools.islice(changes, _MOST_SWITCHES * (1 + len(tests))):
                before, after = map(state, sides)
                if before and after and before[0] != after[0]:
                    found.setdefault((place, before[0], after[0]), []).append(sides)
                starts += [side for side in sides if state(side) and state(side) not in seen]
                seen.update((before, after))
    # One of each kind of change comes first, and then its other places.
    ranked = filter(None, itertools.chain(*itertools.zip_longest(*found.values())))
    most = min(max(len(found), _MOST_SWITCHES), _MOST_SWITCHES * len(dynamic.ranges))
    return list(itertools.islice(ranked, most))


@contextmanager
def at_size(dynamic: Dynamic | None, point: Point | None) -> Iterator[None]:
    """Names the point in a candidate's fault."""
    try:
        yield
    except CandidateError as error:
        if dynamic and point:
            raise type(error)(
                f"with {dynamic.spelled(point)}, {error.reason}", error.line
            ) from None
        raise


def _comparisons(formula: Formula) -> Iterator[Formula]:
    """Those of nothing but sizes."""
    if isinstance(formula, Operation):
        if formula.operator in COMPARISONS and all(isinstance(v, Size) for v in formula.variables):
            yield formula
        else:
            for operand in formula.operands:
                yield from _comparisons(operand)


def _result(test: Formula, point: formulas.Point) -> object:
    with suppress(ExpressionError):  # it may be in a branch that is not taken there
        return formulas.evaluate(test, point)
    return None


def _changes(
    state: Callable[[Point], object], line: Point, place: int, sizes: list[int]
) -> Iterator[Switch]:
    def at(size: int) -> object:
        return state(line.moved(place, size))

    for low, high in itertools.pairwise(sizes):
        while (first := at(low)) != at(high):
            low += bisect.bisect_left(range(low, high), True, key=lambda size: at(size) != first)
            yield line.moved(place, low - 1), line.moved(place, low)
