"""A folder of problems, each searched in its own session, and KernelBench's scores for it."""

import ast
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from kerneltui.app.control import change_settings
from kerneltui.app.create import create_session
from kerneltui.app.problems import reusing_imports
from kerneltui.app.run import work_on
from kerneltui.engine.budget import Ledger
from kerneltui.engine.configuration import load_settings
from kerneltui.problem.definitions.schema import DEFINITION_FILE, is_definition
from kerneltui.problem.sharing.pieces import STAR, Program
from kerneltui.problem.sharing.sources import fingerprint, is_stored_as
from kerneltui.problem.source import bundled_names, own_file, read_text
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource
from kerneltui.records.search import State, Usage
from kerneltui.records.settings import Settings
from kerneltui.store.folder import is_session
from kerneltui.store.session import Session

BASELINES = ("eager", "compile")
THRESHOLDS = (0, 1, 2)


@dataclass(frozen=True)
class ProblemOutcome:
    """How far one problem of a suite has come."""

    problem: str
    state: State
    reason: str = ""
    session: str = ""
    device: str = ""
    best: int | None = None
    time_us: float | None = None
    speedups: dict[str, float] = field(default_factory=dict)  # by baseline
    usage: Usage = field(default_factory=Usage)
    older_judge: bool = False  # its verdicts are from one


def is_suite(name: str) -> bool:
    path = Path(name)
    return path.is_dir() and name not in bundled_names() and not own_file(path)


@dataclass(frozen=True)
class SuiteFile:
    """A file of the suite, with its problem and its session, or else why it has none."""

    name: str
    problem: ProblemSource | None = None
    session: Path | None = None
    fault: str = ""


class Suite:
    """The problems under a folder. A session belongs to a problem, whatever its file was before."""

    def __init__(self, folder: Path, root: Path, read: Callable[[str], ProblemSource]) -> None:
        self._root, self._taken = root, set[Path]()
        self.members: list[SuiteFile] = []
        self.skipped: list[str] = []  # what was read, and is no problem
        found: dict[Path, str] = {}  # -> why it cannot be read
        for path, fault in sorted(_files(folder), key=lambda item: _natural(item[0])):
            try:
                if fault or is_definition(path) or _is_problem(path):
                    found[path.relative_to(folder)] = fault
                else:
                    self.skipped.append(path.relative_to(folder).as_posix())
            except UserError as error:
                found[path.relative_to(folder)] = str(error)
        if not found:
            raise UserError(
                f"{folder} holds no problem: no .py file in it defines get_inputs(), and it has "
                f"no {DEFINITION_FILE}."
            )
        counts = Counter(map(_usual_name, found))
        for path, fault in found.items():
            name = _usual_name(path) if counts[_usual_name(path)] == 1 else path.as_posix()
            try:
                problem = None if fault else read(str(folder / path))
                session = self._session(path, problem) if problem else None
                self.members.append(SuiteFile(name, problem, session, fault))
            except UserError as error:
                self.members.append(SuiteFile(name, fault=str(error)))

    def _session(self, path: Path, problem: ProblemSource) -> Path:
        """Named after its file, unless that session is another problem's."""
        usual, identity = self._root / _usual_name(path), fingerprint(problem)
        own = usual.with_name(f"{usual.name}@{digest(path.as_posix(), identity)[:8]}")
        if usual in self._taken or is_session(own):
            return own
        if is_session(usual):
            with Session(usual) as session:
                if not is_stored_as(problem, session.origin.problem):
                    return own
        self._taken.add(usual)
        return usual


class SharedBudget:
    """The whole suite's budget: a problem gets what the other sessions have left of it."""

    def __init__(self, settings: Settings, sessions: Iterable[Path]) -> None:
        self._caps = {"budget_tokens": settings.budget_tokens, "budget_usd": settings.budget_usd}
        self._spent: dict[Path, dict[str, Fraction]] = {}
        self._total = dict.fromkeys(self._caps, Fraction())  # exact, so the order does not matter
        for folder in sessions:
            self.count(folder)

    def count(self, folder: Path) -> None:
        if not is_session(folder):
            return
        with Session(folder) as session:
            ledger = Ledger(session)
            spent = {"budget_tokens": Fraction(ledger.tokens), "budget_usd": Fraction(ledger.usd)}
        for name, amount in spent.items():
            self._total[name] += amount - self._spent.get(folder, {}).get(name, 0)
        self._spent[folder] = spent

    def left_for(self, folder: Path) -> dict[str, float]:
        own = self._spent.get(folder, {})
        return {
            name: type(cap)(max(Fraction(cap) - self._total[name] + own.get(name, 0), Fraction()))
            for name, cap in self._caps.items()
            if cap is not None
        }


