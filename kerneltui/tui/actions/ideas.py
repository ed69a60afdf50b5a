"""Steering ideas: write, edit, drop, ask for and branch them."""

from kerneltui.present.figures import format_count
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from kerneltui.records.search import Idea
from kerneltui.tui.dialogs.dialog import Field, Form, count_from, model_field
from kerneltui.tui.dialogs.editor import Editor, IdeaEditor, Writing
from kerneltui.tui.drafts import idea_as_text, parse_idea
from kerneltui.tui.keymap import key_for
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
    bench.send(commands.DropIdea(idea=bench.selected.id))


async def add(bench: Workbench) -> None:
    await bench.app.push_screen(IdeaEditor(new_idea(bench, _chosen_seed(bench))))


async def more(bench: Workbench) -> None:
    await bench.app.push_screen(Editor(hint(bench, _chosen_seed(bench))))


async def note(bench: Workbench) -> None:
    await bench.app.push_screen(Editor(standing_note(bench, 0)))


def revision(bench: Workbench, number: int) -> Writing:
    idea, draft = bench.view.session.ideas[number], bench.drafts.of("idea", number)

    def submit(text: str) -> None:
        title, category, hypothesis = parse_idea(text)
        edit = commands.EditIdea(
            idea=number, title=title, category=category or "", hypothesis=hypothesis
        )
        bench.send(edit, draft=draft, then=bench.go_to_new)

    original = idea_as_text(idea.title, idea.category, idea.hypothesis)
    return Writing(f"Edit idea {number}", draft, original, submit)


def new_idea(bench: Workbench, seed: int) -> Writing:
    draft = bench.drafts.of("new_idea", seed)

    def submit(text: str) -> None:
        title, category, hypothesis = parse_idea(text)
        idea = commands.AddIdea(
            title=title, category=category, hypothesis=hypothesis, parent=seed or None
        )
        bench.send(idea, draft=draft, then=bench.go_to_new)

    return Writing(f"New idea{_aim(seed)}", draft, idea_as_text("", None, ""), submit)


def hint(bench: Workbench, seed: int) -> Writing:
    draft = bench.drafts.of("hint", seed)

    def submit(text: str) -> None:
        ask = commands.MoreIdeas(hint=text.strip(), parent=seed or None)
        bench.send(ask, draft=draft, then=bench.follow)

    prompt = "A hint, such as: try keeping the row in registers. It may be empty."
    return Writing(f"More ideas{_aim(seed)}", draft, "", submit, prompt)


def standing_note(bench: Workbench, _: int) -> Writing:
    draft = bench.drafts.of("note")

    def submit(text: str) -> None:
        bench.send(commands.SetNote(note=text.strip()), draft=draft)

    prompt = "This goes into every later prompt. Send it empty to clear it."
    return Writing("Standing note", draft, bench.view.session.steering.note, submit, prompt)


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
    key = key_for("ideas.more")
    raise UserError(f"Select an idea first. On a candidate, {key} asks for ideas that build on it.")


def _chosen_seed(bench: Workbench) -> int:
    """The selected candidate, an idea's seed or a round's fastest. 0 leaves it to the search."""
    seed = bench.selected and bench.view.subject(bench.selected)
    return seed.id if seed else 0


def _aim(seed: int) -> str:
    return f" for #{seed}" if seed else ""
