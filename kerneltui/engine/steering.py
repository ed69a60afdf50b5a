"""Carrying out the user's commands. Each only changes the store; the engine does the rest."""

import json
from functools import singledispatch

from kerneltui.engine.branching import ask_for_ideas, branch, has_model, repair
from kerneltui.engine.budget import capped
from kerneltui.engine.configuration import changed
from kerneltui.engine.draft import Draft
from kerneltui.engine.moves import space_of
from kerneltui.llm.specs import NONE, check_spec
from kerneltui.present.figures import format_count
from kerneltui.problem.sharing.sources import sharing_notice, used_beside
from kerneltui.records import commands
from kerneltui.records.commands import Command
from kerneltui.records.errors import UserError
from kerneltui.records.search import USER, Baseline, Candidate, Idea, Receipt, State, Status
from kerneltui.store.inbox import Inbox
from kerneltui.store.session import Session


def take_commands(session: Session) -> list[Command]:
    """Carry out what is in the inbox, each command once, and return those that were accepted."""
    inbox, accepted = Inbox(session.folder), []
    for name in inbox.waiting():
        if name not in session.receipts:
            command = inbox.read(name)
            if _settle(session, name, command) and command:
                accepted.append(command)
        inbox.remove(name)
    return accepted


def _settle(session: Session, name: str, command: Command | None) -> bool:
    """The command's effect and its receipt are one transaction."""
    draft = Draft(session)
    try:
        message = _carry_out(command, draft)
    except UserError as error:
        session.write(Receipt(command=name, message=str(error), refused=True))
        return False
    ideas, candidates = tuple(i.id for i in draft.ideas), tuple(c.id for c in draft.candidates)
    draft.add(Receipt(command=name, message=message, ideas=ideas, candidates=candidates))
    draft.commit()
    return True


@singledispatch
def _carry_out(command: object, draft: Draft) -> str:
    raise UserError("This is not a command that this release of kerneltui knows.")


@_carry_out.register
def _edit_idea(command: commands.EditIdea, draft: Draft) -> str:
    idea = _idea(draft, command.idea)
    changes = command.model_dump(exclude={"do", "idea"}, exclude_none=True)
    if command.category == "":
        changes["category"] = None
    if idea.model_copy(update=changes) == idea:  # it stays its author's, in reports and datasets
        if idea.state != "dropped":
            return f"Idea {idea.id} is unchanged."
        draft.revise(idea, state="proposed")
        return f"Brought idea {idea.id} back."
    edited = idea.model_copy(update={**changes, "edited": True})
    _check_title(edited.title)
    if idea.state == "branched":  # its candidates were written from the old text
        text = (edited.title, edited.hypothesis, edited.category)
        copy = draft.idea(draft.session.current_round, idea.parent, USER, *text)
        return f"Idea {idea.id} was already branched, so your edit is the new idea {copy.id}."
    draft.revise(edited, state="proposed")
    return f"Edited idea {idea.id}."


@_carry_out.register
def _add_idea(command: commands.AddIdea, draft: Draft) -> str:
    _check_title(command.title)
    parent = _parent(draft, command.parent)
    text = (command.title, command.hypothesis, command.category)
    idea = draft.idea(draft.session.current_round, parent.id if parent else None, USER, *text)
    return f"Added idea {idea.id}."


@_carry_out.register
def _drop_idea(command: commands.DropIdea, draft: Draft) -> str:
    idea = _idea(draft, command.idea)
    if idea.state == "branched":
        raise UserError(f"Idea {idea.id} is already branched. Cancel abandons work in flight.")
    draft.revise(idea, state="dropped")
    return f"Dropped idea {idea.id}."


@_carry_out.register
def _more_ideas(command: commands.MoreIdeas, draft: Draft) -> str:
    session, parent = draft.session, _parent(draft, command.parent)
    count = command.count or session.settings.ideas
    ask_for_ideas(draft, session.current_round, [parent] if parent else [], count, command.hint)
    if not draft.ideas and not draft.calls:
        raise UserError("No untried point is left to tune. Add a model for other ideas.")
    _unpause(draft)
    return f"Asked for {format_count(len(draft.ideas) or count, 'more idea')}."


