"""The steps of a round, whether the engine or the user takes them: ask, branch, repair."""

from collections.abc import Sequence

from kerneltui.engine.draft import Draft
from kerneltui.engine.history import least_explored
from kerneltui.engine.moves import branch_move, propose_moves
from kerneltui.engine.prompting import code_prompt, ideas_prompt, repair_prompt
from kerneltui.llm.specs import NONE
from kerneltui.records.search import Candidate, Idea
from kerneltui.store.session import Session


def has_model(session: Session) -> bool:
    return NONE not in session.settings.models


def ask_for_ideas(
    draft: Draft, round: int, seeds: Sequence[Candidate], count: int, hint: str = ""
) -> None:
    """The ideas are shared out among the seeds, and each seed leans to its own categories."""
    session = draft.session
    if not has_model(session):
        propose_moves(draft, round, seeds, count)
        return
    askers: Sequence[Candidate | None] = seeds[:count] or [None]
    categories = least_explored(session)
    for place, seed in enumerate(askers):
        share = len(range(place, count, len(askers)))
        favoured = categories[place % len(categories) :: len(askers)][: share + 2]
        prompt = ideas_prompt(session, seed, share, favoured, hint)
        draft.call("ideas", round, prompt, parent=seed.id if seed else None, count=share)


def branch(draft: Draft, idea: Idea, count: int, model: str | None = None) -> None:
    session = draft.session
    if model == NONE or not (model or has_model(session)):
        branch_move(draft, idea, count)
    else:
        earlier = 0
        if idea.state != "proposed":
            earlier = sum(c.idea == idea.id and c.kind == "code" for c in session.calls.values())
        for number in range(earlier, earlier + count):
            prompt = code_prompt(session, idea, number, varied=earlier + count > 1)
            draft.call("code", idea.round, prompt, parent=idea.parent, idea=idea.id, model=model)
    draft.revise(idea, state="branched")


def repair(draft: Draft, failed: Candidate, model: str | None = None) -> None:
    """By the model that wrote it, if that one is still in use."""
    session = draft.session
    if model is None and failed.author in session.settings.models:
        model = failed.author
    prompt = repair_prompt(session, failed)
    draft.call("repair", failed.round, prompt, parent=failed.id, idea=failed.idea, model=model)


def repair_if_due(draft: Draft, failed: Candidate) -> None:
    """A model's kernel gets a bounded number of repairs. The plain loop revises instead."""
    session = draft.session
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
        repair(draft, failed)
