"""Opening an idea, a kernel or an unsent draft for editing."""

from kerneltui.records.errors import UserError
from kerneltui.tui.actions import ideas, kernels
from kerneltui.tui.dialogs.editor import Editor, IdeaEditor, KernelEditor
from kerneltui.tui.drafts import Kind
from kerneltui.tui.workbench import Workbench

_EDITORS = {
    "idea": (IdeaEditor, ideas.revision),
    "new_idea": (IdeaEditor, ideas.new_idea),
    "hint": (Editor, ideas.hint),
    "note": (Editor, ideas.standing_note),
    "kernel": (KernelEditor, kernels.revision),
}


async def here(bench: Workbench) -> None:
    await _open(bench, *_selection(bench))


def outside(bench: Workbench) -> None:
    """What is saved there is sent. If that fails, it stays as a draft."""
    kind, number = _selection(bench)
    writing = _EDITORS[kind][1](bench, number)
    try:
        saved = writing.edit_outside(bench.shell, writing.current())
        if saved and writing.is_changed(writing.current()):
            writing.submit(writing.current())
    finally:
        bench.on_screen_resume()


async def resume_draft(bench: Workbench) -> None:
    bench.drafts.look_again()
    if not bench.drafts.unsent:
        raise UserError("You have no unsent draft.")
    kind, number, _ = bench.drafts.unsent[-1]
    await _open(bench, kind, number)


async def _open(bench: Workbench, kind: Kind, number: int) -> None:
    editor, writing = _EDITORS[kind]
    await bench.app.push_screen(editor(writing(bench, number)))


def _selection(bench: Workbench) -> tuple[Kind, int]:
    item = bench.selected
    if item is None or item.kind not in ("idea", "candidate"):
        raise UserError("Select an idea or a candidate first.")
    bench.following = False
    return "idea" if item.kind == "idea" else "kernel", item.id
