"""Making outside text safe to show or keep, and recognising secrets."""

import functools
import os
import re
from collections.abc import Mapping, Sequence

HIDDEN = "[hidden]"  # stored sessions hold it in the place of a key, so it cannot change

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?|CUSTOM_HEADERS)(?:_|$)", re.I
)
_SHORTEST_SECRET = 8
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# Control characters, direction overrides, and lone surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAINER = {
    "a valid integer": "a whole number",
    "a valid boolean, unable to interpret input": "true or false",
    "a valid tuple": "a list",
    "a valid dictionary": "a table",
    "a valid ": "a ",
    "greater than or equal to": "at least",
    "less than or equal to": "at most",
    "Field required": "it is missing",
    " after validation": "",
}


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not is_secret_name(name)}


def redact(text: str) -> str:
    """Hide the value of every key in this process's environment."""
    if len(text) < _SHORTEST_SECRET:  # most cells of a table, and listing the environment is slow
        return text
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


def plain_rule(message: str) -> str:
    """What a value lacks, from pydantic's message: such as `it should be a whole number`."""
    rule = re.sub(r"^Value error, |, (unable to parse|got a) .*|\.$", "", message)
    rule = re.sub(r"^(Input|String|List|Tuple|Dictionary) should", "it should", rule)
    for theirs, ours in _PLAINER.items():
        rule = rule.replace(theirs, ours)
    return rule


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int) -> str:
    return clipped(" ".join(text.split()), limit)


def format_some(items: Sequence[object], most: int) -> str:
    """Such as `#1, #2 and 7 more`."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def first_line(text: object, limit: int = 300) -> str:
    """Of an error or a verdict's reason, for a message that has room for one line."""
    return clipped(str(text).strip().partition("\n")[0].rstrip(), limit)


def last_line(text: str, limit: int = 300) -> str:
    """Of a log, whose end says why its process died."""
    return clipped(text.strip().rpartition("\n")[2].lstrip(), limit)


def fenced(text: str, language: str) -> str:
    """A Markdown code block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
