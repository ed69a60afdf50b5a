"""Keeps a candidate from making a compiler read the user's files.

Compiler messages go to a model provider, and they quote the lines that they complain about.
"""

import re
from collections.abc import Callable

REFUSAL = "#error Only CUDA headers and the standard C headers can be included, each by its name"

_SPLICE = re.compile(r"\\[^\S\n]*$")
_TRIGRAPH = re.compile(r"\?\?(?=[=/])")
_PLAIN_INCLUDE = re.compile(
    r'\s*#\s*include\s*[<"](\w[\w.+-]{0,99}(?:/\w[\w.+-]{0,99}){0,9})[>"]', re.A
)
# Wider than the language, on purpose: a match inside a comment or a string does no harm.
_HASH = re.compile(r"(?:^|\*/)(?:(?!\*/)[^\w#])*?(#|%:)", re.ASCII)
_HARMLESS = re.compile(
    r"[ \t]*(?:(?:define|undef|if|ifdef|ifndef|elif|else|endif|pragma|error|warning)\b|$)"
)
_DANGEROUS = re.compile(r"\W*?(?:/\*|\d|include|import|embed|line|using)", re.ASCII)


def rewrite_includes(source: str, replace: Callable[[str], str]) -> str:
    """Each include of a relative name becomes `replace(name)`, and line numbers are kept.

    Any other directive that could name a file, however it is spelled, becomes an `#error`.
    """
    lines = []
    for line in _logical_lines(source):
        if include := _PLAIN_INCLUDE.match(line):
            lines.append(replace(include[1]) + " " + _disarmed(line[include.end() :]))
        else:
            lines.append(_disarmed(line))
    return "\n".join(lines) + "\n"


def _disarmed(line: str) -> str:
    def disarm(hash_sign: re.Match[str]) -> str:
        if _HARMLESS.match(line, hash_sign.end()) or not _DANGEROUS.match(line, hash_sign.end()):
            return hash_sign[0]
        return hash_sign[0][: hash_sign.start(1) - hash_sign.start()] + REFUSAL + ", not: #"

    return _HASH.sub(disarm, line)


def _logical_lines(source: str) -> list[str]:
    """Lines that end in a backslash are joined; blank lines after them keep the numbering."""
    source = _TRIGRAPH.sub("? ?", re.sub(r"\r\n?", "\n", source).replace("\0", " "))
    lines: list[str] = []
    pieces: list[str] = []
    for line in (*source.removeprefix("\ufeff").split("\n"), ""):
        pieces.append(_SPLICE.sub("", line))
        if pieces[-1] == line:
            lines += ["".join(pieces).rstrip("\\ \t\f\v"), *[""] * (len(pieces) - 1)]
            pieces = []
    return lines
