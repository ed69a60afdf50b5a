"""The source pane: one tab for each way of looking at the selection."""

from collections.abc import Callable

from rich.text import Text
from textual import events
from textual.app import ComposeResult

from kerneltui.records.errors import UserError
from kerneltui.tui import safe, wording
from kerneltui.tui.keymap import SOURCE_TABS
from kerneltui.tui.pages import code, diff, exchange, idea, reference, resources, summary, verdict
from kerneltui.tui.pages.code import Listings
from kerneltui.tui.pages.page import Page, remark
from kerneltui.tui.panes.reader import PageReader
from kerneltui.tui.panes.tabbed import TabbedPane
from kerneltui.tui.view import Item, SessionView

_PAGES: dict[str, Callable[[SessionView, Item], Page]] = {
    "CUDA": code.source_page,
    "Idea": idea.idea_page,
    "Verdict": verdict.verdict_page,
    "Prompt": exchange.prompt_page,
    "Reply": exchange.reply_page,
}
_FITTED_PAGES: dict[str, Callable[[SessionView, Item, int], Page]] = {  # these take a width
    "Summary": summary.summary_page,
    "Diff": diff.diff_page,
    "Resources": resources.resources_page,
}


class SourcePane(TabbedPane):
    """The pane that shows the selection as code, a verdict, a prompt and so on."""

    TABS = ("Summary", *SOURCE_TABS)
    NUMBERED = SOURCE_TABS

    def __init__(self, view: SessionView, on_pick: Callable[[Item], None]) -> None:
        super().__init__()
        self._on_pick = on_pick
        self.summary_first = True  # until a tab or a row is chosen, the best opens on its summary
        self.view = view
        self.reader = PageReader()
        self.item: Item | None = None
        self._listings = Listings(view)
        self._compiling: int | None = None
        self._shown: tuple[Item | None, str, str] | None = None
        # Each sort of row keeps its own tab, so that an idea reads as words and a kernel as code.
        self._tabs = {"nothing": "Torch", "idea": "Idea", "kernel": "CUDA", "ideas": "Reply"}
        self._tabs |= {"baseline": "Verdict", "result": "Summary"}
        self._on_baseline = False

    def compose(self) -> ComposeResult:
        yield self.reader

    def show(self, item: Item | None, *, on_baseline: bool = False) -> None:
        self.item, self._on_baseline = None if on_baseline else item, on_baseline
        if self.tab != self._tabs[self._sort]:
            super().switch_to(self._tabs[self._sort])
        self.redraw()

    def switch_to(self, tab: str) -> None:
        self.summary_first = False
        self._tabs[self._sort] = tab
        super().switch_to(tab)
        self.redraw()

    def redraw(self) -> None:
        try:
            page = self._page()
        except UserError as error:
            page = remark(str(error))
        subject = (self.item, self._sort, self.tab)
        self.reader.set_heading(self._heading())
        self.reader.show(page, same_subject=self._shown == subject)
        self._shown = subject
        self.set_note(f"/{self.reader.sought}" if self.reader.sought else page.note)

    def find(self, words: str) -> None:
        self.reader.find(words)
        self.redraw()

    def go_to_line(self, number: int) -> None:
        self.switch_to("CUDA")
        self.reader.go_to(max(number, 1) - 1)

    def on_click(self, event: events.Click) -> None:
        if line := event.style.meta.get("line"):
            self.go_to_line(line)
        elif number := event.style.meta.get("candidate"):
            self._on_pick(Item("candidate", number))

    def on_resize(self) -> None:
        self.redraw()

    @property
    def page_width(self) -> int:
        return max(self.size.width - 1, 20)

    @property
    def _sort(self) -> str:
        if self.item is None:
            return "baseline" if self._on_baseline else "nothing"
        best = self.view.session.best
        if self.summary_first and best and self.item == ("candidate", best.id):
            return "result"
        if self.item.kind == "call" and self.view.session.calls[self.item.id].kind == "ideas":
            return "ideas"
        return "idea" if self.item.kind in ("round", "idea") else "kernel"

    def _page(self) -> Page:
        if self.tab == "Torch":
            return reference.reference_page(self.view)
        if self._on_baseline:
            return reference.baseline_page(self.view, self.tab)
        if self.item is None:
            return remark("Nothing has been written yet.")
        if self.tab in _FITTED_PAGES:
            return _FITTED_PAGES[self.tab](self.view, self.item, self.page_width)
        if self.tab in _PAGES:
            return _PAGES[self.tab](self.view, self.item)
        if self.item.kind != "candidate":
            return remark(f"Select a candidate to see its {self.tab}.")
        if page := self._listings.page(self.item.id, self.tab):
            return page
        if self._compiling is None:
            self._compiling = self.item.id
            self.run_worker(self._compile(self.item.id))
        return remark("Compiling…")

    async def _compile(self, candidate: int) -> None:
        await self._listings.compile(candidate)
        self._compiling = None
        self.redraw()

    def _heading(self) -> Text:
        item, session = self.item, self.view.session
        if self._on_baseline and self.tab != "Torch":
            return reference.baseline_heading(self.view)
        if item is None or self.tab == "Torch":
            return safe.label(f"{session.origin.problem.name}: the reference", "bold")
        if item.kind == "candidate":
            candidate = session.candidates[item.id]
            about = f"  {wording.title(self.view, candidate)} · {wording.author(candidate.author)}"
            result = wording.result(self.view, item.id)
            if self.tab == "Summary":  # whose first line has the figures
                glyph, word, style = wording.standing(self.view, item.id)
                result = Text(f"{glyph} {word}", style)
            return Text.assemble((f"#{item.id} ", "bold"), result, (about, "dim"))
        if item.kind == "call":
            call = session.calls[item.id]
            glyph, word, style = wording.call_standing(self.view, call)
            word = f"{word} {wording.progress_of(self.view, call)}".rstrip()
            about = f"  {call.kind} from {wording.author(call.model)}"
            return Text.assemble((f"{glyph} {word}", style), about, "  ", safe.label(call.error))
        if item.kind == "idea":
            record = session.ideas[item.id]
            about = f"  round {record.round} · {record.state}"
            return Text.assemble((f"Idea {item.id}", "bold"), (about, "dim"))
        return Text(f"Round {item.id}", "bold")
