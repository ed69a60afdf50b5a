"""A candidate's file: reading it, and writing tuned values into it."""

import json
import re
from pathlib import Path

from kerneltui.plan import limits
from kerneltui.plan.errors import PlanError
from kerneltui.plan.parse import parse_plan
from kerneltui.records.files import decode, read_bytes
from kerneltui.records.measurement import TunedValues
from kerneltui.records.problem import Scalar


def read_candidate(path: Path) -> str:
    """Of a huge file, only enough is read for the judge to refuse it by its size."""
    return decode(read_bytes(path, limit=8 * limits.SOURCE_BYTES), path, "replace")


def with_defaults(source: str, tuned: TunedValues) -> tuple[str, TunedValues]:
    """Put each tuned value first in its [tune] list. Also returns those that could not be."""
    left: TunedValues = {}
    for name, value in tuned.items():
        if (rewritten := _with_default(source, name, value)) is None:
            left[name] = value
        else:
            source = rewritten
    return source, left


def _with_default(source: str, name: str, value: Scalar) -> str | None:
    try:
        values = [value, *(v for v in parse_plan(source).tune.get(name, ()) if v != value)]
        # Each place that looks like the list is tried, and the plan's own parser has the last word.
        for place in re.finditer(rf"\b{re.escape(name)}\s*=\s*(\[[^\]]*\])", source):
            # Errors and profiles name lines by number, so the list keeps its line breaks.
            listed = json.dumps(values).removesuffix("]") + "\n" * place[1].count("\n") + "]"
            rewritten = source[: place.start(1)] + listed + source[place.end(1) :]
            if parse_plan(rewritten).tune.get(name) == values:
                return rewritten
    except PlanError:
        pass
    return None
