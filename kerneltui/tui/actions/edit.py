"""Writing an idea, a hint, the standing note, a kernel or a mailbox reply, and sending it."""

from kerneltui.llm.replies import is_unfinished
from kerneltui.plan.source import with_defaults
from kerneltui.records import commands
from kerneltui.records.errors import UserError
from kerneltui.records.files import write_whole
from kerneltui.records.measurement import TunedValues
from kerneltui.tui.dialogs.editor import Editor, IdeaEditor, KernelEditor, Writing
from kerneltui.tui.drafts import Kind, idea_as_text, parse_idea
from kerneltui.tui.keymap import key_for
from kerneltui.tui.pages.exchange import awaited_call, mailbox_file
from kerneltui.tui.pages.verdict import fault_lines
from kerneltui.tui.safe import clean
from kerneltui.tui.view import Item
from kerneltui.tui.workbench import Workbench


async def here(bench: Workbench) -> None:
    await _open(bench, *_selection(bench))


def outside(bench: Workbench) -> None:
    """What is saved there is sent. If that fails, it stays as a draft."""
    writing = _writing(bench, *_selection(bench))
    try:
        saved = writing.edit_outside(bench.shell, writing.current())
        if saved and writing.is_changed(writing.current()):
            writing.submit(writing.current())
    finally:
        bench.on_screen_resume()


async def add_idea(bench: Workbench) -> None:
    await _open(bench, "new_idea", _chosen_seed(bench))


async def more_ideas(bench: Workbench) -> None:
    await _open(bench, "hint", _chosen_seed(bench))


async def note(bench: Workbench) -> None:
    await _open(bench, "note", 0)


async def paste_reply(bench: Workbench, pasted: str = "") -> None:
    """For the selected call, or else the first that waits."""
    view = bench.view
    rows = (bench.selected, *(Item("call", number) for number in view.session.pending_calls))
    call = next(filter(None, (awaited_call(view, row) for row in rows)), None)
    if call is None:
        raise UserError("No call waits for a mailbox reply.")
    if pasted and (draft := bench.drafts.of("reply", call.id)).read() is None:
        draft.write(pasted)
    await _open(bench, "reply", call.id)


async def resume_draft(bench: Workbench) -> None:
    bench.drafts.look_again()
    if not bench.drafts.unsent:
        raise UserError("You have no unsent draft.")
    kind, number, _ = bench.drafts.unsent[-1]
    await _open(bench, kind, number)


async def _open(bench: Workbench, kind: Kind, number: int) -> None:
    editor = {"idea": IdeaEditor, "new_idea": IdeaEditor, "kernel": KernelEditor}.get(kind, Editor)
    await bench.app.push_screen(editor(_writing(bench, kind, number)))


def _writing(bench: Workbench, kind: Kind, number: int) -> Writing:
    """`number` is the idea, candidate or call that it is about, or 0."""
    session, draft = bench.view.session, bench.drafts.of(kind, number)
    aim = f" for #{number}" if number else ""

    def submit(text: str) -> None:
        if kind == "reply":
            _deliver(bench, number, text)
            draft.discard()
            return
        then = bench.follow if kind == "hint" else bench.go_to_new
        bench.send(_command(bench, kind, number, text), draft=draft, then=then)

    match kind:
        case "idea":
            idea = session.ideas[number]
            original = idea_as_text(idea.title, idea.category, idea.hypothesis)
            return Writing(f"Edit idea {number}", draft, original, submit)
        case "new_idea":
            return Writing(f"New idea{aim}", draft, idea_as_text("", None, ""), submit)
        case "hint":
            hint = "A hint, such as: try keeping the row in registers. It may be empty."
            return Writing(f"More ideas{aim}", draft, "", submit, hint)
        case "reply":
            hint = "Paste the model's whole reply here."
            return Writing(
                f"Reply to {session.calls[number].kind} call {number}", draft, "", submit, hint
            )
        case "note":
            hint = "This goes into every later prompt. Send it empty to clear it."
            return Writing("Standing note", draft, session.steering.note, submit, hint)
    title, line = f"Edit #{number}, to be judged as its child", _line_in_view(bench, number)
    errors = fault_lines(session.measurement(number))
    return Writing(title, draft, _code(bench, number)[0], submit, line=line, errors=errors)


def _deliver(bench: Workbench, number: int, reply: str) -> None:
    view = bench.view
    if (call := awaited_call(view, Item("call", number))) is None:
        raise UserError(f"Call {number} no longer waits for a reply.")
    if not reply.strip():
        raise UserError("Paste the reply first.")
    if is_unfinished(reply):
        raise UserError("The reply breaks off inside a code block or a list. Paste all of it.")
    write_whole(mailbox_file(view, call, "answer"), reply)
    if view.session.steering.paused:
        bench.shell.tell(f"Saved. It is read once you resume ({key_for('search.pause')}).")
    elif not view.engine_running:
        bench.send(commands.Resume())
    bench.follow()


def _command(bench: Workbench, kind: Kind, number: int, text: str) -> commands.Command:
    if kind == "hint":
        return commands.MoreIdeas(hint=text.strip(), parent=number or None)
    if kind == "note":
        return commands.SetNote(note=text.strip())
    if kind == "kernel":
        original, tuned = _code(bench, number)
        if text == clean(original):
            raise UserError("Nothing has changed yet.")
        return commands.AddKernel(source=text, parent=number, tuned=tuned)
    title, topic, why = parse_idea(text)
    if kind == "idea":
        return commands.EditIdea(idea=number, title=title, category=topic or "", hypothesis=why)
    return commands.AddIdea(title=title, category=topic, hypothesis=why, parent=number or None)


def _selection(bench: Workbench) -> tuple[Kind, int]:
    item = bench.selected
    if call := awaited_call(bench.view, item):
        return "reply", call.id
    if item is None or item.kind not in ("idea", "candidate"):
        raise UserError("Select an idea or a candidate first.")
    bench.following = False
    return "idea" if item.kind == "idea" else "kernel", item.id


def _code(bench: Workbench, number: int) -> tuple[str, TunedValues]:
    candidate = bench.view.session.candidates[number]
    return with_defaults(bench.view.text(candidate.source), candidate.tuned)


def _chosen_seed(bench: Workbench) -> int:
    """The selected candidate, an idea's seed or a round's fastest. 0 leaves it to the search."""
    seed = bench.selected and bench.view.subject(bench.selected)
    return seed.id if seed else 0


def _line_in_view(bench: Workbench, number: int) -> int:
    """Where an edit is likely to start: the line jumped to, the first error, or the top one."""
    source = bench.source
    reading = source.item == ("candidate", number) and source.tab == "CUDA"
    if reading and source.reader.spotlight is not None:
        return source.reader.spotlight
    if faults := fault_lines(bench.view.session.measurement(number)):
        return max(min(faults) - 1, 0)
    return source.reader.top_line if reading else 0
