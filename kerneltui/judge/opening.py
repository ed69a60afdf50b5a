"""The choice between one judge and a pool."""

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
) -> AnyJudge:
    """For `--device` and `--ray` as the user gave them. Enter it with `async with`."""
    task = Task(problem, device, precision, timeout_s)
    if address := cluster_of(ray):
        used = used_part(problem)
        return Pool(used, cluster_handles(replace(task, problem=used), address))
    devices = single_devices(device)
    if len(devices) == 1:
        return Judge(problem, devices[0], precision, timeout_s)
    return Pool(problem, local_handles(task, devices))
