"""Help, colours and leaving."""

from kerneltui.app.sessions import copy_example
from kerneltui.present.notices import mode_notices
from kerneltui.records.errors import UserError
from kerneltui.tui.workbench import Workbench


async def help(bench: Workbench) -> None:
    from kerneltui.tui.dialogs.help import Help

    await bench.app.push_screen(Help(mode_notices(bench.view.session)))


async def palette(bench: Workbench) -> None:
    from kerneltui.tui.dialogs.palette import command_palette

    await bench.app.push_screen(command_palette(bench))


def theme(bench: Workbench) -> None:
    bench.shell.action_next_theme()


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
