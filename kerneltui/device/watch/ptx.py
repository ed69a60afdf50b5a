"""Reading PTX: its variables and instructions, and how each instruction touches memory."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from kerneltui.compile.headers import FILE_NAME

NAME = r"[%\w$]+"
LABEL = "label"  # stands in for an opcode

# That pragma describes the next load, which would be one of ours.
_COMMENT = re.compile(r'\.pragma "used_bytes_mask.*?;|("[^"\n]*")|//.*|/\*[\s\S]*?\*/')
_FUNCTION = re.compile(r"\.(?P<kind>entry|func)\b[^{;]*(?:\.pragma[^{;]*;[^{;]*)*\{")
_STATEMENT = re.compile(
    rf"""(?<![\w.$%"/])(?:(?P<label>{NAME}):(?!:)|(?:@\s*(?P<guard>!?\s*{NAME})\s+)?
    (?P<opcode>[a-z]\w*(?:\.[\w:]+)+|(?:bra|call|ret|exit)\b)(?P<operands>[^;"]*);)""",
    re.VERBOSE,
)
_VARIABLE = re.compile(
    rf"""\.(?P<space>global|shared|local|const)\s+\.align\s+\d+\s+\.[a-z]+(?P<bits>\d+)\s+
    (?P<name>{NAME})(?:\[(?P<count>\d*)\])?\s*[;=]""",
    re.VERBOSE,
)
_ADDRESS = re.compile(rf"\[\s*(?P<base>{NAME})\s*(?P<offset>[-+][^\],]*)?")
_RESULT = re.compile(r"\s*\{[^}]*|[^,\[]*")
_SPACES = ("global", "shared", "local", "const", "param")
_LOADS_AND_STORES = ("ld", "ldu", "st", "atom", "red")
_MATRIX_MOVES = ("ldmatrix", "stmatrix")
# These take an address, and either touch nothing or are kept in bounds by the hardware.
_HINTS = ("prefetch", "prefetchu", "discard", "applypriority", "createpolicy", "fence", "tensormap")


@dataclass(frozen=True, eq=False)
class Access:
    """An address in global memory or in the block's own."""

    span: tuple[int, int]  # where it is in the operands
    space: str  # "generic" if the instruction names none
    base: str
    offset: str
    is_write: bool
    setup: str  # PTX that puts the number of bytes in kt_bytes; empty if none are touched
    in_register: bool  # otherwise the base is a variable's name

    @property
    def may_be_tagged(self) -> bool:
        """Whether it can have come from a kernel's argument."""
        return self.in_register and self.space in ("global", "generic")


@dataclass(frozen=True)
class Variable:
    """An array or a scalar that the module declares. A thread's stack is one too."""

    name: str
    space: str
    size: str  # in bytes, as an operand


@dataclass(frozen=True, eq=False)
class Instruction:
    """One instruction or label, and where it stands in the text."""

    span: tuple[int, int]
    guard: str  # its predicate, if it has one
    opcode: str
    operands: str
    parts: list[str]  # of the opcode
    accesses: list[Access]

    @cached_property
    def results(self) -> list[str]:
        """The registers that it may set."""
        first = _RESULT.match(self.operands)
        return re.findall(NAME, first[0]) if first else []

    def with_operands(self, operands: str) -> str:
        return f"{'@' + self.guard if self.guard else ''} {self.opcode}{operands};"


@dataclass(frozen=True)
class Function:
    """A kernel or a device function."""

    heading: tuple[int, int]  # up to and with its opening brace
    is_kernel: bool
    instructions: list[Instruction]


class Ptx:
    """A module's text, read as variables, functions and instructions."""

    def __init__(self, text: str) -> None:
        self.text = _COMMENT.sub(lambda found: found[1] or "", text)
        self._registers = self._declared(r"\w+")
        self._predicates = self._declared("pred")
        self.variables = {each.name: each for each in self._variables()}
        self.functions = list(self._functions())

    def source_line(self, instruction: Instruction) -> int | None:
        """In the candidate's file, if it was compiled with line information."""
        if file := re.search(rf'\.file\s+(\d+)\s+"[^"]*{re.escape(FILE_NAME)}"', self.text):
            own = rf"(?:\.loc|inlined_at)\s+{file[1]}\s+(\d+)"
            for place in reversed(re.findall(r"\.loc\s.*", self.text[: instruction.span[0]])):
                if found := re.search(own, place):
                    return int(found[1]) or None
        return None

    def _variables(self) -> Iterator[Variable]:
        for found in _VARIABLE.finditer(self.text):
            if found["count"] != "":
                size = int(found["bits"]) // 8 * int(found["count"] or 1)
                yield Variable(found["name"], found["space"], str(size))
            elif found["space"] == "shared":
                yield Variable(found["name"], "shared", "%dynamic_smem_size")

    def _functions(self) -> Iterator[Function]:
        headings = list(_FUNCTION.finditer(self.text))
        ends = [*(heading.start() for heading in headings[1:]), len(self.text)]
        for heading, end in zip(headings, ends, strict=False):
            statements = _STATEMENT.finditer(self.text, heading.end(), end)
            instructions = [self._instruction(found) for found in statements]
            yield Function(heading.span(), heading["kind"] == "entry", instructions)

    def _instruction(self, found: re.Match[str]) -> Instruction:
        opcode, operands = found["opcode"] or LABEL, found["label"] or found["operands"]
        parts = [part.partition("::")[0] for part in opcode.split(".")]
        instruction = Instruction(found.span(), found["guard"] or "", opcode, operands, parts, [])
        if parts[0] in (*_LOADS_AND_STORES, *_MATRIX_MOVES, *_HINTS, "cp", "wmma"):
            instruction.accesses.extend(self._accesses(instruction))
        return instruction

    def _accesses(self, instruction: Instruction) -> Iterator[Access]:
        parts = instruction.parts
        named = zip(instruction.opcode.split("."), parts, strict=True)
        spaces = [whole.removesuffix("::cta") for whole, part in named if part in _SPACES]
        if parts[:3] == ["cp", "async", "mbarrier"] or (
            not spaces and {"async", "bulk"} & {*parts}
        ):
            return
        addresses = _ADDRESS.finditer(instruction.operands)
        for place, (found, space) in enumerate(zip(addresses, spaces or ["generic"], strict=False)):
            if not space.startswith(("param", "shared::cluster")):
                base, offset = found["base"], (found["offset"] or "0").lstrip("+")
                reads = parts[0] in ("ld", "ldu", "ldmatrix") or "load" in parts or place > 0
                setup, in_register = self._bytes(instruction), self._is_register(base)
                yield Access(found.span(), space, base, offset, not reads, setup, in_register)

    def _is_register(self, name: str) -> bool:
        return name.startswith("%") or bool({name, name.rstrip("0123456789")} & self._registers)

    def _declared(self, kind: str) -> set[str]:
        lists = re.findall(rf"\.reg\s*\.{kind}\s+([^;)]*)", self.text)
        return {name.partition("<")[0].strip() for names in lists for name in names.split(",")}

    def _bytes(self, instruction: Instruction) -> str:
        parts = instruction.parts
        if parts[0] in _LOADS_AND_STORES:
            lanes = next((int(part[1:]) for part in parts if re.fullmatch(r"v\d", part)), 1)
            return f"mov.u32 kt_bytes, {lanes * _type_bits(parts) // 8};"
        if parts[0] in _MATRIX_MOVES:  # each matrix takes its rows from eight lanes
            lanes = 8 if "x1" in parts else 16 if "x2" in parts else 32
            is_used = f"mov.u32 kt_bytes, %laneid; setp.lt.u32 kt_stray, kt_bytes, {lanes};"
            return f"{is_used} selp.u32 kt_bytes, 16, 0, kt_stray;"
        if parts[0] == "wmma":
            return _fragment_bytes(instruction)
        if parts[0] != "cp" or "tensor" in parts or "prefetch" in parts:
            return ""
        size, *others = map(str.strip, re.sub(r"\[.*?\]\s*,?", "", instruction.operands).split(","))
        if "bulk" in parts or len(others) == ("cache_hint" in instruction.opcode):
            return f"mov.u32 kt_bytes, {size};"
        if others[0].startswith(("%p", "!")) or others[0] in self._predicates:
            return f"selp.u32 kt_bytes, 0, {size}, {others[0]};"
        return f"mov.u32 kt_bytes, {others[0]};"  # the rest is filled with zeros


def _type_bits(parts: list[str]) -> int:
    for part in reversed(parts):
        if found := re.fullmatch(r"(?:[bsuf]|[bt]f)(\d+)(?:x(\d))?", part):
            return int(found[1]) * int(found[2] or 1)
    return 0


def _fragment_bytes(instruction: Instruction) -> str:
    """From a wmma tile's first element to its last."""
    parts, bits = instruction.parts, _type_bits(instruction.parts)
    shape = re.search(r"m(\d+)n(\d+)k(\d+)", instruction.opcode)
    stride = re.search(rf",\s*({NAME})\s*$", instruction.operands)
    if not shape or not stride or bits < 8:
        return ""
    m, n, k = map(int, shape.groups())
    rows, columns = {"a": (m, k), "b": (k, n)}.get(parts[2], (m, n))
    lines, length = (rows, columns) if "row" in parts else (columns, rows)
    return f"mad.lo.u32 kt_bytes, {stride[1]}, {(lines - 1) * bits // 8}, {length * bits // 8};"
