"""Rewriting a candidate's PTX into its watched build, which needs no GPU.

Each pointer that a watched kernel is given has its tensor's number in its top 16 bits, so an access
is checked against the tensor that it came from, wherever it lands. An access to a declared array is
checked against that array. Warps sleep at random, which shows a race between them. A warp's lanes
cannot be parted that way, so in a few blocks they record their accesses for each other.
"""

import re
from collections.abc import Iterator, Mapping

from kerneltui.compile.nvrtc import Binary
from kerneltui.device.watch import flow
from kerneltui.device.watch.ptx import LABEL, Access, Function, Instruction, Ptx, Variable

TAG_SHIFT = 48
# In 64-bit words: a faulty address, and its code and size; the seed, and what to flip in each
# sleep's length; the first address and the end for each tag; then the lanes' records.
STATE = "kt_state"
STRAY_AT, SEED_AT, _EXTENTS_AT = 0, 2, 4
FINDINGS = ("tensor", "shared", "global", "const", "local", "race")

_RECORDS_BYTE = 8 * _EXTENTS_AT + (16 << (64 - TAG_SHIFT))
_RECORD_BITS = 17  # for each hashed address, its last write and its last read
_STATE_BYTES = _RECORDS_BYTE + (16 << _RECORD_BITS)
_UNTAG = f"and.b64 kt_address, kt_address, {(1 << TAG_SHIFT) - 1};"
_LEAST_REGISTERS = 32  # fewer would not let more blocks fit on any card
_MAY_WAIT = re.compile(
    r"setmaxnreg|membar\.(gl|sys)|fence\S*\.(gpu|sys)|\bld\.(volatile|acquire|relaxed)(?!\S*shared)"
)
_ATOMIC_RESULT = re.compile(r"\batom\.(?!\S*shared)\S+\s+([^,]+),")
_LIMITS = re.compile(r"\.(maxntid|minnctapersm|maxnreg)[\s\d,]+")

