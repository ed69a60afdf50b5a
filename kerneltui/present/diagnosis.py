"""What bounds a kernel's launches, and how far each is from its bound."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kerneltui.present.figures import format_percent
from kerneltui.records.card import Card
from kerneltui.records.measurement import LaunchReport, LineStalls, Profile, Setup
from kerneltui.records.text import one_line

_UNITS = {  # by their counters
    "DRAM throughput": "DRAM bandwidth",
    "L2 throughput": "L2 bandwidth",
    "L1 and shared throughput": "the bandwidth of L1 and shared memory",
    "tensor cores active": "the tensor cores",
    "SM throughput": "instruction throughput",
}
_OTHERS = ("achieved occupancy", "L2 hit rate")
_CAUSES = {  # by Nsight Compute's names
    "long_sb": "global memory or an mbarrier",
    "short_sb": "shared memory, a shuffle or a special function",
    "barrier": "a barrier",
    "math": "a busy math pipe",
    "mio": "the full queue of shared memory instructions",
    "lg": "the full queue of global memory instructions",
    "wait": "a dependent instruction",
    "gmma": "wgmma",
    "membar": "a fence",
    "drain": "stores, before exit",
    "no_inst": "instruction fetch",
    "branch_resolving": "a branch",
    "imc": "the constant cache",
    "sleep": "a sleep",
}
_BUSY = 0.6  # of a unit's peak: below it, Nsight Compute's own rules also blame latency
_SAME_UNIT = 0.95  # the SM's throughput is that of its busiest pipe
_SHORT_US = 5.0
_HOT_LINES, _HOT_SHARE = 4, 0.05
_NOTABLE = 0.2


@dataclass(frozen=True)
class Diagnosis:
    """One launch, with sentences on what holds it back."""

    launch: LaunchReport
    findings: list[str]


def diagnose(
    launches: Sequence[LaunchReport], card: Card, profile: Profile | None, source: str
) -> list[Diagnosis]:
    """Of the launches that each call makes. `source` is the text that was profiled."""
    profile, seen, found = profile or Profile(), Counter[str](), []
    for launch in (launch for launch in launches if not launch.once):
        profiled = [counters for kernel, counters in profile.counters if kernel == launch.kernel]
        turn = seen[launch.kernel]
        seen[launch.kernel] += 1
        counters = _numbers(profiled[turn]) if profiled[turn:] else {}
        stalls = [each for each in profile.stalls if each.kernel == launch.kernel and not turn]
        findings = [
            *_bound(counters, bool(profile.stalls)),
            *_shape(launch, card),
            *_waits(stalls, source.split("\n")),
        ]
        found.append(Diagnosis(launch, findings))
    return found


def floor_text(setup: Setup) -> str:
    """What sets the floor."""
    rate, sizes = setup.card.copy_gbps, setup.sizes
    work = [(s.bytes, s.floor_us) for s in sizes] or [(setup.problem.bytes, setup.floor_us)]
    if not (rate and setup.floor_us):
        return ""
    by_bytes = [count / rate / 1e3 >= 0.99 * (floor or 0) for count, floor in work]
    if all(by_bytes) or not any(by_bytes):
        return f"{'Bandwidth' if by_bytes[0] else 'The arithmetic of the products'} sets the floor."
    points = ", ".join(str(size.size) for size in itertools.compress(sizes, by_bytes))
    return f"Bandwidth sets the floor at {points}, and the arithmetic of the products elsewhere."


def _numbers(counters: Mapping[str, str]) -> dict[str, float]:
    """Percentages become shares."""
    found = {label: re.match(r"[\d,]*\.?\d+", value) for label, value in counters.items()}
    return {
        label: float(number[0].replace(",", "")) / (100 if "%" in counters[label] else 1)
        for label, number in found.items()
        if number
    }


def _bound(counters: Mapping[str, float], is_sampled: bool) -> Iterator[str]:
    use = {unit: counters[label] for label, unit in _UNITS.items() if counters.get(label)}
    if not use:
        return
    unit = next(unit for unit in use if use[unit] >= _SAME_UNIT * max(use.values()))
    rest = ", ".join(f"{name} {format_percent(use[name])}" for name in use if name != unit)
    busiest = f"{unit}, at {format_percent(use[unit])} of peak" + (f" ({rest})" if rest else "")
    if use[unit] >= _BUSY:
        gain = f"{1 / min(use[unit], 1):.2f}×"
        yield f"Bound by {busiest}. To gain more than {gain}, it must ask less of that."
    else:
        yield f"Bound by latency, {1 / use[unit]:.1f}× from any limit: its busiest is {busiest}."
    wanted = _OTHERS if is_sampled else (*_OTHERS, "stalled on")
    if others := [label for label in counters if label.startswith(wanted)]:
        shares = ", ".join(f"{label} {format_percent(counters[label])}" for label in others)
        yield f"Counters: {shares}."
    wasted = counters.get("shared bank conflicts", 0) / (
        counters.get("shared accesses") or math.inf
    )
    if wasted >= _NOTABLE:
        yield f"Bank conflicts are {format_percent(wasted)} of its shared memory accesses."


def _shape(launch: LaunchReport, card: Card) -> Iterator[str]:
    """What shows without a profile."""
    blocks = math.prod(launch.grid)
    if launch.time_us and launch.time_us / launch.repeats < _SHORT_US:
        yield "It is so short that much of its time is the cost of any launch."
    elif launch.grid and blocks <= (1 - _NOTABLE) * card.sm_count:
        yield f"Its grid leaves {card.sm_count - blocks} of the {card.sm_count} SMs idle."
    elif launch.grid:
        most = math.ceil(blocks / card.sm_count)
        if (even := blocks / card.sm_count) <= (1 - _NOTABLE) * most:
            yield f"Its blocks spread unevenly: some SMs get {most}, and the mean is {even:.2f}."
    if launch.spill_bytes:
        yield "It spills registers to local memory."


def _waits(stalls: Sequence[LineStalls], lines: Sequence[str]) -> Iterator[str]:
    causes = sum((Counter(each.samples) for each in stalls), Counter[str]())
    if not (total := causes.total()):
        return
    shares = (
        f"{cause_text(name)} ({format_percent(n / total)})" for name, n in causes.most_common(3)
    )
    yield f"Stalled warps wait for: {'; '.join(shares)}."
    hottest = sorted((each for each in stalls if each.line), key=lambda each: -each.total)
    for each in hottest[:_HOT_LINES]:
        if each.line and each.total >= _HOT_SHARE * total:
            text = one_line("".join(lines[each.line - 1 : each.line]), 140)
            cause = cause_text(max(each.samples, key=each.samples.__getitem__))
            yield (
                f"{format_percent(each.total / total)} of the stalls are at line {each.line}, "
                f"`{text}` ({each.opcode} waits for {cause})."
            )


def cause_text(name: str) -> str:
    return _CAUSES.get(name, name.replace("_", " "))
