"""Handles on an existing Ray cluster: an actor for each GPU, or for each CPU with the emulator."""

import asyncio
import importlib.util
import os
import pickle
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from kerneltui.device.select import ALL_CARDS, check_spelling
from kerneltui.judge.cluster.actor import code_digest
from kerneltui.judge.cluster.address import host_and_port
from kerneltui.judge.cluster.link import Link, LinkBroken
from kerneltui.judge.messages import Task, request_of
from kerneltui.judge.pool.handles import Handles, JudgeHandle, JudgeLost, Use
from kerneltui.judge.workers import Result
from kerneltui.problem.sharing.sources import used_beside
from kerneltui.records.errors import UserError
from kerneltui.records.problem import PythonSource

MOST_WORKERS = "KERNELTUI_RAY_WORKERS"
KNOCK_SECONDS = 10
CONNECT_SECONDS = 60
PLACE_SECONDS = 120  # for Ray to find a free GPU
_SAME_INSTALL = "Install the same kerneltui in the Python that runs Ray on every node"


@dataclass(frozen=True)
class _Cluster:
    link: Link
    task: Task
    resource: str  # of which each judge takes one
    capacity: dict[str, int]  # by node
    code: str


class RayHandle:
    """A judge in a Ray actor."""

    def __init__(self, cluster: _Cluster, number: int) -> None:
        self._cluster, self._number = cluster, number
        self._node: str | None = None
        self.name, self.software = f"worker {number}", ""

    async def open(self) -> None:
        cluster = self._cluster
        try:
            async with asyncio.timeout(PLACE_SECONDS):
                about = await self._request("open", cluster.resource, self._node)
        except TimeoutError:
            raise UserError(f"no {cluster.resource} came free in {PLACE_SECONDS} s") from None
        node = self._node = about["node"]
        place = f"cuda:{about['gpu']}" if about["gpu"] else f"worker {self._number}"
        self.name, self.software = f"{place} of node {node[:8]}", about["software"]
        if about["code"] != cluster.code:
            raise UserError(
                f"the cluster has another kerneltui (its code is {about['code']}, and this one's "
                f"{cluster.code}). {_SAME_INSTALL}"
            )
        await self._request(
            "ask", "start", pickle.dumps(cluster.task), cluster.capacity.get(node, 1)
        )

    async def call(self, use: Use[Result]) -> Result:
        method, arguments = request_of(use)
        problem = self._cluster.task.problem
        arguments = tuple(
            used_beside(a, problem) if type(a) is PythonSource else a for a in arguments
        )
        result: Result
        result, error = pickle.loads(await self._request("call", method, pickle.dumps(arguments)))
        if error:
            raise RuntimeError(error)
        return result

    async def lost(self) -> None:
        with suppress(JudgeLost, RuntimeError):
            await self._request("ask", "stay")

    async def close(self) -> None:
        with suppress(JudgeLost, RuntimeError):
            await self._request("close")

    async def _request(self, method: str, *arguments: object) -> Any:
        try:
            return await self._cluster.link.request(method, self._number, *arguments)
        except LinkBroken as broken:
            raise JudgeLost(str(broken)) from None
        except (JudgeLost, RuntimeError) as error:
            if missing := re.search(r"No module named '[\w.]+'", str(error)):
                raise UserError(f"a node says: {missing[0]}. {_SAME_INSTALL}") from None
            if isinstance(error, JudgeLost):
                raise JudgeLost(f"the worker for {self.name} was lost") from None
            raise


def cluster_handles(task: Task, address: str) -> Handles:
    """Only `--device cpu` emulates. Else each actor is told `cuda`, which never falls back."""
    check_spelling(task.device)
    if task.device not in ("auto", "cpu", "cuda", ALL_CARDS):
        raise UserError(
            f"With --ray, Ray chooses the GPUs, so leave out --device {task.device}. To take "
            f"only some of them, set {MOST_WORKERS}."
        )
    if importlib.util.find_spec("ray") is None:
        raise UserError("--ray needs Ray, which is not installed. Add kerneltui's `ray` extra.")
    most = os.environ.get(MOST_WORKERS)
    if most and not re.fullmatch(r"[1-9][0-9]{0,5}", most):
        raise UserError(f"{MOST_WORKERS}={most} is not a number of workers. Give 1 or more.")
    device = "cpu" if task.device == "cpu" else "cuda"
    return _handles(replace(task, device=device), address, int(most) if most else None)


@asynccontextmanager
async def _handles(
    task: Task, address: str, most: int | None
) -> AsyncIterator[Sequence[JudgeHandle]]:
    await _knock(address)
    link = Link()
    try:
        nodes = await _connect(link, address)
        resource = "CPU" if task.device == "cpu" else "GPU"
        capacity = {node: int(has[resource]) for node, has in nodes.items() if has.get(resource)}
        if not (count := sum(capacity.values())):
            emulate = ", or pass --device cpu to run the kernels on its CPUs as host code"
            raise UserError(
                f"The Ray cluster at {address} has no {resource}. Start a node that has one"
                f"{emulate if resource == 'GPU' else ''}."
            )
        cluster = _Cluster(link, task, resource, capacity, code_digest())
        yield [RayHandle(cluster, number) for number in range(count)[:most]]
    finally:
        await link.close()


async def _knock(address: str) -> None:
    """Ray itself would try for minutes."""
    if not (place := host_and_port(address)):
        return
    try:
        async with asyncio.timeout(KNOCK_SECONDS):
            (await asyncio.open_connection(*place))[1].close()
    except (OSError, UnicodeError) as error:
        cause = "no answer" if isinstance(error, TimeoutError) else str(error)
        raise UserError(
            f"No Ray cluster can be reached at {address} ({cause}). Check the address, and that "
            "`ray start --head` runs there."
        ) from None


async def _connect(link: Link, address: str) -> dict[str, dict[str, float]]:
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            nodes: dict[str, dict[str, float]] = await link.request("connect", address)
    except (TimeoutError, RuntimeError, LinkBroken) as error:
        cause = " ".join(str(error).split())[:400] or f"no answer in {CONNECT_SECONDS} s"
        raise UserError(
            f"Cannot join the Ray cluster at {address}: {cause.rstrip('.')}. HOST:PORT and auto "
            "work on one of its nodes, and ray://HOST:10001 from outside. Both sides need the "
            "same Ray and Python."
        ) from None
    return nodes
