"""What a problem's file states about itself in literals, such as `EMULATOR_SHAPES`."""

import ast
from typing import TypeVar

from pydantic import TypeAdapter

from kerneltui.records.errors import UserError

Stated = TypeVar("Stated")


def stated(
    tree: ast.Module, file: str, name: str, kind: type[Stated], example: str
) -> Stated | None:
    for statement in tree.body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=target)])
                | ast.AnnAssign(target=ast.Name(id=target))
            ) if target == name and statement.value:
                try:
                    return TypeAdapter(kind).validate_python(ast.literal_eval(statement.value))
                except (ValueError, TypeError) as error:
                    raise UserError(
                        f"{file}: {name} must be a literal such as {example}."
                    ) from error
    return None
