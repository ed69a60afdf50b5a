"""Sessions with invented figures, written straight to the store, for tests and the benchmark."""

import json
import random
from contextlib import closing

from kerneltui.problem.source import read_problem
from kerneltui.records.base import digest
from kerneltui.records.card import Card
from kerneltui.records.measurement import (
    JUDGE_VERSION,
    LaunchReport,
    Measurement,
    Setup,
    Timing,
    Trial,
    Verdict,
)
from kerneltui.records.paths import bundled_kernels
from kerneltui.records.problem import ProblemInfo, TensorInfo
from kerneltui.records.search import (
    Call,
    Candidate,
    Idea,
    Judgement,
    Origin,
    Round,
    State,
    Status,
    Usage,
)
from kerneltui.records.settings import Settings
from kerneltui.store.database import Database
from kerneltui.store.folder import FILE_NAME
from kerneltui.store.session import Session

KERNEL = (bundled_kernels() / "softmax" / "online_two_pass.cu").read_text()
MODEL = "local:writer"
EAGER_US = 1000.0
INFO = ProblemInfo(
    inputs=(TensorInfo(name="x", shape=(4096, 65536), dtype="float32"),),
    outputs=(TensorInfo(name="out", shape=(4096, 65536), dtype="float32"),),
    bytes=2**31,
    flops=0,
)
GPU = Setup(
    key="gpu",
    card=Card(name="Test Card", capability=90, sm_count=132, shared_max=232448),
    problem=INFO,
    precision="fp32",
    baselines_us={"eager": EAGER_US, "compile": 750.0},
    floor_us=400.0,
    judge_version=JUDGE_VERSION,
)
COMPILE_ERRORS = Measurement(
    verdict=Verdict.COMPILE_ERROR,
    reason='line 33: identifier "al" is undefined\n    al = top;\nline 70: expected a ";"\n    }',
    line=33,
    judge_version=JUDGE_VERSION,
    setup="gpu",
)
WRONG = Measurement(
    verdict=Verdict.WRONG,
    reason="On input +1000, out[0, 0] is nan; expected 1.5e-05.",
    setup="gpu",
    judge_version=JUDGE_VERSION,
    trials=(
        Trial(kind="given", error=1e-7, bound=1e-5),
        Trial(kind="+1000", error=float("nan"), bound=3e-3),
    ),
)


def timed(time_us, setup=GPU, **fields):
    kinds = ("given", "normal", "×100", "×1e5", "×1e-3", "+1000", "−1000", "ramp")
    launch = LaunchReport(
        kernel="softmax", registers=40, shared_bytes=256, grid=(4096,), block=(256,), occupancy=0.75
    )
    return Measurement(
        verdict=Verdict.OK,
        setup=setup.key,
        judge_version=setup.judge_version,
        device=setup.card.label,
        emulated=setup.card.emulated,
        precision=setup.precision,
        trials=tuple(Trial(kind=kind, error=1.2e-7, bound=1e-5) for kind in kinds),
        timing=Timing(median_us=time_us, low_us=time_us - 2, high_us=time_us + 2, samples=20),
        baselines_us={"eager": EAGER_US},
        **{"launches": (launch,), **fields},
    )