@reusing_imports()
def run_suite(
    suite: Suite, changes: Mapping[str, Any], say: Callable[[str], None]
) -> tuple[list[ProblemOutcome], State | None]:
    """Each problem's outcome, and the state of the search that stopped the suite, if one did.

    Sessions that are there already are carried on, so the same call resumes a suite.
    """
    settings = load_settings(changes)
    budget = SharedBudget(settings, (member.session for member in suite.members if member.session))
    outcomes, halt = [], None
    for place, member in enumerate(suite.members, start=1):
        name, problem, session = member.name, member.problem, member.session
        if not halt:
            say(f"[{place}/{len(suite.members)}] {name}")
        if not (problem and session):
            outcomes.append(ProblemOutcome(name, State.FAILED, member.fault))
            continue
        try:
            if not halt:
                caps = budget.left_for(session)
                if is_session(session):
                    change_settings(session, {**changes, **caps})
                else:
                    create_session(problem, settings.model_copy(update=caps), session)
                status, faulted = work_on(session, review=False, waits_for_mail=False, say=say)
                halt = status.state if faulted or status.state is State.STOPPED else None
            outcomes.append(
                outcome_of(name, session)
                if is_session(session)
                else ProblemOutcome(name, State.NEW)
            )
        except UserError as error:  # one bad problem must not end the suite
            outcomes.append(ProblemOutcome(name, State.FAILED, str(error)))
        budget.count(session)
    return outcomes, halt


def outcome_of(name: str, folder: Path) -> ProblemOutcome:
    with Session(folder) as session:
        setup, best = session.setup, session.best
        measurement = session.best_result
        time_us = measurement.time_us if measurement else None
        baselines = measurement.baselines_us if measurement else {}
        return ProblemOutcome(
            name,
            session.status.state,
            session.status.reason,
            session=str(folder),
            device=setup.card.label if setup else "",
            best=best.id if best else None,
            time_us=time_us,
            speedups={b: baselines[b] / time_us for b in BASELINES if time_us and b in baselines},
            usage=session.usage,
            older_judge=session.is_outdated,
        )


def scores(outcomes: Sequence[ProblemOutcome], baseline: str) -> dict[str, float | None] | None:
    """fast_p is the share of all problems with a right kernel more than p times as fast.

    The geometric mean is over those with a right kernel. None if the baseline was never timed.
    Beside today's verdicts, an older judge's count as unsolved.
    """
    if any(outcome.device and not outcome.older_judge for outcome in outcomes):
        outcomes = [ProblemOutcome(o.problem, o.state) if o.older_judge else o for o in outcomes]
    solved = [outcome for outcome in outcomes if outcome.best is not None]
    speedups = [outcome.speedups[baseline] for outcome in solved if baseline in outcome.speedups]
    if not speedups and (solved or baseline != "eager"):
        return None
    counts = {p: sum(speedup > p for speedup in speedups) if p else len(solved) for p in THRESHOLDS}
    return {
        **{f"fast_{p}": count / len(outcomes) for p, count in counts.items()},
        "geometric_mean": geometric_mean(speedups) if speedups else None,
    }


def _files(folder: Path) -> Iterator[tuple[Path, str]]:
    """At any depth. A folder that cannot be listed comes with the cause."""
    errors: list[OSError] = []
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=errors.append, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        real, top = Path(parent).resolve(), folder.resolve()
        leads_back = real.is_relative_to(top) or top.is_relative_to(real)
        if real in seen or (Path(parent) != folder and Path(parent).is_symlink() and leads_back):
            folders.clear()
            continue
        seen.add(real)
        paths = [Path(parent, name) for name in files if not name.startswith(".")]
        if DEFINITION_FILE in files:  # the Python beside it is its reference and its solutions
            paths = [own_file(Path(parent)) or Path(parent, DEFINITION_FILE)]
            folders.clear()
        yield from ((path, "") for path in paths if path.suffix == ".py" or is_definition(path))
    yield from ((Path(e.filename), f"Cannot read {e.filename}: {e.strerror}.") for e in errors)


def _is_problem(path: Path) -> bool:
    """It defines `get_inputs`, or imports it for a `Model`."""
    if path.exists() and not path.is_file():  # reading a pipe would never end
        raise UserError(f"{path} is not a plain file.")
    program = Program({path.name: read_text(path)})
    inputs, model, stars = (program.bindings(path.name, n) for n in ("get_inputs", "Model", STAR))
    if any(not isinstance(piece.node, ast.alias) for piece in inputs):
        return True
    return bool(inputs or stars) and any(not isinstance(piece.node, ast.alias) for piece in model)


def _usual_name(path: Path) -> str:
    return re.sub(r"(-problem)?\.py$|(-definition)?\.json$", "", "-".join(path.parts))


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), str(path))
