"""Finding where an expression reads the dynamic size, in any of its branches."""

import ast
from collections.abc import Callable, Iterable, Iterator

from kerneltui.plan.expressions import ExpressionError, parse
from kerneltui.plan.names import CAPACITIES, Slice, Value, as_slice
from kerneltui.plan.parse import Expression
from kerneltui.records.problem import TensorInfo

# By a tensor's or a tensor map's name, its axes that follow the dynamic size. Others are left out.
# They count back from -1, and so hold for a slice too.
Following = dict[str, frozenset[int]]
Reader = Callable[[ast.expr], Value]  # gives None for what cannot be evaluated


def from_the_end(axes: Iterable[int], rank: int) -> frozenset[int]:
    return frozenset(axis - rank for axis in axes)


def size_read(expression: Expression, value_of: Reader, following: Following) -> str | None:
    if not (following and isinstance(expression, str)):
        return None
    try:
        tree = parse(expression)
    except ExpressionError:
        return None
    for read, owner, axis in _reads(tree):
        if _follows(owner, axis, value_of, following):
            return ast.unparse(read)
    return None


def _reads(node: ast.AST) -> Iterator[tuple[ast.AST, ast.expr, ast.expr | None]]:
    """Each look at a tensor's lengths, with the tensor, and the axis if it is only one."""
    match node:
        case (
            ast.Subscript(value=ast.Attribute(value=owner, attr="shape"), slice=axis)
            | ast.Subscript(ast.Call(func=ast.Attribute(value=owner, attr="size"), args=[]), axis)
            | ast.Call(func=ast.Attribute(value=owner, attr="size"), args=[axis])
        ):
            yield node, owner, axis
            parts: list[ast.AST] = [owner, axis]
        case (
            ast.Attribute(value=owner, attr="shape")
            | ast.Call(func=ast.Attribute(value=owner, attr="size" | "numel"))
        ):
            yield node, owner, None
            parts = [owner]
        case _:
            parts = list(ast.iter_child_nodes(node))
    for part in parts:
        yield from _reads(part)


def _follows(
    owner: ast.expr, axis: ast.expr | None, value_of: Reader, following: Following
) -> bool:
    tensor = value_of(owner)
    if not isinstance(tensor, TensorInfo | Slice):
        # Not known yet, and so it could be any tensor; or else it fails if it is ever evaluated.
        return any(isinstance(part, ast.Name) and part.id in CAPACITIES for part in ast.walk(owner))
    rank = len(tensor.shape)
    axes = [back for back in following.get(as_slice(tensor).tensor, ()) if back >= -rank]
    chosen = None if axis is None else value_of(axis)
    return bool(axes) and (not isinstance(chosen, int) or chosen % rank - rank in axes)
