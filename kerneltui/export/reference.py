"""What a problem uses of its files, as the subpackage `original`."""

import ast
import keyword
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from kerneltui.problem.constants import assigned
from kerneltui.problem.editing import Edit, edited, following, replacing
from kerneltui.problem.sharing.sources import used_part, without_gaps
from kerneltui.problem.source import parse_python
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource

_CODING_LINE = re.compile(r"\A((?:[ \t]*(?:#.*)?\n)??)[ \t]*#.*coding[:=].*")


def main_module(problem: ProblemSource) -> str:
    """A file such as `1_Square_matrix.py` cannot be imported by its own name."""
    stem = PurePosixPath(problem.main).stem
    is_usable = stem.isidentifier() and not keyword.iskeyword(stem) and stem != "__init__"
    return stem if is_usable else "_problem"


def reference_files(problem: ProblemSource) -> dict[str, str]:
    for name in problem.files:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise UserError(f"{problem.main} comes with a file outside its folder: {name}.")
    problem = used_part(problem)
    paths = {name: PurePosixPath(name) for name in problem.files}
    local = {path.parts[0].removesuffix(".py") for path in paths.values()}
    files = {"original/__init__.py": ""}
    for name, path in paths.items():
        tree = parse_python(problem.files[name], name)
        edits = list(_relative_imports(tree, local, level=len(path.parts)))
        if name == problem.main:
            edits += _overrides(tree, problem)
            path = PurePosixPath(f"{main_module(problem)}.py")
        text = without_gaps(edited(problem.files[name], edits))
        files[f"original/{path}"] = _CODING_LINE.sub(r"\1", text)  # they are written as UTF-8
    return files


def _relative_imports(tree: ast.Module, local: set[str], level: int) -> Iterator[Edit]:
    """So that a neighbour called `utils` is never mistaken for another of that name."""

    def is_local(module: str | None) -> bool:
        return (module or "").partition(".")[0] in local

    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and not node.level and is_local(node.module):
            yield replacing(node, ast.unparse(ast.ImportFrom(node.module, node.names, level)))
        elif isinstance(node, ast.Import) and any(is_local(alias.name) for alias in node.names):
            statements = (
                _relative(alias, "." * level)
                if is_local(alias.name)
                else f"import {ast.unparse(alias)}"
                for alias in node.names
            )
            yield replacing(node, "; ".join(statements))


def _relative(alias: ast.alias, dots: str) -> str:
    package, _, module = alias.name.rpartition(".")
    if alias.asname:
        return f"from {dots}{package} import {module} as {alias.asname}"
    top = alias.name.partition(".")[0]
    # `import a.b` loads b and binds a.
    load = f"from {dots}{package} import {module} as {top}; " if package else ""
    return f"{load}from {dots} import {top}"


def _overrides(tree: ast.Module, problem: ProblemSource) -> Iterator[Edit]:
    """Setting a constant right after each assignment lets those derived from it follow."""
    values = {n: f"overridden({n!r}, {text!r}, globals())" for n, text in problem.overrides.items()}
    opening = "\nfrom ..runtime.overrides import overridden" if values else ""
    if dynamic := problem.dynamic:  # the package's test runs the file again for each point
        for name, size in dynamic.named(dynamic.top).items():
            values[name] = f'globals().get("__sizes__", {{}}).get({name!r}, {size})'
    for statement in tree.body:
        names = [name for name in dict.fromkeys(assigned(statement)) if name in values]
        if names:
            lines = (f"\n{name} = {values[name]}" for name in names)
            yield following(statement, opening + "".join(lines))
            opening = ""
