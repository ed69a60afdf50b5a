"""A folder of problems, each searched in its own session."""

import ast
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from kerneltui.app.control import change_settings, send
from kerneltui.app.create import create_session
from kerneltui.app.orders import Orders, own_orders, read_orders
from kerneltui.app.problems import ProblemOptions, reusing_imports
from kerneltui.app.roster import Member, Roster, read_roster
from kerneltui.app.run import work_on
from kerneltui.app.scores import ProblemOutcome, outcome_of
from kerneltui.app.sessions import changed_at, remember
from kerneltui.engine.budget import Ledger
from kerneltui.engine.configuration import changed, load_settings, with_whole_paths
from kerneltui.problem.definitions.schema import DEFINITION_FILE, is_definition
from kerneltui.problem.sharing.pieces import STAR, Program
from kerneltui.problem.sharing.sources import fingerprint, is_stored_as
from kerneltui.problem.source import bundled_names, own_file, read_text
from kerneltui.records.base import digest
from kerneltui.records.commands import Pause, Resume
from kerneltui.records.errors import UserError
from kerneltui.records.files import make_folder, unwritable
from kerneltui.records.problem import ProblemSource
from kerneltui.records.search import State, Status
from kerneltui.records.settings import Settings
from kerneltui.store.folder import is_session
from kerneltui.store.lease import Lease, is_held
from kerneltui.store.session import Session

_CAPS = ("budget_tokens", "budget_usd")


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
        self.root, self._taken = root, set[Path]()
        self.members: list[SuiteFile] = []
        self.skipped: list[str] = []  # what was read, and is no problem
        found: dict[Path, str] = {}  # -> why it cannot be read
        for path, fault in sorted(_files(folder), key=lambda item: _natural(item[0])):
            try:
                if fault or is_definition(path) or is_problem(path):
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

    def roster(self, faults: Mapping[str, str], status: Status) -> Roster:
        members = (
            Member(
                name=each.name,
                session=each.session.name if each.session else "",
                fault=faults.get(each.name, each.fault),
            )
            for each in self.members
        )
        return Roster(members=tuple(members), status=status)

    def _session(self, path: Path, problem: ProblemSource) -> Path:
        """Named after its file, unless that session is another problem's."""
        usual, identity = self.root / _usual_name(path), fingerprint(problem)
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

    def __init__(self, sessions: Iterable[Path]) -> None:
        self._spent: dict[Path, dict[str, Fraction]] = {}
        self._total = dict.fromkeys(_CAPS, Fraction())  # exact, so the order does not matter
        self._counted_at = dict.fromkeys(sessions, 0.0)

    def _count(self, folder: Path) -> None:
        with Session(folder) as session:
            ledger = Ledger(session)
            spent = {"budget_tokens": Fraction(ledger.tokens), "budget_usd": Fraction(ledger.usd)}
        for name, amount in spent.items():
            self._total[name] += amount - self._spent.get(folder, {}).get(name, 0)
        self._spent[folder] = spent

    def left_for(self, folder: Path, whole: Settings) -> dict[str, float]:
        caps = whole.model_dump(include={*_CAPS}, exclude_none=True)
        for each, counted_at in self._counted_at.items() if caps else ():
            if (now := changed_at(each)) != counted_at and is_session(each):
                self._count(each)  # the user may have steered it too
                self._counted_at[each] = now
        own = self._spent.get(folder, {})
        return {
            name: type(cap)(max(Fraction(cap) - self._total[name] + own.get(name, 0), Fraction()))
            for name, cap in caps.items()
        }


def enlist(folder: Path, root: Path, options: ProblemOptions, changes: Mapping[str, Any]) -> Suite:
    """Stores what `run_suite` is to do, and starts nothing. Skips and favours are kept."""
    suite, settings = Suite(folder, root, options.read), load_settings(changes)
    earlier = read_orders(root)
    with _leased(root):
        Orders(
            folder=folder.resolve(),
            options=options,
            changes=with_whole_paths(changes),
            settings=settings,
            **(earlier.model_dump(include={"skipped", "favoured", "halted"}) if earlier else {}),
        ).write(root)
        suite.roster({}, Status()).write(root)
        steer_suite(root)  # ends a pause
    remember(root)
    return suite


