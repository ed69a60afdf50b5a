"""Sharing one budget among regions, by the time that each could still save."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kerneltui.engine.budget import Ledger
from kerneltui.present.model import Standing
from kerneltui.records.settings import Settings
from kerneltui.store.session import Session

_FAVOUR = 4
_HANDED_OUT = 0.5  # of what is free at once; the rest follows the results


def promise(standing: Standing, search: Session | None) -> float:
    """The microseconds between a region and its floor, halved for each round without a new best."""
    region = standing.region
    now_us = region.time_us / max(standing.speedup or 1, 1)
    gap = max(now_us - region.floor_us, 0.01 * now_us) * region.repeats
    idle = search.current_round - (search.best.round if search.best else 0) if search else 0
    return float(gap * 0.5**idle * (_FAVOUR if standing.is_favoured else 1))


@dataclass(frozen=True)
class Caps:
    """Dollars and tokens. None is no limit."""

    usd: float | None
    tokens: int | None

    @property
    def settings(self) -> dict[str, float | None]:
        return {"budget_usd": self.usd, "budget_tokens": self.tokens}


class Purse:
    """A region gets a part of the whole budget for a turn, and gives back what it did not spend."""

    def __init__(self) -> None:
        self._ledgers: dict[str, Ledger] = {}
        self._lent: dict[
            str, tuple[float, Caps]
        ] = {}  # the part of the whole, and the region's caps
        self._least: dict[str, float] = {}  # a smaller part was too little for its next call

    def follow(self, searches: Iterable[Session]) -> None:
        for search in searches:
            if search.folder.name not in self._ledgers:
                self._ledgers[search.folder.name] = Ledger(search)

    def lend(self, name: str, promises: Mapping[str, float], whole: Settings) -> Caps | None:
        """The region's caps for its next turn. None if too little is free."""
        if whole.budget_usd is None and whole.budget_tokens is None:
            return Caps(None, None)
        free = self._free(whole)
        fair = _HANDED_OUT * free * promises[name] / (sum(promises.values()) or 1)
        least = self._least.get(name, 0)
        if least > free and (self._lent or least > 2 * free):
            return None
        part = min(max(fair, least, free / 64), free)
        self._lent[name] = part, self._caps(name, part, whole)
        return self._lent[name][1]

    def take_back(self, name: str, whole: Settings, was_too_little: bool) -> Caps:
        """Caps that let the region spend no more."""
        part, _ = self._lent.pop(name, (0, None))
        if was_too_little:
            self._least[name] = 2.001 * part or 1
        return self._caps(name, 0, whole)

    def _caps(self, name: str, part: float, whole: Settings) -> Caps:
        ledger, usd, tokens = self._ledgers.get(name), whole.budget_usd, whole.budget_tokens
        return Caps(
            None if usd is None else (ledger.usd if ledger else 0) + part * usd,
            None if tokens is None else (ledger.tokens if ledger else 0) + int(part * tokens),
        )

    def _free(self, whole: Settings) -> float:
        """The part of the whole budget that is neither spent nor lent."""
        resting = [ledger for name, ledger in self._ledgers.items() if name not in self._lent]
        holders: list[Ledger | Caps] = [*resting, *(caps for _, caps in self._lent.values())]
        usd, tokens = (
            sum(getattr(each, unit) or 0 for each in holders) for unit in ("usd", "tokens")
        )
        pairs = ((usd, whole.budget_usd), (tokens, whole.budget_tokens))
        return max(min(1 - used / cap if cap else 0 for used, cap in pairs if cap is not None), 0)
