"""Moving about, and choosing what to look at. Nothing here changes the session."""

from kerneltui.records.errors import UserError
from kerneltui.tui.dialogs.dialog import FindBar
from kerneltui.tui.pages.code import stalls_by_line
from kerneltui.tui.pages.diff import ROOM_FOR_TWO
from kerneltui.tui.pages.verdict import fault_lines
from kerneltui.tui.panes.lines import Lines
from kerneltui.tui.view import Item
from kerneltui.tui.workbench import Workbench


def tab(bench: Workbench, name: str) -> None:
    bench.source.switch_to(name)
    if not bench.source.display:
        bench.focus_pane(bench.source)


def summary(bench: Workbench) -> None:
    tab(bench, "Summary")


def descent(bench: Workbench) -> None:
    bench.tree_pane.step_tab(1)


def split(bench: Workbench) -> None:
    view = bench.view
    if bench.source.tab != "Diff":
        view.side_by_side = True
    elif view.side_by_side is None:
        view.side_by_side = bench.source.page_width < ROOM_FOR_TWO
    else:
        view.side_by_side = not view.side_by_side
    tab(bench, "Diff")


def results(bench: Workbench) -> None:
    if bench.results.display:
        bench.results.step_tab(1)
    else:
        bench.focus_pane(bench.results)


def zoom(bench: Workbench) -> None:
    bench.zoom(not bench.has_class("zoomed"))


def best(bench: Workbench) -> None:
    if bench.view.session.best is None:
        raise UserError("No candidate has been ranked yet.")
    _jump(bench, Item("candidate", bench.view.session.best.id))


def parent(bench: Workbench) -> None:
    item = bench.selected
    seed = bench.view.subject(item) if item and item.kind != "round" else None
    number = None if seed is None else seed.parent if item == ("candidate", seed.id) else seed.id
    if number is None:
        raise UserError("It has no parent.")
    _jump(bench, Item("candidate", number))


def step_round(bench: Workbench, direction: int) -> None:
    """To that round's fastest candidate, or to the round itself if it has none."""
    view = bench.view
    if bench.selected is None:
        return
    place = view.rounds.index(view.round_of(bench.selected)) + direction
    if 0 <= place < len(view.rounds):
        target = Item("round", view.rounds[place])
        fastest = view.fastest(target)
        _jump(bench, target if fastest is None else Item("candidate", fastest))


def follow(bench: Workbench) -> None:
    bench.source.summary_first = True
    bench.follow()


def fold(bench: Workbench) -> None:
    bench.outline.fold()


def fold_all(bench: Workbench) -> None:
    bench.outline.fold_all()


def mark(bench: Workbench) -> None:
    number = bench.candidate().id
    bench.following = False
    bench.view.marked = None if bench.view.marked == number else number
    bench.redraw()


def sort(bench: Workbench) -> None:
    bench.results.switch_to("Leaderboard")
    bench.results.leaderboard.sort_by_next()


def reverse(bench: Workbench) -> None:
    bench.results.switch_to("Leaderboard")
    bench.results.leaderboard.sort_by(bench.results.leaderboard.order)


def next_error(bench: Workbench) -> None:
    """Errors come in the file's order, and hot lines hottest first."""
    session, number, source = bench.view.session, bench.candidate().id, bench.source
    hot = stalls_by_line(session.profiles.get(number))[1]
    places = list(fault_lines(session.measurement(number)) or hot)
    if not places:
        raise UserError("Neither its verdict nor a profile names a line.")
    spotlight = source.reader.spotlight if source.tab == "CUDA" else None
    reached = None if spotlight is None else spotlight + 1
    after = places.index(reached) + 1 if reached in places else 0
    bench.following = False
    source.go_to_line(places[after % len(places)])


async def find(bench: Workbench) -> None:
    bench.following = False
    if bench.pane is bench.source:
        await bench.app.push_screen(FindBar("find", bench.source.reader.sought, bench.source.find))
    else:
        bench.focus_pane(bench.tree_pane)
        hint = "filter by words of an idea, an author, a verdict or #id"
        await bench.app.push_screen(FindBar(hint, bench.outline.filter, bench.outline.set_filter))


def enter(bench: Workbench) -> None:
    source, item = bench.source, bench.selected
    if bench.pane is not source:
        holds_rows = item and item.kind != "candidate" and bench.outline.nesting.under(item)
        if bench.pane is bench.tree_pane and holds_rows:
            bench.outline.fold()
        else:
            bench.focus_pane(source)
    elif source.reader.sought:
        if not source.reader.find_next():
            raise UserError("No match on this tab.")
    elif source.tab == "Verdict":
        next_error(bench)


def back(bench: Workbench) -> None:
    bench.app.clear_notifications()
    if bench.source.reader.sought:
        bench.source.find("")
    elif bench.has_class("zoomed"):
        bench.zoom(False)
    elif bench.pane is not bench.tree_pane:
        bench.focus_pane(bench.tree_pane)
    elif bench.outline.filter:
        bench.outline.set_filter("")
        if bench.selected:
            bench.outline.reveal(bench.selected)
    elif bench.shell.is_nested and (bench.notices.dismissed or not bench.notices.display):
        bench.shell.back_to_board()
    else:
        bench.notices.dismissed = True
        bench.notices.redraw()


def _jump(bench: Workbench, item: Item) -> None:
    if item not in bench.outline.rows:
        bench.outline.set_filter("")
    bench.select(item)
    bench.outline.reveal(item)


def lines(bench: Workbench, count: int) -> None:
    if isinstance(bench.focused, Lines):
        bench.focused.move(count)


def pages(bench: Workbench, count: int) -> None:
    if isinstance(bench.focused, Lines):
        bench.focused.move(count * max(bench.focused.page_height - 1, 1))


def sideways(bench: Workbench, direction: int) -> None:
    if isinstance(bench.focused, Lines):
        bench.focused.move_sideways(direction)


def reader(bench: Workbench, direction: int) -> None:
    bench.source.reader.move(direction * max(bench.source.reader.page_height // 2, 1))


def pane(bench: Workbench, direction: int) -> None:
    panes = list(bench.panes)
    bench.focus_pane(panes[(panes.index(bench.pane) + direction) % len(panes)])


def step_tab(bench: Workbench, direction: int) -> None:
    (bench.results if bench.pane is bench.results else bench.source).step_tab(direction)
