"""The command palette: every action of the keymap, by name."""

from functools import partial

from kerneltui.tui import keymap
from kerneltui.tui.dialogs.chooser import Choice, Chooser
from kerneltui.tui.workbench import Workbench


def command_palette(bench: Workbench) -> Chooser:
    # Later, so that the palette has closed before a command opens a dialog of its own.
    run = partial(bench.app.call_later, bench.action_do)
    choices = [
        Choice(key.help, key.shown, partial(run, key.action, key.argument))
        for key in keymap.WORKBENCH_KEYS
        if key not in keymap.MOVING and not (bench.view.readonly and key.steers)
    ]
    return Chooser("Commands", choices)
