"""Reading PTX: its instructions, and how each of them touches global memory."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from kerneltui.compile.headers import FILE_NAME

_NAME = r"[%\w$]+"
# That pragma describes the next load, which would be one of ours.
_COMMENT = re.compile(r'\.pragma "used_bytes_mask.*?;|("[^"\n]*")|//.*|/\*[\s\S]*?\*/')
_FUNCTION = re.compile(r"\.(?P<kind>entry|func)\b[^{;]*(?:\.pragma[^{;]*;[^{;]*)*\{")
_INSTRUCTION = re.compile(
    rf"""(?<![\w.$%"/])(?:@\s*(?P<guard>!?\s*{_NAME})\s+)?
    (?P<opcode>[a-z]\w*(?:\.[\w:]+)+)(?P<operands>[^;"]*);""",
    re.VERBOSE,
)
_ADDRESS = re.compile(rf"\[\s*(?P<base>{_NAME})\s*(?P<offset>[-+][^\],]*)?")
_SPACES = ("global", "shared", "local", "const", "param")
_LOADS_AND_STORES = ("ld", "ldu", "st", "atom", "red")
# These take an address, and either touch nothing or are kept in bounds by the hardware.
_HINTS = ("prefetch", "prefetchu", "discard", "applypriority", "createpolicy", "fence", "tensormap")


@dataclass(frozen=True)
class Access:
    """An address that may be in global memory."""

    span: tuple[int, int]  # where it is in the operands
    base: str
    offset: str
    is_write: bool
    setup: str  # PTX that puts the number of bytes in kt_bytes; empty if none are touched


@dataclass(frozen=True)
class Instruction:
    """One instruction, and where it stands in the text."""

    span: tuple[int, int]
    guard: str  # its predicate, if it has one
    opcode: str
    operands: str

    @cached_property
    def parts(self) -> list[str]:
        return [part.partition("::")[0] for part in self.opcode.split(".")]

    def with_operands(self, operands: str) -> str:
        return f"{'@' + self.guard if self.guard else ''} {self.opcode}{operands};"


@dataclass(frozen=True)
class Function:
    """A kernel or a device function."""

    heading: tuple[int, int]  # up to and with its opening brace
    is_kernel: bool
    instructions: list[Instruction]


class Ptx:
    """A module's text, read as functions and instructions."""

    def __init__(self, text: str) -> None:
        self.text = _COMMENT.sub(lambda found: found[1] or "", text)
        self._registers = self._declared(r"\w+")
        self._predicates = self._declared("pred")

    def functions(self) -> Iterator[Function]:
        headings = list(_FUNCTION.finditer(self.text))
        ends = [*(heading.start() for heading in headings[1:]), len(self.text)]
        for heading, end in zip(headings, ends, strict=False):
            instructions = [
                Instruction(found.span(), found["guard"] or "", found["opcode"], found["operands"])
                for found in _INSTRUCTION.finditer(self.text, heading.end(), end)
            ]
            yield Function(heading.span(), heading["kind"] == "entry", instructions)

    def accesses(self, instruction: Instruction) -> Iterator[Access]:
        parts = instruction.parts
        if parts[0] not in (*_LOADS_AND_STORES, *_HINTS, "cp", "wmma"):
            return
        spaces = [part for part in parts if part in _SPACES]
        if not spaces and ("async" in parts or "bulk" in parts):
            return
        addresses = _ADDRESS.finditer(instruction.operands)
        for place, (found, space) in enumerate(zip(addresses, spaces or ["global"], strict=False)):
            if space == "global" and self.is_register(found["base"]):
                reads = parts[0] in ("ld", "ldu") or "load" in parts or place > 0
                offset, setup = (found["offset"] or "0").lstrip("+"), self._bytes(instruction)
                yield Access(found.span(), found["base"], offset, not reads, setup)

    def is_register(self, name: str) -> bool:
        return name.startswith("%") or bool({name, name.rstrip("0123456789")} & self._registers)

    def source_line(self, instruction: Instruction) -> int | None:
        """In the candidate's file, if it was compiled with line information."""
        if file := re.search(rf'\.file\s+(\d+)\s+"[^"]*{re.escape(FILE_NAME)}"', self.text):
            own = rf"(?:\.loc|inlined_at)\s+{file[1]}\s+(\d+)"
            for place in reversed(re.findall(r"\.loc\s.*", self.text[: instruction.span[0]])):
                if found := re.search(own, place):
                    return int(found[1]) or None
        return None

    def _declared(self, kind: str) -> set[str]:
        lists = re.findall(rf"\.reg\s*\.{kind}\s+([^;)]*)", self.text)
        return {name.partition("<")[0].strip() for names in lists for name in names.split(",")}

    def _bytes(self, instruction: Instruction) -> str:
        parts = instruction.parts
        if parts[0] in _LOADS_AND_STORES:
            lanes = next((int(part[1:]) for part in parts if re.fullmatch(r"v\d", part)), 1)
            return f"mov.u32 kt_bytes, {lanes * _type_bits(parts) // 8};"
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
    stride = re.search(rf",\s*({_NAME})\s*$", instruction.operands)
    if not shape or not stride or bits < 8:
        return ""
    m, n, k = map(int, shape.groups())
    rows, columns = {"a": (m, k), "b": (k, n)}.get(parts[2], (m, n))
    lines, length = (rows, columns) if "row" in parts else (columns, rows)
    return f"mad.lo.u32 kt_bytes, {stride[1]}, {(lines - 1) * bits // 8}, {length * bits // 8};"
