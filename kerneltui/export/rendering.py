"""Turning templates into an export's files, in any format."""

import keyword
import re
from pathlib import Path

import jinja2

from kerneltui.present.templates import templates_in


def environment(folder: Path) -> jinja2.Environment:
    templates = templates_in(folder)
    templates.filters.update(py=repr, identifier=identifier)
    return templates


def identifier(text: str) -> str:
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"op_{name}"


def encoded(text: str) -> bytes:
    return text.replace("\r\n", "\n").encode(errors="replace")
