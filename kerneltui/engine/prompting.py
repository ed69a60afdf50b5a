"""Filling the templates in `prompts/` from a session, with a bounded history of what was tried."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import jinja2

from kerneltui.compile import library
from kerneltui.engine.bank.entry import BankEntry
from kerneltui.engine.bank.matching import related_entry
from kerneltui.engine.bank.storage import read_bank
from kerneltui.engine.consent import CPU, Consent
from kerneltui.judge.bounds import laxness
from kerneltui.plan.names import name_lines
from kerneltui.present import figures, status
from kerneltui.present.diagnosis import Diagnosis, diagnose, floor_text
from kerneltui.present.figures import format_percent
from kerneltui.present.names import assignments
from kerneltui.present.templates import templates_in
from kerneltui.problem.sharing.sources import code_block, shown_part
from kerneltui.records.card import ASSUMED_GPU, EMULATOR
from kerneltui.records.comparison import COMPILED, USER_BASELINE, baselines, speedup_over
from kerneltui.records.measurement import Measurement, Precision, TorchKernel, Verdict
from kerneltui.records.problem import PythonSource
from kerneltui.records.search import Candidate, Category, Idea
from kerneltui.records.text import clipped, fenced, one_line
from kerneltui.store.session import Session

_MAX_IMPORT_CHARS = 50_000
_CAPTURED_TABLES = "_tables.py"  # tensors in base64
_DENSE_FLOPS_PER_BYTE = 32  # about a product of 32 rows: one of fewer mostly streams its weights
_USES_LOOPS = re.compile(r"::(?:Gemm|Attention)<")
_MAX_FAILURES = 4
_MAX_KERNELS = 12
_MAX_HYPOTHESIS_CHARS = 1200  # five long sentences, which is the most that a model is asked for
RECENT_IDEAS = 24
ANCESTORS = 8


@dataclass(frozen=True)
class _Seen:
    """A candidate as a prompt shows it."""

    id: int
    source: str  # with its tuned values as the defaults
    faulty_line: str
    measurement: Measurement | None
    diagnoses: list[Diagnosis]


def ideas_prompt(
    session: Session,
    seed: Candidate | None,
    count: int,
    favoured: Sequence[Category],
    hint: str = "",
) -> str:
    return _render(
        "ideas",
        session,
        seed,
        history=recent_history(session, seed),
        count=count,
        favoured=favoured,
        hint=hint,
    )


def code_prompt(session: Session, idea: Idea, branch: int, *, varied: bool) -> str:
    """`branch` counts the idea's earlier branches; when `varied`, each takes its own angle."""
    if idea.original:
        return _port_prompt(session, idea, branch, varied)
    seed = session.candidates[idea.parent] if idea.parent else None
    failed = [] if seed or session.best else list(session.candidates.values())
    return _render(
        "code",
        session,
        seed,
        example=_example(session) if session.settings.bank and not seed else None,
        idea=idea,
        branch=branch,
        varied=varied,
        failures=_failures(session, [candidate for candidate in failed if candidate.call]),
    )


def _port_prompt(session: Session, idea: Idea, branch: int, varied: bool) -> str:
    original, baseline, ran = idea.original, session.baseline, session.baseline_measurement
    is_baseline = original and baseline and baseline.main in (original.main, f"{original.main}.py")
    # Any other failure may be this machine's, such as a missing compiler.
    verdict = failure_line(ran) if is_baseline and ran and ran.verdict is Verdict.WRONG else ""
    task = {"idea": idea, "branch": branch, "varied": varied, "original_verdict": verdict}
    return _render("port", session, None, **task)


def repair_prompt(session: Session, failed: Candidate) -> str:
    earlier = [c for c in session.lineage(failed.id)[:-1] if c.idea == failed.idea]
    idea = session.ideas[failed.idea] if failed.idea else None
    return _render("repair", session, failed, idea=idea, failures=_failures(session, earlier))


def retry_prompt(prompt: str, complaint: str, edits: str = "", whole: bool = False) -> str:
    """`edits` are those that did not apply. With `whole`, it asks for no more of them."""
    template = _templates().get_template("retry.md.j2")
    return template.render(prompt=prompt, complaint=complaint, edits=edits, whole=whole)


