"""How Jinja is set up for prompts, exports and reports alike."""

from pathlib import Path

import jinja2

from kerneltui.present.figures import format_factor, format_percent, format_time, interval_text


def templates_in(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        factor=format_factor, interval=interval_text, percent=format_percent, time=format_time
    )
    return environment