class Sample:
    """Plays the engine's part. Nothing is stored until `flush`."""

    def __init__(self, folder, setup=GPU, info=INFO, **settings):
        origin = Origin(id=folder.name, created=0, problem=read_problem("softmax"), info=info)
        settings = {"models": (MODEL,), "base_url": "http://127.0.0.1:9/v1", **settings}
        Session.create(folder, origin, Settings(**settings), *([setup] if setup else []))
        self.folder = folder
        self.round = 0
        self._records, self._texts = [Round(number=0)], []
        self._last = {"idea": 0, "call": 0, "candidate": 0}

    def add(self, *records):
        self._records += records
        return self

    def flush(self):
        with closing(Database(self.folder / FILE_NAME, writable=True)) as database:
            database.append(self._records, self._texts)
        self._records, self._texts = [], []
        return self

    def next_round(self, *seeds):
        self.add(Round(number=self.round, finished=True))
        self.round += 1
        self.add(Round(number=self.round, seeds=seeds))

    def call(self, kind, reply=None, **fields):
        number = self._number("call")
        call = Call(
            id=number,
            kind=kind,
            round=self.round,
            model=MODEL,
            prompt=self._text(f"# Task\nThis is the {kind} prompt of call {number}."),
            reply=reply and self._text(reply),
            **{"state": "answered" if reply else "pending", **fields},
            usage=Usage(input_tokens=1000, output_tokens=500, usd=0.02) if reply else Usage(),
        )
        self.add(call)
        return call

    def idea(self, title, parent=None, state="branched", hypothesis="It saves a pass over x."):
        number = self._number("idea")
        fields = {"title": title, "category": "memory", "hypothesis": hypothesis}
        self.call("ideas", json.dumps([fields]), parent=parent)
        self.add(
            Idea(id=number, round=self.round, parent=parent, author=MODEL, state=state, **fields)
        )
        return number

    def candidate(self, measurement, idea=None, parent=None, source=None, **fields):
        number = self._number("candidate")
        source = source or KERNEL.replace(
            "// One block a row", f"// Version {number}. A row a block"
        )
        if "author" not in fields and "call" not in fields:
            reply = f"Here it is.\n```cuda\n{source}```"
            fields["call"] = self.call("code", reply, idea=idea, parent=parent).id
        place = {"id": number, "round": self.round, "idea": idea, "parent": parent}
        self.add(Candidate(**place, source=self._text(source), **{"author": MODEL, **fields}))
        if measurement:
            self.add(Judgement(candidate=number, measurement=measurement))
        return number

    def _number(self, kind):
        self._last[kind] += 1
        return self._last[kind]

    def _text(self, text):
        self._texts.append(text)
        return digest(text)


def small(folder, **settings):
    """Two finished rounds, and two ideas of the third that wait. The best is #3."""
    sample = Sample(folder, **{"budget_usd": 5, **settings})
    sample.candidate(timed(1250), author="bank", name="softmax/two_pass")
    sample.next_round(1)
    vectors = sample.idea("Load four floats at once", 1)
    sample.candidate(timed(800), vectors, 1)
    sample.candidate(timed(500), vectors, 2, author="tuner", tuned={"THREADS": 512})
    on_chip = sample.idea("Keep the row on chip", 1)
    sample.candidate(COMPILE_ERRORS, on_chip, 1)
    sample.candidate(WRONG, on_chip, 1)
    sample.candidate(timed(501), on_chip, 1)
    sample.next_round(3)
    sample.idea("Use a cluster of eight blocks", 3, "proposed")
    sample.idea("Prefetch the next row", 3, "proposed", "Loads then overlap the exponentials.")
    return sample.add(Status(state=State.REVIEW)).flush()


def large(folder, candidates, rounds=13, sources=(KERNEL,)):
    sample, draw = Sample(folder, rounds=rounds, budget_usd=500), random.Random(0)
    best, best_us = sample.candidate(timed(2000), author="bank", name="softmax/two_pass"), 2000
    made = best
    for number in range(1, rounds + 1):
        sample.next_round(best)
        seed, share = (
            best,
            (candidates - 1) * number // rounds - (candidates - 1) * (number - 1) // rounds,
        )
        for branch in range(share):
            if branch % 4 == 0:
                idea = sample.idea(f"Technique {branch // 4} of round {number}, at length", seed)
            time_us = 450 + 1500 * 0.8**number * draw.uniform(0.6, 3)
            measurement = draw.choice([COMPILE_ERRORS, WRONG, *[timed(time_us)] * 6])
            source = f"// Version {made + 1}.\n{draw.choice(sources)}"
            made = sample.candidate(measurement, idea, seed, source)
            if measurement.timing and time_us < best_us:
                best, best_us = made, time_us
    return sample.add(Status(state=State.DONE, reason="All rounds have run.")).flush()
