"""The tree: rounds, their ideas, and each idea's candidates. It never nests deeper than that."""

from collections.abc import Callable

from rich.text import Text
from textual import events
from textual.containers import Container

from kerneltui.present.names import tuning_change
from kerneltui.records.search import TUNER
from kerneltui.tui import wording
from kerneltui.tui.drafts import Drafts
from kerneltui.tui.panes.lines import Rows
from kerneltui.tui.safe import label, one_line
from kerneltui.tui.view import Item, SessionView

_ROOMY = 40  # columns


class Outline(Rows[Item]):
    """The tree of rounds, ideas and candidates."""

    HEADING_HEIGHT = 0

    def __init__(self, view: SessionView, drafts: Drafts, on_pick: Callable[[Item], None]) -> None:
        super().__init__(on_pick)
        self.frame = Container(self, id="tree", classes="pane")
        self.view = view
        self.drafts = drafts
        self.filter = ""
        self._titles = ("", "")
        self._folded: set[Item] = set()

    def on_mount(self) -> None:
        if len(self.view.session.candidates) + len(self.view.session.ideas) > self.app.size.height:
            self._folded = {Item("round", number) for number in self.view.rounds[:-1]}

    def redraw(self) -> None:
        words = self.filter.lower().split()
        rounds = (Item("round", number) for number in self.view.rounds)
        walk = (self._matches(item, words) if words else self._walk(item) for item in rounds)
        self.set_rows([row for rows in walk for row in rows])
        unit = "emulated % of torch" if self.view.session.emulated else "% of torch"
        if (titles := (f"Ideas /{self.filter}" if words else "Ideas", unit)) != self._titles:
            self._titles = titles  # setting one repaints the whole pane
            self.frame.border_title, self.frame.border_subtitle = map(label, titles)

    def set_filter(self, words: str) -> None:
        self.filter = words.strip()
        self.redraw()
        if self.filter and self.rows and self.cursor is None:
            self.pick(next((row for row in self.rows if row.kind == "candidate"), self.rows[-1]))

    def reveal(self, item: Item) -> None:
        above = set(self.view.ancestors(item))
        if above & self._folded:
            self._folded -= above
            self.redraw()
        self.show_cursor_on(item)

    def fold(self, folded: bool | None = None) -> None:
        """Fold, unfold or toggle the row under the cursor. Folding a leaf folds its parent."""
        item = self.current
        if item is None or self.filter:
            return
        closed = item in self._folded or not self.view.under(item)
        if folded is None:
            folded = item not in self._folded
        if folded and closed and item in self.view.parents:
            item = self.view.parents[item]
        (self._folded.add if folded else self._folded.discard)(item)
        self.redraw()
        self.pick(item)

    def fold_all(self) -> None:
        """Down to one line a round or, if that is how it stands, open everything."""
        rounds = {Item("round", number) for number in self.view.rounds}
        item = self.current
        self._folded = set() if rounds <= self._folded else self._folded | rounds
        self.redraw()
        if item and self.cursor is None:
            self.pick(Item("round", self.view.round_of(item)))

    def move_sideways(self, direction: int) -> None:
        self.fold(direction < 0)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        super().on_click(event)
        on_branch = self.current and self.view.under(self.current)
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
        indent = " " * (0, 1, 3)[len(self.view.ancestors(row))]
        line = Text.assemble((edge, "yellow"), indent, left)
        return wording.spread(line, right, self.line_width)

    def _draw_round(self, row: Item) -> tuple[Text, Text]:
        fastest, name, winner = self.view.fastest(row), f"Round {row.id}", ""
        if row in self._folded and fastest is not None and not self.filter:
            name = name if self._roomy else f"R{row.id}"
            winner = f" {wording.title(self.view, self.view.session.candidates[fastest])}"
        left = Text.assemble(self._arrow(row), (name, "bold"), (winner, "dim"))
        return left, wording.percent(self.view, fastest)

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
        if not proposed:
            return left, wording.percent(self.view, self.view.fastest(row))
        author = "edited" if idea.edited else wording.author(idea.author)
        return left, Text(author if self._roomy else "", "dim")

    def _draw_candidate(self, row: Item) -> tuple[Text, Text]:
        view = self.view
        candidate = view.session.candidates[row.id]
        glyph, word, style = wording.standing(view, row.id)
        flags = wording.PINNED if row.id in view.session.steering.pinned else ""
        flags += wording.MARKED if row.id == view.marked else ""
        flags += wording.DRAFT if self.drafts.has("kernel", row.id) else ""
        detail = candidate.name if self._roomy else candidate.name.rpartition("/")[2]
        if candidate.author == TUNER:
            detail = tuning_change(view.session, candidate)
        left = Text.assemble(
            (glyph, style),
            f" #{row.id} ",
            (f"{flags} " if flags else "", "yellow"),
            (f"{wording.author(candidate.author)} {one_line(detail)}".rstrip(), "dim"),
        )
        share = Text() if glyph == wording.BUSY else wording.percent(view, row.id)
        return left, share or Text(word if self._roomy else word.removesuffix(" error"), style)

    def _draw_call(self, row: Item) -> tuple[Text, Text]:
        call = self.view.session.calls[row.id]
        glyph, word, style = wording.call_standing(self.view, call)
        left = Text.assemble((glyph, style), f" {call.kind} ", (wording.author(call.model), "dim"))
        return left, Text(word, style)

    @property
    def _roomy(self) -> bool:
        return self.line_width >= _ROOMY

    def _arrow(self, row: Item) -> Text:
        arrow = Text("▸ " if row in self._folded and not self.filter else "▾ ", "dim")
        arrow.apply_meta({"fold": True})
        return arrow

    def _walk(self, item: Item) -> list[Item]:
        rows = [item]
        if item in self._folded:
            return rows
        for child in self.view.under(item):
            rows.append(child)
            if child not in self._folded:
                rows += self.view.under(child)
        return rows

    def _matches(self, item: Item, words: list[str]) -> list[Item]:
        """The rows that, with the rows above them, hold every word."""
        text = self._searchable(item).lower()
        missing = [word for word in words if word not in text]
        below = [row for child in self.view.under(item) for row in self._matches(child, missing)]
        return [item, *below] if below or not missing else []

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
