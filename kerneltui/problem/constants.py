"""A problem file's module-level constants, read without running it."""

import ast
from collections.abc import Iterator

from kerneltui.problem.source import parse_python
from kerneltui.records.errors import UserError
from kerneltui.records.problem import PythonSource


def constants(source: PythonSource) -> list[str]:
    body = parse_python(source.text, source.main).body
    return list(dict.fromkeys(name for statement in body for name in assigned(statement, source)))


def emulator_shapes(source: PythonSource) -> dict[str, str]:
    """The file's `EMULATOR_SHAPES`, in the form of `--set`."""
    for statement in parse_python(source.text, source.main).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="EMULATOR_SHAPES")], value=value):
                try:
                    return {name: repr(size) for name, size in ast.literal_eval(value).items()}
                except (ValueError, AttributeError) as error:
                    raise UserError(
                        f'{source.main}: EMULATOR_SHAPES must be a literal such as {{"rows": 8}}.'
                    ) from error
    return {}


def assigned(node: ast.AST, source: PythonSource | None = None) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.ImportFrom):
        if source is None or f"{node.module}.py" in source.files:
            yield from (alias.asname or alias.name for alias in node.names)
    elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from assigned(child, source)
