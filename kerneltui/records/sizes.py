"""A problem's dynamic sizes: their ranges and bounds, and the points that stand for them all."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pydantic import model_serializer, model_validator
from pydantic_core import core_schema

from kerneltui.records.arithmetic import SizeFormula, evaluate
from kerneltui.records.base import Record

_STEPS = 1 << 40  # on a line between two points; fine enough to miss no whole number


class Point(tuple[int, ...]):
    """A value for each dynamic size, in the order of their ranges. It reads as `8×512`."""

    def __str__(self) -> str:
        return "×".join(map(str, self))

    @property
    def plain(self) -> int | tuple[int, ...]:
        """As it is stored, and as the API and the JSON give it."""
        return self[0] if len(self) == 1 else tuple(self)

    def moved(self, place: int, size: int) -> "Point":
        return Point((*self[:place], size, *self[place + 1 :]))

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(
            lambda plain: cls([plain] if isinstance(plain, int) else plain),
            handler(int | tuple[int, ...]),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda p: p.plain),
        )


def ascending(points: Iterable[Point]) -> list[Point]:
    """Each once, by the product of its sizes."""
    return sorted(set(points), key=lambda point: (math.prod(point), point))


class Range(Record):
    """A constant of the problem that one kernel must serve from `low` to `high`."""

    name: str
    low: int
    high: int

    def __str__(self) -> str:
        return f"{self.name}={self.low}..{self.high}"

    def between(self, share: float) -> int:
        """Equal shares are equal ratios."""
        return round(self.low * math.pow(self.high / self.low, share))


class Dynamic(Record):
    """All that one kernel must serve: each point of the ranges at which the bounds hold."""

    ranges: tuple[Range, ...]
    bounds: tuple[SizeFormula, ...] = ()  # such as "batch * tokens <= 16384"
    timed: tuple[Point, ...]  # ascending; candidates are ranked by the geometric mean over these
    weights: tuple[float, ...] = ()  # of the timed points in that mean, unless all are equal
    listed_only: bool = False  # the timed points are all that it must serve

    @model_serializer(mode="wrap")
    def _flattened(self, dump: Callable[["Dynamic"], dict[str, Any]]) -> dict[str, Any]:
        """One range stands beside the other fields. Setups' keys are digests of this form."""
        fields = dump(self)
        if not self.listed_only:
            fields.pop("listed_only", None)
        if len(self.ranges) > 1:
            return fields
        [only] = fields.pop("ranges")
        return {**only, **{name: value for name, value in fields.items() if value}}

    @model_validator(mode="before")
    @classmethod
    def _unflattened(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "ranges" in fields:
            return fields
        rest = dict(fields)
        return {"ranges": [{name: rest.pop(name, None) for name in Range.model_fields}], **rest}

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.ranges]

    @property
    def label(self) -> str:
        """A heading for points, such as `batch×tokens`."""
        return "×".join(self.names)

    def named(self, point: Point) -> dict[str, int]:
        return dict(zip(self.names, point, strict=True))

    def spelled(self, point: Point) -> str:
        return ", ".join(f"{name}={size}" for name, size in self.named(point).items())

    def weight(self, point: Point) -> float:
        return self.weights[self.timed.index(point)] if self.weights else 1

    def broken_by(self, point: Point) -> str | None:
        """A range or a bound that the point lies outside."""
        sizes = self.named(point)
        for each in self.ranges:
            if not each.low <= sizes[each.name] <= each.high:
                return f"the range {each}"
        for bound in self.bounds:
            try:
                if evaluate(bound, sizes):
                    continue
            except ZeroDivisionError:
                pass
            return f"the bound {bound}"
        return "the listed points" if self.listed_only and point not in self.timed else None

    def holds(self, point: Point) -> bool:
        return not self.broken_by(point)

    def between(self, share: float) -> Point:
        """On the way from every low to every high, whatever the bounds say."""
        return Point(each.between(share) for each in self.ranges)

    @property
    def top(self) -> Point:
        """Each size at its high. Under a bound, they give way alike until it holds."""
        if self.listed_only:
            return self.timed[-1]
        point = self.within(self.between(1))
        for place, each in enumerate(self.ranges):
            point = self._towards(point.moved(place, each.high), point)
        return point

    @property
    @functools.lru_cache(64)  # noqa: B019 - a cached_property would survive a model_copy
    def corners(self) -> tuple[Point, ...]:
        """One that a bound cuts off is replaced by the points where the bound meets its edges."""
        if self.listed_only:
            return self.timed
        found = []
        for corner in self._ends():
            edges = (
                corner.moved(place, each.low + each.high - corner[place])
                for place, each in enumerate(self.ranges)
            )
            found += [self._towards(corner, end) for end in (corner, *edges) if self.holds(end)]
        found += [*self._highest_of_each(), self.within(self.between(0)), self.top]
        return tuple(ascending(found))

    @property
    def odd_points(self) -> list[Point]:
        """Near the lows, in the middle and near the top."""
        wanted = (
            [(each.low + 1) | 1 for each in self.ranges],
            [math.isqrt(each.low * each.high) | 1 for each in self.ranges],
            [(size - 2) | 1 for size in self.top],
        )
        found = []
        for point in map(self.within, wanted):
            for place, size in enumerate(point):
                if size % 2 == 0 and self.holds(odd := point.moved(place, size - 1)):
                    point = odd
            found.append(point)
        return found

    @property
    def inside(self) -> Point | None:
        """Some point at which the bounds hold: the lowest, if they allow it."""
        return next(filter(self.holds, (*ascending(self._ends()), *self.timed)), None)

    def within(self, sizes: Iterable[int]) -> Point:
        """That point, or one near it that lies within the ranges and the bounds."""
        if self.listed_only:
            logs = [math.log(max(size, 1)) for size in sizes]
            return min(self.timed, key=lambda point: math.dist(logs, [*map(math.log, point)]))
        pairs = zip(sizes, self.ranges, strict=True)
        point, inside = Point(min(max(n, each.low), each.high) for n, each in pairs), self.inside
        assert inside
        return self._towards(point, inside)

    def _ends(self) -> Iterator[Point]:
        """Those in which at most one size differs from the rest: all, for up to three sizes."""
        for most, other in itertools.permutations((self.between(0), self.between(1))):
            yield most
            yield from (most.moved(place, size) for place, size in enumerate(other))

    def _highest_of_each(self) -> Iterator[Point]:
        """Bounds that tie the sizes to each other can cut off every edge."""
        for start in filter(None, [self.inside]):
            for place, each in enumerate(self.ranges):
                yield self._towards(start.moved(place, each.high), start)

    def _towards(self, start: Point, end: Point) -> Point:
        """The first point that holds on the way to `end`, which does."""

        def at(step: int) -> Point:
            pairs = zip(start, end, strict=True)
            return Point(round(a * math.pow(b / a, step / _STEPS)) for a, b in pairs)

        if self.holds(start):
            return start
        return at(bisect.bisect_left(range(_STEPS), True, key=lambda step: self.holds(at(step))))
