"""What the keys of the board do."""

import os
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerneltui.app import control
from kerneltui.app.overview import Wish
from kerneltui.records.errors import UserError
from kerneltui.records.model import Recut
from kerneltui.tui import keymap
from kerneltui.tui.board.table import LEGEND, ORDERS
from kerneltui.tui.dialogs.budget import budget_form
from kerneltui.tui.dialogs.chooser import Chooser, ListEntry
from kerneltui.tui.dialogs.dialog import Field, FindBar, Form
from kerneltui.tui.dialogs.help import Help

if TYPE_CHECKING:
    from kerneltui.app.model.overview import ModelOverview
    from kerneltui.tui.board.screen import BoardScreen as Board


def lines(board: "Board", count: int) -> None:
    board.table.move(count)


def pages(board: "Board", count: int) -> None:
    board.table.move(count * board.table.page_height)


def reader(board: "Board", direction: int) -> None:
    board.details.move(direction * board.details.page_height // 2)


def enter(board: "Board") -> None:
    row = board.row
    if not row.session:
        raise UserError(f"{row.name} has no search yet. {row.left_because or row.reason}".strip())
    if not board.shell.readonly:
        board.steer(partial(board.overview.hand_over, row.session))
    board.shell.open_within(row.session)


async def find(board: "Board") -> None:
    def narrow(words: str) -> None:
        board.table.filter = words
        board.redraw()
        if board.table.current == "":
            board.table.move(1)

    await board.app.push_screen(FindBar("a name or a state", board.table.filter, narrow))


def back(board: "Board") -> None:
    board.app.clear_notifications()
    board.table.filter = ""
    board.redraw()


def sort(board: "Board") -> None:
    names = list(ORDERS)
    board.table.order = names[(names.index(board.table.order) + 1) % len(names)]
    board.redraw()
    board.table.move(-len(board.table.rows))


def skip(board: "Board") -> None:
    _wish(board, "restore" if board.row.is_skipped else "skip")


def favour(board: "Board") -> None:
    _wish(board, "restore" if board.row.is_favoured else "favour")


def _wish(board: "Board", wish: Wish) -> None:
    board.steer(partial(board.overview.wish, wish, board.row.name))


async def split(board: "Board") -> None:
    model, name = _model(board), board.row.name

    def submit(values: dict[str, str]) -> None:
        board.steer(partial(model.recut, Recut(split=(name,))), f"timing the parts of {name}")

    about = "Its parts are searched in its place. Its own search is kept, in case you merge them."
    await board.app.push_screen(Form(f"Split {name}?", [], submit, about))


async def merge(board: "Board") -> None:
    model, name = _model(board), board.row.name

    def join(other: str) -> None:
        change = Recut(merge=((name, other),))
        board.steer(partial(model.recut, change), f"timing {name} with {other}")

    others = [row.name for row in board.sheet.rows if row.name != name]
    choices = [ListEntry(other, "", partial(join, other)) for other in others]
    await board.app.push_screen(
        Chooser(f"Merge {name} with the region before or after it", choices)
    )


def pause(board: "Board") -> None:
    board.steer(board.overview.pause if board.sheet.is_running else board.overview.resume)


async def run(board: "Board") -> None:
    model = _model(board)
    about = "Every region's ideas are branched without waiting for you. The budget still holds."
    form = Form("Run unattended?", [], lambda _: board.steer(model.run_unattended), about)
    await board.app.push_screen(form)


async def budget(board: "Board") -> None:
    await board.app.push_screen(budget_form(board.overview.own_settings(), partial(_change, board)))


async def settings(board: "Board") -> None:
    from kerneltui.tui.settings import SettingsForm

    searches = None if board.overview.NOUN == "region" else len(board.sheet.rows)
    form = SettingsForm(board.overview.own_settings(), partial(_change, board), searches)
    await board.app.push_screen(form)


def _change(board: "Board", changes: dict[str, Any]) -> None:
    def work() -> str:
        board.overview.change(changes)
        return "Changed." if board.sheet.is_running else "Changed. p goes on with the search."

    board.steer(work)


async def stop(board: "Board") -> None:
    def work() -> str:
        return "The engine has stopped." if control.stop(board.folder) else "No engine was running."

    about = "Everything so far is kept, and the search can be resumed."
    await board.app.push_screen(Form("Stop the engine?", [], lambda _: board.steer(work), about))


async def export(board: "Board") -> None:
    model = _model(board)

    def submit(values: dict[str, str]) -> None:
        if not (text := values["folder"].strip()):
            raise UserError("Give a path.")
        folder = Path(os.path.expanduser(text))  # noqa: PTH111 - Path's raises for `~nobody`
        board.steer(partial(model.export, folder), "verifying and exporting")

    fields = [Field("folder", "fast_" + re.sub(r"\W+", "_", board.sheet.name))]
    about = "A package with all that has been won so far. Its apply(model) needs only torch."
    await board.app.push_screen(Form("Export the model", fields, submit, about))


def sessions(board: "Board") -> None:
    board.shell.open(None)


async def help(board: "Board") -> None:
    await board.app.push_screen(Help((), keymap.BOARD, LEGEND))


def _model(board: "Board") -> "ModelOverview":
    if board.overview.NOUN != "region":
        raise UserError("That is for a whole model. Enter opens this problem's own search.")
    return board.overview  # type: ignore[return-value]
