"""Making a session."""

import asyncio
import logging
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kerneltui.app.originals import port_command, read_seed
from kerneltui.app.problems import describe, read_baseline, reusing_imports, shareable
from kerneltui.app.sessions import fresh_folder, remember
from kerneltui.engine.bank.matching import entries_for, seeds_for
from kerneltui.engine.bank.storage import Bank, read_bank
from kerneltui.engine.budget import capped
from kerneltui.engine.configuration import load_settings
from kerneltui.engine.consent import Consent
from kerneltui.llm.specs import HOW_TO_GET_A_MODEL, NONE
from kerneltui.present.figures import range_text
from kerneltui.problem.sharing.sources import used_beside
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import TunedValues
from kerneltui.records.problem import ProblemInfo, ProblemSource, PythonSource
from kerneltui.records.search import BANK, USER, Baseline, Candidate, Idea, Origin
from kerneltui.records.settings import Settings
from kerneltui.records.text import printable
from kerneltui.store.folder import check_free
from kerneltui.store.session import Session


class NothingToSearch(UserError):
    """There is no model, and no kernel to tune."""


def new_search(
    problem: ProblemSource,
    changes: Mapping[str, Any],
    folder: Path | None = None,
    seed_files: Sequence[Path] = (),
    baseline_file: Path | None = None,
) -> Path:
    """`changes` are the settings that win over the user's files and environment."""
    seeds = [(path.name, read_seed(path)) for path in seed_files]
    baseline = read_baseline(baseline_file) if baseline_file else None
    return create_session(problem, load_settings(changes), folder, seeds, baseline=baseline)


@reusing_imports()
def create_session(
    problem: ProblemSource,
    settings: Settings,
    folder: Path | None = None,
    seed_files: Sequence[tuple[str, str | PythonSource]] = (),
    info: ProblemInfo | None = None,
    baseline: PythonSource | None = None,
) -> Path:
    """Starts nothing. `seed_files` are pairs of a name and what `read_seed` gives.

    Without `info` the problem is traced in a worker, which takes seconds: use a thread in an app.
    """
    if folder:
        check_free(folder)
    settings = capped(settings)
    info = info or asyncio.run(describe(problem))
    kernels = [(name, seed) for name, seed in seed_files if isinstance(seed, str)]
    ports: list[Idea] = []
    for port in (port_command(seed, info) for _, seed in seed_files if not isinstance(seed, str)):
        ports.append(port.idea(len(ports) + 1, 0, has_baseline=bool(baseline)))
        baseline = baseline or port.baseline
    problem = shareable(problem, info, baseline)
    baseline = baseline and used_beside(baseline, problem)
    bank = _read_bank(settings)
    entries = seeds_for(info, bank.entries)
    if NONE in settings.models and not entries and not kernels:
        cause = _why_no_seeds(info, bank) if settings.bank else "the bank is off"
        if ports:
            raise UserError(
                f"{seed_files[0][0]} has no launch plan, so a model must port it, and {cause}. "
                f"Write its plan as docs/candidates.md shows, or {HOW_TO_GET_A_MODEL}."
            )
        raise NothingToSearch(
            f"There is nothing to search {problem.name} with: no model, and {cause}. Give a "
            f"kernel to tune with --seed-file, or {HOW_TO_GET_A_MODEL}."
        )
    seeds: list[tuple[str, str, str, TunedValues]]
    seeds = [(USER, name, source, {}) for name, source in kernels]
    seeds += [(BANK, entry.name, entry.source, entry.tuned) for entry in entries]
    candidates = [
        Candidate(
            id=number,
            round=0,
            idea=None,
            parent=None,
            author=author,
            name=name,
            source=digest(source),
            tuned=tuned,
        )
        for number, (author, name, source, tuned) in enumerate(seeds, start=1)
    ]
    folder = folder or fresh_folder(problem.name)
    origin = Origin(id=uuid.uuid4().hex, created=time.time(), problem=problem, info=info)
    texts = [source for _, _, source, _ in seeds]
    baselines = [Baseline(id=1, source=baseline)] if baseline else []
    # First, so that no session is ever there without the choices that it was made with.
    consent = Consent(origin.id, folder)
    consent.agree_to(settings)
    named = [entry.source for entry in entries if entry.is_chosen]
    consent.trust(*(source for _, source in kernels), *named)
    Session.create(folder, origin, settings, *baselines, *ports, *candidates, texts=texts)
    remember(folder)
    return folder


def _read_bank(settings: Settings) -> Bank:
    if not settings.bank:
        return Bank()
    bank = read_bank(Path(settings.team_bank) if settings.team_bank else None)
    for sentence in bank.skipped:
        logging.getLogger(__name__).warning("%s", printable(sentence))
    return bank


def _why_no_seeds(info: ProblemInfo, bank: Bank) -> str:
    if info.dynamic and entries_for(info, bank.entries):
        return f"the bank's kernels for it do not serve all of {range_text(info.dynamic)}"
    return "the bank has no kernel for it"
