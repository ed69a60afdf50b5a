"""The three panes over one session. It holds the selection; what the keys do is in `actions/`."""

import time
from collections.abc import Callable
from importlib import import_module

from textual import events
from textual.app import ComposeResult
from textual.containers import Container
from textual.widget import Widget

from kerneltui.app import control
from kerneltui.records.base import Record
from kerneltui.records.commands import Command
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Verdict
from kerneltui.records.search import Candidate, Job, Receipt
from kerneltui.tui import keymap
from kerneltui.tui.drafts import DraftFile, Drafts
from kerneltui.tui.pages.exchange import awaited_call
from kerneltui.tui.pages.verdict import fault_lines
from kerneltui.tui.panes.bars import Headline, KeyBar, Notices, StatusLine
from kerneltui.tui.panes.results import ResultsPane
from kerneltui.tui.panes.source import SourcePane
from kerneltui.tui.panes.tree import Outline
from kerneltui.tui.screen import BaseScreen
from kerneltui.tui.view import Item, SessionView

_POLL_S = 0.2
# While keys are coming, they go first: results wait for a pause, but never for long.
_TYPING_PAUSE_S, _STALEST_S = 0.25, 1.5
_STEERING = {key.action for key in keymap.WORKBENCH_KEYS if key.steers}


class Workbench(BaseScreen):
    """The screen of one session."""

    # With priority, each key is dealt with before the next is read. Otherwise text that is typed
    # ahead of a dialog, as over a slow link, would be taken for commands.
    BINDINGS = keymap.bindings(keymap.WORKBENCH_KEYS, priority=True)
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (180, "-wide")]

    def __init__(self, view: SessionView) -> None:
        super().__init__()
        self.view = view
        self.drafts = Drafts(view.session)
        self.selected: Item | None = None
        self.following = True  # the selection goes where the work is, until the user moves it
        self.dropped: list[int] = []  # the ideas that were dropped here, for undoing
        self._on_baseline = False  # the source pane shows it in place of the selection
        self.outline = Outline(view, self.drafts, self.select)
        self.tree_pane = self.outline.frame
        self.source = SourcePane(view, self.select)
        self.results = ResultsPane(view, self.select, self.look_at_baseline)
        self.notices = Notices(view)
        self._bars = (Headline(view), self.notices, StatusLine(view))
        self._footer = KeyBar()
        self._trouble = ""
        self._last_key = self._last_poll = 0.0

    def compose(self) -> ComposeResult:
        headline, notices, status_line = self._bars
        yield from (headline, notices)
        with Container(id="panes"):
            yield self.tree_pane
            yield Container(self.source, self.results, id="beside")
        yield from (status_line, self._footer)

    def on_mount(self) -> None:
        self.set_focus(self.outline)
        self.redraw()
        self.set_interval(_POLL_S, self.poll)
        self.view.session.watch(self._report_tuning)
        if self.drafts.unsent and not self.view.readonly:
            key = keymap.key_for("edit.resume_draft")
            self.shell.tell(f"You have an unsent draft. {key} reopens it.")

    def on_screen_resume(self) -> None:
        self.drafts.look_again()
        self.redraw()

    def on_resize(self) -> None:
        for bar in self._bars:
            bar.redraw()

    def on_unmount(self) -> None:
        self.view.session.close()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        self._update_footer()

    async def on_paste(self, event: events.Paste) -> None:
        if awaited_call(self.view, self.selected):
            await self.action_do(
                "edit.paste_reply", event.text.replace("\r\n", "\n").replace("\r", "\n")
            )

    @property
    def panes(self) -> dict[Widget, Widget]:
        """Each pane, and the part of it that takes the keys."""
        return {
            self.tree_pane: self.outline,
            self.source: self.source.reader,
            self.results: self.results.body,
        }

    @property
    def pane(self) -> Widget:
        return next((p for p, body in self.panes.items() if body is self.focused), self.tree_pane)

    def focus_pane(self, pane: Widget) -> None:
        self.set_focus(self.panes[pane], scroll_visible=False)
        self.zoom(self.has_class("zoomed"))

    def zoom(self, zoomed: bool) -> None:
        self.set_class(zoomed, "zoomed")
        for pane in self.panes:
            pane.display = not zoomed or pane is self.pane
        self.query_one("#beside").display = self.source.display or self.results.display

    def candidate(self) -> Candidate:
        if self.selected is None or self.selected.kind != "candidate":
            raise UserError("Select a candidate first.")
        return self.view.session.candidates[self.selected.id]

    def select(self, item: Item) -> None:
        self.following = self._on_baseline = self.source.summary_first = False
        self._show(item)

    def look_at_baseline(self) -> None:
        self.following, self._on_baseline = False, True
        self._show(self.selected)

    def follow(self, receipt: Receipt | None = None) -> None:
        self.following, self._on_baseline = True, False
        self.redraw()

    def go_to_new(self, receipt: Receipt) -> None:
        made = [Item("idea", number) for number in receipt.ideas]
        made += [Item("candidate", number) for number in receipt.candidates]
        if made:
            self.select(made[-1])

    def poll(self) -> None:
        now = time.monotonic()
        if now - self._last_key < _TYPING_PAUSE_S and now - self._last_poll < _STALEST_S:
            return
        self._last_poll = now
        try:
            changed = self.view.poll()
        except UserError as error:
            if str(error) != self._trouble:
                self._trouble = str(error)
                self.shell.tell(self._trouble, "error")
            return
        if changed:
            self.redraw()
            return
        if self.selected and self.selected.kind == "call":
            self.source.redraw()
        if self.view.activity.began:  # their rows show a clock
            self.outline.redraw_rows(Item("call", call) for call in self.view.activity.began)

    def redraw(self) -> None:
        self.outline.redraw()
        self.results.redraw()
        for bar in self._bars:
            bar.redraw()
        item = self.selected and self.view.successor(self.selected)
        if self.following or item is None:
            item = self.view.centre_of_action(item)
        self._show(item)

    def send(
        self,
        command: Command,
        *,
        draft: DraftFile | None = None,
        then: Callable[[Receipt], object] | None = None,
    ) -> None:
        """Steer. The draft is kept until the engine has accepted what it says."""
        sent = draft and draft.read()
        self.notices.dismissed = True  # whoever steers has read them, and needs the room

        def answered(receipt: Receipt) -> None:
            if receipt.refused:
                raise UserError(receipt.message)
            if draft and draft.read() == sent:
                draft.discard()
                self.drafts.look_again()
            self.view.poll()
            self.redraw()
            if receipt.message:
                self.shell.tell(receipt.message)
            if then:
                then(receipt)

        folder = self.view.session.folder
        self.in_background(lambda: control.send(folder, command), answered, in_order=True)

    async def action_do(self, action: str, argument: int | str | None = None) -> None:
        self._last_key = time.monotonic()
        module, _, name = action.partition(".")
        function = getattr(import_module(f"kerneltui.tui.actions.{module}"), name)
        if self.view.readonly and action in _STEERING:
            self.shell.tell(self._why_readonly(), "warning")
        else:
            await self.perform(function, argument)
        self._update_footer()

    def _report_tuning(self, record: Record) -> None:
        """Tuning that finds nothing adds no row, so whoever is looking at the kernel is told."""
        match record:
            case Job(kind="tune", done=True) if self.selected == ("candidate", record.candidate):
                self.shell.tell(f"Tuning #{record.candidate}: {record.outcome}")

    def _why_readonly(self) -> str:
        if self.view.is_example and not self.shell.readonly:
            key = keymap.key_for("general.continue_example")
            return f"An example is never changed. {key} goes on from a copy of it."
        return "This terminal only watches. Open the session without --readonly to steer it."

    def _show(self, item: Item | None) -> None:
        if item and item != self.selected:
            self.outline.reveal(item)
        self.selected = item
        self.source.show(item, on_baseline=self._on_baseline and bool(self.view.session.baseline))
        self.results.show(item)
        self._update_footer()

    def _update_footer(self) -> None:
        self._footer.show(keymap.footer_keys(self._moment(), readonly=self.view.readonly))

    def _moment(self) -> set[str]:
        """The words that the keymap's `when` looks for."""
        item, session, state = self.selected, self.view.session, self.view.status.state
        pane = ("tree", "source", "results")[list(self.panes).index(self.pane)]
        holds = {
            pane: True,
            state: True,
            "halted": self.view.halted,
            "mailbox": bool(awaited_call(self.view, item)),
            "nested": self.shell.is_nested,
            "draft": bool(self.drafts.unsent),
            "example": self.view.is_example and not self.shell.readonly,
        }
        if item:
            holds[item.kind] = True
        if item and item.kind == "idea":
            holds["proposed"] = session.ideas[item.id].state == "proposed"
            holds["dropped"] = session.ideas[item.id].state == "dropped"
        if item and item.kind == "candidate" and (measurement := session.measurement(item.id)):
            holds["right"] = measurement.verdict is Verdict.OK
            holds["faulty"] = measurement.verdict.blames_kernel
            holds["error"] = bool(fault_lines(measurement))
        return {word for word, true in holds.items() if true}
