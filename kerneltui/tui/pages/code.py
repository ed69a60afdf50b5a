"""The CUDA, PTX and SASS tabs. The last two are compiled when asked for; nothing is run."""

import re
from collections import Counter, defaultdict
from functools import lru_cache

from rich.text import Text

from kerneltui.app.problems import assembly_of
from kerneltui.llm.replies import code_so_far
from kerneltui.plan.source import with_defaults
from kerneltui.present.diagnosis import cause_text
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Profile, TunedValues
from kerneltui.records.problem import Scalar
from kerneltui.records.search import Call
from kerneltui.tui import wording
from kerneltui.tui.keymap import key_for
from kerneltui.tui.pages import syntax
from kerneltui.tui.pages.exchange import reply_so_far, silence
from kerneltui.tui.pages.page import Page, remark
from kerneltui.tui.pages.verdict import fault_lines
from kerneltui.tui.safe import label
from kerneltui.tui.view import Item, SessionView

_HOT = 0.05  # of the stalls: such a line says what it waits for
TABS = ("PTX", "SASS")
_MOST_KEPT = 8


def source_page(view: SessionView, item: Item) -> Page:
    if item.kind == "call":
        return _streaming(view, view.session.calls[item.id])
    candidate = view.subject(item)
    if candidate is None:
        return remark("No kernel yet. Round 0 starts from the torch code: press 0 to read it.")
    source = _as_it_ran(view.text(candidate.source), tuple(candidate.tuned.items()))
    listing = syntax.cuda(source)
    faults = fault_lines(view.session.measurement(candidate.id))
    heat, waits = stalls_by_line(view.session.profiles.get(candidate.id))
    errors = {line: Text(message, "bold red") for line, message in faults.items()}
    note = wording.tuned_values(candidate.tuned)
    if item.kind != "candidate":
        note = f"{'its seed' if item.kind == 'idea' else 'its fastest'}, #{candidate.id}"
    elif heat:
        note = f"share of the stalls · {key_for('look.next_error')} hottest"
    return Page(
        listing,
        listing.text,
        numbered=True,
        faults=frozenset(faults),
        heat=heat,
        remarks=_tuned_lines(source, candidate.tuned) | waits | errors,
        note=note,
    )


@lru_cache(maxsize=16)
def _as_it_ran(source: str, tuned: tuple[tuple[str, Scalar], ...]) -> str:
    return with_defaults(source, dict(tuned))[0]


def _tuned_lines(source: str, tuned: TunedValues) -> dict[int, Text]:
    places = {name: re.search(rf"\b{re.escape(name)} *= *\[", source) for name in tuned}
    return {
        source.count("\n", 0, place.start()) + 1: label(f"tuned to {tuned[name]}", "cyan")
        for name, place in places.items()
        if place
    }


def stalls_by_line(profile: Profile | None) -> tuple[dict[int, float], dict[int, Text]]:
    """Each line's share of the stall samples. And, hottest first, what the hot lines wait for."""
    causes: dict[int | None, Counter[str]] = defaultdict(Counter)
    for stalls in profile.stalls if profile else ():
        causes[stalls.line].update(stalls.samples)
    total = sum(samples.total() for samples in causes.values())
    heat = {line: each.total() / total for line, each in causes.items() if line and each.total()}
    return heat, {
        line: label(f"waits for {cause_text(causes[line].most_common(1)[0][0])}", "yellow")
        for line in sorted(heat, key=lambda line: -heat[line])
        if heat[line] >= _HOT
    }


def _streaming(view: SessionView, call: Call) -> Page:
    code = code_so_far(reply_so_far(view, call)) if call.kind != "ideas" else ""
    if not code:
        return remark(silence(view, call))
    listing = syntax.cuda(code)
    growing = call.state == "pending"
    note = "being written" if growing else "unfinished"
    return Page(listing, listing.text, numbered=True, note=note, growing=growing)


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
