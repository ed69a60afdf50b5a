"""Judging an exported package again, on the GPU at hand."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kerneltui.app.problems import JudgeOptions
from kerneltui.export.package import read_package
from kerneltui.export.packaged import Packaged
from kerneltui.export.verifying import chosen_on, own_test_failure
from kerneltui.records.card import Card
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Measurement, Setup, Verdict
from kerneltui.records.text import one_line


@dataclass(frozen=True)
class KernelCheck:
    """One of a package's kernels, as it was exported and as it was judged now."""

    kernel: Packaged
    setup: Setup
    measurement: Measurement
    failure: str | None

    @property
    def is_shipped_build(self) -> bool:
        """If not, the judge timed its source as this machine's compiler and card build it."""
        facts = self.kernel.facts
        return (
            not facts.build_differs
            and self.measurement.fingerprint == facts.measurement.fingerprint
        )


@dataclass(frozen=True)
class Verification:
    """The verdict on a package."""

    card: Card
    kernels: list[KernelCheck]  # those that the package would run on this card
    failures: list[str]


def verify(
    package: Path,
    least_speedup: float | None = None,
    on_verdict: Callable[[KernelCheck], None] = lambda check: None,
) -> Verification:
    """It runs the package's code, and changes none of its files. A model's goes by regions."""
    if regions := sorted(path.parent for path in package.glob("regions/*/pattern.json")):
        parts = {region.name: verify(region, least_speedup, on_verdict) for region in regions}
        return Verification(
            parts[regions[0].name].card,
            [check for part in parts.values() for check in part.kernels],
            [f"{name}: {failure}" for name, part in parts.items() for failure in part.failures],
        )
    if not (held := read_package(package)):
        raise UserError(f"{package} has no kernel left. Export one into it.")
    card, checks = asyncio.run(_judged(held, least_speedup, on_verdict))
    failures = [f"The kernel for {c.kernel.title} {c.failure}." for c in checks if c.failure]
    if not checks:
        titles = "; ".join(kernel.title for kernel in held)
        failures.append(f"None of its kernels ({titles}) runs on {card.name}. Export one here.")
    elif cause := own_test_failure(package):
        failures.append(f"The package's own test failed:\n{cause}")
    return Verification(card, checks, failures)


async def _judged(
    held: list[Packaged], least_speedup: float | None, on_verdict: Callable[[KernelCheck], None]
) -> tuple[Card, list[KernelCheck]]:
    checks, waiting, card = [], held[:1], None
    while waiting:  # the first judge also tells which card this is
        opened_for = waiting[0].facts
        async with JudgeOptions(precision=opened_for.setup.precision).open(
            opened_for.problem
        ) as judge:
            if card is None:
                if (card := await judge.card()).emulated:
                    raise UserError(
                        "There is no GPU to verify the package on. `kerneltui doctor` checks this "
                        "machine."
                    )
                waiting = chosen_on(card, held)
            for kernel in [kernel for kernel in waiting if kernel.facts is opened_for]:
                measurement = await judge.measure(kernel.source, kernel.facts.tuned)
                failure = _failure(measurement, least_speedup)
                checks.append(KernelCheck(kernel, await judge.prepare(), measurement, failure))
                on_verdict(checks[-1])
                waiting.remove(kernel)
    assert card
    return card, checks


def _failure(measurement: Measurement, least_speedup: float | None) -> str | None:
    if measurement.verdict is not Verdict.OK:
        return f"came out {measurement.verdict}: {one_line(measurement.reason, 600).rstrip('.')}"
    speedup = measurement.speedup or 0
    if least_speedup is not None and not speedup >= least_speedup:
        return f"is {speedup:.3g} times as fast as eager torch, and must be {least_speedup:g} times"
    return None
