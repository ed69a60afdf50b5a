"""Choosing the kernels that the next round starts from."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from kerneltui.records.search import Candidate
from kerneltui.store.session import Session

# A slower kernel of another design may hold the last place while it is within this factor of
# the best and this many places of it, and for this many rounds.
_OUTSIDER_SLOWDOWN = 3.0
_OUTSIDER_PLACES = 200
_OUTSIDER_ROUNDS = 2
_TECHNIQUES = re.compile(
    r"wgmma|tcgen05|mma\.sync|wmma::|cp\.async\.bulk|cp\.async|memcpy_async|__cluster_dims__"
    r"|atomicAdd|__shared__|cooperative\s*=\s*true"
)


def choose_seeds(session: Session) -> list[Candidate]:
    """The fastest right kernels, one of them of another design if there is one, then the pinned."""
    ranked, room = _distinct(session), session.settings.seeds
    seeds = list(islice(ranked, room))
    if 1 < room == len(seeds):
        rest = chain(seeds[-1:], islice(ranked, _OUTSIDER_PLACES))
        seeds[-1] = _outsider(session, seeds[:-1], rest) or seeds[-1]
    pinned = [session.candidates[number] for number in session.steering.pinned]
    return seeds + [candidate for candidate in pinned if candidate not in seeds]


def slowdown(session: Session, candidate: Candidate) -> float:
    """Its time over the best's; infinite if it has none."""
    timing = session.timing(candidate.id)
    best = session.best_timing
    return timing.median_us / best.median_us if timing and best else float("inf")


def _distinct(session: Session) -> Iterator[Candidate]:
    """The ranking, with each source only at its best."""
    seen: set[str] = set()
    for candidate in session.ranking():
        measurement = session.measurement(candidate.id)
        if candidate.source not in seen and not (measurement and measurement.repeat):
            seen.add(candidate.source)
            yield candidate


def _outsider(
    session: Session, chosen: list[Candidate], rest: Iterable[Candidate]
) -> Candidate | None:
    designs = {_design(session, candidate) for candidate in chosen}
    turns = Counter(seed for round in session.rounds.values() for seed in round.seeds)
    for candidate in rest:
        if slowdown(session, candidate) > _OUTSIDER_SLOWDOWN:
            break
        if turns[candidate.id] < _OUTSIDER_ROUNDS and _design(session, candidate) not in designs:
            return candidate
    return None


def _design(session: Session, candidate: Candidate) -> tuple[int, frozenset[str]]:
    source = session.text(candidate.source)
    return source.count("[[launch]]"), frozenset(_TECHNIQUES.findall(source))
