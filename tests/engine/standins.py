"""A judge that reads its verdict from the source, and a small problem to search with it."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from kerneltui.app.create import create_session
from kerneltui.engine.engine import Engine, Mode
from kerneltui.records.base import digest
from kerneltui.records.card import EMULATOR, Card
from kerneltui.records.measurement import (
    JUDGE_VERSION,
    LaunchReport,
    Measurement,
    Precision,
    Profile,
    Setup,
    Timing,
    TorchKernel,
    Verdict,
)
from kerneltui.records.problem import ProblemInfo, ProblemSource, PythonSource, TensorInfo
from kerneltui.records.settings import Settings
from kerneltui.store.lease import Lease
from kerneltui.store.session import Session
from tests.llm.server import Answer

H100 = Card(name="H100", capability=90, sm_count=132, shared_max=232448, l2_bytes=50 * 2**20)
A100 = Card(name="A100", capability=80, sm_count=108, shared_max=166912)
EAGER_US, FLOOR_US = 1000.0, 10.0
STEP = Mode(unattended=True, waits_for_mail=False)
REVIEW = Mode(unattended=False, waits_for_mail=False)
PROBLEM = ProblemSource(
    name="double",
    main="double.py",
    files={
        "double.py": "import torch\n\n\nclass Model(torch.nn.Module):\n"
        "    def forward(self, x):\n        return x * 2\n\n\n"
        "def get_inputs():\n    return [torch.randn(4096)]\n"
    },
)
INFO = ProblemInfo(
    inputs=(TensorInfo(name="x", shape=(4096,), dtype="float32"),),
    outputs=(TensorInfo(name="out", shape=(4096,), dtype="float32"),),
    bytes=32768,
    flops=0,
    ops=("mul",),
)
TUNABLE = (
    'requires = ["THREADS * STEP <= 1024"]\n[tune]\nTHREADS = [64, 128, 256]\nSTEP = [1, 2, 8]'
)


def kernel(time_us=500, verdict="ok", plan="", remark=""):
    """With TUNABLE as its plan it is fastest at THREADS=256, STEP=2."""
    return (
        f'/* plan\n{plan}\n[[launch]]\nkernel = "k"\ngrid = [1]\nblock = [64]\n'
        f'args = ["x", "out"]\n*/\n// stand-in: {verdict} {time_us} {remark}\n'
        "__global__ void k(const float* x, float* out) {}\n"
    )


def baseline(time_us=400, verdict="ok"):
    text = f"class ModelNew: ...  # stand-in: {time_us} {verdict}\n"
    return PythonSource(main="mine.py", files={"mine.py": text})


def code_reply(*args, **kwargs):
    return f"Here it is.\n```cuda\n{kernel(*args, **kwargs)}```\n"


def ideas_reply(*titles):
    return json.dumps(
        [{"title": t, "category": "memory", "hypothesis": f"Why {t}"} for t in titles]
    )


def asks_for_ideas(prompt):
    return "Reply with a JSON list" in prompt


def new_session(folder, files=(), baseline=None, **settings):
    settings = {"models": ("mailbox",), "rounds": 1, "ideas": 2, "seeds": 1, **settings}
    named = [(f"seed{number}.cu", source) for number, source in enumerate(files)]
    return create_session(PROBLEM, Settings(**settings), folder, named, INFO, baseline)


def prompts(folder, kind=""):
    """The unanswered prompts' files."""
    files = sorted((folder / "mailbox").glob(f"*{kind}.prompt.md"))
    return [file for file in files if not answer_path(file).exists()]


def answer_path(prompt):
    return prompt.with_name(prompt.name.replace(".prompt.", ".answer."))


def answer(folder, *replies, kind=""):
    for prompt, reply in zip(prompts(folder, kind), replies, strict=True):
        answer_path(prompt).write_text(reply)
        os.utime(answer_path(prompt), (0, 0))  # long settled


