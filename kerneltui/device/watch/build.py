"""Rewriting a candidate's PTX into its watched build, which needs no GPU.

Each pointer that a watched kernel is given has its tensor's number in its top 16 bits, so an access
is checked against the tensor that it came from, wherever it lands. Warps also sleep at random.
"""

import re
from collections.abc import Iterator

from kerneltui.compile.nvrtc import Binary
from kerneltui.device.watch.ptx import Access, Function, Instruction, Ptx

TAG_SHIFT = 48
# In 64-bit words: a stray address, and its site and size; the seed, and what to flip in each
# sleep's length; then the first address and the end for each tag.
STATE = "kt_state"
STRAY_AT, SEED_AT, _EXTENTS_AT = 0, 2, 4

_STATE_BYTES = 8 * _EXTENTS_AT + (16 << (64 - TAG_SHIFT))
_UNTAG = f"and.b64 kt_address, kt_address, {(1 << TAG_SHIFT) - 1};"
_LEAST_REGISTERS = 32  # fewer would not let more blocks fit on any card
_LIMITS = re.compile(r"\.(maxntid|minnctapersm|maxnreg)[\s\d,]+")

_CHECK = f"""
shr.u64 kt_entry, kt_address, {TAG_SHIFT};
mad.lo.u64 kt_entry, kt_entry, 16, kt_base;
ld.global.nc.v2.u64 {{{{kt_first, kt_end}}}}, [kt_entry+{8 * _EXTENTS_AT}];
cvt.u64.u32 kt_entry, kt_bytes;
add.u64 kt_entry, kt_entry, kt_address;
setp.lt.u64 kt_stray, kt_address, kt_first;
setp.gt.or.u64 kt_stray, kt_entry, kt_end, kt_stray;
setp.ne.and.u32 kt_stray, kt_bytes, 0, kt_stray;
{{guard}}
mov.u32 kt_site, {{site}};
mov.b64 kt_entry, {{{{kt_site, kt_bytes}}}};
@kt_stray st.global.v2.u64 [{STATE}+{8 * STRAY_AT}], {{{{kt_address, kt_entry}}}};
"""
# A warp's lanes share its random numbers, so sleeping never parts them. The blocks between the
# first and the last thousand seldom sleep, or a large grid would take too long.
_PROLOGUE = f"""
.reg .b64 kt_base, kt_address, kt_entry, kt_first, kt_end;
.reg .b32 kt_bytes, kt_site, kt_random, kt_naps, kt_flip, kt_x, kt_y, kt_z;
.reg .pred kt_stray, kt_sleeps;
mov.u64 kt_base, {STATE};
ld.global.nc.v2.u32 {{kt_random, kt_flip}}, [{STATE}+{8 * SEED_AT}];
mov.u32 kt_x, %ctaid.z; mov.u32 kt_y, %nctaid.y; mov.u32 kt_z, %ctaid.y;
mad.lo.u32 kt_x, kt_x, kt_y, kt_z; mov.u32 kt_z, %nctaid.z; mul.lo.u32 kt_naps, kt_y, kt_z;
mov.u32 kt_y, %nctaid.x; mov.u32 kt_z, %ctaid.x; mad.lo.u32 kt_x, kt_x, kt_y, kt_z;
mul.lo.u32 kt_naps, kt_naps, kt_y; sub.u32 kt_naps, kt_naps, kt_x; min.u32 kt_naps, kt_naps, kt_x;
setp.lt.u32 kt_sleeps, kt_naps, 1024; selp.u32 kt_naps, 0, 1024, kt_sleeps;
"""
_MIX_IN = """
add.u32 kt_random, kt_random, kt_x; mul.lo.u32 kt_random, kt_random, 0x9e3779b1;
shr.u32 kt_x, kt_random, 15; xor.b32 kt_random, kt_random, kt_x;
mul.lo.u32 kt_random, kt_random, 0x85ebca6b;
"""
_WARP = """
mov.u32 kt_x, %tid.z; mov.u32 kt_y, %ntid.y; mov.u32 kt_z, %tid.y;
mad.lo.u32 kt_x, kt_x, kt_y, kt_z;
mov.u32 kt_y, %ntid.x; mov.u32 kt_z, %tid.x; mad.lo.u32 kt_x, kt_x, kt_y, kt_z;
shr.u32 kt_x, kt_x, 5;
"""
# Always at the first 16 chances, and then ever more seldom.
_NAP = """
mad.lo.u32 kt_random, kt_random, 1664525, 1013904223;
add.u32 kt_naps, kt_naps, 1;
shl.b32 kt_x, kt_random, 12; mul.hi.u32 kt_x, kt_x, kt_naps; setp.lt.u32 kt_sleeps, kt_x, 16;
xor.b32 kt_x, kt_random, kt_flip; shr.u32 kt_x, kt_x, {shift};
@kt_sleeps nanosleep.u32 kt_x;
"""
_SHORT_NAP = _NAP.format(shift=32 - 13)  # up to 8 µs
_LONG_NAP = _NAP.format(shift=32 - 15)  # up to 33 µs

