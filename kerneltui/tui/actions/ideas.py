"""Branching and dropping ideas."""

from kerneltui.present.figures import format_count
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from kerneltui.records.search import Idea
from kerneltui.tui.dialogs.dialog import Field, Form, count_from, model_field
from kerneltui.tui.keymap import key_for
from kerneltui.tui.view import Item
from kerneltui.tui.workbench import Workbench


async def branch(bench: Workbench) -> None:
    idea = _selected_idea(bench)
    await _ask_to_branch(bench, idea.id, idea.title)


async def branch_all(bench: Workbench) -> None:
    if not bench.view.session.proposed_ideas:
        raise UserError("No idea is waiting. Select an old one to branch it again.")
    await _ask_to_branch(bench, None, format_count(len(bench.view.session.proposed_ideas), "idea"))


def drop(bench: Workbench) -> None:
    if bench.selected is None or bench.selected.kind != "idea":
        raise UserError("Select an idea first.")
    number = bench.selected.id
    bench.send(commands.DropIdea(idea=number), then=lambda _: bench.dropped.append(number))


def undo(bench: Workbench) -> None:
    ideas, item = bench.view.session.ideas, bench.selected
    known = [*bench.dropped, *([item.id] if item and item.kind == "idea" else [])]
    number = next((n for n in reversed(known) if ideas[n].state == "dropped"), None)
    if number is None:
        raise UserError("Select a dropped idea to bring it back.")
    bench.send(commands.EditIdea(idea=number), then=lambda _: bench.select(Item("idea", number)))


async def _ask_to_branch(bench: Workbench, idea: int | None, what: str) -> None:
    settings = bench.view.session.settings

    def submit(values: dict[str, str]) -> None:
        count, model = count_from(values["branches"]), values["model"].strip() or None
        bench.send(commands.Branch(idea=idea, count=count, model=model), then=bench.follow)

    fields = [Field("branches", str(settings.branches)), model_field(settings.models)]
    await bench.app.push_screen(Form("Branch", fields, submit, what))


def _selected_idea(bench: Workbench) -> Idea:
    if idea := bench.selected and bench.view.idea_of(bench.selected):
        return idea
    key = key_for("edit.more_ideas")
    raise UserError(f"Select an idea first. On a candidate, {key} asks for ideas that build on it.")
