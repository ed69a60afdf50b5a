"""Colours for CUDA, PTX and SASS."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import overload

import tree_sitter_cuda
from rich.text import Text
from tree_sitter import Language, Parser, Query, QueryCursor, Tree

from kerneltui.tui.safe import clean

STYLES = {
    "comment": "dim italic",
    "string": "green",
    "number": "yellow",
    "type": "cyan",
    "keyword": "magenta",
    "cuda": "bold red",
    "directive": "magenta",
    "function": "blue",
}
CUDA_QUERY = Path(__file__).with_name("cuda.scm").read_text(encoding="utf-8")
_CHUNK = 32  # lines that are coloured together
_PLAN = re.compile(r"/\*\s*plan\b.*?(?:\*/|\Z)", re.S)
_PLAN_TOKENS = re.compile(
    r"(?P<comment>#.*|/\*\s*plan|\*/)|(?P<string>\"[^\"]*\"|'[^']*')|(?P<keyword>^\[.*?\]+)"
    r"|(?P<function>\b\w+(?=\s*=))|(?P<number>\b(?:\d[\w.]*|true|false)\b)"
)
_ASSEMBLY_TOKENS = re.compile(
    r"(?P<comment>//.*|/\*.*?\*/)|(?P<function>^\s*[$.\w]+:)|(?P<keyword>(?<!\S)\.\w+)"
    r"|(?P<type>%[\w.]+|\bU?[RP](?:\d+|Z|T)\b)|(?P<number>\b\d\w*)"
)


@cache
def cuda_language() -> Language:
    return Language(tree_sitter_cuda.language())


@cache
def _cuda_query() -> Query:
    return Query(cuda_language(), CUDA_QUERY)


class Listing(Sequence[Text]):
    """Lines that are coloured when they are first looked at."""

    def __init__(self, text: str) -> None:
        self.text = clean(text)
        self._plain = self.text.expandtabs(4).rstrip("\n").split("\n")
        self._chunks: dict[int, list[Text]] = {}

    def __len__(self) -> int:
        return len(self._plain)

    @overload
    def __getitem__(self, index: int) -> Text: ...
    @overload
    def __getitem__(self, index: slice) -> list[Text]: ...
    def __getitem__(self, index: int | slice) -> Text | list[Text]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        chunk, place = divmod(range(len(self))[index], _CHUNK)
        if chunk not in self._chunks:
            first = chunk * _CHUNK
            self._chunks[chunk] = [Text(line) for line in self._plain[first : first + _CHUNK]]
            self._colour(self._chunks[chunk], first)
        return self._chunks[chunk][place]

    def _colour(self, lines: list[Text], first: int) -> None:
        raise NotImplementedError


class Assembly(Listing):
    """The lines of PTX or SASS, coloured by a pattern."""

    def _colour(self, lines: list[Text], first: int) -> None:
        for line in lines:
            _colour_tokens(line, _ASSEMBLY_TOKENS)


class Cuda(Listing):
    """The lines of a kernel, coloured from its syntax tree."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        # One byte a character, so that the parser's columns are ours.
        source = "\n".join(self._plain).encode("ascii", errors="replace")
        self._tree: Tree = Parser(cuda_language()).parse(source)
        self._plan = range(0)
        if plan := _PLAN.search(self.text):
            start = self.text.count("\n", 0, plan.start())
            self._plan = range(start, start + plan[0].count("\n") + 1)

    def _colour(self, lines: list[Text], first: int) -> None:
        rows = range(first, first + len(lines))
        cursor = QueryCursor(_cuda_query())
        cursor.set_point_range((rows.start, 0), (rows.stop, 0))
        captures = cursor.captures(self._tree.root_node)
        for name, style in STYLES.items():
            for node in captures.get(name, ()):
                (top, left), (bottom, right) = node.start_point, node.end_point
                for row in range(max(top, rows.start), min(bottom + 1, rows.stop)):
                    start, end = left if row == top else 0, right if row == bottom else None
                    if row not in self._plan:
                        lines[row - first].stylize(style, start, end)
        for row, line in zip(rows, lines, strict=True):
            if row in self._plan:
                _colour_tokens(line, _PLAN_TOKENS)


cuda = lru_cache(maxsize=16)(Cuda)
assembly = lru_cache(maxsize=4)(Assembly)


def _colour_tokens(line: Text, tokens: re.Pattern[str]) -> None:
    for token in tokens.finditer(line.plain):
        line.stylize(STYLES[token.lastgroup or "comment"], *token.span())
