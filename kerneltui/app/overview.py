"""A suite or a whole model as one sheet of rows, and the steering that both share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from kerneltui.app import control
from kerneltui.app.glances import Glances
from kerneltui.app.orders import own_orders, read_orders
from kerneltui.app.roster import Member, read_roster
from kerneltui.app.scores import ProblemOutcome, outcome_of, score_lines, scores
from kerneltui.app.sessions import checked_status, current_status, sessions_in
from kerneltui.present.figures import format_count, format_factor, format_percent
from kerneltui.present.status import EMULATED_NOTICE, OLDER_JUDGE_NOTICE
from kerneltui.records.comparison import COMPILED, EAGER
from kerneltui.records.search import State, Status, Usage
from kerneltui.records.settings import Settings
from kerneltui.store.folder import is_session
from kerneltui.store.lease import is_held
from kerneltui.store.session import Session

Wish = Literal["skip", "favour", "restore"]


@dataclass(frozen=True)
class Row:
    """A problem or a region. Its times are those of one call."""

    name: str
    state: State | None = None  # None until it has been read
    reason: str = ""
    session: Path | None = None  # once its search has begun
    is_favoured: bool = False
    is_skipped: bool = False
    left_because: str = ""  # why it is not searched
    repeats: float | None = None
    share: float | None = None
    torch_us: float | None = None
    best_us: float | None = None
    floor_us: float | None = None
    speedup: float | None = None
    is_emulated: bool = False
    usage: Usage = field(default_factory=Usage)
    facts: tuple[tuple[str, str], ...] = ()
    source: str = ""  # its problem's file


@dataclass(frozen=True)
class Sheet:
    """All that a board shows at one moment."""

    name: str
    status: Status
    headline: str  # the result so far
    total: Row
    rows: Sequence[Row]
    torch: str  # what `Row.torch_us` is the time of
    result: Sequence[str]  # in full
    device: str
    settings: Settings | None
    is_running: bool
    unread: int


class Overview(ABC):
    """Looking runs none of the sessions' code. Steering blocks, so use a thread in an app."""

    NOUN: str

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @abstractmethod
    def look(self, has_time: Callable[[], bool]) -> Sheet:
        """Reads a session that has changed only if there is time. The next look goes on."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def own_settings(self) -> Settings:
        """Raises UserError if they cannot be changed here."""

    def hand_over(self, search: Path) -> None:  # noqa: B027 - a model's engine sets the caps
        """The user is about to steer this search by hand."""

    @abstractmethod
    def wish(self, wish: Wish, name: str) -> None: ...

    @abstractmethod
    def change(self, changes: Mapping[str, Any]) -> None:
        """Of the settings."""

    @abstractmethod
    def pause(self) -> None: ...

    @abstractmethod
    def resume(self) -> None: ...


def overview_of(folder: Path) -> Overview:
    if is_session(folder):
        from kerneltui.app.model.overview import ModelOverview

        return ModelOverview(folder)
    return SuiteOverview(folder)


def search_facts(session: Session) -> tuple[tuple[str, str], ...]:
    best = session.best
    idea = session.ideas.get(best.idea) if best and best.idea else None
    tried = format_count(len(session.candidates), "kernel")
    return (
        ("tried", f"{tried}, in round {session.current_round} of {session.settings.rounds}"),
        ("best", f"#{best.id} {idea.title if idea else best.name}" if best else ""),
    )


@dataclass(frozen=True)
class _Glance:
    row: Row
    outcome: ProblemOutcome
    baselines_us: Mapping[str, float]


class SuiteOverview(Overview):
    """Any folder of sessions can be looked at as a suite."""

    NOUN = "problem"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._glances = Glances(_glance)

    def close(self) -> None:
        self._glances.close()

    def look(self, has_time: Callable[[], bool]) -> Sheet:
        root, roster, orders = self.folder, read_roster(self.folder), read_orders(self.folder)
        members = roster.members if roster else _members_in(root)
        folders = [member.folder(root) for member in members]
        self._glances.update(filter(None, folders), has_time)
        glances = [*map(self._glance_of, members, folders)]
        is_compiled = any(name in each.baselines_us for each in glances for name in COMPILED)
        torch, against = ("torch.compile", COMPILED) if is_compiled else ("eager torch", (EAGER,))
        times = [
            min((each.baselines_us[n] for n in against if n in each.baselines_us), default=None)
            for each in glances
        ]
        whole_us = sum(filter(None, times))
        skipped, favoured = (orders.skipped, orders.favoured) if orders else ((), ())
        rows = [
            replace(
                each.row,
                name=member.name,
                is_favoured=member.name in favoured,
                is_skipped=member.name in skipped,
                left_because="you skipped it" if member.name in skipped else "",
                share=torch_us and torch_us / whole_us,
                torch_us=torch_us,
                speedup=torch_us and each.row.best_us and torch_us / each.row.best_us,
            )
            for member, each, torch_us in zip(members, glances, times, strict=True)
        ]
        unread, outcomes = sum(row.state is None for row in rows), [g.outcome for g in glances]
        is_running = is_held(root) or any(row.state is State.RUNNING for row in rows)
        status = checked_status(roster.status, root) if roster else Status(state=State.STOPPED)
        if is_running:
            status = Status(state=State.RUNNING)
        elif all(row.state in (State.DONE, State.FAILED) or row.is_skipped for row in rows):
            status = status if status.state is State.FAILED else Status(state=State.DONE)
        score = {} if unread else scores(outcomes, "compile" if is_compiled else EAGER) or {}
        total = Row(
            "whole suite",
            status.state,
            speedup=score.get("geometric_mean"),
            is_emulated=any(row.is_emulated for row in rows),
            usage=sum((row.usage for row in rows if row.usage.tokens), Usage()),
        )
        solved = sum(row.best_us is not None for row in rows)
        headline = [f"{solved} of {len(rows)} have a correct kernel"]
        if total.is_emulated:
            headline.append("on the emulator")
        elif total.speedup:
            faster = f"{format_percent(score['fast_1'])} are faster"
            headline = [f"{format_factor(total.speedup)} {torch} (geomean)", faster, *headline]
        return Sheet(
            name=root.resolve().name,
            status=status,
            headline="" if unread else " · ".join(headline),
            total=total,
            rows=rows,
            torch=torch,
            result=[] if unread else _score_lines(outcomes, total.is_emulated),
            device=", ".join(sorted({outcome.device for outcome in outcomes} - {""})),
            settings=orders.settings if orders else None,
            is_running=is_held(root) and not (orders and orders.paused),
            unread=unread,
        )

    def _glance_of(self, member: Member, folder: Path | None) -> _Glance:
        glances = self._glances
        if folder in glances.found and not member.fault:
            return glances.found[folder]
        fault = member.fault or (glances.faults.get(folder, "") if folder else "")
        state = State.FAILED if fault else State.NEW
        row = Row("", None if folder in glances.unread else state, fault)
        return _Glance(row, ProblemOutcome(member.name, state), {})

    def own_settings(self) -> Settings:
        return own_orders(self.folder).settings

    def hand_over(self, search: Path) -> None:
        from kerneltui.app.suite import renew_cap  # looking needs no engine

        renew_cap(self.folder, search)

    def wish(self, wish: Wish, name: str) -> None:
        orders = own_orders(self.folder)
        names = {"skip": orders.skipped - {name}, "favour": orders.favoured - {name}}
        if wish in names:
            names[wish] |= {name}
        self._steer(skipped=names["skip"], favoured=names["favour"])

    def change(self, changes: Mapping[str, Any]) -> None:
        self._steer(changes=changes)

    def pause(self) -> None:
        self._steer(paused=True)

    def resume(self) -> None:
        self._steer(paused=False)
        control.start(self.folder)

    def _steer(self, **orders: Any) -> None:
        from kerneltui.app.suite import steer_suite  # looking needs no engine

        steer_suite(self.folder, **orders)


def _members_in(root: Path) -> list[Member]:
    return [Member(name=folder.name, session=folder.name) for folder in sessions_in(root)]


def _glance(session: Session) -> _Glance:
    status, best, setup = current_status(session), session.best_result, session.setup
    row = Row(
        "",
        status.state,
        status.reason,
        session.folder,
        best_us=best.time_us if best else None,
        floor_us=setup.floor_us if setup else None,
        is_emulated=session.emulated,
        usage=session.usage,
        facts=search_facts(session),
        source=session.origin.problem.text,
    )
    timed = best or setup
    return _Glance(row, outcome_of("", session), timed.baselines_us if timed else {})


def _score_lines(outcomes: Sequence[ProblemOutcome], is_emulated: bool) -> list[str]:
    lines = [
        *score_lines(outcomes),
        "fast_p is the share of the problems with a correct kernel that is over p times as fast.",
    ]
    if any(outcome.older_judge for outcome in outcomes):
        lines.append(OLDER_JUDGE_NOTICE)
    return [EMULATED_NOTICE, *lines] if is_emulated else lines
