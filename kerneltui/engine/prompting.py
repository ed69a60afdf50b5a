"""Filling the templates in `prompts/` from a session."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from kerneltui.engine.bank import related_entry
from kerneltui.engine.consent import CPU, Consent
from kerneltui.engine.history import failure_line, recent_history
from kerneltui.plan.names import name_lines
from kerneltui.plan.source import with_defaults
from kerneltui.present import figures
from kerneltui.present.names import assignments
from kerneltui.present.templates import templates_in
from kerneltui.problem.sharing.sources import MAX_BLOCK_CHARS, shown_part
from kerneltui.records.card import ASSUMED_GPU, Card
from kerneltui.records.comparison import MARK, rivals, speedup_over
from kerneltui.records.measurement import Measurement, Precision, Profile
from kerneltui.records.problem import PythonSource
from kerneltui.records.search import Candidate, Category, Idea
from kerneltui.records.text import clipped, fenced, one_line
from kerneltui.store.session import Session

_MAX_IMPORT_CHARS = 50_000
_CAPTURED_TABLES = "_tables.py"  # tensors in base64
_MAX_FAILURES = 4


@dataclass(frozen=True)
class _Seen:
    """A candidate as a prompt shows it."""

    id: int
    source: str  # with its tuned values as the defaults
    faulty_line: str
    measurement: Measurement | None
    profile: Profile | None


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
    seed = session.candidates[idea.parent] if idea.parent else None
    failed = [] if seed or session.best else list(session.candidates.values())
    return _render(
        "code",
        session,
        seed,
        example=related_entry(session.origin.info) if session.settings.bank else None,
        idea=idea,
        branch=branch,
        varied=varied,
        failures=_failures(session, [candidate for candidate in failed if candidate.call]),
    )


def repair_prompt(session: Session, failed: Candidate) -> str:
    earlier = [c for c in session.lineage(failed.id)[:-1] if c.idea == failed.idea]
    idea = session.ideas[failed.idea] if failed.idea else None
    return _render("repair", session, failed, idea=idea, failures=_failures(session, earlier))


def retry_prompt(prompt: str, complaint: str) -> str:
    return _templates().get_template("retry.md.j2").render(prompt=prompt, complaint=complaint)


def target_card(session: Session) -> Card:
    """The GPU that the session's kernels are meant for, even while it has only an emulator."""
    setup = session.setup
    return setup.card if setup and not setup.card.emulated else ASSUMED_GPU


def _render(kind: str, session: Session, seed: Candidate | None, **task: object) -> str:
    setup, info, card = session.setup, session.info, target_card(session)
    emulating = card is ASSUMED_GPU and Consent(session.origin.id, session.folder).device == CPU
    baseline = None if _is_faulty(session.baseline_measurement) else session.baseline
    return (
        _templates()
        .get_template(f"{kind}.md.j2")
        .render(
            problem=shown_part(session.origin.problem),
            info=info,
            names=name_lines(info),
            needs_wide_indices=any(tensor.nbytes >= 2**31 for tensor in info.tensors.values()),
            emulated_info=setup.problem if setup and emulating else None,
            setup=setup,
            rivals=_rivals(session),
            graph_rivals=_rivals(session, graph=True),
            launch_bound=figures.launch_bound_notice(setup),
            baseline=shown_part(baseline) if baseline else None,
            mark=session.mark,
            card=card,
            assumed=card is ASSUMED_GPU,
            precision=session.settings.precision or (setup.precision if setup else Precision.FP32),
            note=session.steering.note,
            seed=_seen(session, seed) if seed else None,
            **task,
        )
    )


def _rivals(session: Session, *, graph: bool = False) -> figures.Table:
    setup = session.setup
    if not setup or setup.card.emulated:
        return []
    return figures.times_table("", rivals(setup, session.mark, graph=graph), setup.problem.dynamic)


def _is_faulty(measurement: Measurement | None) -> bool:
    return bool(measurement and measurement.verdict.blames_kernel)


def _seen(session: Session, candidate: Candidate) -> _Seen:
    source, measurement = session.text(candidate.source), session.result(candidate.id)
    line = measurement.line if measurement else None
    return _Seen(
        candidate.id,
        with_defaults(source, candidate.tuned)[0],
        one_line("".join(source.split("\n")[line - 1 : line]), 200) if line else "",
        measurement,
        session.profiles.get(candidate.id),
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
            blocks.append(f"{path}:\n" * (len(source.files) > 1) + _fenced(text, "python"))
    return "\n\n".join(blocks)


def _fenced(text: str, language: str) -> str:
    return fenced(clipped(text.rstrip(), MAX_BLOCK_CHARS), language)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = templates_in(Path(__file__).with_name("prompts"))
    environment.globals.update(figures=figures, speedup_over=speedup_over, MARK=MARK)
    environment.filters.update(
        table=lambda table: fenced("\n".join(figures.aligned(table)), "text"),
        assignments=assignments,
        clipped=clipped,
        fenced=_fenced,
        python_files=_python_files,
    )
    return environment
