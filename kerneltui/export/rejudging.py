"""A kernel that an older judge passed is judged again before it is exported."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from kerneltui.export.verified import ONLY_OK_ON_A_GPU, Verified
from kerneltui.judge.opening import AnyJudge, open_judge
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Verdict
from kerneltui.records.text import one_line


def first_to_pass(
    kernels: Sequence[Verified],
    device: str,
    ray: str | None,
    ignore_nan: bool = False,
    say: Callable[[str], None] = lambda line: None,
) -> Verified:
    """The kernels are one session's, best first. With no GPU, the first keeps its old verdict.

    Blocks while it judges, so call it from a thread in an app.
    """
    first = kernels[0]
    if not first.measurement.is_outdated:
        return first
    problem = first.problem.model_copy(update={"ignore_nan": True}) if ignore_nan else first.problem
    judge = open_judge(problem, device, first.setup.precision, ray=ray)

    async def judged() -> Verified:
        async with judge:
            if (await judge.card()).emulated:
                return first
            return await _first_to_pass([replace(k, problem=problem) for k in kernels], judge, say)

    return asyncio.run(judged())


async def _first_to_pass(
    kernels: Sequence[Verified], judge: AnyJudge, say: Callable[[str], None]
) -> Verified:
    failures: list[str] = []
    for kernel in kernels:
        say(f"An older judge passed {kernel.origin}. Judging it again.")
        measurement = await judge.measure(kernel.source, kernel.tuned)
        setup, reason = await judge.prepare(), one_line(measurement.reason, 600).rstrip(".")
        if measurement.verdict is Verdict.NEEDS_GPU:
            return replace(kernel, notes=(*failures, f"This GPU cannot judge it: {reason}."))
        if measurement.verdict is Verdict.OK:
            notes = list(failures)
            if setup.card.name != kernel.setup.card.name:
                notes.append(
                    f"It is now verified for {setup.card.name}, and not {kernel.setup.card.name}. "
                    "For that GPU, export it there."
                )
            return replace(kernel, setup=setup, measurement=measurement, notes=tuple(notes))
        failures.append(f"Judged again, {kernel.origin} came out {measurement.verdict}: {reason}.")
        if not measurement.verdict.blames_kernel:  # a slower one must not win by a mishap
            raise UserError(f"{failures[-1]} {ONLY_OK_ON_A_GPU}")
    others = f" The other {len(failures) - 1} failed too." if failures[1:] else ""
    raise UserError(f"{failures[0]}{others} {ONLY_OK_ON_A_GPU}")