_IN_TENSOR = f"""
shr.u64 kt_entry, kt_address, {TAG_SHIFT};
mad.lo.u64 kt_entry, kt_entry, 16, kt_base;
ld.global.nc.v2.u64 {{kt_first, kt_end}}, [kt_entry+{8 * _EXTENTS_AT}];
cvt.u64.u32 kt_entry, kt_bytes;
add.u64 kt_entry, kt_entry, kt_address;
setp.lt.u64 kt_stray, kt_address, kt_first;
setp.gt.or.u64 kt_stray, kt_entry, kt_end, kt_stray;
setp.ne.and.u32 kt_stray, kt_bytes, 0, kt_stray;
"""
_IN_VARIABLE = """
sub.u64 kt_address, kt_address, kt_first; cvt.u32.u64 kt_x, kt_address;
mov.u32 kt_y, {size}; sub.u32 kt_z, kt_y, kt_x;
setp.ge.u32 kt_stray, kt_x, kt_y;
setp.gt.or.u32 kt_stray, kt_bytes, kt_z, kt_stray;
setp.ne.and.u32 kt_stray, kt_bytes, 0, kt_stray;
cvt.s64.s32 kt_address, kt_x; mov.u32 kt_bytes, kt_y;
"""
_REPORT = f"""
mov.b64 kt_entry, {{kt_code, kt_bytes}};
@kt_stray st.global.v2.u64 [{STATE}+{8 * STRAY_AT}], {{kt_address, kt_entry}};
"""
# A record is a hash of the address, the warp and the time at which the lane was last ordered, with
# the lane in its last five bits. Where several lanes come at once, as to a dummy slot, none stays.
# As a function it compiles in half the time.
_RECORDER = f"""
.func kt_record(.reg .b64 kt_address, .reg .b64 kt_lane, .reg .b32 kt_ordered, .reg .b32 kt_code) {{
.reg .b64 kt_hash, kt_entry, kt_seen;
.reg .b32 kt_bytes, kt_side;
.reg .pred kt_stray;
mad.lo.u64 kt_hash, kt_address, 0x9e3779b97f4a7c20, kt_lane;
shr.u64 kt_entry, kt_hash, {64 - _RECORD_BITS};
mad.wide.u32 kt_hash, kt_ordered, 0x85ebca60, kt_hash;
mov.u64 kt_seen, {STATE};
mad.lo.u64 kt_entry, kt_entry, 16, kt_seen;
and.b32 kt_side, kt_code, 1; mad.wide.u32 kt_entry, kt_side, 8, kt_entry;
st.volatile.global.u64 [kt_entry+{_RECORDS_BYTE}], kt_hash;
ld.volatile.global.u64 kt_seen, [kt_entry+{_RECORDS_BYTE}];
setp.ne.u64 kt_stray, kt_seen, kt_hash;
@kt_stray st.volatile.global.u64 [kt_entry+{_RECORDS_BYTE}], 0;
xor.b64 kt_entry, kt_entry, 8;
ld.volatile.global.u64 kt_seen, [kt_entry+{_RECORDS_BYTE}];
xor.b64 kt_seen, kt_seen, kt_hash; sub.u64 kt_seen, kt_seen, 1;
setp.lt.u64 kt_stray, kt_seen, 31;
mov.u32 kt_bytes, 1;
{_REPORT}
ret;
}}
"""
_RECORD = "@kt_stray call kt_record, (kt_address, kt_lane, kt_ordered, kt_code);"
_ORDERED = "mov.u32 kt_ordered, %clock;"
# A warp's lanes share its random numbers, so sleeping never parts them. The blocks between the
# first and the last thousand seldom sleep, or a large grid would take too long.
_PROLOGUE = f"""
.reg .b64 kt_base, kt_address, kt_entry, kt_first, kt_end, kt_lane;
.reg .b32 kt_bytes, kt_code, kt_random, kt_naps, kt_flip, kt_ordered, kt_x, kt_y, kt_z;
.reg .pred kt_stray, kt_sleeps, kt_is_outer;
mov.u64 kt_base, {STATE};
ld.global.nc.v2.u32 {{kt_random, kt_flip}}, [{STATE}+{8 * SEED_AT}];
mov.u32 kt_x, %ctaid.z; mov.u32 kt_y, %nctaid.y; mov.u32 kt_z, %ctaid.y;
mad.lo.u32 kt_x, kt_x, kt_y, kt_z; mov.u32 kt_z, %nctaid.z; mul.lo.u32 kt_naps, kt_y, kt_z;
mov.u32 kt_y, %nctaid.x; mov.u32 kt_z, %ctaid.x; mad.lo.u32 kt_x, kt_x, kt_y, kt_z;
mul.lo.u32 kt_naps, kt_naps, kt_y; sub.u32 kt_naps, kt_naps, kt_x; min.u32 kt_naps, kt_naps, kt_x;
setp.lt.u32 kt_is_outer, kt_naps, 4;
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
_LANE = "mov.u32 kt_x, %laneid; mov.b64 kt_lane, {kt_x, kt_random};"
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


def needs_registers(ptx: str) -> bool:
    """Whether the watched build must be held to the registers that the plain build got.

    Without launch bounds a block might no longer fit, and blocks that wait for each other must all
    fit on the GPU as before.
    """
    headings = re.findall(r"\.entry [^(]*\(\s*\.param[^{]*", ptx)  # a signature's probe has none
    results = (re.findall(rf"{re.escape(name)}\b", ptx) for name in _ATOMIC_RESULT.findall(ptx))
    may_wait = _MAY_WAIT.search(ptx) or any(len(mentions) != 1 for mentions in results)
    return bool(may_wait) or not all(".maxntid" in each for each in headings)


def watched_source(ptx: str, registers: Mapping[str, int]) -> str:
    """NVRTC reads no PTX, but passes `asm` on as it is. So the text goes between two empty kernels.

    nvJitLink would make relocatable code, with another layout of shared memory and no setmaxnreg.
    """
    between = f"ret;\n}}\n{_rewritten(Ptx(ptx), registers)}\n.entry kt_after() {{"
    return f'__global__ void kt_before() {{ asm volatile(R"kt({between})kt"); }}'


def architecture(ptx: str) -> str:
    return ptx.partition("\n.target ")[2].split()[0].rstrip(",")


def source_line(plain: Binary, with_lines: Binary, site: int) -> int | None:
    """Of a site in the watched build of `plain`."""
    ptx = Ptx(with_lines.ptx)
    ours, theirs = _sites(Ptx(plain.ptx)), _sites(ptx)
    if [each.opcode for each in ours] != [each.opcode for each in theirs]:
        return None
    return ptx.source_line(theirs[site])


def decoded(code: int) -> tuple[int, str, bool]:
    """A report's site, its finding, and whether the access is a write."""
    site, finding = divmod(code // 2, len(FINDINGS))
    return site, FINDINGS[finding], bool(code % 2)


def _rewritten(ptx: Ptx, registers: Mapping[str, int]) -> str:
    sites = {instruction: site for site, instruction in enumerate(_sites(ptx))}
    pieces, done = [], 0
    for function in ptx.functions:
        edits = [_opening(ptx, function, registers), *_Rewriter(ptx, function, sites).edits()]
        for (start, end), text in edits:
            pieces += [ptx.text[done:start], text]
            done = end
    module = "".join([*pieces, ptx.text[done:]]).partition(".address_size 64")[2]
    return f".visible .global .align 16 .b8 {STATE}[{_STATE_BYTES}];{_RECORDER}{module}"


def _sites(ptx: Ptx) -> list[Instruction]:
    return [each for function in ptx.functions for each in function.instructions if each.accesses]


def _opening(ptx: Ptx, function: Function, registers: Mapping[str, int]) -> _Edit:
    heading = ptx.text[slice(*function.heading)]
    block, warp = _PROLOGUE + _MIX_IN, _WARP + _MIX_IN + _LANE + _ORDERED
    if count := registers.get(heading.partition("(")[0].split()[-1]):
        limit = max(-(-count // 8) * 8, _LEAST_REGISTERS)
        heading = f"{_LIMITS.sub('', heading)[:-1]}\n.maxnreg {min(limit, 255)}\n{{"
    if function.is_kernel:
        return function.heading, heading + block + _LONG_NAP + warp + _SHORT_NAP
    return function.heading, heading + block + warp


class _Rewriter:
    def __init__(self, ptx: Ptx, function: Function, sites: dict[Instruction, int]) -> None:
        self._text, self._function, self._sites = ptx.text, function, sites
        self._pointers = flow.Pointers(function, ptx.variables)
        self._outermost = flow.outermost(function)
        self._unordered = flow.unordered(function, self._pointers)
        self._loaded: set[tuple[str, str]] = set()

    def edits(self) -> Iterator[_Edit]:
        was_ordered = False  # a row of shuffles or products needs one look at the clock
        for instruction in self._function.instructions:
            text = self._edited(instruction)
            if self._unordered:
                is_use = not self._unordered.isdisjoint(instruction.accesses)
                if was_ordered and (is_use or instruction.parts[0] in (LABEL, "bra", "brx")):
                    text, was_ordered = _ORDERED + text, False
                was_ordered |= flow.orders_lanes(instruction)
            yield instruction.span, text

    def _edited(self, instruction: Instruction) -> str:
        parts, text = instruction.parts, self._text[slice(*instruction.span)]
        if instruction.accesses:
            checks = "".join(self._checks(instruction, each) for each in instruction.accesses)
            tagged = next((each for each in instruction.accesses if each.may_be_tagged), None)
            return checks + (self._untagged(instruction, tagged) if tagged else text)
        if parts[0] == "isspacep" or "global_address" in parts:
            rest, _, pointer = instruction.operands.rpartition(",")
            text = instruction.with_operands(f"{rest}, kt_address")
            return f"mov.u64 kt_address, {pointer}; {_UNTAG} {text}"
        if "launch_dependents" in parts:
            return text + _LONG_NAP
        return text + _SHORT_NAP if _is_barrier(parts) else text

    def _untagged(self, instruction: Instruction, access: Access) -> str:
        start, end = access.span
        address = "[kt_address" if access.offset == "0" else f"[kt_address+{access.offset}"
        operands = f"{instruction.operands[:start]}{address}{instruction.operands[end:]}"
        text = f"mov.u64 kt_address, {access.base}; {_UNTAG} {instruction.with_operands(operands)}"
        place = (access.base, access.offset)
        if instruction.parts[0] == "ld":
            self._loaded.add(place)
        elif instruction.parts[0] == "st" and place in self._loaded and access.space == "global":
            return _LONG_NAP + text  # a `+=` with no atomic then loses another's update
        return text

    def _checks(self, instruction: Instruction, access: Access) -> str:
        def check(finding: str, test: str, then: str = _REPORT) -> str:
            code = self._sites[instruction] * len(FINDINGS) + FINDINGS.index(finding)
            guard = instruction.guard and f"and.pred kt_stray, kt_stray, {instruction.guard};"
            coded = f"mov.u32 kt_code, {2 * code + access.is_write};"
            return _address(access) + test + guard + coded + then

        text, variable = "", self._pointers.variable(access)
        if access.setup and access in self._outermost:
            if variable:
                text = check(variable.space, _in_variable(instruction, access, variable))
            elif access.may_be_tagged:
                text = check("tensor", access.setup + _IN_TENSOR)
        if access in self._unordered:
            text += check("race", "mov.pred kt_stray, kt_is_outer;", _RECORD)
        return text


def _is_barrier(parts: list[str]) -> bool:
    if parts[0] == "mbarrier":
        return "arrive" in parts
    return parts[0] in ("bar", "barrier") and "warp" not in parts


def _address(access: Access) -> str:
    is_wide = access.may_be_tagged or not access.in_register
    base = f"{'mov.u64' if is_wide else 'cvt.u64.u32'} kt_address, {access.base};"
    return f"{base} add.s64 kt_address, kt_address, {access.offset};"


def _in_variable(instruction: Instruction, access: Access, variable: Variable) -> str:
    take = f"cvta.{variable.space}" if access.space == "generic" else "mov"
    # The compiler itself may widen a load to a whole aligned vector.
    setup = "mov.u32 kt_bytes, 1;" if instruction.parts[0] == "ld" else access.setup
    start = f"{take}.u64 kt_first, {variable.name};"
    return setup + start + _IN_VARIABLE.format(size=variable.size)
