"""The round loop, as one step at a time from what is stored to what comes next."""

from kerneltui.engine.branching import ask_for_ideas, branch, has_model
from kerneltui.engine.draft import Draft
from kerneltui.engine.moves import space_of
from kerneltui.engine.notices import GO_TO_A_GPU
from kerneltui.engine.seeds import choose_seeds, slowdown
from kerneltui.engine.stopping import stop_reason
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Verdict
from kerneltui.records.search import BANK, Candidate, Idea, Round, State, Status
from kerneltui.store.session import Session

FIRST_KERNEL_TRIES = 3
_TUNABLE_SLOWDOWN = 4.0  # no tile size saves a kernel that is further behind the best


def advance(session: Session, *, unattended: bool, busy: bool) -> Status | None:
    """Store the next step, if one is due. Returns a status if the search rests or is over.

    `busy` says that a call, a verdict or a job is still to come.
    """
    draft = Draft(session)
    rest = _next_step(draft, unattended, busy)
    draft.commit()
    return rest


def _next_step(draft: Draft, unattended: bool, busy: bool) -> Status | None:
    session, number = draft.session, draft.session.current_round
    if not session.rounds:
        draft.add(Round(number=0))
        if has_model(session):
            _translate(draft, "Translate the torch code to CUDA")
        return None
    round = session.rounds[number]
    is_open = number > session.steering.reviewed_through
    unattended = unattended or number <= session.steering.unattended_through
    proposed = session.proposed_ideas if is_open else []
    if proposed and unattended:
        _branch(draft, proposed[0])  # one a step, so that its calls start before the next's prompts
        return None
    if busy:
        return None
    if is_open and not unattended and (review := _review(session, round, proposed)):
        return review
    if round.finished:
        return _start_round(draft, number + 1)
    if number == 0 and not session.best:
        return _try_again(draft)
    _queue_tuning(draft, number)
    if not draft.jobs:
        draft.revise(round, finished=True)
    return None


def _translate(draft: Draft, title: str, hypothesis: str = "") -> None:
    settings = draft.session.settings
    idea = draft.idea(0, None, settings.models[0], title, hypothesis)
    branch(draft, idea, 1 if settings.strategy == "sequential" else settings.branches)


def _try_again(draft: Draft) -> Status | None:
    session = draft.session
    if not has_model(session):
        measurements = map(session.measurement, session.candidates)
        if any(m and m.verdict is Verdict.NEEDS_GPU for m in measurements):
            return Status(state=State.WAITING, reason=f"No seed can run here. {GO_TO_A_GPU}")
        return Status(
            state=State.FAILED,
            reason="No seed was judged right here, so there is nothing to tune. Add a model "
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
            reason=f"Round 0 found no right kernel in {tries} tries. Resume with more --rounds "
            f"for more tries, or with another --model.{cause}",
        )
    if session.settings.strategy == "sequential" and session.candidates:
        _revise(draft, 0)
    else:
        plainly = "Write the simplest kernels that are surely right, one for each step if need be."
        _translate(draft, "Translate the torch code again, plainly", plainly)
    return None


def _revise(draft: Draft, number: int) -> int:
    """The plain loop: the model sees its last kernel with the verdict, and writes the next."""
    session = draft.session
    written = (c for c in reversed(session.candidates.values()) if c.author != BANK)
    last = next(written, None) or session.best or session.candidates[len(session.candidates)]
    task = "If it is not right, mend it. If it is, make it faster in whatever way you think best."
    idea = draft.idea(number, last.id, session.settings.models[0], "Revise the kernel", task)
    branch(draft, idea, 1)
    return last.id


def _branch(draft: Draft, idea: Idea) -> None:
    try:
        branch(draft, idea, draft.session.settings.branches)
    except UserError:  # with no model, an idea that names no tunable cannot be written
        draft.revise(idea, state="dropped")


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


def _start_round(draft: Draft, number: int) -> Status | None:
    session = draft.session
    if reason := stop_reason(session, number - 1):
        return Status(state=State.DONE, reason=reason)
    if session.settings.strategy == "sequential":
        draft.add(Round(number=number, seeds=(_revise(draft, number),)))
        return None
    seeds = choose_seeds(session)
    _queue_profiles(draft, seeds)
    if draft.jobs:
        return None
    # Every pinned kernel gets an idea, even when that makes more than were asked for.
    count = max(session.settings.ideas, len(seeds) if session.steering.pinned else 0)
    ask_for_ideas(draft, number, seeds, count)
    if not draft.ideas and not draft.calls:
        reason = "Every point of the kernels' [tune] spaces has been tried. Add a --model to go on."
        return Status(state=State.DONE, reason=reason)
    parents = [idea.parent for idea in draft.ideas] + [call.parent for call in draft.calls]
    draft.add(Round(number=number, seeds=tuple(dict.fromkeys(filter(None, parents)))))
    return None


def _queue_tuning(draft: Draft, number: int) -> None:
    """The best of each idea is tuned, so that no idea is judged by a bad tile size."""
    session = draft.session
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
            draft.job("tune", leader.id)


def _queue_profiles(draft: Draft, seeds: list[Candidate]) -> None:
    session = draft.session
    latest = next(reversed(session.profiles.values()), None)
    if not (_model_on_gpu(session) and session.settings.profile) or (latest and latest.unavailable):
        return
    tried = {job.candidate for job in session.jobs.values() if job.kind == "profile"}
    for seed in seeds:
        if seed.id not in tried and session.timing(seed.id):
            draft.job("profile", seed.id)
            return  # one at a time: the first shows whether profiling is permitted


def _model_on_gpu(session: Session) -> bool:
    return has_model(session) and session.setup is not None and not session.setup.card.emulated
