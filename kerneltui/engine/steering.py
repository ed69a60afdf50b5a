"""Carrying out the user's commands. Each only changes the store; the engine does the rest."""

import json
from collections.abc import Iterable
from functools import singledispatch

from kerneltui.engine.branching import ask_for_ideas, branch, has_model, repair, space_of
from kerneltui.engine.budget import capped
from kerneltui.engine.configuration import changed
from kerneltui.engine.transaction import Transaction
from kerneltui.llm.specs import NONE, check_spec
from kerneltui.present.figures import format_count
from kerneltui.present.notices import port_notice
from kerneltui.problem.sharing.sources import sharing_notice, used_beside
from kerneltui.records import commands
from kerneltui.records.commands import Command
from kerneltui.records.errors import UserError
from kerneltui.records.model import Cut
from kerneltui.records.search import USER, Baseline, Candidate, Idea, Receipt, State, Status
from kerneltui.store.inbox import Inbox
from kerneltui.store.session import Session

_FOR_MODELS = (
    *(commands.ChangeRegions, commands.ChangeSettings, commands.RunRounds),
    *(commands.Pause, commands.Resume, commands.Stop),
)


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
    tx = Transaction(session)
    try:
        if session.survey and not isinstance(command, _FOR_MODELS):
            raise UserError(
                f"That is for one search, and {session.folder} is a whole model. Name one of its "
                f"regions, as in {session.folder / 'regions' / session.cut.names[0]}."
            )
        message = _carry_out(command, tx)
    except UserError as error:
        session.write(Receipt(command=name, message=str(error), refused=True))
        return False
    ideas, candidates = tuple(i.id for i in tx.ideas), tuple(c.id for c in tx.candidates)
    tx.add(Receipt(command=name, message=message, ideas=ideas, candidates=candidates))
    tx.commit()
    return True


@singledispatch
def _carry_out(command: object, tx: Transaction) -> str:
    raise UserError("This is not a command that this release of kerneltui knows.")


@_carry_out.register
def _edit_idea(command: commands.EditIdea, tx: Transaction) -> str:
    idea = _idea(tx, command.idea)
    changes = command.model_dump(exclude={"do", "idea"}, exclude_none=True)
    if command.category == "":
        changes["category"] = None
    if idea.model_copy(update=changes) == idea:  # it stays its author's, in reports and datasets
        if idea.state != "dropped":
            return f"Idea {idea.id} is unchanged."
        tx.revise(idea, state="proposed")
        return f"Brought idea {idea.id} back."
    edited = idea.model_copy(update={**changes, "edited": True})
    _check_title(edited.title)
    if idea.state == "branched":  # its candidates were written from the old text
        text = (edited.title, edited.hypothesis, edited.category)
        copy = tx.idea(tx.session.current_round, idea.parent, USER, *text)
        if idea.original:
            tx.revise(copy, original=idea.original)
        return f"Idea {idea.id} was already branched, so your edit is the new idea {copy.id}."
    tx.revise(edited, state="proposed")
    return f"Edited idea {idea.id}."


@_carry_out.register
def _add_idea(command: commands.AddIdea, tx: Transaction) -> str:
    _check_title(command.title)
    parent = _parent(tx, command.parent)
    text = (command.title, command.hypothesis, command.category)
    idea = tx.idea(tx.session.current_round, parent.id if parent else None, USER, *text)
    return f"Added idea {idea.id}."


@_carry_out.register
def _drop_idea(command: commands.DropIdea, tx: Transaction) -> str:
    idea = _idea(tx, command.idea)
    if idea.state == "branched":
        raise UserError(f"Idea {idea.id} is already branched. Cancel abandons work in flight.")
    tx.revise(idea, state="dropped")
    return f"Dropped idea {idea.id}."


@_carry_out.register
def _more_ideas(command: commands.MoreIdeas, tx: Transaction) -> str:
    session, parent = tx.session, _parent(tx, command.parent)
    count = command.count or session.settings.ideas
    ask_for_ideas(tx, session.current_round, [parent] if parent else [], count, command.hint)
    if not tx.ideas and not tx.calls:
        raise UserError("No untried point is left to tune. Add a model for other ideas.")
    _unpause(tx)
    return f"Asked for {format_count(len(tx.ideas) or count, 'more idea')}."


@_carry_out.register
def _branch(command: commands.Branch, tx: Transaction) -> str:
    session = tx.session
    ideas = session.proposed_ideas if command.idea is None else [_idea(tx, command.idea)]
    if not ideas:
        raise UserError("This round has no proposed idea. Name an idea, or go to the next round.")
    _admit_model(tx, command.model)
    for idea in ideas:
        branch(tx, idea, command.count or session.settings.branches, command.model)
    _unpause(tx)
    made = format_count(len(tx.calls) + len(tx.candidates), "candidate")
    return f"Branching {format_count(len(ideas), 'idea')} into {made}."


