"""The lines above and below the panes: where the search stands, and the keys that suit it."""

from collections.abc import Callable, Iterable

from rich.text import Text
from textual import events
from textual.widget import Widget

from kerneltui.llm.specs import NONE
from kerneltui.present.figures import format_count, format_time, range_text
from kerneltui.present.notices import device_notice, judge_notice, mode_notices
from kerneltui.present.status import OLDER_JUDGE, baseline_notice
from kerneltui.present.summary import headline
from kerneltui.records.comparison import speedup_over
from kerneltui.records.search import State
from kerneltui.tui import safe, wording
from kerneltui.tui.keymap import Key, key_for
from kerneltui.tui.view import Item, SessionView

STATE_STYLES = {
    State.RUNNING: "cyan",
    State.REVIEW: "magenta",
    State.WAITING: "yellow",
    State.PAUSED: "yellow",
    State.DONE: "green",
    State.FAILED: "red",
}
_FRAME = 23  # what the headline needs for the state, a label and the gaps
# The status line, longest first: whether it is brief, and how many facts of the problem it sheds.
_FORMS = ((False, 0), (True, 0), (True, 1), (True, 2), (True, 3))
_GAP = Text.assemble((" · ", "dim"))


class Bar(Widget):
    """Text that is painted again only when it has changed."""

    ALLOW_SELECT = False

    def __init__(self, view: SessionView) -> None:
        super().__init__()
        self.view = view
        self._text = Text()

    def draw(self, width: int) -> Text:
        raise NotImplementedError

    def redraw(self) -> None:
        text = self.draw(self.app.size.width)
        if text != self._text:
            self._text = text
            self.refresh(layout=self.styles.height is not None and self.styles.height.is_auto)

    def render(self) -> Text:
        return self._text


class Headline(Bar):
    """The problem, the state with what it waits for, and the best result."""

    def draw(self, width: int) -> Text:
        view, session = self.view, self.view.session
        state = view.status.state
        left = Text.assemble(
            (f" {state.upper()} ", f"bold reverse {STATE_STYLES.get(state, '')}"),
            " ",
            safe.label(session.origin.problem.name, "bold"),
            (" example" if view.is_example else " read-only" if view.readonly else "", "yellow"),
            "  ",
            "" if _overflows(view, width) else _doing(view),
        )
        return wording.spread(left, _best(view, width), width)


def _best(view: SessionView, width: int) -> Text:
    """The headline, with as many of its parts as fit in half the line."""
    if (best := view.session.best_result) is None:
        return Text()
    parts = [safe.one_line(part) for part in headline(best, view.session.setup)]
    while len(parts) > 2 and len(" · ".join(parts)) > width // 2:
        parts.pop()
    if len(" · ".join(parts)) > width // 2 and len(parts) == 2:
        parts[0] = "emulated" if best.emulated else ""
    is_ahead = (speedup_over(best, view.baseline) or 0) >= 1
    texts = [Text(part) for part in parts]
    if len(texts) > 1:
        texts[1].style = "yellow" if best.under_floor else "bold green" if is_ahead else "bold"
    star = f"{wording.BEST}{wording.SUSPECT if best.under_floor else ''} "
    return Text.assemble((star, "yellow"), _GAP.join(filter(None, texts)), " ")


class Notices(Bar):
    """Why the search stands still, if the headline has no room, and what kind of search it is."""

    dismissed = False

    def draw(self, width: int) -> Text:
        lines = []
        if _overflows(self.view, width):
            faulty = self.view.status.state is State.FAILED or self.view.session.steering.fault
            lines.append(Text(_doing(self.view), "red" if faulty else ""))
        if notice := not self.dismissed and self._baseline_fault():
            lines.append(Text(safe.one_line(notice), "red"))
        if notices := not self.dismissed and self._notices():
            hide = (f"  {key_for('look.back')} hides this", "dim")
            lines.append(Text.assemble((safe.one_line(" ".join(notices)), "yellow"), hide))
        self.display = bool(lines)
        return Text("\n").join(lines)

    def _baseline_fault(self) -> str:
        session = self.view.session
        baseline, measurement = session.baseline, session.baseline_measurement
        has_failed = measurement and not session.user_baseline
        return baseline_notice(baseline.main, measurement) if baseline and has_failed else ""

    def _notices(self) -> list[str]:
        """Under way with a model on a GPU, the status line says all there is."""
        session = self.view.session
        if self.view.is_example:
            return list(filter(None, (judge_notice(session), device_notice(session))))
        plain = not (
            self.view.session.emulated or NONE in session.settings.models or judge_notice(session)
        )
        return [] if plain and len(session.rounds) > 1 else mode_notices(session)


