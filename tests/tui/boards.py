"""A suite and a whole model with invented figures, for tests and the benchmark."""

import random

from kerneltui.app.model.regions import search_folder
from kerneltui.app.roster import Member, Roster
from kerneltui.problem.source import read_problem
from kerneltui.records.model import Contribution, Cut, Region, Run, Span, Survey, Verification
from kerneltui.records.search import Origin, State, Status
from kerneltui.records.settings import Settings
from kerneltui.store.session import Session
from tests.tui import sample

DONE = Status(state=State.DONE, reason="It finished round 1.")


def search(folder, best_us, candidates=1):
    """torch.compile takes 750 µs, and each candidate costs $0.02."""
    made = sample.Sample(folder)
    for number in range(candidates):
        made.candidate(sample.timed(best_us + 10 * number))
    return made.add(DONE).flush()


def suite(root, count, candidates=1):
    draw = random.Random(0)
    names = [f"{number}_problem" for number in range(1, count + 1)]
    for name in names:
        search(root / name, draw.uniform(410, 900), candidates)
    Roster(members=tuple(Member(name=name, session=name) for name in names)).write(root)
    return root


def model(folder, repeats, best_us, candidates=1):
    """`repeats` are by region, and `best_us` by those that have been searched."""
    problem = read_problem("softmax")
    regions = [
        Region(
            name=name,
            key=name,
            span=Span(0, place, place + 1),
            phase="forward",
            repeats=count,
            modules=(f"layers.0.{name}",),
            has_parts=False,
            time_us=750,
            floor_us=400,
            problem=problem,
            info=sample.INFO,
        )
        for place, (name, count) in enumerate(repeats.items())
    ]
    whole_us = 750 * sum(repeats.values())
    survey = Survey(recording="", entries=(), device="Test Card", on_gpu=True, time_us=whole_us)
    source = problem.model_copy(update={"name": "llama"})
    origin = Origin(id=folder.name, created=0, problem=source, info=sample.INFO)
    settings = Settings(models=("mailbox",), budget_usd=5)
    Session.create(folder, origin, settings, survey, *regions, Cut(names=tuple(repeats)))
    for name, time_us in best_us.items():
        search(search_folder(folder, name), time_us, candidates)
    return folder


def verify(folder, *regions):
    result = Verification(
        device="Test Card",
        on_gpu=True,
        eager=Run(time_us=30000),
        compiled=Run(time_us=15000),
        compiled_mode="default",
        ours=Run(time_us=10000),
        mode="default",
        own_error=1e-3,
        error=1e-3,
        kernels=tuple(Contribution(region=name, candidate=1, saved_us=2500) for name in regions),
    )
    with Session(folder, writable=True) as session:
        session.write(result, DONE)
