"""Draws the README's screenshot from a real session. It only reads the session.

python docs/screenshot.py SESSION [--keys '*v'] [--size 200x48] [--output docs/screenshot.svg]
"""

import argparse
import asyncio
import os
import re
import sys
from pathlib import Path

from kerneltui.app.sessions import find_session
from kerneltui.records.errors import UserError
from kerneltui.tui import themes
from kerneltui.tui.app import WorkbenchApp

FONTS = '"DejaVu Sans Mono", Menlo, Consolas, monospace'


async def draw(folder, size, keys):
    app = WorkbenchApp(folder)
    app.theme = themes.DARK
    async with app.run_test(size=size) as pilot:
        await pilot.press(*keys)
        await pilot.pause()
        await app.workers.wait_for_complete()  # the plot, or a listing
        await pilot.pause()
        return app.export_screenshot(title=f"kerneltui open {folder.name}", simplify=True)


def self_contained(svg):
    """Rich's picture links to web fonts, and to Rich's own site."""
    svg = re.sub(r"@font-face\s*\{.*?\}\s*|<!--.*?-->\s*", "", svg, flags=re.S)
    svg = re.sub(r"(?<=font-family: )Fira Code, monospace", FONTS, svg)
    return re.sub(r"[ \t]+\n", "\n", svg)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("session")
    parser.add_argument("--keys", default="", help="pressed first")
    parser.add_argument("--size", default="200x48")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_suffix(".svg"))
    options = parser.parse_args()
    os.environ.pop("NO_COLOR", None)
    size = tuple(map(int, options.size.split("x")))
    try:
        svg = asyncio.run(draw(find_session(options.session), size, options.keys))
    except UserError as error:
        sys.exit(str(error))
    options.output.write_text(self_contained(svg), encoding="utf-8")


if __name__ == "__main__":
    main()
