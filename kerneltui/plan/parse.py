"""The TOML launch plan in a candidate's `/* plan` comment, as written."""

import difflib
import math
import re
import tomllib
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from kerneltui.plan import limits
from kerneltui.plan.errors import PlanError
from kerneltui.records.problem import Scalar
from kerneltui.records.text import plain_rule

Expression = bool | int | float | str
Key = tuple[str | int, ...]  # ("launch", 0, "grid")

_OPENING = re.compile(r"/\*[ \t]*plan\b")
_OPENING_LINE = re.compile(rf"{_OPENING.pattern}(?=[ \t\r]*\n)")  # not a mention in a remark
_STRING = re.compile(r""""(?:\\.|[^"\\\n])*"?|'[^'\n]*'?""")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_KERNEL_NAME = r"^[A-Za-z_:][A-Za-z0-9_:]*( ?<[A-Za-z0-9_:<>,()+*/% -]*>)?$"
_LOOP = 'for = { t = "x.shape[0]" }'
_TOP_KEYS = ("version", "requires", "zero", "arch")


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


Expressions = Annotated[list[Expression], BeforeValidator(_listed)]
Axes = Annotated[Expressions, Field(max_length=limits.AXES)]
Dimensions = Annotated[Expressions, Field(min_length=1, max_length=3)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)


class ScratchPlan(_Table):
    """An entry of [scratch]."""

    dtype: str
    shape: Axes


class TensorMapPlan(_Table):
    """An entry of [tensor_map]."""

    tensor: str
    box: Axes
    swizzle: Expression = 0
    shape: Axes | None = None
    strides: Axes | None = None
    offset: Expression = 0
    dtype: str | None = None


class LaunchPlan(_Table):
    """A [[launch]] table."""

    kernel: str = Field(pattern=_KERNEL_NAME, max_length=200)
    grid: Dimensions
    block: Dimensions
    shared: Expression = 0
    cooperative: bool = False
    args: list[Expression] = []
    when: Expression = True
    once: bool = False
    for_: dict[str, Expression] = Field(default={}, alias="for")
    overlap: bool = False

    @property
    def variable(self) -> str:
        """Of its loop; empty without one."""
        return next(iter(self.for_), "")


class Plan(_Table):
    """A whole plan, with its expressions still as text."""

    version: Literal[1] = 1
    requires: Expressions = []
    zero: Annotated[list[str], BeforeValidator(_listed)] = []
    arch: str | None = Field(default=None, pattern=r"^sm_[1-9][0-9]{1,2}[af]?$")
    tune: dict[str, Annotated[list[Scalar], Field(min_length=1)]] = {}
    define: dict[str, Expression] = {}
    scratch: dict[str, ScratchPlan] = {}
    tensor_map: dict[str, TensorMapPlan] = {}
    launch: list[LaunchPlan] = Field(min_length=1, max_length=limits.LAUNCHES)
    # Not a key: the file up to the plan's end, to give the line of a fault.
    _text: str = ""

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(launch.kernel for launch in self.launch))

    def fault(self, key: Key, complaint: str) -> PlanError:
        return _fault(self._text, key, complaint)


_TABLES: dict[str, type[_Table]] = {
    "launch": LaunchPlan,
    "scratch": ScratchPlan,
    "tensor_map": TensorMapPlan,
}


def parse_plan(source: str) -> Plan:
    text = _plan_text(source)
    table = _parse_toml(text)
    _refuse_misplaced(text, table)
    try:
        plan = Plan.model_validate(table)
    except ValidationError as error:
        # A misspelt key is also a missing one, and its spelling says more.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise _explained(text, first) from None
    plan._text = text
    _check_names(plan)
    _check_launches(plan)
    if (points := math.prod(map(len, plan.tune.values()))) > limits.TUNING_POINTS:
        raise plan.fault(("tune",), f"has {points:,} points; the limit is {limits.TUNING_POINTS:,}")
    return plan


def has_plan(source: str) -> bool:
    return bool(_OPENING.search(source))


def _plan_text(source: str) -> str:
    """The TOML, after as many blank lines as keep the file's line numbers."""
    if len(source.encode(errors="replace")) > limits.SOURCE_BYTES:
        raise PlanError(f"the file is larger than the limit of {limits.SOURCE_BYTES // 1024} KiB")
    opening = _OPENING_LINE.search(source) or _OPENING.search(source)
    if opening is None:
        raise PlanError("the file has no launch plan: add a comment that opens with `/* plan`")
    skipped = source.count("\n", 0, opening.start())
    end = source.find("*/", opening.end())
    if end < 0:
        raise PlanError(f"line {skipped + 1}: the plan is never closed with `*/`", skipped + 1)
    if end - opening.end() > limits.PLAN_BYTES:
        raise PlanError(f"the plan is larger than the limit of {limits.PLAN_BYTES // 1024} KiB")
    return "\n" * skipped + source[opening.end() : end].replace("\r\n", "\n")