@_carry_out.register
def _branch(command: commands.Branch, draft: Draft) -> str:
    session = draft.session
    ideas = session.proposed_ideas if command.idea is None else [_idea(draft, command.idea)]
    if not ideas:
        raise UserError("This round has no proposed idea. Name an idea, or go to the next round.")
    _admit_model(draft, command.model)
    for idea in ideas:
        branch(draft, idea, command.count or session.settings.branches, command.model)
    _unpause(draft)
    made = format_count(len(draft.calls) + len(draft.candidates), "candidate")
    return f"Branching {format_count(len(ideas), 'idea')} into {made}."


@_carry_out.register
def _next_round(command: commands.NextRound, draft: Draft) -> str:
    number = draft.session.current_round
    _reach(draft, number + 1, reviewed_through=number)
    return f"Going on to round {number + 1}."


@_carry_out.register
def _run_rounds(command: commands.RunRounds, draft: Draft) -> str:
    session, number = draft.session, draft.session.current_round
    if command.count is None:
        _unpause(draft, unattended_through=session.settings.rounds)
        return f"Running unattended through round {session.settings.rounds}."
    under_way = (
        number > max(session.steering.reviewed_through, 0) and not session.rounds[number].finished
    )
    last = number + command.count - under_way
    _reach(draft, last, unattended_through=last)
    return f"Running unattended through round {last}."


@_carry_out.register
def _pause(command: commands.Pause, draft: Draft) -> str:
    draft.revise(draft.session.steering, paused=True)
    draft.add(Status(state=State.PAUSED, reason="Paused by the user."))
    return "Paused. What is in flight will finish."


@_carry_out.register
def _resume(command: commands.Resume, draft: Draft) -> str:
    _unpause(draft)
    return "Resumed."


@_carry_out.register
def _cancel(command: commands.Cancel, draft: Draft) -> str:
    session = draft.session
    for call in session.pending_calls.values():
        draft.revise(call, state="cancelled")
    for job in session.jobs.values():
        if not job.done:
            draft.revise(job, done=True, outcome="Cancelled.")
    _pause(commands.Pause(), draft)
    return f"Cancelled {format_count(len(session.pending_calls), 'call')}, and paused."


@_carry_out.register
def _stop(command: commands.Stop, draft: Draft) -> str:
    return "Stopping."


@_carry_out.register
def _pin(command: commands.Pin, draft: Draft) -> str:
    steering, number = draft.session.steering, _candidate(draft, command.candidate).id
    others = tuple(other for other in steering.pinned if other != number)
    draft.revise(steering, pinned=(*others, number) if command.pinned else others)
    return f"Pinned {number} as a seed." if command.pinned else f"Unpinned {number}."


@_carry_out.register
def _set_note(command: commands.SetNote, draft: Draft) -> str:
    note = command.note.strip()
    draft.revise(draft.session.steering, note=note)
    return "The note goes into every later prompt." if note else "Cleared the note."


@_carry_out.register
def _change_settings(command: commands.ChangeSettings, draft: Draft) -> str:
    session = draft.session
    old, new = session.settings, changed(session.settings, command.changes)
    if session.setup and new.precision not in (old.precision, session.setup.precision):
        raise UserError("A session keeps its precision. Start another search for another one.")
    if new != old:
        draft.add(new)
    for call in session.pending_calls.values():
        if call.model in old.models and call.model not in new.models:
            heir = new.models[call.id % len(new.models)]
            draft.revise(call, **({"state": "cancelled"} if heir == NONE else {"model": heir}))
    # The values are read back, since a paid model's cap returns to its default if it is cleared.
    now = new.model_dump(mode="json", include={name.replace("-", "_") for name in command.changes})
    return f"Now {', '.join(f'{name} = {json.dumps(value)}' for name, value in now.items())}."


