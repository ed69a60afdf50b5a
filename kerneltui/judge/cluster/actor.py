"""What runs on a cluster's node: one judge, as the body of a Ray actor."""

import asyncio
import pickle
import platform
import sys
from importlib import metadata
from pathlib import Path

import kerneltui
from kerneltui.judge.compiler import Compiler
from kerneltui.judge.judge import Judge
from kerneltui.judge.messages import Task
from kerneltui.records.base import digest

# All that a verdict depends on, and all that the two sides send each other.
_JUDGING_CODE = ("compile", "device", "judge", "plan", "problem", "records")


def code_digest() -> str:
    """Installs from git share one version number, so the code itself is compared."""
    root = Path(kerneltui.__file__).parent
    paths = (path for package in _JUDGING_CODE for path in (root / package).rglob("*"))
    sources = sorted(path for path in paths if path.suffix in (".py", ".h", ".cpp"))
    return digest(*(path.read_bytes() for path in sources))[:8]


class JudgeActor:
    """It reads nothing of the client's disk or environment: each call brings what it needs."""

    def __init__(self) -> None:
        self._judge: Judge | None = None
        self._calls: dict[int, asyncio.Task[object]] = {}

    async def introduce(self) -> dict[str, str]:
        """In plain types, which any release can read."""
        import ray

        context, python = ray.get_runtime_context(), "{}.{}".format(*sys.version_info)
        return {
            "code": code_digest(),
            "software": f"torch {metadata.version('torch')}, Python {python}, {platform.machine()}",
            "node": context.get_node_id(),
            "gpu": ",".join(context.get_accelerator_ids().get("GPU", ())),
        }

    async def start(self, pickled_task: bytes, judges_on_node: int) -> None:
        """Its workers end with this process, so the judge is never closed."""
        task: Task = pickle.loads(pickled_task)
        compiler = Compiler(sharers=judges_on_node)
        self._judge = Judge(task.problem, task.device, task.precision, task.timeout_s, compiler)

    async def call(self, number: int, method: str, pickled_arguments: bytes) -> bytes:
        """The pickle of a result, and of an error's text."""
        work = getattr(self._judge, method)(*pickle.loads(pickled_arguments))
        self._calls[number] = asyncio.create_task(work)
        try:
            return pickle.dumps((await self._calls[number], ""))
        except (Exception, asyncio.CancelledError) as error:
            return pickle.dumps((None, str(error) or repr(error)))
        finally:
            del self._calls[number]

    async def abandon(self, number: int) -> None:
        if number in self._calls:
            self._calls[number].cancel()

    async def stay(self) -> None:
        """Never returns, so its caller learns at once when the actor dies."""
        await asyncio.Future()
