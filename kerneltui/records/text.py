"""Making outside text safe to show or keep, and recognising secrets."""

import functools
import os
import re
from collections.abc import Mapping

HIDDEN = "[hidden]"  # stored sessions hold it in the place of a key, so it cannot change

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?|CUSTOM_HEADERS)(?:_|$)", re.I
)
_SHORTEST_SECRET = 8
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# Control characters, direction overrides, and lone surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not is_secret_name(name)}


def redact(text: str) -> str:
    """Hide the value of every key in this process's environment."""
    for name in _secret_names(tuple(os.environ)):
        if len(value := os.environ[name]) >= _SHORTEST_SECRET:
            text = text.replace(value, HIDDEN)
    return text


@functools.lru_cache(maxsize=1)  # every stored record is redacted
def _secret_names(names: tuple[str, ...]) -> list[str]:
    return list(filter(is_secret_name, names))


def printable(text: str) -> str:
    """Text from a model, a compiler or a file name, with nothing that a terminal would obey."""
    return _UNPRINTABLE.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", text.replace("\r\n", "\n")))


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int) -> str:
    return clipped(" ".join(text.split()), limit)


def fenced(text: str, language: str) -> str:
    """A Markdown code block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def format_time(time_us: float | None) -> str:
    if time_us is None:
        return "–"
    if time_us >= 1e6:
        return f"{time_us / 1e6:.2f} s"
    if time_us >= 1e4:
        return f"{time_us / 1e3:.1f} ms"
    if time_us < 0.05:  # the floor of a tiny size
        return "<0.1 µs"
    return f"{time_us:.0f} µs" if time_us >= 100 else f"{time_us:.1f} µs"


def format_bytes(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def format_percent(ratio: float | None) -> str:
    if ratio is None:
        return "–"
    return f"{ratio:.0%}" if ratio >= 0.1 else f"{ratio:.1%}"


def format_error(error: float | None) -> str:
    return "" if error is None else f"{error:.1e}" if error else "0"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
