"""The PTX tab and the SASS tab. They are compiled when asked for; nothing is run."""

from kerneltui.app.problems import assembly_of
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.errors import UserError
from kerneltui.tui.pages import syntax
from kerneltui.tui.pages.page import Page, remark
from kerneltui.tui.view import View

TABS = ("PTX", "SASS")
_MOST_KEPT = 8


class Listings:
    def __init__(self, view: View) -> None:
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
        listing, setup = syntax.assembly(text), self._view.session.setup
        card = setup.card if setup else ASSUMED_GPU
        return Page(listing, listing.text, numbered=True, note=f"sm_{card.capability}")

    async def compile(self, number: int) -> None:
        session, key = self._view.session, self._key(number)
        candidate, setup = session.candidates[number], session.setup
        info, card = (setup.problem, setup.card) if setup else (session.origin.info, ASSUMED_GPU)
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
