"""Where each region of a model stands. Reading it runs none of the session's code."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

from kerneltui.app.model.regions import problem_path, search_folder
from kerneltui.app.sessions import current_status
from kerneltui.present.model import Standing
from kerneltui.records.comparison import COMPILED, EAGER, speedup_over
from kerneltui.records.model import Region
from kerneltui.records.search import State, Usage
from kerneltui.store.folder import is_session
from kerneltui.store.session import Session

_LEAST_SHARE = 0.01  # below it, a region is searched only if the user favours it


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

    @property
    def usage(self) -> Usage:
        return sum((search.usage for search in self.searches()), Usage())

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
        cut, folder, search = self.session.cut, self.session.folder, self.search(region.name)
        is_favoured, cause = region.name in cut.favoured, region.cause
        if region.name in cut.skipped:
            cause = "you skipped it"
        elif share < _LEAST_SHARE and not (cause or is_favoured):
            cause = f"it takes under {_LEAST_SHARE:.0%} of the time"
        status = search and current_status(search)
        best = search and search.best_result
        return Standing(
            region=region,
            share=share,
            problem=_existing(problem_path(folder, region.name)),
            session=search.folder if search else None,
            is_favoured=is_favoured,
            left_because=cause,
            state=status.state if status else State.NEW,
            reason=status.reason if status else "",
            best=search.best.id if search and search.best else None,
            best_us=best.time_us if best else None,
            speedup=_speedup(search) if search else None,
            is_emulated=bool(search and search.emulated),
            usage=search.usage if search else Usage(),
        )


def _speedup(search: Session) -> float | None:
    """Over torch at its fastest. A model hides the host's time, so graph replays come first."""
    if not (best := search.best_result) or search.emulated:
        return None
    replayed = speedup_over(best, EAGER, *COMPILED, graph=True)
    return replayed or speedup_over(best, EAGER, *COMPILED)


def _existing(path: Path) -> Path | None:
    return path if path.is_file() else None