def _doing(view: SessionView) -> str:
    if view.status.state is State.REVIEW:
        return f"{format_count(len(view.session.proposed_ideas), 'idea')} to review"
    if view.status.state is not State.RUNNING:
        return safe.one_line(view.status.reason)
    calls, activity = view.session.calls, view.activity
    kinds = {calls[number].kind for number in activity.calls if number in calls}
    phases = {
        activity.phase: activity.phase,
        "writing ideas": "ideas" in kinds,
        "writing kernels": "code" in kinds,
        "repairing": "repair" in kinds,
        "judging": activity.compiling or activity.judging,
        "tuning": activity.tuning,
    }
    return safe.one_line(", ".join(phase for phase, under_way in phases.items() if under_way))


def _overflows(view: SessionView, width: int) -> bool:
    """Whether the reason for standing still is too long for the headline."""
    taken = len(view.session.origin.problem.name) + _FRAME + _best(view, width).cell_len
    at_work = view.status.state in (State.RUNNING, State.REVIEW)
    return not at_work and len(_doing(view)) > width - taken


class StatusLine(Bar):
    """GPU, round, queue and spending. Each has a short form for a narrow terminal."""

    def draw(self, width: int) -> Text:
        for brief, shed in _FORMS:
            about = (*self._problem(), self._baseline(brief))[shed:]
            parts = (
                self._card(brief),
                Text(OLDER_JUDGE if self.view.session.is_outdated else "", "yellow"),
                *about,
                self._round(brief),
                self._queue(brief),
                self._note(brief),
            )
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
        model = next((word for word in name.split() if not word.isalpha()), name)  # H100, 4090
        return safe.label(model if brief else f"{name}, {setup.precision}")

    def _problem(self) -> list[Text]:
        dynamic, setup = self.view.dynamic, self.view.session.setup
        return [
            safe.label(range_text(dynamic) if dynamic else ""),
            Text("launch-bound" if setup and setup.launch_bound else "", "yellow"),
        ]

    def _baseline(self, brief: bool) -> Text:
        session = self.view.session
        if session.user_baseline:
            time = format_time(session.user_baseline.time_us)
            return Text(f"beat {time}" if brief else f"to beat: {time}", wording.BASELINE_STYLE)
        if session.baseline is None:
            return Text()
        _, word, style = wording.baseline_standing(self.view)
        return Text(f"baseline: {word}", style)

    def _round(self, brief: bool) -> Text:
        view = self.view
        if not view.rounds:
            return Text()
        number = view.rounds[-1]
        line = Text(f"round {number}/{max(view.session.settings.rounds, number)}")
        if not brief and view.status.state in (State.RUNNING, State.WAITING):
            made = view.candidates_under(Item("round", number))
            due = sum(call.kind != "ideas" for call in view.session.pending_calls.values())
            judged = len(made) - len(view.unjudged.intersection(made))
            line.append(f", {judged}/{len(made) + due} judged")
        return line

    def _queue(self, brief: bool) -> Text:
        activity = self.view.activity
        queued = self.view.unjudged.difference(activity.compiling, activity.judging)
        stages = {
            "writing": len(activity.calls),
            "awaited": max(len(self.view.session.pending_calls) - len(activity.calls), 0),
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
        tokens = _against(usage.tokens, settings.budget_tokens, thousands)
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


def thousands(number: float) -> str:
    if number >= 1e6:
        return f"{number / 1e6:.3g}M"
    return f"{number / 1e3:.0f}k" if number >= 1e4 else f"{number:.0f}"


class KeyBar(Widget):
    """A line of key hints."""

    ALLOW_SELECT = False

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        super().__init__()
        self._keys = [key for key in keys if key.label]

    def show(self, keys: Iterable[Key]) -> None:
        if (keys := list(keys)) != self._keys:
            self._keys = keys
            self.refresh()

    def render(self) -> Text:
        kept = Text().join(_hint(key) for key in self._keys if key.always)
        line = Text(no_wrap=True)
        for hint in (_hint(key) for key in self._keys if not key.always):
            if len(line) + len(hint) + len(kept) <= self.size.width:
                line += hint
        line.pad_right(self.size.width - len(line) - len(kept))
        return line + kept

    async def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            await self.screen.run_action(action)


def _hint(key: Key) -> Text:
    hint = Text.assemble(" ", (key.shown, "bold blue"), f" {key.label} ")
    hint.apply_meta({"action": key.call})
    return hint
