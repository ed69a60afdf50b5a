import re
from importlib import import_module
from pathlib import Path

from kerneltui.tui import keymap


def test_no_key_is_bound_twice():
    for keys in (
        keymap.WORKBENCH_KEYS,
        keymap.EDITOR,
        keymap.FORM,
        keymap.PICKER,
        keymap.HELP,
        keymap.START,
        keymap.BOARD_KEYS,
    ):
        names = [name for key in keys for name in key.keys.split()]
        assert len(names) == len(set(names))


def test_every_action_exists():
    for key in keymap.WORKBENCH_KEYS:
        module, name = key.action.split(".")
        assert callable(getattr(import_module(f"kerneltui.tui.actions.{module}"), name))


def test_every_key_with_a_label_reaches_the_footer():
    for key in keymap.WORKBENCH_KEYS:
        assert bool(key.label) == bool(key.when)
        for word in key.when.split():
            assert key.action in {k.action for k in keymap.footer_keys({word}, readonly=False)}


def test_the_manual_lists_every_key():
    manual = (Path(__file__).parents[2] / "docs" / "workbench.md").read_text()
    listed = set(re.findall(r"`([^`\n]+)`", manual))
    assert {key.shown for key in (*keymap.WORKBENCH_KEYS, *keymap.EDITOR)} <= listed
