"""The steps of a round, whether the engine or the user takes them: ask, branch, repair.

With no model, an idea is a move in a kernel's [tune] space.
"""

from collections.abc import Sequence
from itertools import chain, cycle

from kerneltui.engine.prompting import code_prompt, ideas_prompt, least_explored, repair_prompt
from kerneltui.engine.transaction import Transaction
from kerneltui.engine.tuning import Space, parse_assignments
from kerneltui.llm.specs import NONE
from kerneltui.present.names import assignments
from kerneltui.records.errors import UserError
from kerneltui.records.search import TUNER, Candidate, Idea
from kerneltui.store.session import Session


def has_model(session: Session) -> bool:
    return NONE not in session.settings.models


def ask_for_ideas(
    tx: Transaction, round: int, seeds: Sequence[Candidate], count: int, hint: str = ""
) -> None:
    """The ideas are shared out among the seeds, and each seed leans to its own categories."""
    session = tx.session
    if not has_model(session):
        propose_moves(tx, round, seeds, count)
        return
    askers: Sequence[Candidate | None] = seeds[:count] or [None]
    categories = least_explored(session)
    for place, seed in enumerate(askers):
        share = len(range(place, count, len(askers)))
        favoured = categories[place % len(categories) :: len(askers)][: share + 2]
        prompt = ideas_prompt(session, seed, share, favoured, hint)
        tx.call("ideas", round, prompt, parent=seed.id if seed else None, count=share)


def branch(tx: Transaction, idea: Idea, count: int, model: str | None = None) -> None:
    session = tx.session
    if model == NONE or not (model or has_model(session)):
        branch_move(tx, idea, count)
    else:
        earlier = 0
        if idea.state != "proposed":
            asked = (call for call in session.calls.values() if not call.retry_of)
            earlier = sum(call.idea == idea.id and call.kind == "code" for call in asked)
        for number in range(earlier, earlier + count):
            prompt = code_prompt(session, idea, number, varied=earlier + count > 1)
            tx.call("code", idea.round, prompt, parent=idea.parent, idea=idea.id, model=model)
    tx.revise(idea, state="branched")


def repair(tx: Transaction, failed: Candidate, model: str | None = None) -> None:
    """By the model that wrote it, if that one is still in use."""
    session = tx.session
    if model is None and failed.author in session.settings.models:
        model = failed.author
    prompt = repair_prompt(session, failed)
    tx.call("repair", failed.round, prompt, parent=failed.id, idea=failed.idea, model=model)


def repair_if_due(tx: Transaction, failed: Candidate) -> None:
    """A model's kernel gets a bounded number of repairs. The plain loop revises instead."""
    session = tx.session
    if failed.call is None or session.settings.strategy == "sequential" or not has_model(session):
        return
    repairs, call = 0, session.calls[failed.call]
    while call.kind == "repair" and call.parent:
        repairs += 1
        earlier = session.candidates[call.parent].call
        if earlier is None:
            break
        call = session.calls[earlier]
    if repairs < session.settings.repairs:
        repair(tx, failed)


def propose_moves(tx: Transaction, round: int, seeds: Sequence[Candidate], count: int) -> None:
    """The seeds take turns. When their spaces run out, other right kernels stand in."""
    session = tx.session
    spaces: dict[str, Space] = {}
    wanted = len(tx.ideas) + count
    for group in chain([list(seeds)], ([candidate] for candidate in session.ranking())):
        spent: set[int] = set()
        for seed in cycle(group):
            if len(tx.ideas) == wanted:
                return
            if seed.source not in spaces:
                spaces[seed.source] = explored_space(tx, seed, proposed_in=round)
            if not _propose(tx, round, seed, spaces[seed.source]):
                spent.add(seed.id)
            if len(spent) == len(group):
                break


def branch_move(tx: Transaction, idea: Idea, count: int) -> None:
    """The first branch is the move as the idea's text now has it. The others add one more."""
    session = tx.session
    move = parse_assignments(f"{idea.title}\n{idea.hypothesis}")
    if idea.parent is None or not move:
        raise UserError(
            f"With no model, idea {idea.id} must set values of its kernel's [tune] table, as in "
            "THREADS=512. Edit it, or branch it with a model."
        )
    seed = session.candidates[idea.parent]
    space = explored_space(tx, seed, proposed_in=idea.round)
    if unknown := [name for name in move if name not in space.values]:
        raise UserError(
            f"Candidate {seed.id} has no tunable {unknown[0]}. "
            f"Its [tune] table has: {', '.join(space.values) or 'nothing'}."
        )
    point = seed.tuned | move
    points = [point] if idea.state != "branched" else []
    space.take(point)
    while len(points) < count and (further := space.next_move(seed.tuned, fixed=move)):
        points.append(point | further)
        space.take(points[-1])
    if not points:
        raise UserError(f"Every allowed point with {assignments(move)} has been tried.")
    source = session.text(seed.source)
    for point in points:
        tuned = space.without_defaults(point)
        tx.candidate(source, TUNER, idea.round, idea=idea.id, parent=seed.id, tuned=tuned)


def space_of(session: Session, candidate: Candidate) -> Space:
    card = session.setup.card if session.setup else session.target_card
    return Space(session.text(candidate.source), session.shapes, card)


def explored_space(tx: Transaction, seed: Candidate, proposed_in: int) -> Space:
    """The seed's space, with every point that was tried, was rejected or is proposed this round."""
    session = tx.session
    space = space_of(session, seed)
    for candidate in chain(session.candidates.values(), tx.candidates):
        if candidate.source == seed.source:
            space.take(candidate.tuned)
            measurement, timing = session.measurement(candidate.id), session.timing(candidate.id)
            if timing or (measurement and measurement.verdict.blames_kernel):
                space.record(candidate.tuned, timing.median_us if timing else None)
    for idea in session.ideas.values():
        parent = session.candidates[idea.parent] if idea.parent else None
        spoken_for = idea.state == "dropped" or idea.round == proposed_in
        if parent and parent.source == seed.source and spoken_for:
            space.take(parent.tuned | parse_assignments(idea.title))
    return space


def _propose(tx: Transaction, round: int, seed: Candidate, space: Space) -> bool:
    move = space.next_move(seed.tuned)
    if move is None:
        return False
    space.take(seed.tuned | move)
    now = space.complete(seed.tuned)
    before = " and ".join(f"{name} is {now[name]}" for name in move)
    hypothesis = (
        f"In #{seed.id}, {before}. Going by the timings so far, this is the most promising of "
        "the nearest untried points. Further branches change one more value."
    )
    tx.idea(round, seed.id, TUNER, f"{assignments(move)} in #{seed.id}", hypothesis)
    return True
