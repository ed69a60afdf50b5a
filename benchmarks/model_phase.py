"""How much of a round's model phase is overhead: `python -m benchmarks.model_phase`.

A round asks once for 8 ideas and then for 32 kernels, through a real SDK, of a loopback server
that takes 2 s for each call. The longest chain is two calls. The judge is a stand-in.
"""

import asyncio
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from kerneltui.engine.engine import Engine
from kerneltui.records.search import Call, Round
from kerneltui.store.session import Session
from tests.engine.standins import STEP, Machine, competent, new_session
from tests.llm.server import ModelServer

CALL_S, CHAIN, TARGET = 2.0, 2, 1.2
MODELS = ("openai:gpt-6.2-sol", "gemini:gemini-4-hydrogen", "local:any")


async def model_phase_s(folder: Path) -> float:
    """From the start of round 1 until its last reply is stored."""
    moments: list[float] = []

    def note(record: object) -> None:
        begins = isinstance(record, Round) and record.number == 1 and not record.finished
        if begins or (moments and isinstance(record, Call) and record.state == "answered"):
            moments.append(time.monotonic())

    with Session(folder, writable=True) as session:
        session.watch(note)
        await Engine(session, STEP, Machine()).run()
    assert len(moments) == 1 + 1 + 32
    return moments[-1] - moments[0]


def main() -> int:
    ratios = []
    slow = ModelServer(lambda call: replace(competent(call), delay_s=CALL_S))
    with slow as server, tempfile.TemporaryDirectory() as scratch:
        os.environ.update(server.environment(), KERNELTUI_DATA_DIR=scratch)
        settings = {"ideas": 8, "branches": 4, "bank": False, "budget_usd": 1000}
        for number, model in enumerate(MODELS):
            folder = Path(scratch, str(number))
            new_session(folder, models=(model,), base_url=server.base_url, **settings)
            seconds = asyncio.run(model_phase_s(folder))
            ratios.append(seconds / (CHAIN * CALL_S))
            print(f"{model}: {seconds:.2f} s, {ratios[-1]:.2f} times the chain (target {TARGET})")
    return int(max(ratios) >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
