"""Choosing the judge for a device."""

from kerneltui.device.select import single_devices
from kerneltui.judge.judge import Judge
from kerneltui.records.measurement import Precision
from kerneltui.records.problem import ProblemSource

AnyJudge = Judge


def open_judge(
    problem: ProblemSource,
    device: str = "auto",
    precision: Precision | None = None,
    timeout_s: float | None = None,
    ray: str | None = None,
) -> AnyJudge:
    return Judge(problem, single_devices(device)[0], precision, timeout_s)
