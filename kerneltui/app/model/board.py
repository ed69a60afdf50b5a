"""Where each region of a model stands. Reading it runs none of the session's code."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from kerneltui.app.model.regions import problem_path, search_folder
from kerneltui.app.sessions import current_status
from kerneltui.present.model import Standing
from kerneltui.records.comparison import COMPILED, EAGER, USER_BASELINE, speedup_over
from kerneltui.records.measurement import Measurement
from kerneltui.records.model import Region, host_us
from kerneltui.records.search import State, Usage
from kerneltui.store.folder import is_session
from kerneltui.store.session import Session

_LEAST_SHARE = 0.01  # below it, a region is searched only if the user favours it


class Progress(NamedTuple):
    """The part of a `Standing` that comes from the region's own search."""

    session: Path | None = None
    state: State = State.NEW
    reason: str = ""
    best: int | None = None
    best_us: float | None = None
    speedup: float | None = None
    is_emulated: bool = False
    usage: Usage = Usage()


def progress_of(search: Session) -> Progress:
    status, number = current_status(search), _best_in_a_model(search)
    best = search.result(number) if number else None
    return Progress(
        session=search.folder,
        state=status.state,
        reason=status.reason,
        best=number,
        best_us=best.time_us if best else None,
        speedup=_speedup(best),
        is_emulated=search.emulated,
        usage=search.usage,
    )


class Board:
    """It keeps the regions' sessions open, so that looking again is cheap."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._searches: dict[str, Session] = {}
        self._open = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.close()

    def search(self, name: str) -> Session | None:
        """A region's own session as it is now, if it has begun."""
        if name in self._searches:
            self._searches[name].refresh()
        elif is_session(folder := search_folder(self.session.folder, name)):
            self._searches[name] = self._open.enter_context(Session(folder))
        return self._searches.get(name)

    def searches(self) -> list[Session]:
        """Also those of regions that have been split or merged away."""
        return list(filter(None, map(self.search, self.session.regions)))

    def progress(self, name: str) -> Progress:
        return progress_of(search) if (search := self.search(name)) else Progress()

    @property
    def usage(self) -> Usage:
        return sum((self.progress(name).usage for name in self.session.regions), Usage())

    def standings(self) -> list[Standing]:
        """Those that could save the most time come first."""
        session = self.session
        assert session.survey
        regions = [session.regions[name] for name in session.cut.names]
        # Timed alone and with cold caches, the regions can take longer than the model.
        whole = max(session.survey.time_us, sum(r.time_us * r.repeats for r in regions))
        regions.sort(key=lambda region: (region.floor_us - region.time_us) * region.repeats)
        return [self._standing(r, r.time_us * r.repeats / whole) for r in regions]

    def _standing(self, region: Region, share: float) -> Standing:
        cut, folder = self.session.cut, self.session.folder
        is_favoured, cause = region.name in cut.favoured, region.cause
        is_paired = bool(self.session.survey and self.session.survey.pair)
        if region.name in cut.skipped:
            cause = "you skipped it"
        elif share < _LEAST_SHARE and not (cause or is_favoured or is_paired):
            cause = f"it takes under {_LEAST_SHARE:.0%} of the time"
        return Standing(
            region=region,
            share=share,
            problem=_existing(problem_path(folder, region.name)),
            is_favoured=is_favoured,
            is_paired=is_paired,
            left_because=cause,
            **self.progress(region.name)._asdict(),
        )


def _best_in_a_model(search: Session) -> int | None:
    """One that stays outside the model's CUDA graph can be no faster than the host queues it."""
    info, fastest = search.origin.info, None
    tensors, least_us = len(info.inputs) + len(info.parameters), math.inf
    for candidate in search.ranking() if search.best else ():
        result = search.measurement(candidate.id)
        assert result and result.time_us is not None
        is_outside = result.once_us or result.assumed or result.assumed_labels
        launches = sum(launch.repeats for launch in result.launches if not launch.once)
        queued_us = host_us(tensors, launches) if is_outside and not result.emulated else 0
        if (time_us := max(result.time_us, queued_us)) < least_us:
            fastest, least_us = candidate.id, time_us
        if result.time_us >= queued_us:  # the rest are slower on the GPU alone
            break
    return fastest


def _speedup(best: Measurement | None) -> float | None:
    """Over torch at its fastest. A model hides the host's time, so graph replays come first."""
    if not best or best.emulated:
        return None
    names = (EAGER, *COMPILED, USER_BASELINE)
    return speedup_over(best, *names, graph=True) or speedup_over(best, *names)


def _existing(path: Path) -> Path | None:
    return path if path.is_file() else None
