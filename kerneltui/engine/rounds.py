"""The round loop, one step at a time: which kernels seed a round, and when to stop."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from kerneltui.engine.branching import ask_for_ideas, branch, has_model, space_of
from kerneltui.engine.transaction import Transaction
from kerneltui.present.figures import format_percent, speedup_text
from kerneltui.present.notices import GO_TO_A_GPU
from kerneltui.records.comparison import EAGER, USER_BASELINE, speedup_over
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Verdict
from kerneltui.records.search import BANK, Candidate, Idea, Round, State, Status
from kerneltui.store.session import Session

FIRST_KERNEL_TRIES = 3
_TUNABLE_SLOWDOWN = 4.0  # no tile size saves a kernel that is further behind the best
# A kernel this far under the floor has saved work, so the floor says nothing of what is left.
_FLOOR_DISPROVED = 1.1
# A slower kernel of another design may hold the last place while it is within this factor of
# the best and this many places of it, and for this many rounds.
_OUTSIDER_SLOWDOWN = 3.0
_OUTSIDER_PLACES = 200
_OUTSIDER_ROUNDS = 2
_TECHNIQUES = re.compile(
    r"wgmma|tcgen05|mma\.sync|wmma::|cp\.async\.bulk|cp\.async|memcpy_async|__cluster_dims__"
    r"|atomicAdd|__shared__|cooperative\s*=\s*true"
)


def advance(session: Session, *, unattended: bool, busy: bool) -> Status | None:
    """Store the next step, if one is due. Returns a status if the search rests or is over.

    `busy` says that a call, a verdict or a job is still to come.
    """
    tx = Transaction(session)
    rest = _next_step(tx, unattended, busy)
    tx.commit()
    return rest


def _next_step(tx: Transaction, unattended: bool, busy: bool) -> Status | None:
    session, number = tx.session, tx.session.current_round
    if not session.rounds:
        tx.add(Round(number=0))
        if has_model(session) and not session.ports_due:
            _translate(tx, "Translate the torch code to CUDA")
        return None
    if has_model(session) and session.ports_due:
        _write_first(tx, session.ports_due[0].model_copy(update={"round": number}))
        return None
    round = session.rounds[number]
    is_open = number > session.steering.reviewed_through
    unattended = unattended or number <= session.steering.unattended_through
    proposed = session.proposed_ideas if is_open else []
    if proposed and unattended:
        _branch(tx, proposed[0])  # one a step, so that its calls start before the next's prompts
        return None
    if busy or (is_open and _ask_again(tx, round)):
        return None
    if is_open and not unattended and (review := _review(session, round, proposed)):
        return review
    if round.finished:
        return _start_round(tx, number + 1)
    if number == 0 and not session.best:
        return _try_again(tx)
    _queue_tuning(tx, number)
    if not tx.jobs:
        tx.revise(round, finished=True)
    return None


def _ask_again(tx: Transaction, round: Round) -> bool:
    """A round whose ideas were all cancelled before they came has not had its turn."""
    session = tx.session
    if round.finished or any(idea.round == round.number for idea in session.ideas.values()):
        return False
    calls = [call for call in session.calls.values() if call.round == round.number]
    if calls and all(call.state == "cancelled" for call in calls):
        seeds = [session.candidates[seed] for seed in round.seeds]
        ask_for_ideas(tx, round.number, seeds, max(session.settings.ideas, len(seeds)))
    return bool(tx.calls or tx.ideas)


def _translate(tx: Transaction, title: str, hypothesis: str = "") -> None:
    _write_first(tx, tx.idea(0, None, tx.session.settings.models[0], title, hypothesis))


def _write_first(tx: Transaction, idea: Idea) -> None:
    settings = tx.session.settings
    branch(tx, idea, 1 if settings.strategy == "sequential" else settings.branches)


def _try_again(tx: Transaction) -> Status | None:
    session = tx.session
    if not has_model(session):
        measurements = map(session.measurement, session.candidates)
        if any(m and m.verdict is Verdict.NEEDS_GPU for m in measurements):
            return Status(state=State.WAITING, reason=f"No seed can run here. {GO_TO_A_GPU}")
        return Status(
            state=State.FAILED,
            reason="No seed was judged correct here, so there is nothing to tune. Add a model "
            "(--model), or a kernel (`kerneltui seed`).",
        )
    tries = sum(idea.round == 0 for idea in session.ideas.values())
    if tries >= max(FIRST_KERNEL_TRIES, session.settings.rounds + 1):
        errors = [call.error for call in session.calls.values()]
        cause = (
            f" No call gave a kernel; the last failed with: {errors[-1]}"
            if errors and all(errors)
            else ""
        )
        return Status(
            state=State.FAILED,
            reason=f"Round 0 found no correct kernel in {tries} tries. Resume with more --rounds "
            f"for more tries, or with another --model.{cause}",
        )
    if session.settings.strategy == "sequential" and session.candidates:
        _revise(tx, 0)
    else:
        plainly = "Write the simplest kernels that are surely correct, one for each step if needed."
        _translate(tx, "Translate the torch code again, plainly", plainly)
    return None


def _revise(tx: Transaction, number: int) -> int:
    """The plain loop: the model sees its last kernel with the verdict, and writes the next."""
    session = tx.session
    written = (c for c in reversed(session.candidates.values()) if c.author != BANK)
    last = next(written, None) or session.best or session.candidates[len(session.candidates)]
    task = "If it is not correct, mend it. If it is, make it faster in whatever way you think best."
    idea = tx.idea(number, last.id, session.settings.models[0], "Revise the kernel", task)
    branch(tx, idea, 1)
    return last.id


def _branch(tx: Transaction, idea: Idea) -> None:
    settings = tx.session.settings
    try:
        branch(tx, idea, 1 if settings.strategy == "sequential" else settings.branches)
    except UserError:  # with no model, an idea that names no tunable cannot be written
        tx.revise(idea, state="dropped")


def _review(session: Session, round: Round, proposed: list[Idea]) -> Status | None:
    number = round.number
    branched = (
        idea.round == number and idea.state == "branched" for idea in session.ideas.values()
    )
    if proposed:
        ideas = ", ".join(str(idea.id) for idea in proposed)
        reason = f"Round {number} has ideas to review ({ideas}): edit, drop or branch them."
    elif number == 0 or round.finished or any(branched):
        return None
    else:
        reason = f"Round {number} has no ideas left: add one, ask for more, or go to the next."
    return Status(state=State.REVIEW, reason=reason)


def _start_round(tx: Transaction, number: int) -> Status | None:
    session = tx.session
    if reason := stop_reason(session, number - 1):
        return Status(state=State.DONE, reason=reason)
    if session.settings.strategy == "sequential":
        tx.add(Round(number=number, seeds=(_revise(tx, number),)))
        return None
    seeds = choose_seeds(session)
    _queue_profiles(tx, seeds)
    if tx.jobs:
        return None
    # Every pinned kernel gets an idea, even when that makes more than were asked for.
    count = max(session.settings.ideas, len(seeds) if session.steering.pinned else 0)
    ask_for_ideas(tx, number, seeds, count)
    if not tx.ideas and not tx.calls:
        reason = "Every point of the kernels' [tune] spaces has been tried. Add a --model to go on."
        return Status(state=State.DONE, reason=reason)
    parents = [idea.parent for idea in tx.ideas] + [call.parent for call in tx.calls]
    tx.add(Round(number=number, seeds=tuple(dict.fromkeys(filter(None, parents)))))
    return None


def _queue_tuning(tx: Transaction, number: int) -> None:
    """The best of each idea is tuned, so that no idea is judged by a bad tile size."""
    session = tx.session
    if not (_model_on_gpu(session) and session.settings.tune_seconds):
        return
    tuned = {
        session.candidates[j.candidate].source for j in session.jobs.values() if j.kind == "tune"
    }
    leaders = {c.idea: c for c in reversed(session.ranking()) if c.round == number}
    for leader in leaders.values():
        worthwhile = leader.source not in tuned and slowdown(session, leader) <= _TUNABLE_SLOWDOWN
        if worthwhile and space_of(session, leader).next_move(leader.tuned):
            tuned.add(leader.source)
            tx.job("tune", leader.id)


def _queue_profiles(tx: Transaction, seeds: list[Candidate]) -> None:
    session = tx.session
    latest = next(reversed(session.profiles.values()), None)
    if not (_model_on_gpu(session) and session.settings.profile) or (latest and latest.unavailable):
        return
    tried = {job.candidate for job in session.jobs.values() if job.kind == "profile"}
    for seed in seeds:
        if seed.id not in tried and session.timing(seed.id):
            tx.job("profile", seed.id)
            return  # one at a time: the first shows whether profiling is permitted


def _model_on_gpu(session: Session) -> bool:
    return has_model(session) and session.setup is not None and not session.setup.card.emulated


def stop_reason(session: Session, finished: int) -> str:
    """Why no round follows round `finished`; empty if one does."""
    if finished >= session.steering.insist_through and (reason := _good_enough(session, finished)):
        return reason
    if finished >= session.settings.rounds:
        return f"It finished round {finished}, the last that was asked for (--rounds)."
    return ""


def _good_enough(session: Session, finished: int) -> str:
    settings, best, measurement = session.settings, session.best, session.best_result
    if not (best and measurement):
        return ""
    against = USER_BASELINE if session.user_baseline else EAGER
    if settings.target and (speedup_over(measurement, against) or 0) >= settings.target:
        return f"It reached the target of {speedup_text(settings.target, against)} (--target)."
    share = None if measurement.emulated else measurement.floor_share
    if settings.near_floor and share and settings.near_floor <= share <= _FLOOR_DISPROVED:
        return f"The best runs at {format_percent(share)} of the floor's speed (--near-floor)."
    if settings.patience and settings.patience <= finished - best.round:
        return f"It reached a plateau: no new best since round {best.round} (--patience)."
    return ""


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
