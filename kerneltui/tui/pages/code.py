"""The CUDA, Diff, PTX and SASS tabs. The last two are compiled when asked for; nothing is run."""

import difflib
from functools import lru_cache

from rich.text import Text

from kerneltui.app.problems import assembly_of
from kerneltui.llm.replies import code_so_far
from kerneltui.records.errors import UserError
from kerneltui.records.search import Call, Candidate
from kerneltui.tui import wording
from kerneltui.tui.pages import syntax
from kerneltui.tui.pages.exchange import reply_so_far, silence
from kerneltui.tui.pages.page import Page, remark
from kerneltui.tui.pages.verdict import fault_lines
from kerneltui.tui.safe import clean
from kerneltui.tui.view import Item, SessionView

_CONTEXT_LINES = 3
TABS = ("PTX", "SASS")
_MOST_KEPT = 8


def source_page(view: SessionView, item: Item) -> Page:
    if item.kind == "call":
        return _streaming(view, view.session.calls[item.id])
    candidate = view.subject(item)
    if candidate is None:
        return remark("No kernel yet. Round 0 starts from the torch code: press 0 to read it.")
    listing = syntax.cuda(view.text(candidate.source))
    note = wording.tuned_values(candidate.tuned)
    if item.kind != "candidate":
        note = f"{'its seed' if item.kind == 'idea' else 'its fastest'}, #{candidate.id}"
    faults = frozenset(fault_lines(view.session.measurement(candidate.id)))
    return Page(listing, listing.text, numbered=True, faults=faults, note=note)


def _streaming(view: SessionView, call: Call) -> Page:
    code = code_so_far(reply_so_far(view, call)) if call.kind != "ideas" else ""
    if not code:
        return remark(silence(view, call))
    listing = syntax.cuda(code)
    growing = call.state == "pending"
    note = "being written" if growing else "unfinished"
    return Page(listing, listing.text, numbered=True, note=note, growing=growing)


def diff_page(view: SessionView, item: Item) -> Page:
    if item.kind != "candidate":
        return remark("Select a candidate to see what it changed.")
    new = view.session.candidates[item.id]
    marked = view.marked not in (None, new.id)
    base = view.marked if marked else new.parent
    if base is None:
        return remark("It has no parent. Press m on another candidate to compare with that one.")
    old = view.session.candidates[base]
    lines = [*_tuning_changes(old, new), *_changes(view.text(old.source), view.text(new.source))]
    note = f"against {'marked' if marked else 'its parent'} #{base}"
    if not lines:
        return remark(f"The same source and tuned values as #{base}.")
    added, removed = (sum(line.plain.startswith(sign) for line in lines) for sign in "+-")
    text = "\n".join(line.plain for line in lines)
    return Page(lines, text, note=f"+{added} −{removed} {note}")


def _tuning_changes(old: Candidate, new: Candidate) -> list[Text]:
    if old.tuned == new.tuned:
        return []
    return [
        Text("@@ tuned values @@", "cyan"),
        Text(f"-{wording.tuned_values(old.tuned) or 'the defaults'}", "red"),
        Text(f"+{wording.tuned_values(new.tuned) or 'the defaults'}", "green"),
    ]


@lru_cache(maxsize=8)
def _changes(old: str, new: str) -> tuple[Text, ...]:
    before, after = (clean(text).expandtabs(4).splitlines() for text in (old, new))
    diff = list(difflib.unified_diff(before, after, n=_CONTEXT_LINES, lineterm=""))
    styles = {"+": "green", "-": "red", "@": "cyan", " ": "dim"}
    return tuple(Text(line, styles[line[0]]) for line in diff[2:])


class Listings:
    """The PTX and SASS of the kernels that were last looked at."""

    def __init__(self, view: SessionView) -> None:
        self._view = view
        self._made: dict[tuple[int, str], tuple[str, str]] = {}

    def page(self, candidate: int, tab: str) -> Page | None:
        """None until `compile` has made it."""
        made = self._made.get(self._key(candidate))
        if made is None:
            return None
        text = made[TABS.index(tab)]
        if "\n" not in text.strip():  # a sentence that says why there is none
            return remark(text)
        listing, card = syntax.assembly(text), self._view.session.target_card
        return Page(listing, listing.text, numbered=True, note=f"sm_{card.capability}")

    async def compile(self, number: int) -> None:
        session, key = self._view.session, self._key(number)
        candidate, info, card = session.candidates[number], session.shapes, session.target_card
        try:
            problem, source = session.origin.problem, self._view.text(candidate.source)
            self._made[key] = await assembly_of(problem, source, candidate.tuned, info, card)
        except UserError as error:
            self._made[key] = (str(error), str(error))
        if len(self._made) > _MOST_KEPT:
            del self._made[next(iter(self._made))]

    def _key(self, candidate: int) -> tuple[int, str]:
        setup = self._view.session.setup
        return candidate, setup.key if setup else ""