def _render(kind: str, session: Session, seed: Candidate | None, **task: object) -> str:
    setup, info, card = session.setup, session.info, session.target_card
    # The listing gives an idea all the numbers that matter.
    named = info.model_copy(update={"scalars": {}}) if kind == "ideas" and info.listing else info
    baseline = None if _is_faulty(session.baseline_measurement) else session.baseline
    return (
        _templates()
        .get_template(f"{kind}.md.j2")
        .render(
            writes_code=kind != "ideas",
            problem=shown_part(session.origin.problem),
            info=info,
            names=name_lines(named),
            suits_loops=_suits_loops(session),
            needs_wide_indices=any(tensor.nbytes >= 2**31 for tensor in info.tensors.values()),
            emulated_info=setup.problem if setup and _is_emulating(session) else None,
            setup=setup,
            baselines=_baseline_times(session),
            graph_baselines=_baseline_times(session, graph=True),
            launch_bound=setup and setup.card == card and figures.launch_bound_notice(setup),
            baseline=shown_part(baseline) if baseline else None,
            user_baseline=session.user_baseline,
            card=card,
            assumed=card is ASSUMED_GPU,
            precision=_precision(session),
            note=session.steering.note,
            seed=_seen(session, seed) if seed else None,
            **task,
        )
    )


def _is_emulating(session: Session) -> bool:
    """Whether the kernels that models write run on the emulator."""
    has_no_gpu = session.setup is None or session.emulated
    return has_no_gpu and Consent(session.origin.id, session.folder).device == CPU


def _precision(session: Session) -> Precision:
    """Even before it is vetted, no problem is held to more than its own types give."""
    setup, own = session.setup, Precision(session.info.half_precision or Precision.FP32)
    return max(session.settings.precision or (setup.precision if setup else own), own, key=laxness)


def _suits_loops(session: Session) -> bool:
    """Whether its products are large and coarse enough for the library's main loops."""
    info = session.info
    is_exact = _precision(session) is Precision.FP32
    is_dense = info.flops >= _DENSE_FLOPS_PER_BYTE * info.bytes
    return is_dense and not is_exact and session.target_card.capability >= 80


def _example(session: Session) -> BankEntry | None:
    card = EMULATOR if _is_emulating(session) else session.target_card
    # Those for regions are too particular to learn from.
    regional = ("models/", "training/")
    entries = [e for e in read_bank().entries if not (e.bundled and e.name.startswith(regional))]
    if _suits_loops(session):  # one with its own loop would lead the model to write one too
        entries = [entry for entry in entries if _USES_LOOPS.search(entry.source)]
    return related_entry(session.origin.info, card, entries)


def _baseline_times(session: Session, *, graph: bool = False) -> figures.Table:
    setup = session.setup
    if not setup or setup.card != session.target_card:
        return []
    return figures.times_table(
        "", baselines(setup, session.user_baseline, graph=graph), setup.problem.dynamic
    )


def _is_faulty(measurement: Measurement | None) -> bool:
    return bool(measurement and measurement.verdict.blames_kernel)


def _seen(session: Session, candidate: Candidate) -> _Seen:
    source, measurement = session.text(candidate.source), session.result(candidate.id)
    line, launches = (measurement.line, measurement.launches) if measurement else (None, ())
    return _Seen(
        candidate.id,
        session.tuned_source(candidate),
        one_line("".join(source.split("\n")[line - 1 : line]), 200) if line else "",
        measurement,
        diagnose(launches, session.target_card, session.profiles.get(candidate.id), source),
    )


def _failures(session: Session, candidates: Sequence[Candidate]) -> list[str]:
    measurements = (session.measurement(candidate.id) for candidate in candidates)
    lines = dict.fromkeys(failure_line(m) for m in measurements if m and m.verdict.blames_kernel)
    return list(lines)[-_MAX_FAILURES:]


def _python_files(source: PythonSource, shown_already: Collection[str] = ()) -> str:
    blocks = []
    for path, text in source.files.items():
        is_data = len(text) > _MAX_IMPORT_CHARS or path.endswith(_CAPTURED_TABLES)
        if is_data and path != source.main:
            blocks.append(f"{path}: {len(text):,} characters, left out.")
        elif not any(set(text.split("\n")) <= set(old.split("\n")) for old in shown_already):
            heading = f"{path}:\n" if len(source.files) > 1 else ""
            blocks.append(heading + code_block(text, "python" if path.endswith(".py") else "cuda"))
    return "\n\n".join(blocks)