_Edit = tuple[tuple[int, int], str]  # a span of the text, and what takes its place


def watched_source(binary: Binary) -> str:
    """NVRTC reads no PTX, but passes `asm` on as it is. So the text goes between two empty kernels.

    nvJitLink would make relocatable code, with another layout of shared memory and no setmaxnreg.
    """
    between = f"ret;\n}}\n{_rewritten(binary)}\n.entry kt_after() {{"
    return f'__global__ void kt_before() {{ asm volatile(R"kt({between})kt"); }}'


def architecture(binary: Binary) -> str:
    return binary.ptx.partition("\n.target ")[2].split()[0].rstrip(",")


def source_line(plain: Binary, with_lines: Binary, site: int) -> int | None:
    """Of a site in the watched build of `plain`."""
    ptx = Ptx(with_lines.ptx)
    ours, theirs = _sites(Ptx(plain.ptx)), _sites(ptx)
    if [each.opcode for each in ours] != [each.opcode for each in theirs]:
        return None
    return ptx.source_line(theirs[site])


def _rewritten(binary: Binary) -> str:
    """Its kernels keep their registers, so that as many blocks fit on the card as before."""
    ptx = Ptx(binary.ptx)
    registers = {kernel.symbol: kernel.resources.registers for kernel in binary.kernels.values()}
    sites = {instruction.span: site for site, instruction in enumerate(_sites(ptx))}
    pieces, done = [], 0
    for function in ptx.functions():
        edits = [_opening(ptx, function, registers), *_edits(ptx, function, sites)]
        for (start, end), text in edits:
            pieces += [ptx.text[done:start], text]
            done = end
    module = "".join([*pieces, ptx.text[done:]]).partition(".address_size 64")[2]
    return f".visible .global .align 16 .b8 {STATE}[{_STATE_BYTES}];\n{module}"


def _sites(ptx: Ptx) -> list[Instruction]:
    functions = ptx.functions()
    return [each for f in functions for each in f.instructions if any(ptx.accesses(each))]


def _opening(ptx: Ptx, function: Function, registers: dict[str, int]) -> _Edit:
    heading = ptx.text[slice(*function.heading)]
    if not function.is_kernel:
        return function.heading, heading + _PROLOGUE + _MIX_IN + _WARP + _MIX_IN
    if count := registers.get(heading.partition("(")[0].split()[-1]):
        limit = max(-(-count // 8) * 8, _LEAST_REGISTERS)
        heading = f"{_LIMITS.sub('', heading)[:-1]}\n.maxnreg {min(limit, 255)}\n{{"
        heading += _PROLOGUE + _MIX_IN + _LONG_NAP + _WARP + _MIX_IN + _SHORT_NAP
        return function.heading, heading
    return function.heading, heading + _PROLOGUE  # one that the plan never launches


def _edits(ptx: Ptx, function: Function, sites: dict[tuple[int, int], int]) -> Iterator[_Edit]:
    loaded = set()
    for instruction in function.instructions:
        parts, text = instruction.parts, instruction.with_operands(instruction.operands)
        if access := next(ptx.accesses(instruction), None):
            text = _checked(instruction, access, sites[instruction.span])
            place = (access.base, access.offset)
            if parts[0] == "ld":
                loaded.add(place)
            elif parts[0] == "st" and place in loaded and "global" in parts:
                text = _LONG_NAP + text  # a `+=` with no atomic then loses another's update
        elif parts[0] == "isspacep" or "global_address" in parts:
            rest, _, pointer = instruction.operands.rpartition(",")
            text = instruction.with_operands(f"{rest}, kt_address")
            text = f"mov.u64 kt_address, {pointer}; {_UNTAG} {text}"
        elif "launch_dependents" in parts:
            text += _LONG_NAP
        elif _is_barrier(parts):
            text += _SHORT_NAP
        else:
            continue
        yield instruction.span, text


def _is_barrier(parts: list[str]) -> bool:
    if parts[0] == "mbarrier":
        return "arrive" in parts
    return parts[0] in ("bar", "barrier") and "warp" not in parts


def _checked(instruction: Instruction, access: Access, site: int) -> str:
    text = f"add.s64 kt_address, {access.base}, {access.offset};"
    if access.setup:
        guard = instruction.guard and f"and.pred kt_stray, kt_stray, {instruction.guard};"
        text += access.setup + _CHECK.format(guard=guard, site=2 * site + access.is_write)
    start, end = access.span
    operands = f"{instruction.operands[:start]}[kt_address{instruction.operands[end:]}"
    return f"{text}{_UNTAG}\n{instruction.with_operands(operands)}"