def competent(call):
    """A model server's `respond`: new ideas, and a right kernel that depends on the prompt."""
    number = int(digest(call.prompt), 16)
    if asks_for_ideas(call.prompt):
        return Answer(ideas_reply(*(f"Idea {number % 10**6} {place}" for place in range(16))))
    return Answer(code_reply(100 + number % 800, remark=number))


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@dataclass
class Machine:
    """Makes judges, and notes all that they are asked."""

    gpu: Card | None = H100
    fault: Verdict | None = None
    gate: asyncio.Event | None = None  # awaited by each measurement
    compile_fails: bool = False  # torch.compile gives no baseline
    asked: list[str] = field(default_factory=list)

    def __call__(self, problem, device="auto", precision=None, timeout_s=None, ray=None, **_):
        card = EMULATOR if device == "cpu" or not self.gpu else self.gpu
        return StandInJudge(
            self, card, precision or (Precision.FP32 if card.emulated else Precision.TF32)
        )

    async def step(self, folder, mode=STEP):
        """Run an engine until it rests, and return the session as it is then."""
        with Lease(folder), Session(folder, writable=True) as session:
            async with asyncio.timeout(60):
                await Engine(session, mode, self).run()
        return Session(folder)

    @asynccontextmanager
    async def running(self, folder, mode):
        with Lease(folder), Session(folder, writable=True) as session:
            engine = Engine(session, mode, self)
            task = asyncio.create_task(engine.run())
            try:
                yield session
            finally:
                engine.stop()
                await task


class StandInJudge:
    card_count = 1

    def __init__(self, machine, card, precision):
        self._machine = machine
        self._setup = Setup(
            key=digest(card.name, precision),
            card=card,
            problem=INFO,
            precision=precision,
            fault=machine.fault,
            reason="the reference is constant" if machine.fault else "",
            baselines_us={"eager": EAGER_US},
            floor_us=FLOOR_US,
            judge_version=JUDGE_VERSION,
        )

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        self._machine.asked.append("closed")

    async def describe(self):
        return INFO

    async def card(self):
        self._machine.asked.append("card")
        return self._setup.card

    async def prepare(self):
        self._machine.asked.append("prepare")
        return self._setup

    async def baselines(self, mode):
        self._machine.asked.append("baselines")
        if self._machine.compile_fails:
            return self._setup.model_copy(update={"notes": ("torch.compile gave no baseline",)})
        return self._setup.model_copy(
            update={"baselines_us": {"eager": EAGER_US, "compile": 400.0}}
        )

    async def measure(self, source, tuned=None, *, best=None, known=None, on_stage=None):
        fingerprint = digest(source, json.dumps(tuned or {}))
        if fingerprint in (known or {}):
            return known[fingerprint].model_copy(update={"repeat": True})
        self._machine.asked.append("measure")
        if on_stage:
            on_stage("judging")
        if self._machine.gate:
            await self._machine.gate.wait()
        return self._verdict(source, tuned or {}).model_copy(update={"fingerprint": fingerprint})

    async def measure_baseline(self, solution):
        self._machine.asked.append("baseline")
        return self._verdict(kernel(*solution.text.split()[-2:]), {})

    async def probe(self, source, tuned):
        self._machine.asked.append("probe")
        return self._verdict(source, tuned)

    async def compile_only(self, source, tuned, info, card):
        self._machine.asked.append(f"compile for {card.name}")
        broken = "compile_error" in source
        return Measurement(
            verdict="compile_error" if broken else "needs_gpu", reason="only compiled"
        )

    async def eager_kernels(self):
        self._machine.asked.append("eager kernels")
        return (TorchKernel(name="vectorized_elementwise_kernel", launches=2, time_us=990),)

    async def profile(self, source, tuned):
        self._machine.asked.append("profile")
        return Profile(counters=(("k", {"DRAM throughput": "41%"}),))

    def _verdict(self, source, tuned):
        verdict, time = re.search(r"stand-in: (\w+) ([\d.]+)", source).groups()
        card, time_us = self._setup.card, float(time)
        about = {"setup": self._setup.key, "device": card.label, "emulated": card.emulated}
        about["judge_version"] = JUDGE_VERSION
        if verdict != "ok":
            return Measurement(verdict=verdict, reason=f"reason for {verdict} {time}", **about)
        if "[tune]" in source:
            time_us *= 64 / tuned.get("THREADS", 64) * {1: 1, 2: 0.8, 8: 2}[tuned.get("STEP", 1)]
        return Measurement(
            verdict=verdict,
            timing=Timing(median_us=time_us, low_us=time_us, high_us=time_us, samples=9),
            baselines_us={"eager": EAGER_US},
            floor_share=FLOOR_US / time_us,
            launches=(LaunchReport(kernel="k", registers=37, time_us=time_us, occupancy=0.5),),
            **about,
        )
