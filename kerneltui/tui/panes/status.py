"""The lines above and below the panes: where the search stands, and what kind of search it is."""

from collections.abc import Callable

from rich.text import Text
from textual.widget import Widget

from kerneltui.llm.specs import NONE
from kerneltui.records.search import State
from kerneltui.search import control
from kerneltui.tui import safe, wording
from kerneltui.tui.keymap import key_for
from kerneltui.tui.view import Item, View

_STATE_STYLES = {
    State.RUNNING: "cyan",
    State.REVIEW: "magenta",
    State.WAITING: "yellow",
    State.PAUSED: "yellow",
    State.DONE: "green",
    State.FAILED: "red",
}
_GAP = Text(" · ", "dim")


class Bar(Widget):
    """Text that is painted again only when it has changed."""

    ALLOW_SELECT = False

    def __init__(self, view: View) -> None:
        super().__init__()
        self.view = view
        self._text = Text()

    def draw(self, width: int) -> Text:
        raise NotImplementedError

    def redraw(self) -> None:
        text = self.draw(self.size.width or self.app.size.width)
        if text != self._text:
            self._text = text
            self.refresh(layout=self.styles.height is not None and self.styles.height.is_auto)

    def render(self) -> Text:
        return self._text

    def on_resize(self) -> None:
        self.redraw()


class Headline(Bar):
    """The problem, the state with what it waits for, and the best result."""

    def __init__(self, view: View, *, readonly: bool) -> None:
        super().__init__(view)
        self._readonly = readonly

    def draw(self, width: int) -> Text:
        view, session = self.view, self.view.session
        state = view.status.state
        left = Text.assemble(
            (f" {state.upper()} ", f"bold reverse {_STATE_STYLES.get(state, '')}"),
            " ",
            safe.label(session.origin.problem.name, "bold"),
            (" read-only" if self._readonly else "", "yellow"),
            "  ",
            self._doing(),
        )
        right = Text()
        if session.best:
            time = wording.ranked_time(view, session.best.id)
            right = Text.assemble(
                (f"{wording.BEST} ", "yellow"),
                ("emulated " if view.emulated else "", "yellow"),
                f"{time} · " if width >= 100 else "",
                wording.percent(view, session.best.id),
                " of torch " if width >= 100 else " ",
            )
        return wording.spread(left, right, width)

    def _doing(self) -> str:
        if self.view.status.state is State.REVIEW:
            return f"{wording.count(len(self.view.proposed), 'idea')} to review"
        running = self.view.status.state is State.RUNNING
        return safe.one_line(self.view.activity.phase if running else self.view.status.reason)


class Notices(Bar):
    """What a newcomer must know about this search, and in full any fault that halts it."""

    dismissed = False

    def draw(self, width: int) -> Text:
        session, status = self.view.session, self.view.status
        lines = []
        if status.state is State.FAILED or session.steering.fault:
            fault = safe.one_line(status.reason or session.steering.fault)
            lines.append(Text(f"{fault} ({key_for('search.pause')} resumes)", "red"))
        if notices := not self.dismissed and control.mode_notices(session):
            hide = (f"  ({key_for('look.back')} hides this)", "dim")
            lines.append(Text.assemble((safe.one_line(" ".join(notices)), "yellow"), hide))
        self.display = bool(lines)
        return Text("\n").join(lines)


class StatusLine(Bar):
    """Card, round, queue and spending. Each has a short form for a narrow terminal."""

    def draw(self, width: int) -> Text:
        for brief in (False, True):
            parts = (self._card(brief), self._round(brief), self._queue(brief), self._note(brief))
            left = Text.assemble(" ", _GAP.join(part for part in parts if part))
            right = Text.assemble(self._spending(brief), " ")
            if left.cell_len + right.cell_len < width:
                break
        return wording.spread(left, right, width)

    def _card(self, brief: bool) -> Text:
        setup = self.view.session.setup
        if setup is None:
            return Text("no device yet", "dim")
        if setup.card.emulated:
            return Text("emulated" if brief else "emulated on the CPU", "yellow")
        name = setup.card.name.removeprefix("NVIDIA ")
        return safe.label(name.split(" ")[0] if brief else f"{name}, {setup.precision}")

    def _round(self, brief: bool) -> Text:
        view = self.view
        if not view.rounds:
            return Text()
        number = view.rounds[-1]
        line = Text(f"round {number}/{max(view.session.settings.rounds, number)}")
        if not brief and view.status.state in (State.RUNNING, State.WAITING):
            rows = view.under(Item("round", number))
            rows += [row for idea in rows if idea.kind == "idea" for row in view.under(idea)]
            made = [row.id for row in rows if row.kind == "candidate"]
            due = sum(call.kind != "ideas" for call in view.session.pending_calls.values())
            judged = len(made) - len(view.unjudged.intersection(made))
            line.append(f", {judged}/{len(made) + due} judged")
        return line

    def _queue(self, brief: bool) -> Text:
        activity = self.view.activity
        queued = self.view.unjudged.difference(activity.compiling, activity.judging)
        stages = {
            "writing": len(self.view.session.pending_calls),
            "compiling": len(activity.compiling),
            "judging": len(activity.judging),
            "tuning": len(activity.tuning),
            "queued": len(queued),
        }
        if not any(stages.values()):
            return Text("queue 0" if self.view.engine_running else "engine off", "dim")
        if brief:
            return Text(f"queue {sum(stages.values())}", "cyan")
        return Text(", ".join(f"{n} {stage}" for stage, n in stages.items() if n), "cyan")

    def _note(self, brief: bool) -> Text:
        note = safe.label(self.view.session.steering.note, "dim")
        note.truncate(40, overflow="ellipsis")
        return note and (Text("note", "dim") if brief else Text.assemble(("note: ", "dim"), note))

    def _spending(self, brief: bool) -> Text:
        settings, usage = self.view.session.settings, self.view.usage
        if NONE in settings.models and not usage.tokens:
            return Text("tuning search" if brief else "tuning search, no model", "yellow")
        tokens = _against(usage.tokens, settings.budget_tokens, _thousands)
        dollars = Text("$ unknown", "dim")
        if usage.usd is not None:
            dollars = _against(usage.usd, settings.budget_usd, "${:.2f}".format)
        models = Text("" if brief else ", ".join(map(wording.author, settings.models)), "dim")
        parts = (models, tokens.append(" tok" if brief else " tokens"), dollars)
        return _GAP.join(part for part in parts if part)


def _against(spent: float, budget: float | None, show: Callable[[float], str]) -> Text:
    if budget is None:
        return Text(show(spent))
    return Text(f"{show(spent)}/{show(budget)}", "bold red" if spent >= 0.9 * budget else "")


def _thousands(number: float) -> str:
    if number >= 1e6:
        return f"{number / 1e6:.3g}M"
    return f"{number / 1e3:.0f}k" if number >= 1e4 else f"{number:.0f}"
