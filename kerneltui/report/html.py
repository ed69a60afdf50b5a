"""A document as one page that has no script and loads nothing."""

from pathlib import Path

from markupsafe import Markup

from kerneltui.present.templates import templates_in
from kerneltui.records.text import printable, redact
from kerneltui.report.blocks import Section
from kerneltui.report.plots import lay_out

_HERE = Path(__file__).parent


def as_html(document: Section) -> str:
    environment = templates_in(_HERE).overlay(autoescape=True, finalize=_cleaned)
    environment.filters.update(kind=lambda block: type(block).__name__, lay_out=lay_out)
    return environment.get_template("page.html.j2").render(document=document)


def _cleaned(value: object) -> object:
    """Every text passes through here before it is escaped. Markup is a macro's output."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return redact(printable(str(value))) if is_text else value
