"""Where a kernel's warps wait: Nsight Compute's samples of each instruction, by source line.

The lines come from nvdisasm. Unlike Nsight Compute it needs no file on disk, and it tells which
line of the candidate a header's code was inlined into.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from kerneltui.compile.headers import FILE_NAME
from kerneltui.records.measurement import LineStalls

_COLUMN = re.compile(r"stall_(\w+)")
_READY = ("selected", "not_selected")  # such a warp waits for nothing but its turn
_OWN_LINE = re.compile(rf'"(?:[^"\n]*/)?{re.escape(FILE_NAME)}", line (\d+)')
# The remarks on where an instruction comes from, innermost first, and its offset.
_INSTRUCTION = re.compile(r"((?:^\s*//## .*\n)*)(?:^\S+:\n)*^\s*/\*([\da-f]{4,})\*/", re.M)


def read_stalls(page: str, listing: str, kernels: Mapping[str, str]) -> tuple[LineStalls, ...]:
    """`kernels` has the plan's name for each symbol. The launches of one kernel are added up."""
    lines = _source_lines(listing)
    samples: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    opcodes: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    for symbol, offset, opcode, causes in _instructions(page):
        if causes and symbol in kernels:
            place = kernels[symbol], lines.get((symbol, offset), 0)
            samples[place] += causes
            opcodes[place][opcode] += causes.total()
    return tuple(
        LineStalls(
            kernel=kernel,
            line=line or None,
            samples=dict(causes.most_common()),
            opcode=opcodes[kernel, line].most_common(1)[0][0],
        )
        for (kernel, line), causes in sorted(samples.items())
    )


def _instructions(page: str) -> Iterator[tuple[str, int, str, Counter[str]]]:
    """From the source page's view of the SASS, as CSV. Its cells' quotes are not escaped."""
    symbol, start, causes = "", 0, dict[int, str]()
    for row in page.splitlines():
        cells = row.strip('",\r').split('","')
        if cells[0] == "Kernel Name":
            symbol, start = cells[1], 0
        elif cells[0] == "Address":
            found = {at: m[1] for at, cell in enumerate(cells) if (m := _COLUMN.fullmatch(cell))}
            causes = {at: name for at, name in found.items() if name not in _READY}
        elif re.fullmatch(r"0x[\da-f]+", cells[0]) and cells[1:]:
            start = start or int(cells[0], 16)
            counts = {
                causes[at]: int(re.sub(r"\D", "", cell) or 0)
                for at, cell in enumerate(cells)
                if at in causes
            }
            opcode = next((word for word in cells[1].split() if word[0] != "@"), "")
            yield symbol, int(cells[0], 16) - start, opcode, +Counter(counts)


def _source_lines(listing: str) -> dict[tuple[str, int], int]:
    """By symbol and offset. It is 0 for code of the compiler's own, such as a slow division."""
    lines = {}
    for symbol, code in re.findall(r"^\.text\.(\S+):\n(.*?)(?=^//-|\Z)", listing, re.M | re.S):
        for function in code.split(",@function"):
            line = 0
            for remarks, offset in _INSTRUCTION.findall(function):
                if remarks:
                    line = int(own[1]) if (own := _OWN_LINE.search(remarks)) else 0
                lines[symbol, int(offset, 16)] = line
    return lines
