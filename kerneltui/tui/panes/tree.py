"""The tree of ideas and candidates, by round or by descent."""

from collections.abc import Callable, Sequence

from rich.text import Text
from textual import events
from textual.app import ComposeResult

from kerneltui.present.names import tuning_change
from kerneltui.records.search import TUNER, USER
from kerneltui.tui import wording
from kerneltui.tui.drafts import Drafts
from kerneltui.tui.panes.lines import Rows
from kerneltui.tui.panes.tabbed import TabbedPane
from kerneltui.tui.safe import label, one_line
from kerneltui.tui.view import TOP, Hierarchy, Item, SessionView

_ROOMY = 40  # columns


class TreePane(TabbedPane):
    """The frame of the tree, with a tab for each way of nesting it."""

    TABS = ("Rounds", "Descent")

    def __init__(self, outline: "Outline") -> None:
        super().__init__()
        self.id, self._outline = "tree", outline

    def compose(self) -> ComposeResult:
        yield self._outline

    def switch_to(self, tab: str) -> None:
        super().switch_to(tab)
        self._outline.rearrange()


class Outline(Rows[Item]):
    """The tree of rounds, ideas and candidates."""

    HEADING_HEIGHT = 0

    def __init__(self, view: SessionView, drafts: Drafts, on_pick: Callable[[Item], None]) -> None:
        super().__init__(on_pick)
        self.frame = TreePane(self)
        self.view = view
        self.drafts = drafts
        self.filter = ""
        self._folds: dict[str, set[Item]] = {}  # by tab
        self._guides: dict[Item, str] = {}  # the lines that lead to each row
        self._revealed: Item | None = None

    @property
    def nesting(self) -> Hierarchy:
        return self.view.by_descent if self._by_descent else self.view.by_round

    def redraw(self) -> None:
        self._guides = self._walk(self._matches() if self.filter else None)
        self.set_rows(list(self._guides))
        unit = f"{'emulated ' if self.view.session.emulated else ''}× {wording.against(self.view)}"
        self.frame.set_note(f"/{self.filter}" if self.filter else unit)

    def rearrange(self) -> None:
        self.redraw()
        if self._revealed:
            self.reveal(self._revealed)

    def set_filter(self, words: str) -> None:
        self.filter = words.strip()
        self.redraw()
        if self.filter and self.rows and self.cursor is None:
            self.pick(next((row for row in self.rows if row.kind == "candidate"), self.rows[-1]))

    def reveal(self, item: Item) -> None:
        self._revealed, above = item, set(self.nesting.ancestors(item))
        if above & self._folded:
            self._folded.difference_update(above)
            self.redraw()
        self.show_cursor_on(item)

    def fold(self, folded: bool | None = None) -> None:
        """Fold, unfold or toggle the row under the cursor. Folding a leaf folds its parent."""
        item = self.current
        if item is None or self.filter:
            return
        closed = item in self._folded or not self.nesting.under(item)
        if folded is None:
            folded = item not in self._folded
        if folded and closed and self.nesting.parents.get(item, TOP) != TOP:
            item = self.nesting.parents[item]
        (self._folded.add if folded else self._folded.discard)(item)
        self.redraw()
        self.pick(item)

    def pick(self, row: Item) -> None:
        self._revealed = row
        super().pick(row)

    def fold_all(self) -> None:
        """Down to the rounds or the best's lineage. If that is how it stands, open everything."""
        item, most = self.current, self._outermost()
        self._folds[self.frame.tab] = set() if most <= self._folded else self._folded | most
        self.redraw()
        if item and self.cursor is None:
            self.pick(next(row for row in self.nesting.ancestors(item) if row in self._guides))

    def move_sideways(self, direction: int) -> None:
        self.fold(direction < 0)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        super().on_click(event)
        on_branch = self.current and self.nesting.under(self.current)
        if on_branch and (event.chain == 2 or event.style.meta.get("fold")):
            self.fold()

    def draw_empty(self) -> Text:
        return Text(" Nothing matches." if self.filter else " No ideas yet.", "dim")

    def draw_row(self, row: Item) -> Text:
        draw = {
            "round": self._draw_round,
            "idea": self._draw_idea,
            "candidate": self._draw_candidate,
            "call": self._draw_call,
        }[row.kind]
        left, right = draw(row)
        edge = wording.LINEAGE if row in self.view.lineage else " "
        guide, most = self._guides[row], self.line_width // 3
        guide = f"…{guide[-most:]}" if len(guide) > most else guide
        line = Text.assemble((edge, "yellow"), (guide, "dim"), left)
        return wording.spread(line, right, self.line_width)

    def _draw_round(self, row: Item) -> tuple[Text, Text]:
        fastest, name, winner = self.view.fastest(row), f"Round {row.id}", ""
        if row in self._folded and fastest is not None and not self.filter:
            name = name if self._roomy else f"R{row.id}"
            winner = f" {wording.title(self.view, self.view.session.candidates[fastest])}"
        left = Text.assemble(self._arrow(row), (name, "bold"), (winner, "dim"))
        return left, wording.lead(self.view, fastest)

    def _draw_idea(self, row: Item) -> tuple[Text, Text]:
        idea = self.view.session.ideas[row.id]
        draft = f"{wording.DRAFT} " if self.drafts.has("idea", idea.id) else ""
        if idea.state == "dropped":
            left = Text.assemble((f"{wording.SET_ASIDE} ", "dim"), label(idea.title, "dim strike"))
            return left, Text("dropped", "dim")
        proposed = idea.state == "proposed"
        if proposed and idea.round < self.view.session.current_round:
            left = Text.assemble(
                (f"{wording.SET_ASIDE} ", "dim"), (draft, "yellow"), label(idea.title, "dim")
            )
            return left, Text("left", "dim")
        glyph = Text(f"{wording.PROPOSED} ", "bold magenta") if proposed else self._arrow(row)
        left = Text.assemble(glyph, (draft, "yellow"), label(idea.title))
        about = f"{wording.SEED}#{idea.parent}" if idea.parent else ""
        if self._by_descent:
            about = f"R{idea.round}"
        if proposed:
            author = "edited" if idea.edited else wording.author(idea.author)
            return left, Text(f"{author if self._roomy else ''} {about}".strip(), "dim")
        parts = (Text(about, "dim"), wording.lead(self.view, self.view.fastest(row)))
        # A narrow tree gives the room to the title: the kernels beneath have the figures.
        shown = parts if self._roomy else parts[1:] if row in self._folded else parts[:1]
        return left, Text(" ").join(filter(None, shown))

    def _draw_candidate(self, row: Item) -> tuple[Text, Text]:
        view = self.view
        candidate = view.session.candidates[row.id]
        glyph, word, style = wording.standing(view, row.id)
        flags = wording.PINNED if row.id in view.session.steering.pinned else ""
        flags += wording.MARKED if row.id == view.marked else ""
        flags += wording.DRAFT if self.drafts.has("kernel", row.id) else ""
        name = candidate.name if self._roomy else candidate.name.rpartition("/")[2]
        detail = f"{wording.author(candidate.author)} {one_line(name)}"
        call = view.session.calls.get(candidate.call or 0)
        if candidate.author == TUNER:
            detail = f"tuned {one_line(tuning_change(view.session, candidate))}"
        elif call and call.kind == "repair":
            detail = f"repair by {detail}"
        elif candidate.author == USER and candidate.parent:
            detail = "your edit"
        if row in self._folded and not self.filter and self.nesting.under(row):
            flags += "▸"
        left = Text.assemble(
            (glyph, style),
            f" #{row.id} ",
            (f"{flags} " if flags else "", "yellow"),
            (detail.rstrip(), "dim"),
        )
        share = Text() if glyph == wording.BUSY else wording.lead(view, row.id)
        return left, share or Text(word if self._roomy else word.removesuffix(" error"), style)

    def _draw_call(self, row: Item) -> tuple[Text, Text]:
        call = self.view.session.calls[row.id]
        glyph, word, style = wording.call_standing(self.view, call)
        left = Text.assemble((glyph, style), f" {call.kind} ", (wording.author(call.model), "dim"))
        return left, Text(wording.progress_of(self.view, call) or word, style)

    @property
    def _roomy(self) -> bool:
        return self.line_width >= _ROOMY

    def _arrow(self, row: Item) -> Text:
        arrow = Text("▸ " if row in self._folded and not self.filter else "▾ ", "dim")
        arrow.apply_meta({"fold": True})
        return arrow

    @property
    def _by_descent(self) -> bool:
        return self.frame.tab == "Descent"

    @property
    def _folded(self) -> set[Item]:
        """A tree that is too long for the screen begins folded, but for the latest round."""
        if self.frame.tab not in self._folds:
            view = self.view
            is_long = len(view.session.candidates) + len(view.session.ideas) > self.app.size.height
            latest = {Item("round", number) for number in view.rounds[-1:]}
            self._folds[self.frame.tab] = self._outermost() - latest if is_long else set()
        return self._folds[self.frame.tab]

    def _outermost(self) -> set[Item]:
        view = self.view
        if self._by_descent:
            return {Item("idea", number) for number in view.session.ideas} - view.lineage
        return {Item("round", number) for number in view.rounds}

    def _under(self, item: Item) -> Sequence[Item]:
        if item == TOP and not self._by_descent:
            return [Item("round", number) for number in self.view.rounds]
        return self.nesting.under(item)

    def _walk(self, wanted: set[Item] | None) -> dict[Item, str]:
        """The rows in order, each with its guide lines."""
        guides, stack, folded = {}, [(TOP, "", "")], self._folded if wanted is None else ()
        while stack:
            item, guide, stem = stack.pop()
            guides[item] = guide
            if item in folded or not (rows := self._under(item)):
                continue
            rows = [row for row in rows if wanted is None or row in wanted]
            # As in git's graph, the main line goes straight down, so that depth costs no width.
            heir = self._heir(rows) if self._by_descent else None
            if heir:
                rows.remove(heir)
                stack.append((heir, stem, stem))
            for row in reversed(rows):
                if item.kind == "round" and not heir:
                    indent = "" if item == TOP else " "
                    stack.append((row, indent, indent))
                elif heir or row != rows[-1]:
                    stack.append((row, f"{stem}├ ", f"{stem}│ "))
                else:
                    stack.append((row, f"{stem}└ ", f"{stem}  "))
        del guides[TOP]
        return guides

    def _heir(self, rows: Sequence[Item]) -> Item | None:
        """Of the rows that have ideas beneath them, the one that leads to the best, or the last."""
        seeds = [row for row in rows if row in self.view.seeded]
        return next(
            (row for row in seeds if row in self.view.lineage), seeds[-1] if seeds else None
        )

    def _matches(self) -> set[Item]:
        """The rows that, with their idea, hold every word of the filter, and the rows above."""
        view, wanted, parents = self.view, set[Item](), self.nesting.parents
        stack = [(Item("round", number), self.filter.lower().split()) for number in view.rounds]
        while stack:
            item, words = stack.pop()
            text = self._searchable(item).lower() if words else ""
            missing = [word for word in words if word not in text]
            stack += (
                (row, missing if item.kind == "idea" else words)
                for row in view.by_round.under(item)
            )
            above: Item | None = None if missing else item
            while above and above not in wanted:
                wanted.add(above)
                above = parents.get(above)
        return wanted

    def _searchable(self, item: Item) -> str:
        session = self.view.session
        if item.kind == "idea":
            idea = session.ideas[item.id]
            waiting = f"proposed {idea.author}" if idea.state == "proposed" else idea.state
            return f"{idea.title} {idea.category or ''} {waiting}"
        if item.kind == "candidate":
            candidate = session.candidates[item.id]
            measurement = session.measurement(item.id)
            verdict = measurement.verdict if measurement else "queued"
            pinned = "pinned" if item.id in session.steering.pinned else ""
            return f"#{item.id} {candidate.author} {candidate.name} {verdict} {pinned}"
        if item.kind == "call":
            return f"{session.calls[item.id].model} {session.calls[item.id].state}"
        return ""
