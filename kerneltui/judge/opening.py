"""The choice between one judge and a pool."""

import os
from dataclasses import replace

from kerneltui.device.select import single_devices
from kerneltui.judge.cluster.address import cluster_of
from kerneltui.judge.cluster.handles import cluster_handles
from kerneltui.judge.judge import Judge
from kerneltui.judge.messages import Task
from kerneltui.judge.pool.handles import local_handles
from kerneltui.judge.pool.pool import Pool
from kerneltui.problem.sharing.sources import used_part
from kerneltui.records.measurement import Precision
from kerneltui.records.problem import ProblemSource

AnyJudge = Judge | Pool


def open_judge(
    problem: ProblemSource,
    device: str = "auto",
    precision: Precision | None = None,
    timeout_s: float | None = None,
    ray: str | None = None,
    fresh: bool = False,
    warm_seconds: float = 0,
) -> AnyJudge:
    """For `--device` and `--ray` as the user gave them. Enter it with `async with`."""
    task = Task(problem, device, precision, timeout_s)
    if address := cluster_of(ray):
        used = used_part(problem)
        return Pool(used, cluster_handles(replace(task, problem=used), address))
    reuse = not fresh and os.environ.get("KERNELTUI_FRESH", "") in ("", "0")
    devices = single_devices(device)
    if len(devices) == 1:
        return Judge(
            problem, devices[0], precision, timeout_s, reuse=reuse, warm_seconds=warm_seconds
        )
    return Pool(problem, local_handles(replace(task, reuse=reuse), devices))