def _kernel_lines(kernels: Sequence[TorchKernel]) -> str:
    """The slowest, in the order in which they first run."""
    slowest = sorted(kernels, key=lambda kernel: -kernel.time_us)
    lines = [
        f"{figures.format_time(k.time_us):>9}  {k.launches} × {k.name}"
        for k in kernels
        if k in slowest[:_MAX_KERNELS]
    ]
    if rest := slowest[_MAX_KERNELS:]:
        time = figures.format_time(sum(kernel.time_us for kernel in rest))
        lines.append(f"{time:>9}  {sum(kernel.launches for kernel in rest)} other launches")
    return "\n".join(lines)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = templates_in(Path(__file__).with_name("prompts"))
    environment.globals.update(
        figures=figures,
        library=library,
        status=status,
        speedup_over=speedup_over,
        floor_text=floor_text,
        COMPILED=COMPILED,
        USER_BASELINE=USER_BASELINE,
    )
    environment.filters.update(
        kernel_lines=_kernel_lines,
        table=lambda table: fenced("\n".join(figures.aligned(table)), "text"),
        assignments=assignments,
        clipped=clipped,
        fenced=code_block,
        python_files=_python_files,
    )
    return environment


@dataclass(frozen=True)
class History:
    """The ideas that a prompt lists, and how many it leaves out."""

    lines: list[str]
    omitted: int


def recent_history(session: Session, seed: Candidate | None) -> History:
    """The latest ideas, and those that led to the seed."""
    ideas = [idea for idea in session.ideas.values() if idea.parent]
    ancestors = [candidate.idea for candidate in session.lineage(seed.id)] if seed else []
    kept = {idea.id for idea in ideas[-RECENT_IDEAS:]} | set(ancestors[-ANCESTORS:])
    branches: dict[int | None, list[Candidate]] = defaultdict(list)
    for candidate in session.candidates.values():
        branches[candidate.idea].append(candidate)
    lines = [_line(session, idea, branches[idea.id]) for idea in ideas if idea.id in kept]
    return History(lines, omitted=len(ideas) - len(lines))


def least_explored(session: Session) -> list[Category]:
    tried = Counter(idea.category for idea in session.ideas.values())
    return sorted(get_args(Category), key=lambda category: tried[category])


def failure_line(measurement: Measurement) -> str:
    return f"{measurement.verdict}: {one_line(measurement.reason, 200)}"


def _line(session: Session, idea: Idea, branches: Sequence[Candidate]) -> str:
    start = session.measurement(idea.parent) if idea.parent else None
    speed = f" ({format_percent(start.speedup)})" if start and start.speedup else ""
    category = f" [{idea.category}]" if idea.category else ""
    return (
        f"Round {idea.round}, on #{idea.parent}{speed}: {one_line(idea.title, 100)}{category}. "
        f"{_gist(idea.hypothesis)} → {_outcome(session, idea, branches)}"
    )


def _gist(hypothesis: str) -> str:
    """A long one loses its middle: it may well open with the fault, and end with the remedy."""
    text, half = " ".join(hypothesis.split()), _MAX_HYPOTHESIS_CHARS // 2
    if len(text) <= _MAX_HYPOTHESIS_CHARS:
        return text
    opening, ending = text[:half], text[-half:]
    return f"{opening.rpartition('. ')[0] or opening} … {ending.partition('. ')[2] or ending}"


def _outcome(session: Session, idea: Idea, branches: Sequence[Candidate]) -> str:
    if idea.state == "dropped":
        return "rejected by the engineer"
    measured = [(c.id, m) for c in branches if (m := session.measurement(c.id))]
    if speeds := [(m.speedup, number) for number, m in measured if m.speedup]:
        speedup, number = max(speeds)
        return f"#{number}, {format_percent(speedup)}"
    failures = [m for _, m in measured if m.verdict.blames_kernel]
    return f"no right kernel ({failure_line(failures[-1])})" if failures else "not measured yet"
