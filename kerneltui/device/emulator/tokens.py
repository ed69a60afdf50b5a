"""The preprocessed candidate as tokens, each with its line in the candidate's own file."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kerneltui.compile.headers import FILE_NAME
from kerneltui.device.emulator.refusals import cannot_run

_TOKEN = re.compile(
    r"""(?P<marker> ^\#\ (?P<number>\d+)\ "(?:[^"\\\n]|\\.)*"(?P<flags>[\ \d]*)$ )
      | (?P<pragma> ^[\ \t]*\#[\ \t]*pragma\b.* )
      | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\([\s\S]*?\)(?P=fence)"\w*
      | (?:u8|[uUL])?(?: "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*' )\w*
      | \.?\d(?:[eEpP][+-]|'\w|[\w.])*
      | [\w$]+
      | \n | <::(?![:>]) | <<= | >>= | <=> | ->\* | \.\.\. | \.\* | :: | -> | <: | :> | <% | %> | %:
      | \+\+ | -- | && | \|\| | << | >> | [-+*/%&|^<>=!]= | \S
    """,
    re.VERBOSE | re.MULTILINE,
)
_SPELLINGS = {"<:": "[", ":>": "]", "<%": "{", "%>": "}", "%:": "#", "<::": "< ::"}
_PACK = re.compile(r"\s*#\s*pragma\s+pack\s*\([\w\s,]*\)\s*")
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")


class Token(NamedTuple):
    """A token, and its line in the candidate's file."""

    text: str
    line: int


def tokenize(preprocessed: str) -> list[Token]:
    """Pragmas are dropped, except for `pack`, which is kept as one token."""
    tokens = []
    line = 1
    for found in _TOKEN.finditer(preprocessed):
        text = found[0]
        if found["marker"]:
            if "1" in found["flags"].split():
                raise cannot_run("an #include of a file on this machine")
            line = int(found["number"]) - 1
        elif found["pragma"]:
            if _PACK.fullmatch(text):
                tokens.append(Token(f"\n{text}\n", line))
        elif text != "\n":
            tokens += [Token(part, line) for part in _respelled(text)]
        line += text.count("\n")
    return tokens


def _respelled(text: str) -> list[str]:
    return _SPELLINGS[text].split() if text in _SPELLINGS else [text]


def render(tokens: Iterable[Token]) -> str:
    """The compiler gets the very tokens that were vetted, and no file name but the candidate's."""
    pieces = []
    line = None
    for token in tokens:
        if token.line != line:
            pieces.append(f'\n# {token.line} "{FILE_NAME}"\n')
        pieces.append(token.text)
        line = None if "\n" in token.text else token.line
    return " ".join(pieces) + "\n"


def group_end(tokens: Sequence[Token], start: int) -> int:
    """The index after the token at `start` or, if it opens a bracket, after the closing one."""
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index].text in _OPENERS) - (tokens[index].text in _CLOSERS)
        if depth <= 0:
            return index + 1
    return len(tokens)
