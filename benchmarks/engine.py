"""Whether the engine keeps 64 cards busy, at a flat cost: `python -m benchmarks.engine`.

The engine, the store, the prompts and the pool are real. Each judge is a stand-in that takes half
a second for a candidate, and the model is one that answers at once. Each search runs in a
process of its own.
"""

import asyncio
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import fmean, median
from unittest.mock import patch

from kerneltui.engine.engine import Engine
from kerneltui.llm.model import NO_USAGE, Reply, Request
from kerneltui.records.search import Judgement, Round, Usage
from kerneltui.store.session import Session
from tests.engine.standins import STEP, code_reply, ideas_reply, kernel, new_session
from tests.judge.standin_handles import handles, pool_of

WORKERS, DELAY_S = 64, 0.5
SEARCHES = ((1, 50, 10), (10, 50, 10), (1, 250, 20))  # rounds, ideas and branches
CANDIDATES = 5000  # a smaller search is repeated up to this, to meet as much of the machine's noise
PASSES = 3  # over all the searches in turn, since a virtual CPU's speed drifts by a fifth
BUSY_TARGET = 0.9
FLAT = (
    1.25  # the most that the cost of one candidate may grow from the first search to a larger one
)


@dataclass(frozen=True)
class Figures:
    busy: float  # of the time from the start of round 1 to the last verdict
    wall_ms: float  # these three are for each candidate
    cpu_ms: float
    memory_kb: float


@dataclass(frozen=True)
class InstantModel:
    ideas: int

    async def complete(self, request: Request, on_text: object) -> Reply:
        await asyncio.sleep(0)
        if request.kind == "ideas":
            text = ideas_reply(*(f"Idea {request.id} {number}" for number in range(self.ideas)))
        else:
            text = code_reply(100 + request.id * 7919 % 800, remark=request.id)
        return Reply(text, Usage(input_tokens=3000, output_tokens=1000))

    def worst_case(self, request: Request) -> Usage:
        return NO_USAGE

    async def aclose(self) -> None:
        pass


def usage_now(cards: list) -> tuple[float, float, float, float]:
    memory_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return sum(card.busy_s for card in cards), time.monotonic(), time.process_time(), memory_kb


async def search(folder: Path, size: int) -> Figures:
    cards, marks = handles(WORKERS, delay_s=DELAY_S), {}

    def note(record: object) -> None:
        if isinstance(record, Round) and record.number == 1:
            marks.setdefault("start", usage_now(cards))
        elif isinstance(record, Judgement) and session.current_round:
            judged.add(record.candidate)
            if len(judged) == size:
                marks["end"] = usage_now(cards)

    judged: set[int] = set()
    with Session(folder, writable=True) as session:
        session.watch(note)
        await Engine(session, STEP, lambda *_: pool_of(cards)).run()
    assert len(judged) == size
    busy_s, wall_s, cpu_s, memory_kb = (
        end - start for start, end in zip(marks["start"], marks["end"], strict=True)
    )
    return Figures(
        busy_s / (WORKERS * wall_s), 1e3 * wall_s / size, 1e3 * cpu_s / size, memory_kb / size
    )


def measure(rounds: int, ideas: int, branches: int) -> Figures:
    model = patch("kerneltui.engine.caller.open_model", lambda *_, **__: InstantModel(ideas))
    with model, tempfile.TemporaryDirectory() as scratch:
        os.environ["KERNELTUI_DATA_DIR"] = scratch
        folder = new_session(
            Path(scratch, "session"),
            [kernel(900)],
            models=("local:instant",),
            base_url="http://127.0.0.1:1/v1",  # never called
            rounds=rounds,
            ideas=ideas,
            branches=branches,
            seeds=2,
            patience=0,
            budget_tokens=10**9,
        )
        return asyncio.run(search(folder, rounds * ideas * branches))


def combined(average: Callable[[Iterable[float]], float], runs: Iterable[Figures]) -> Figures:
    return Figures(*map(average, zip(*map(astuple, runs), strict=True)))


def repeated(rounds: int, ideas: int, branches: int) -> Figures:
    repeats = range(CANDIDATES // (rounds * ideas * branches))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
        runs = [process.submit(measure, rounds, ideas, branches).result() for _ in repeats]
    return combined(fmean, runs)


def main() -> int:
    passes = [[repeated(*shape) for shape in SEARCHES] for _ in range(PASSES)]
    results = [combined(median, runs) for runs in zip(*passes, strict=True)]
    for (rounds, ideas, branches), figures in zip(SEARCHES, results, strict=True):
        print(
            f"{rounds:>2} × {ideas * branches:>5,} candidates: {WORKERS} workers "
            f"{figures.busy:.1%} busy (target {BUSY_TARGET:.0%}); each takes "
            f"{figures.wall_ms:.1f} ms, {figures.cpu_ms:.2f} ms of CPU and "
            f"{figures.memory_kb:.1f} KB",
            flush=True,
        )
    growth = max(
        getattr(larger, cost) / getattr(results[0], cost)
        for larger in results[1:]
        for cost in ("wall_ms", "cpu_ms", "memory_kb")
    )
    print(f"at 5,000, the cost that grows most is {growth:.2f} times that at 500 (target {FLAT})")
    return int(min(figures.busy for figures in results) < BUSY_TARGET or growth > FLAT)


if __name__ == "__main__":
    sys.exit(main())
