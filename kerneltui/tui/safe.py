"""The one way in for text from a model, a compiler or a file name."""

from functools import lru_cache

from rich.text import Text

from kerneltui.records.text import printable, redact


def clean(text: str) -> str:
    """With no escape sequence and no key. Widgets must still get it as `Text`, never as markup."""
    return redact(printable(text))


@lru_cache(maxsize=4096)
def one_line(text: str) -> str:
    return " ".join(clean(text).split())


def label(text: str, style: str = "") -> Text:
    return Text(one_line(text), style, no_wrap=True, end="")


def lines(text: str, style: str = "") -> list[Text]:
    return [Text(line, style) for line in clean(text).expandtabs(4).rstrip("\n").split("\n")]
