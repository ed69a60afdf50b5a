"""A problem file's module-level constants, read without running it."""

import ast
import functools
import symtable
from collections.abc import Collection, Iterator

from kerneltui.problem.dynamic import ending_at
from kerneltui.problem.literals import stated
from kerneltui.problem.source import parse_python
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource, PythonSource


def constants(source: PythonSource) -> list[str]:
    body = parse_python(source.text, source.main).body
    return list(dict.fromkeys(name for statement in body for name in assigned(statement, source)))


def check_all_would_follow(source: PythonSource, names: Collection[str]) -> None:
    """Only the main file's copy of an imported constant can be set."""
    imported = {
        alias.name
        for node in parse_python(source.text, source.main).body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if (alias.asname or alias.name) in names
    }
    for file in source.files.keys() - {source.main} if imported else ():
        table = symtable.symtable(source.files[file], file, "exec")
        if used := sorted(imported.intersection(_globals_read(table))):
            raise UserError(
                f"{used[0]} cannot be changed, because {file} would go on using its old value. "
                f"Move it, and what is derived from it, into {source.main}."
            )


def _globals_read(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced())
    for inner in table.get_children():
        yield from _globals_read(inner)


def emulator_shapes(source: PythonSource) -> dict[str, str]:
    """The file's `EMULATOR_SHAPES`, in the form of `--set`."""
    return dict(_emulator_shapes(source.text, source.main))


@functools.lru_cache(maxsize=32)  # each row of a dataset asks
def _emulator_shapes(text: str, file: str) -> dict[str, str]:
    tree = parse_python(text, file)
    shapes = stated(tree, file, "EMULATOR_SHAPES", dict[str, object], '{"rows": 8}')
    return {name: repr(size) for name, size in (shapes or {}).items()}


def for_emulator(problem: ProblemSource) -> ProblemSource:
    overrides, dynamic = emulator_shapes(problem) | problem.overrides, problem.dynamic
    if dynamic:
        highs = {name: overrides.pop(name, "") for name in dynamic.names}
        dynamic = ending_at(dynamic, {name: int(n) for name, n in highs.items() if n.isdigit()})
    return problem.model_copy(update={"overrides": overrides, "dynamic": dynamic})


def assigned(node: ast.AST, source: PythonSource | None = None) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.ImportFrom):
        if source is None or f"{node.module}.py" in source.files:
            yield from (alias.asname or alias.name for alias in node.names)
    elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from assigned(child, source)
