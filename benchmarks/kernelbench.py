"""Judges each given problem's own Model as a solution to it: all must be ok or refused with cause.

Run on a GPU: python benchmarks/kernelbench.py KernelBench/level1/*.py
"""

import asyncio
import sys
from collections import Counter
from contextlib import AsyncExitStack

from kerneltui.judge.control import reusing_imports
from kerneltui.judge.judge import Judge
from kerneltui.problem.source import read_problem
from kerneltui.records.problem import PythonSource

AT_ONCE = 4  # only their start-up overlaps, since the largest need the whole card's memory


async def judge_itself(path: str, places: asyncio.Semaphore, card: asyncio.Lock) -> str:
    problem = read_problem(path)
    itself = PythonSource(
        main="itself.py", files={"itself.py": f"{problem.text}\nModelNew = Model"}
    )
    async with places, AsyncExitStack() as until_closed, Judge(problem, "cuda") as judge:
        await judge.card()
        await until_closed.enter_async_context(card)
        setup = await judge.prepare()
        result = await judge.measure_solution(itself)
    skipped = [trial.kind for trial in result.trials if trial.skipped]
    remarks = [result.reason, *setup.notes, *([f"skipped {', '.join(skipped)}"] if skipped else [])]
    speed = f"{result.speedup:.1%}" if result.speedup else ""
    print(
        path, result.verdict, setup.precision, speed, "; ".join(filter(None, remarks)), flush=True
    )
    return result.verdict


async def main(paths: list[str]) -> None:
    places, card = asyncio.Semaphore(AT_ONCE), asyncio.Lock()
    verdicts = await asyncio.gather(*(judge_itself(path, places, card) for path in paths))
    print(", ".join(f"{count} {verdict}" for verdict, count in Counter(verdicts).items()))


if __name__ == "__main__":
    with reusing_imports():
        asyncio.run(main(sys.argv[1:]))
