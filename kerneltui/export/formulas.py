"""A plan's expression as Python, where it depends on how many blocks fit on the card."""

import ast

from kerneltui.candidate.expressions import ExpressionError, evaluate
from kerneltui.candidate.names import Value
from kerneltui.candidate.plan import Expression
from kerneltui.candidate.scope import Scope
from kerneltui.records.errors import UserError

_CAPACITIES = ("MAX_BLOCKS", "MAX_CLUSTERS")
_FUNCTIONS = ("cdiv", "min", "max")
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple, ast.List)
_AS_EQUALITY: dict[type[ast.AST], ast.AST] = {ast.Is: ast.Eq(), ast.IsNot: ast.NotEq()}


def formula(expression: Expression, scope: Scope) -> str | None:
    """The source of a lambda, or None if the expression has one value on every card.

    A model wrote the expression, so only numbers, operators and known names reach the source.
    """
    if not isinstance(expression, str):
        return None
    tree = ast.parse(" ".join(expression.split()), mode="eval").body
    if not _is_open(tree):
        return None
    return f"lambda {', '.join(_CAPACITIES)}: {ast.unparse(_Folder(scope).visit(tree))}"


def _is_open(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Name) and part.id in _CAPACITIES for part in ast.walk(node))


class _Folder(ast.NodeTransformer):
    """Replaces every part that is known already by its value."""

    def __init__(self, scope: Scope) -> None:
        self._names = scope.names

    def visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, ast.expr):
            return _AS_EQUALITY.get(type(node), node)
        if not _is_open(node):
            try:
                return _literal(evaluate(ast.unparse(node), self._names))
            except ExpressionError:
                return _literal(None)  # in a branch that the judged run did not take
        match node:
            case ast.Name():
                return node
            case ast.Call(func=ast.Name(id=function), keywords=[]) if function in _FUNCTIONS:
                return ast.Call(node.func, [self.visit(part) for part in node.args], [])  # type: ignore[misc]
            case _ if isinstance(node, _OPERATIONS):
                return self.generic_visit(node)
        raise UserError(
            f"The plan's `{ast.unparse(node)}` cannot be exported. Use {' and '.join(_CAPACITIES)} "
            f"only with operators, {', '.join(_FUNCTIONS)}."
        )


def _literal(value: Value) -> ast.expr:
    if isinstance(value, tuple):
        return ast.Tuple([_literal(item) for item in value], ast.Load())
    if not isinstance(value, int | float):
        return ast.Constant(None if value is None else True)  # a tensor can only be tested for None
    return ast.UnaryOp(ast.USub(), ast.Constant(-value)) if value < 0 else ast.Constant(value)
