"""The outline of a CUDA file, read before preprocessing: its directives and its declarations.

A full parser does no better here, since it stumbles over macros such as `DEV void f()`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

COMMENT_OR_STRING = re.compile(
    r"""//(?:\\\n|.)*|(?s:/\*.*?\*/)|\bR"(\w*)\((?s:.*?)\)\1"|"(?:\\(?s:.)|[^"\\\n])*"|"""
    r"""(?<!\w)'(?:\\.|[^'\\\n])+'"""
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)((?:\\\n|.)*)", re.MULTILINE)
_ATTRIBUTE = re.compile(
    r"\b(?:alignas|decltype|__(?:align|attribute|launch_bounds|cluster_dims)__)\s*\(|\[\["
)
_TEMPLATE = re.compile(r"template\s*<")
_LEADING = re.compile(r"\s+|(?:public|private|protected)\s*:")
_CALL = re.compile(r"(\w+)\s*\(")
_NAMESPACE = re.compile(r'(?:inline\s+)?namespace\b|extern\s*" *"\s*$')
_CLASS = re.compile(r"(?:typedef\s+)?(?:struct|class|union)\b[^(=]*$")
_CLOSERS = {"(": ")", "{": "}", "<": ">", "[": "]"}


@dataclass(frozen=True)
class Declaration:
    """A top-level declaration or directive of a CUDA file."""

    start: int  # where a specifier can go: after `template <...>` and `extern "C"`
    head: str  # from there to its body or semicolon, less attributes
    is_member: bool


def without_prose(source: str) -> str:
    """Comments and the insides of strings become spaces, so every position is kept."""

    def blank(found: re.Match[str]) -> str:
        spaces = " " * len(found[0])
        return spaces if found[0][0] == "/" else f'"{spaces[2:]}"'

    return COMMENT_OR_STRING.sub(blank, source)


def directives(source: str) -> list[tuple[str, str]]:
    """Such as ("define", " N 4")."""
    return _DIRECTIVE.findall(without_prose(source))


def declarations(source: str, macros: frozenset[str]) -> Iterator[Declaration]:
    """Those in namespaces and classes. A call of one of `macros` is taken to stand alone."""
    code = _DIRECTIVE.sub(lambda found: " " * len(found[0]), without_prose(source))
    in_class: list[bool] = []
    position = 0
    while (start := _skip_preamble(code, position, macros)) < len(code):
        end = start
        while end < len(code) and code[end] not in "{};":
            end = _after_group(code, end) if code[end] == "(" else end + 1
        head, stop, position = _without_attributes(code[start:end]), code[end : end + 1], end + 1
        if stop == "}":
            del in_class[-1:]
        elif stop == "{" and (_NAMESPACE.match(head) or _CLASS.match(head)):
            in_class.append(not _NAMESPACE.match(head))
        else:
            if linkage := re.match(r'extern\s*" *"\s*', head):
                start, head = start + linkage.end(), head[linkage.end() :]
            yield Declaration(start, head, is_member=any(in_class[-1:]))
            position = _after_group(code, end) if stop == "{" else position


def _skip_preamble(code: str, position: int, macros: frozenset[str]) -> int:
    while True:
        if found := _LEADING.match(code, position):
            position = found.end()
        elif (found := _TEMPLATE.match(code, position)) or (
            (found := _CALL.match(code, position)) and found[1] in macros
        ):
            position = _after_group(code, found.end() - 1)
        else:
            return position


def _after_group(code: str, position: int) -> int:
    opener, depth = code[position], 0
    while position < len(code):
        if opener == "<" and code[position] == "(":  # it may hold a comparison
            position = _after_group(code, position)
            continue
        depth += (code[position] == opener) - (code[position] == _CLOSERS[opener])
        position += 1
        if not depth:
            break
    return position


def _without_attributes(head: str) -> str:
    while found := _ATTRIBUTE.search(head):
        opening = found.start() if found[0] == "[[" else found.end() - 1
        head = f"{head[: found.start()]} {head[_after_group(head, opening) :]}"
    return head
