"""Someone at the keyboard, for tests: presses keys and reads what is on the screen."""

import asyncio
import time

from textual import events
from textual.keys import _character_to_key

from kerneltui.tui.workbench import Workbench

PATIENCE_S = 30


class User:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    @property
    def bench(self):
        return next(screen for screen in self.app.screen_stack if isinstance(screen, Workbench))

    @property
    def session(self):
        return self.bench.view.session

    @property
    def toasts(self):
        return list(self.app._notifications)

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.pilot.pause()

    async def type(self, text):
        """All at once, as a slow link delivers it."""
        for character in text:
            self.app.post_message(events.Key(_character_to_key(character), character))
        await self.pilot.pause()

    async def select(self, number):
        await self.type(f"/#{number} ")
        await self.until(lambda: self.bench.selected == ("candidate", number))
        await self.press("escape")

    def reads(self, widget=None):
        """The screen, or one widget's part of it."""
        strips = self.app.screen._compositor.render_strips()
        if widget is not None:
            x, y, width, height = widget.region
            strips = [strip.crop(x, x + width) for strip in strips[y : y + height]]
        return "\n".join(strip.text.rstrip() for strip in strips)

    def rows(self, widget):
        """A widget's lines without frame, scroll bar or spacing, so that layout may change."""
        frame = str.maketrans(dict.fromkeys("│╭╮╰╯▐", " "))
        lines = (line for line in self.reads(widget).split("\n") if line[:1] not in "╭╰")
        return [words for line in lines if (words := " ".join(line.translate(frame).split()))]

    async def sees(self, text, widget=None):
        await self.until(lambda: text in self.reads(widget))

    async def is_told(self, text):
        await self.until(lambda: any(text in toast.message for toast in self.toasts))

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, f"It never came about:\n{self.reads()}"
            await asyncio.sleep(0.02)

    async def click_on(self, text, widget=None):
        await self.sees(text, widget)
        lines = self.reads(widget).split("\n")
        y = next(index for index, line in enumerate(lines) if text in line)
        await self.pilot.click(widget, offset=(lines[y].index(text), y))
        await self.pilot.pause()