@_carry_out.register
def _next_round(command: commands.NextRound, tx: Transaction) -> str:
    number = tx.session.current_round
    _reach(tx, number + 1, reviewed_through=number)
    return f"Going on to round {number + 1}."


@_carry_out.register
def _run_rounds(command: commands.RunRounds, tx: Transaction) -> str:
    session, number = tx.session, tx.session.current_round
    if command.count is None:
        _unpause(tx, unattended_through=session.settings.rounds)
        return f"Running unattended through round {session.settings.rounds}."
    under_way = (
        number > max(session.steering.reviewed_through, 0) and not session.rounds[number].finished
    )
    last = number + command.count - under_way
    _reach(tx, last, unattended_through=last)
    return f"Running unattended through round {last}."


@_carry_out.register
def _pause(command: commands.Pause, tx: Transaction) -> str:
    tx.revise(tx.session.steering, paused=True)
    tx.add(Status(state=State.PAUSED, reason="Paused by the user."))
    return "Paused. What is in flight will finish."


@_carry_out.register
def _resume(command: commands.Resume, tx: Transaction) -> str:
    _unpause(tx)
    return "Resumed."


@_carry_out.register
def _cancel(command: commands.Cancel, tx: Transaction) -> str:
    session = tx.session
    for call in session.pending_calls.values():
        tx.revise(call, state="cancelled")
    for job in session.jobs.values():
        if not job.done:
            tx.revise(job, done=True, outcome="Cancelled.")
    # An idea that is left with no kernel waits again, so that its round is not spent.
    cut = {call.idea for call in session.pending_calls.values() if call.idea}
    barren = sorted(cut - {candidate.idea for candidate in session.candidates.values()})
    for number in barren:
        tx.revise(session.ideas[number], state="proposed")
    reviewed = session.steering.reviewed_through
    if any(session.ideas[number].round == session.current_round for number in barren):
        reviewed = min(reviewed, session.current_round - 1)
    tx.revise(session.steering, paused=True, reviewed_through=reviewed)
    tx.add(Status(state=State.PAUSED, reason="Paused by the user."))
    again = f" {format_count(len(barren), 'idea')} can be branched again." if barren else ""
    return f"Cancelled {format_count(len(session.pending_calls), 'call')}, and paused.{again}"


@_carry_out.register
def _stop(command: commands.Stop, tx: Transaction) -> str:
    return "Stopping."


@_carry_out.register
def _pin(command: commands.Pin, tx: Transaction) -> str:
    steering, number = tx.session.steering, _candidate(tx, command.candidate).id
    others = tuple(other for other in steering.pinned if other != number)
    tx.revise(steering, pinned=(*others, number) if command.pinned else others)
    return f"Pinned {number} as a seed." if command.pinned else f"Unpinned {number}."


@_carry_out.register
def _set_note(command: commands.SetNote, tx: Transaction) -> str:
    note = command.note.strip()
    tx.revise(tx.session.steering, note=note)
    return "The note goes into every later prompt." if note else "Cleared the note."


@_carry_out.register
def _change_settings(command: commands.ChangeSettings, tx: Transaction) -> str:
    session = tx.session
    old, new = session.settings, changed(session.settings, command.changes)
    if session.setup and new.precision not in (old.precision, session.setup.precision):
        raise UserError("A session keeps its precision. Start another search for another one.")
    if new != old:
        tx.add(new)
    for call in session.pending_calls.values():
        if call.model in old.models and call.model not in new.models:
            heir = new.models[call.id % len(new.models)]
            tx.revise(call, **({"state": "cancelled"} if heir == NONE else {"model": heir}))
    # The values are read back, since a paid model's cap returns to its default if it is cleared.
    now = new.model_dump(mode="json", include={name.replace("-", "_") for name in command.changes})
    return f"Now {', '.join(f'{name} = {json.dumps(value)}' for name, value in now.items())}."


@_carry_out.register
def _add_kernel(command: commands.AddKernel, tx: Transaction) -> str:
    parent = None if command.parent is None else _candidate(tx, command.parent)
    candidate = tx.candidate(
        command.source,
        USER,
        parent.round if parent else tx.session.current_round,
        idea=parent.idea if parent else None,
        parent=command.parent,
        tuned=command.tuned,
        name=command.name,
    )
    return f"Added candidate {candidate.id}."


@_carry_out.register
def _port_kernel(command: commands.PortKernel, tx: Transaction) -> str:
    session = tx.session
    idea = command.idea(len(session.ideas) + 1, session.current_round, bool(session.baseline))
    tx.ideas.append(idea)
    tx.add(idea)
    if command.baseline and not session.baseline:
        _set_baseline(commands.SetBaseline(source=command.baseline), tx)
    assert idea.original
    return f"Added idea {idea.id}. {port_notice(idea.original, session.settings)}"


