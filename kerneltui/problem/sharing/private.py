"""Strings that look like credentials, within definitions that a problem does use."""

import ast
import re
from collections.abc import Iterator

from kerneltui.problem.sharing.pieces import chain_of
from kerneltui.records.text import HIDDEN, is_secret_name

_SHORTEST = 8
# A URL with a password, or one word with a long run of letters and digits.
_KEY_LIKE = re.compile(r"\S+://[^/\s]+@\S+|\S*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}\S*")
_C_STRING = re.compile(r'(\b(\w+)(?:\[\d*\])?[ \t=]+)?"((?:[^"\\\n]|\\.)*)"')  # after its name
_LONGEST = 4096
_LONGEST_WORD = 24  # characters, such as the name of an activation
_PUBLIC = ("CAPTURED_INPUTS",)


def is_private(name: str, value: ast.AST) -> bool:
    if not isinstance(value, ast.Constant) or not isinstance(value.value, str) or name in _PUBLIC:
        return False
    text = value.value
    is_marker = text.startswith(("<", "["))  # pad_token = "<|endoftext|>"
    if is_secret_name(name) and len(text) >= _SHORTEST and not is_marker:
        return True
    return len(text) < _LONGEST and bool(_KEY_LIKE.fullmatch(text))


def is_plain_word(name: str, value: ast.AST) -> bool:
    """Text such as "gelu", which is a setting rather than the user's own."""
    text = value.value if isinstance(value, ast.Constant) else None
    is_word = isinstance(text, str) and len(text) <= _LONGEST_WORD and text.isidentifier()
    return is_word and not is_secret_name(name) and not is_private(name, value)


def private_strings(tree: ast.AST) -> dict[ast.expr, str]:
    """With the name that each is given, if any."""
    named = {value: name for node in ast.walk(tree) for name, value in _named_values(node)}
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    in_formats = {v for n in ast.walk(tree) if isinstance(n, ast.JoinedStr) for v in n.values}
    return {
        node: named.get(node, "")
        for node in strings
        if node not in in_formats and is_private(named.get(node, ""), node)
    }


def with_strings_hidden(code: str) -> str:
    """For C++, on its own or within Python's strings."""

    def hidden(string: re.Match[str]) -> str:
        is_secret = is_private(string[2] or "", ast.Constant(string[3]))
        return f'{string[1] or ""}"{HIDDEN}"' if is_secret else string[0]

    return _C_STRING.sub(hidden, code)


def members_of(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """The fields that a class, a dict or a call gives values to."""
    match node:
        case ast.ClassDef(body=body):
            for statement in body:
                if isinstance(statement, ast.Assign | ast.AnnAssign):
                    yield from _named_values(statement)
        case ast.Dict(keys=keys, values=values):
            for key, value in zip(keys, values, strict=True):
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    yield key.value, value
        case ast.Call(keywords=keywords):
            yield from ((keyword.arg, keyword.value) for keyword in keywords if keyword.arg)


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            pairs = zip(map(chain_of, targets), values, strict=False)
            yield from ((chain[-1], value) for chain, value in pairs if chain)
        case (
            ast.Assign(targets=[target, *_], value=value)
            | ast.AnnAssign(target=target, value=ast.expr() as value)
        ) if chain := chain_of(target):
            yield chain[-1], value
        case ast.arguments(args=parameters, defaults=defaults):
            names = (parameter.arg for parameter in reversed(parameters))
            yield from zip(names, reversed(defaults), strict=False)
        case ast.Call(args=[ast.Constant(value=str(name)), default]):  # os.getenv(NAME, default)
            yield name, default
    if isinstance(node, ast.Dict | ast.Call):
        yield from members_of(node)
