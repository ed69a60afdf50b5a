"""The Idea tab: an idea with what came of it, or a round at a glance."""

from rich.text import Text

from kerneltui.records.search import Idea
from kerneltui.tui import safe, wording
from kerneltui.tui.keymap import key_for
from kerneltui.tui.pages.page import Page, facts, prose, section
from kerneltui.tui.view import Item, SessionView

_MOST_LISTED = 40


def idea_page(view: SessionView, item: Item) -> Page:
    if idea := view.idea_of(item):
        return prose(_idea(view, idea))
    if item.kind != "candidate":
        return prose(_round(view, view.round_of(item)))
    candidate = view.session.candidates[item.id]
    return prose(
        [
            safe.label(wording.title(view, candidate), "bold"),
            Text(),
            *facts(("author", candidate.author), ("parent", _mention(view, candidate.parent))),
        ]
    )


def _idea(view: SessionView, idea: Idea) -> list[Text]:
    branches = view.candidates_under(Item("idea", idea.id))[:_MOST_LISTED]
    offer = (
        f"{key_for('ideas.branch')} branches it, {key_for('edit.here')} edits it, "
        f"{key_for('ideas.drop')} drops it; {key_for('ideas.branch_all')} branches all that wait."
    )
    if idea.state == "dropped":
        offer = f"Dropped. {key_for('ideas.undo')} brings it back."
    return [
        safe.label(idea.title, "bold"),
        *([Text(), *safe.lines(idea.hypothesis)] if idea.hypothesis else []),
        Text(),
        *facts(
            ("category", idea.category),
            ("author", idea.author + (", edited by you" if idea.edited else "")),
            ("seed", _mention(view, idea.parent)),
        ),
        *section("Branches", (_mention(view, number) for number in branches)),
        *(
            [Text(), Text(offer, "magenta")]
            if idea.state != "branched" and not view.readonly
            else []
        ),
    ]


def _round(view: SessionView, number: int) -> list[Text]:
    session = view.session
    record = session.rounds.get(number)
    here = Item("round", number)
    ideas = [
        Text.assemble(
            safe.label(session.ideas[child.id].title),
            "  ",
            wording.lead(view, view.fastest(child)),
        )
        for child in view.by_round.under(here)[:_MOST_LISTED]
        if child.kind == "idea"
    ]
    return [
        *facts(
            ("fastest", _mention(view, view.fastest(here)) or "nothing ranked yet"),
            *(("seed", _mention(view, seed)) for seed in (record.seeds if record else ())),
        ),
        *section("Ideas", ideas),
        *section("Standing note", safe.lines(note) if (note := session.steering.note) else ()),
    ]


def _mention(view: SessionView, candidate: int | None) -> Text:
    if candidate is None:
        return Text()
    return Text.assemble((f"#{candidate} ", "bold"), wording.result(view, candidate))
