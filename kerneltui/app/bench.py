"""The bundled kernels against torch, measured on this GPU."""

import asyncio
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata

from kerneltui.app.problems import JudgeOptions
from kerneltui.compile import nvrtc
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.sizes import allowed
from kerneltui.plan.source import read_candidate
from kerneltui.problem.source import bundled_names, read_problem
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.comparison import Timed, compared
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import CompileMode, Measurement, Setup, Timing, Verdict
from kerneltui.records.paths import bundled_calls, bundled_kernels

_PROBLEMS_AT_ONCE = 4  # their start-up overlaps; on the card they take turns


@dataclass(frozen=True)
class BenchResult:
    """The kernels of one bundled problem, beside its baselines."""

    problem: str
    setup: Setup
    kernels: dict[str, Measurement]  # fastest first

    def copy_share(self, timed: Timed) -> float | None:
        """Its necessary traffic a second, over that of a device copy."""
        copy_gbps = self.setup.card.copy_gbps
        return timed.gbps / copy_gbps if timed.gbps and copy_gbps else None


def check_names(names: Sequence[str]) -> None:
    known = [*bundled_names(), *bundled_calls()]
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"{unknown[0]} is not bundled. Choose from: {', '.join(known)}.")


async def run_bench(
    names: Sequence[str],
    judging: JudgeOptions,
    mode: CompileMode,
    on_result: Callable[[BenchResult], None],
) -> list[BenchResult]:
    """With no names, every bundled problem. The whole takes minutes, so each is told at once."""
    places = asyncio.Semaphore(_PROBLEMS_AT_ONCE)

    async def measure(name: str) -> BenchResult:
        async with places:
            result = await _measure(name, judging, mode)
        on_result(result)
        return result

    return await asyncio.gather(*map(measure, names or bundled_names()))


def software_versions(judging: JudgeOptions) -> dict[str, str]:
    """What the times were taken with. A cluster's software is not known here."""
    if judging.ray not in (None, "off"):
        return {}
    versions = {"NVRTC": nvrtc.version(), "Python": platform.python_version()}
    for name in ("torch", "cupy", "cupy-cuda12x", "cupy-cuda13x"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


async def _measure(name: str, judging: JudgeOptions, mode: CompileMode) -> BenchResult:
    folder = bundled_kernels() / name
    kernels: dict[str, Measurement] = {}

    def best() -> Timing | None:
        timings = (m.timing for m in kernels.values() if m.timing)
        return min(timings, key=lambda timing: timing.median_us, default=None)

    async with judging.open(read_problem(str(folder))) as judge:

        async def measure(file_name: str) -> None:
            source = read_candidate(folder / file_name)
            unfit = _unfit(source, await judge.prepare())
            kernels[file_name] = unfit or await judge.measure(source, best=best)

        files = sorted(path.name for path in folder.glob("*.cu"))
        _, setup = await asyncio.gather(asyncio.gather(*map(measure, files)), judge.baselines(mode))
    ranked = sorted(kernels.items(), key=lambda item: item[1].time_us or float("inf"))
    return BenchResult(
        name, setup, {file: compared(measurement, setup) for file, measurement in ranked}
    )


def _unfit(source: str, setup: Setup) -> Measurement | None:
    """A kernel that needs more shared memory or other SMs than this card has is not faulty."""

    plan, info, card = parse_plan(source), setup.problem, setup.card
    if allowed(plan, {}, info, card):
        return None
    if card.emulated:
        reason = "its plan does not fit the emulator, which shrinks the problem"
    elif allowed(plan, {}, info, ASSUMED_GPU):
        reason = f"its plan fits an H200, but not {card.label}"
    else:
        return None
    return Measurement(verdict=Verdict.NEEDS_GPU, reason=reason, device=card.label)
