"""The steps of a round, whether the engine or the user takes them: ask, branch, repair."""

from collections.abc import Sequence

from kerneltui.engine.moves import branch_move, propose_moves
from kerneltui.engine.prompting import code_prompt, ideas_prompt, least_explored, repair_prompt
from kerneltui.engine.transaction import Transaction
from kerneltui.llm.specs import NONE
from kerneltui.records.search import Candidate, Idea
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
            earlier = sum(c.idea == idea.id and c.kind == "code" for c in session.calls.values())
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
