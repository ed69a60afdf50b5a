"""How a search has improved, in percent of torch."""

from typing import NamedTuple

from rich.text import Text

from kerneltui.present.figures import format_percent
from kerneltui.records.comparison import EAGER
from kerneltui.tui.view import Item, View


class Progress(NamedTuple):
    of_round: dict[int, float]  # each round's own fastest, which may be a step back
    best_so_far: dict[int, float]
    floor: float | None
    baseline: float | None

    @property
    def legend(self) -> Text:
        """With a baseline there is less room, and the floor's tick gives its figure."""
        figure = f" {format_percent(self.floor / 100)}" if self.floor and not self.baseline else ""
        return Text.assemble(
            ("● best  ○ round" if self.baseline else "● best  ○ each round", "green"),
            ("  ⠒ torch", "cyan"),
            ("  ⠒ baseline" if self.baseline else "", "blue"),
            (f"  ⠒ floor{figure}" if self.floor else "", "magenta"),
        )


def progress(view: View) -> Progress:
    of_round: dict[int, float] = {}
    best_so_far: dict[int, float] = {}
    winners: list[int] = []
    for number in view.rounds:
        winner = view.fastest(Item("round", number))
        if winner is not None and (speedup := view.speedup(winner)):
            winners.append(winner)
            of_round[number] = speedup * 100
        if so_far := view.speedup(view.ranking.first_of(winners)):
            best_so_far[number] = so_far * 100
    setup = view.session.setup
    eager = setup.baselines_us.get(EAGER) if setup else None
    floor = eager / setup.floor_us * 100 if eager and setup and setup.floor_us else None
    baseline = view.session.user_baseline.speedup if view.session.user_baseline else None
    return Progress(of_round, best_so_far, floor, baseline and baseline * 100)
