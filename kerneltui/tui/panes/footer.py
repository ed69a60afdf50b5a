"""The footer: as many of the keys that suit the moment as fit. Each can be clicked."""

from collections.abc import Iterable

from rich.text import Text
from textual import events
from textual.widget import Widget

from kerneltui.tui.keymap import Key


class KeyBar(Widget):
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
