"""Finding where an expression reads the dynamic size, in any of its branches."""

import ast
from collections.abc import Iterator, Mapping

from kerneltui.candidate.expressions import ExpressionError, evaluate, parse
from kerneltui.candidate.names import Slice, Value
from kerneltui.candidate.plan import Expression
from kerneltui.records.problem import TensorInfo

# By a tensor's or a tensor map's name, its axes that follow the dynamic size. Others are left out.
Following = dict[str, frozenset[int]]


def size_read(
    expression: Expression, names: Mapping[str, Value], following: Following
) -> str | None:
    if not (following and isinstance(expression, str)):
        return None
    try:
        tree = parse(expression)
    except ExpressionError:
        return None
    for read, owner, axis in _reads(tree):
        if _follows(owner, axis, names, following):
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
        case ast.Compare(left=left, comparators=others) if not any(map(_is_none, others)):
            for side in (left, *others):  # tensors are compared by their shapes too
                yield node, side, None
            parts = [left, *others]
        case _:
            parts = list(ast.iter_child_nodes(node))
    for part in parts:
        yield from _reads(part)


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _follows(
    owner: ast.expr, axis: ast.expr | None, names: Mapping[str, Value], following: Following
) -> bool:
    match _value(owner, names):
        case TensorInfo(name=name, shape=shape):
            indexed = 0
        case Slice(tensor=name, shape=shape):
            whole = names[name]
            assert isinstance(whole, TensorInfo)
            indexed = len(whole.shape) - len(shape)
        case _:
            return False
    axes = {place - indexed for place in following.get(name, ()) if place >= indexed}
    chosen = None if axis is None else _value(axis, names)
    return bool(axes) and (not isinstance(chosen, int) or chosen % len(shape) in axes)


def _value(node: ast.expr, names: Mapping[str, Value]) -> Value:
    try:
        return evaluate(node, names)
    except ExpressionError:
        return None  # in a branch that is not taken, or it fails again when it is evaluated