@reusing_imports()
def run_suite(
    suite: Suite, say: Callable[[str], None]
) -> tuple[list[ProblemOutcome], State | None]:
    """Each problem's outcome, and the state of the search that stopped the suite, if one did.

    The caller holds the lease of its root. Sessions that are there already are carried on, so the
    same call resumes a suite.
    """
    root, halt = suite.root, None
    budget = SharedBudget(member.session for member in suite.members if member.session)
    faults = {member.name: member.fault for member in suite.members if member.fault}
    waiting = {member.name: member for member in suite.members}
    suite.roster(faults, Status(state=State.RUNNING)).write(root)
    while not halt and (name := (orders := own_orders(root)).next_of(waiting)):
        member = waiting.pop(name)
        say(f"[{len(suite.members) - len(waiting)}/{len(suite.members)}] {name}")
        if not (member.problem and member.session):
            continue
        try:
            halt = _search(member.problem, member.session, orders, budget, say)
            if not own_orders(root).next_of([name]):  # skipped meanwhile, and may yet be restored
                waiting[name] = member
        except UserError as error:  # one bad problem must not end the suite
            faults[name] = str(error)
            suite.roster(faults, Status(state=State.RUNNING)).write(root)
    if not halt and own_orders(root).paused:
        halt = Status(state=State.PAUSED, reason="Paused by the user.")
    outcomes = [_outcome(member, faults.get(member.name, "")) for member in suite.members]
    wanted = [outcome for outcome in outcomes if outcome.problem not in own_orders(root).skipped]
    suite.roster(faults, halt or _ending(wanted)).write(root)
    return outcomes, halt.state if halt else None


def resume_suite(root: Path) -> None:
    """As it was enlisted, with no output. The caller holds the lease."""
    orders = own_orders(root)
    run_suite(Suite(orders.folder, root, orders.options.read), lambda line: None)


def _search(
    problem: ProblemSource,
    folder: Path,
    orders: Orders,
    budget: SharedBudget,
    say: Callable[[str], None],
) -> Status | None:
    """Its status, if that ends the whole suite's run."""
    caps = budget.left_for(folder, orders.settings)
    if is_session(folder):
        change_settings(folder, {**orders.changes, **caps})
    else:
        create_session(problem, orders.settings.model_copy(update=caps), folder)
    status, faulted = work_on(folder, review=False, waits_for_mail=False, say=say)
    return status if faulted or status.state is State.STOPPED else None


def _outcome(member: SuiteFile, fault: str) -> ProblemOutcome:
    try:
        if not fault and member.session and is_session(member.session):
            with Session(member.session) as session:
                return outcome_of(member.name, session)
    except UserError as error:
        fault = str(error)
    return ProblemOutcome(member.name, State.FAILED if fault else State.NEW, fault)


def _ending(outcomes: Sequence[ProblemOutcome]) -> Status:
    counts = Counter(outcome.state for outcome in outcomes)
    if left := len(outcomes) - counts[State.DONE] - counts[State.FAILED]:
        state = State.WAITING if counts[State.WAITING] else State.PAUSED
        return Status(state=state, reason=f"{left} of {len(outcomes)} are not finished.")
    return Status(state=State.DONE if counts[State.DONE] else State.FAILED)


def _leased(root: Path) -> Lease:
    try:
        make_folder(root)
    except OSError as error:
        raise unwritable(root, error.strerror) from error
    return Lease(root)


def steer_suite(root: Path, changes: Mapping[str, Any] | None = None, **wishes: object) -> None:
    """Changes settings, or other fields of its `Orders`, also while it runs. Starts nothing."""
    orders, roster = own_orders(root).model_copy(update=wishes), read_roster(root)
    members = roster.members if roster else ()
    begun = {m.name: folder for m in members if (folder := m.folder(root)) and is_session(folder)}
    running = {name for name, folder in begun.items() if is_held(folder)}
    halted = {n for n in running | orders.halted if orders.paused or n in orders.skipped}
    for name in (orders.halted - halted) & begun.keys():
        send(begun[name], Resume(), wake=False)
    update: dict[str, object] = {"halted": frozenset(halted)}
    if changes:
        update |= {
            "settings": changed(orders.settings, changes),
            "changes": orders.changes | with_whole_paths(changes),
        }
    (new := orders.model_copy(update=update)).write(root)
    for name in halted - orders.halted:
        send(begun[name], Pause(), wake=False)
    if changes and running:
        budget = SharedBudget(begun.values())
        for folder in map(begun.__getitem__, running):
            change_settings(folder, {**changes, **budget.left_for(folder, new.settings)})


def renew_cap(root: Path, folder: Path) -> None:
    """Before the user steers one problem: the others may have spent what its last turn left."""
    orders, roster = read_orders(root), read_roster(root)
    if orders and roster:
        budget = SharedBudget(filter(None, (member.folder(root) for member in roster.members)))
        caps = budget.left_for(folder, orders.settings)
        with Session(folder) as session:
            is_stale = session.settings.model_dump(include={*caps}) != caps
        if is_stale:
            change_settings(folder, caps)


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


def is_problem(path: Path) -> bool:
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