def _parse_toml(text: str) -> dict[str, Any]:
    # A string's dots are harmless, but one that spans lines would hide where strings begin.
    keys = text if '"""' in text or "'''" in text else _STRING.sub("", text)
    for line, written in enumerate(keys.split("\n"), 1):
        if written.count(".") > limits.DOTS_IN_A_LINE:
            limit = f"more than the limit of {limits.DOTS_IN_A_LINE} dots"
            raise PlanError(f"line {line}: it has {limit}; break it into several", line)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise PlanError("the plan's lists or tables are nested too deeply") from None
    except ValueError as error:
        place = re.search(r"at line (\d+), column \d+\)$", str(error))
        line = int(place[1]) if place else text.rstrip().count("\n") + 1
        written = text.split("\n")[line - 1].strip()[:200]
        raise PlanError(f"line {line}: the plan is not TOML: {error}: {written}", line) from None


def _refuse_misplaced(text: str, table: dict[str, Any]) -> None:
    for section, content in table.items():
        entries = list(enumerate(content)) if isinstance(content, list) else [(None, content)]
        for index, entry in entries:
            for name in _TOP_KEYS:
                if isinstance(entry, dict) and name in entry:
                    key = (section, name) if index is None else (section, index, name)
                    raise _fault(text, key, "is misplaced: move it up, before the first [table]")


def _check_names(plan: Plan) -> None:
    taken: set[str] = set()
    for section in ("tune", "define", "scratch", "tensor_map"):
        for name in getattr(plan, section):
            if not _IDENTIFIER.fullmatch(name):
                raise plan.fault((section, name), "is not an identifier")
            if name in taken:
                raise plan.fault((section, name), "is declared twice")
            taken.add(name)


def _check_launches(plan: Plan) -> None:
    for index, launch in enumerate(plan.launch):
        key = ("launch", index)
        if len(launch.for_) > 1 or not all(map(_IDENTIFIER.fullmatch, launch.for_)):
            raise plan.fault((*key, "for"), f"must name one variable, as in {_LOOP}")
        if launch.once and index and not plan.launch[index - 1].once:
            raise plan.fault((*key, "once"), "must come before every launch without it")
        if launch.overlap and launch.cooperative:
            raise plan.fault((*key, "overlap"), "does not go with cooperative; drop one of them")


def _explained(text: str, details: ErrorDetails) -> PlanError:
    # pydantic appends the branch of a union that it tried.
    key = tuple(part for part in details["loc"] if part not in ("bool", "int", "float", "str"))
    match details["type"]:
        case "extra_forbidden":
            fields = (_TABLES[str(key[0])] if len(key) > 1 else Plan).model_fields
            known = [field.alias or name for name, field in fields.items()]
            near = difflib.get_close_matches(str(key[-1]), known, n=1)
            hint = f"did you mean {near[0]}?" if near else f"the keys here are {', '.join(known)}"
            complaint = f"is an unknown key; {hint}"
        case "missing":
            complaint = "is missing"
        case "list_type" if key == ("launch",):
            complaint = "must be written [[launch]], with two brackets"
        case "dict_type" if key[0] == "launch" and key[-1] == "for":
            complaint = f"must be a table, as in {_LOOP}"
        case "bool_type" if key != details["loc"]:
            complaint = "must be a number" + ("" if key[0] == "tune" else " or an expression")
        case "string_pattern_mismatch":
            example = "sm_90a" if key == ("arch",) else "normalize or normalize<4>"
            complaint = f"must be a name such as {example}"
        case _:
            complaint = f"is wrong: {plain_rule(details['msg'])}"
    return _fault(text, key, complaint)


def _fault(text: str, key: Key, complaint: str) -> PlanError:
    spelled = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]
    line = _line_of(text, key)
    return PlanError(f"{f'line {line}: ' if line else ''}{spelled[:200]} {complaint}", line)


def _line_of(text: str, key: Key) -> int | None:
    """TOML readers keep no positions, so follow the key's parts through the text."""
    position = None
    for depth, part in enumerate(key):
        if isinstance(part, int) and key[:depth] != ("launch",):
            break
        name = "launch" if isinstance(part, int) else re.escape(part)
        pattern = re.compile(rf"(?<![\w\"]){name}(?=[ \t]*[=\].])")
        for _ in range(part if isinstance(part, int) else 1):
            if found := pattern.search(text, position or 0):
                position = found.end()
    return None if position is None else text.count("\n", 0, position) + 1
