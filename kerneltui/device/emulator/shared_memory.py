"""Rewrites `__shared__` declarations, which no macro could turn into C++.

A static one becomes thread_local, which gathers them all where the runtime can poison them.
An extern one becomes a reference to the launch's dynamic shared memory.
"""

import re
from collections.abc import Iterator, Sequence

from kerneltui.device.emulator.refusals import cannot_run
from kerneltui.device.emulator.tokens import Token, group_end

# Kernels read plain float arrays as float4, and a GPU's layout usually lets them.
STATIC = "static thread_local __attribute__((__aligned__(128)))"
_STORAGE = ("__shared__", "extern", "static")
_ATTRIBUTES = ("alignas", "__attribute__")
_STATEMENT_EDGES = (";", "{", "}", ":")
_NAME = re.compile(r"[^\W\d]\w*")

_Group = Sequence[Token]  # one token, a bracket with all that it holds, or an attribute


def rewrite_shared(tokens: Sequence[Token]) -> list[Token]:
    result: list[Token] = []
    done = 0
    for index, token in enumerate(tokens):
        if token.text != "__shared__" or index < done:
            continue
        start = index
        while start > done and tokens[start - 1].text not in _STATEMENT_EDGES:
            start -= 1
        groups = list(_statement(tokens, start))
        rewrite = _dynamic if any(group[0].text == "extern" for group in groups) else _static
        result += tokens[done:start]
        result += [Token(text, token.line) for text in rewrite(groups)]
        done = start + sum(map(len, groups))
    return [*result, *tokens[done:]]


def _statement(tokens: Sequence[Token], start: int) -> Iterator[_Group]:
    while start < len(tokens) and tokens[start].text != ";":
        end = group_end(tokens, start + (tokens[start].text in _ATTRIBUTES))
        yield tokens[start:end]
        start = end


def _static(groups: Sequence[_Group]) -> Iterator[str]:
    """C++ wants `alignas` first, where CUDA takes it anywhere. That of a struct stays with it."""
    rest: list[str] = []
    for group in groups:
        if group[0].text == "alignas" and rest[-1:] not in (["struct"], ["union"]):
            yield from _texts(group)
        elif group[0].text not in _STORAGE:
            rest += _texts(group)
    yield STATIC
    yield from rest


def _dynamic(groups: Sequence[_Group]) -> Iterator[str]:
    kept = [group for group in groups if group[0].text not in _STORAGE + _ATTRIBUTES]
    heads = [group[0].text for group in kept]
    yield "static"
    name = None
    for group, head, following in zip(kept, heads, [*heads[1:], ";"], strict=True):
        if following == "[" and _NAME.fullmatch(head):
            name = head
            yield f"(&{name})"
        else:
            yield from _texts(group)
        if name and following in (",", ";"):
            yield f"= reinterpret_cast<decltype({name})>(__kt_dynamic_shared)"
            name = None
        elif following == ";":
            raise cannot_run("an extern __shared__ variable that is not an array", group[0].line)


def _texts(group: _Group) -> list[str]:
    return [token.text for token in group]