@_carry_out.register
def _set_baseline(command: commands.SetBaseline, tx: Transaction) -> str:
    if not (command.source or tx.session.baseline):
        raise UserError("This search has no baseline to remove.")
    source = command.source and used_beside(command.source, tx.session.origin.problem)
    tx.add(Baseline(id=tx.session.baseline_id + 1, source=source))
    if command.source is None:
        return "Removed the baseline: torch is the time to beat again."
    receipt = f"{command.source.main} is the baseline: if it is correct, it is the time to beat."
    return f"{receipt} {sharing_notice(source)}".rstrip()


@_carry_out.register
def _tune(command: commands.Tune, tx: Transaction) -> str:
    candidate = _right_candidate(tx, command.candidate, "tuned")
    if not space_of(tx.session, candidate).values:
        raise UserError(f"Candidate {candidate.id} has no [tune] table. Edit it to add one.")
    tx.job("tune", candidate.id)
    return f"Tuning candidate {candidate.id}."


@_carry_out.register
def _repair(command: commands.Repair, tx: Transaction) -> str:
    candidate = _candidate(tx, command.candidate)
    measurement = tx.session.measurement(candidate.id)
    if not (measurement and measurement.verdict.blames_kernel):
        raise UserError(f"Candidate {candidate.id} has not failed, so there is nothing to repair.")
    if command.model == NONE or not (command.model or has_model(tx.session)):
        raise UserError("A repair needs a model. Name one, or edit the kernel yourself.")
    _admit_model(tx, command.model)
    repair(tx, candidate, command.model)
    _unpause(tx)
    return f"Repairing candidate {candidate.id}."


@_carry_out.register
def _profile(command: commands.TakeProfile, tx: Transaction) -> str:
    tx.job("profile", _right_candidate(tx, command.candidate, "profiled").id)
    return f"Profiling candidate {command.candidate}."


@_carry_out.register
def _change_regions(command: commands.ChangeRegions, tx: Transaction) -> str:
    session, cut, notes = tx.session, tx.session.cut, []
    if not session.survey:
        raise UserError(f"{session.folder} is one search, so it has no regions.")
    if command.regions:
        for region in command.regions:
            if region != session.regions.get(region.name):
                tx.add(region)
        names = tuple(region.name for region in command.regions)
        new = [name for name in names if name not in cut.names]
        notes.append(f"New regions: {', '.join(new) or 'none'}.")
        cut = cut.model_copy(update={"names": names})
    wishes = {"Skipped": command.skip, "Favoured": command.favour, "Restored": command.restore}
    for verb, named in wishes.items():
        check_regions(cut, named)
        notes += [f"{verb} {', '.join(named)}."] if named else []
    skipped = cut.skipped - {*command.favour, *command.restore} | {*command.skip}
    favoured = cut.favoured - {*command.skip, *command.restore} | {*command.favour}
    tx.add(cut.model_copy(update={"skipped": skipped, "favoured": favoured}))
    return " ".join(notes)


def check_regions(cut: Cut, names: Iterable[str]) -> None:
    if unknown := [name for name in names if name not in cut.names]:
        raise UserError(f"There is no region {unknown[0]!r}. It has: {', '.join(cut.names)}.")


def _idea(tx: Transaction, number: int) -> Idea:
    if number not in tx.session.ideas:
        raise UserError(f"There is no idea {number}. `kerneltui show` lists the ideas.")
    return tx.session.ideas[number]


def _candidate(tx: Transaction, number: int) -> Candidate:
    if number not in tx.session.candidates:
        raise UserError(f"There is no candidate {number}. `kerneltui show` lists the candidates.")
    return tx.session.candidates[number]


def _right_candidate(tx: Transaction, number: int, action: str) -> Candidate:
    candidate = _candidate(tx, number)
    if not tx.session.timing(number):
        raise UserError(f"Candidate {number} is not `ok` here, so it cannot be {action}.")
    return candidate


def _parent(tx: Transaction, number: int | None) -> Candidate | None:
    return tx.session.best if number is None else _candidate(tx, number)


def _check_title(title: str) -> None:
    if not title.strip():
        raise UserError("An idea needs a title.")


def _admit_model(tx: Transaction, spec: str | None) -> None:
    settings = tx.session.settings
    if spec:
        check_spec(spec, settings)
        if (with_cap := capped(settings, spec)) != settings:
            tx.add(with_cap)


def _unpause(tx: Transaction, **orders: int) -> None:
    tx.revise(tx.session.steering, paused=False, fault="", **orders)


def _reach(tx: Transaction, number: int, **orders: int) -> None:
    """The user asked for this round, so no rule for stopping may stand in its way."""
    if tx.session.settings.rounds < number:
        tx.revise(tx.session.settings, rounds=number)
    _unpause(tx, insist_through=number, **orders)
