"""Help, the command palette, colours and leaving."""

from functools import partial

from kerneltui.app.sessions import copy_example
from kerneltui.present.notices import mode_notices
from kerneltui.records.errors import UserError
from kerneltui.tui import keymap, wording
from kerneltui.tui.dialogs.chooser import Chooser, ListEntry
from kerneltui.tui.dialogs.help import Help
from kerneltui.tui.workbench import Workbench


async def help(bench: Workbench) -> None:
    groups = {**keymap.WORKBENCH, "In an editor": keymap.EDITOR}
    await bench.app.push_screen(Help(mode_notices(bench.view.session), groups, wording.LEGEND))


async def palette(bench: Workbench) -> None:
    # Later, so that the palette has closed before a command opens a dialog of its own.
    run = partial(bench.app.call_later, bench.action_do)
    choices = [
        ListEntry(key.help, key.shown, partial(run, key.action, key.argument))
        for key in keymap.WORKBENCH_KEYS
        if key not in keymap.MOVING and not (bench.view.readonly and key.steers)
    ]
    await bench.app.push_screen(Chooser("Commands", choices))


def theme(bench: Workbench) -> None:
    bench.shell.action_next_theme()


def board(bench: Workbench) -> None:
    if not bench.shell.is_nested:
        raise UserError("This search was not opened from a board.")
    bench.shell.back_to_board()


def sessions(bench: Workbench) -> None:
    bench.shell.open(None)


def continue_example(bench: Workbench) -> None:
    if not bench.view.is_example or bench.shell.readonly:
        raise UserError("Only an example is copied, and not under --readonly.")
    copy = copy_example(bench.view.session.folder)
    bench.shell.open(copy)
    bench.shell.tell(f"This is your own copy, in {copy}.")


def quit(bench: Workbench) -> None:
    bench.app.exit()