@_carry_out.register
def _add_kernel(command: commands.AddKernel, draft: Draft) -> str:
    parent = None if command.parent is None else _candidate(draft, command.parent)
    candidate = draft.candidate(
        command.source,
        USER,
        parent.round if parent else draft.session.current_round,
        idea=parent.idea if parent else None,
        parent=command.parent,
        tuned=command.tuned,
        name=command.name,
    )
    return f"Added candidate {candidate.id}."


@_carry_out.register
def _set_baseline(command: commands.SetBaseline, draft: Draft) -> str:
    if not (command.source or draft.session.baseline):
        raise UserError("This search has no baseline to remove.")
    source = command.source and used_beside(command.source, draft.session.origin.problem)
    draft.add(Baseline(id=draft.session.baseline_id + 1, source=source))
    if command.source is None:
        return "Removed the baseline: torch is the mark to beat again."
    receipt = f"{command.source.main} is the baseline: if it is right, it is the mark to beat."
    return f"{receipt} {sharing_notice(source)}".rstrip()


@_carry_out.register
def _tune(command: commands.Tune, draft: Draft) -> str:
    candidate = _right_candidate(draft, command.candidate, "tuned")
    if not space_of(draft.session, candidate).values:
        raise UserError(f"Candidate {candidate.id} has no [tune] table. Edit it to add one.")
    draft.job("tune", candidate.id)
    return f"Tuning candidate {candidate.id}."


@_carry_out.register
def _repair(command: commands.Repair, draft: Draft) -> str:
    candidate = _candidate(draft, command.candidate)
    measurement = draft.session.measurement(candidate.id)
    if not (measurement and measurement.verdict.blames_kernel):
        raise UserError(f"Candidate {candidate.id} has not failed, so there is nothing to repair.")
    if command.model == NONE or not (command.model or has_model(draft.session)):
        raise UserError("A repair needs a model. Name one, or edit the kernel yourself.")
    _admit_model(draft, command.model)
    repair(draft, candidate, command.model)
    _unpause(draft)
    return f"Repairing candidate {candidate.id}."


@_carry_out.register
def _profile(command: commands.TakeProfile, draft: Draft) -> str:
    draft.job("profile", _right_candidate(draft, command.candidate, "profiled").id)
    return f"Profiling candidate {command.candidate}."


def _idea(draft: Draft, number: int) -> Idea:
    if number not in draft.session.ideas:
        raise UserError(f"There is no idea {number}. `kerneltui show` lists the ideas.")
    return draft.session.ideas[number]


def _candidate(draft: Draft, number: int) -> Candidate:
    if number not in draft.session.candidates:
        raise UserError(f"There is no candidate {number}. `kerneltui show` lists the candidates.")
    return draft.session.candidates[number]


def _right_candidate(draft: Draft, number: int, action: str) -> Candidate:
    candidate = _candidate(draft, number)
    if not draft.session.timing(number):
        raise UserError(f"Candidate {number} is not `ok` here, so it cannot be {action}.")
    return candidate


def _parent(draft: Draft, number: int | None) -> Candidate | None:
    return draft.session.best if number is None else _candidate(draft, number)


def _check_title(title: str) -> None:
    if not title.strip():
        raise UserError("An idea needs a title.")


def _admit_model(draft: Draft, spec: str | None) -> None:
    settings = draft.session.settings
    if spec:
        check_spec(spec, settings)
        if (with_cap := capped(settings, spec)) != settings:
            draft.add(with_cap)


def _unpause(draft: Draft, **orders: int) -> None:
    draft.revise(draft.session.steering, paused=False, fault="", **orders)


def _reach(draft: Draft, number: int, **orders: int) -> None:
    """The user asked for this round, so no rule for stopping may stand in its way."""
    if draft.session.settings.rounds < number:
        draft.revise(draft.session.settings, rounds=number)
    _unpause(draft, insist_through=number, **orders)
