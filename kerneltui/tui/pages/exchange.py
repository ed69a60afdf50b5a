"""The Prompt tab and the Reply tab: what a model was asked, and what it said, word for word."""

from pathlib import Path
from typing import Literal

from kerneltui.llm import edits
from kerneltui.llm.specs import MAILBOX
from kerneltui.present.figures import format_count
from kerneltui.records.search import Call
from kerneltui.tui import safe
from kerneltui.tui.keymap import key_for
from kerneltui.tui.pages.page import Page, remark
from kerneltui.tui.view import Item, SessionView

_NO_CALL = "No model was asked for this."
_AFTER_MARKER = {edits.OPENING: "red", edits.DIVIDER: "green", edits.CLOSING: ""}


def prompt_page(view: SessionView, item: Item) -> Page:
    call = _call_behind(view, item)
    if call is None:
        return remark(_NO_CALL)
    return _verbatim(view.text(call.prompt), _note(call, call.usage.input_tokens))


def reply_page(view: SessionView, item: Item) -> Page:
    call = _call_behind(view, item)
    if call is None:
        return remark(_NO_CALL)
    if reply := reply_so_far(view, call):
        note = _note(call, call.usage.output_tokens)
        note += " · not used: tab 4 says why" if call.state == "failed" else ""
        return _verbatim(reply, note, growing=call.state == "pending")
    return remark(silence(view, call))


def reply_so_far(view: SessionView, call: Call) -> str:
    if call.state == "pending":
        return view.live.partial_reply(call.id)
    return view.text(call.reply) if call.reply else ""


def awaited_call(view: SessionView, item: Item | None) -> Call | None:
    """The row's call, if it waits for a mailbox reply."""
    call = view.session.pending_calls.get(item.id) if item and item.kind == "call" else None
    return call if call and call.model == MAILBOX else None


def mailbox_file(view: SessionView, call: Call, part: Literal["prompt", "answer"]) -> Path:
    return view.session.folder / "mailbox" / f"{call.id:04d}-{call.kind}.{part}.md"


def silence(view: SessionView, call: Call) -> str:
    """Why a call has nothing to show."""
    if call.state != "pending":
        return call.error or f"The call was {call.state}, and brought no code."
    if call.model == MAILBOX:
        lines = [
            "Waiting for you. The prompt (tab 8) is in",
            str(mailbox_file(view, call, "prompt")),
        ]
        lines += ["Put the reply in", str(mailbox_file(view, call, "answer"))]
        if not view.readonly:
            copy, paste = key_for("kernels.copy"), key_for("edit.paste_reply")
            lines.insert(0, f"{copy} copies the prompt, and {paste} takes the reply.")
        if view.halted and not view.readonly:
            lines.append(f"It is read once you resume the search ({key_for('search.pause')}).")
        return "\n".join(lines)
    if call.id in view.activity.calls:
        return f"{call.model} is at work on it."
    return f"{call.model} will be asked when the search goes on."


def _verbatim(text: str, note: str, *, growing: bool = False) -> Page:
    lines = safe.lines(text)
    in_code, in_edit = False, ""
    for line in lines:
        marks = [style for marker, style in _AFTER_MARKER.items() if marker.match(line.plain)]
        if line.plain.startswith("```"):
            in_code = not in_code
            line.style = "dim"
        elif marks and (in_edit or edits.OPENING.match(line.plain)):
            line.style, in_edit = "dim", marks[0]
        elif in_edit or in_code:
            line.style = in_edit or "cyan"
        elif line.plain.startswith("#"):
            line.style = "bold blue"
    return Page(lines, safe.clean(text), wrap=True, note=note, growing=growing)


def _note(call: Call, tokens: int) -> str:
    spent = f" · {format_count(tokens, 'token')}" if tokens else ""
    return f"{call.kind} call {call.id} · {call.model}{spent}"


def _call_behind(view: SessionView, item: Item) -> Call | None:
    session = view.session
    if item.kind == "call":
        return session.calls[item.id]
    if item.kind == "candidate":
        number = session.candidates[item.id].call
        return None if number is None else session.calls[number]
    place = ("ideas", view.round_of(item))
    calls = [call for call in session.calls.values() if (call.kind, call.round) == place]
    if item.kind == "round":
        return calls[-1] if calls else None
    idea = session.ideas[item.id]
    calls = [call for call in calls if call.model == idea.author and call.reply]
    # The store does not link the two, and an edit may have changed the title.
    calls.sort(key=lambda call: call.parent != idea.parent)
    quoting = (call for call in calls if idea.title in reply_so_far(view, call))
    return next(quoting, calls[0] if calls else None)
