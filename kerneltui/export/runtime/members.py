"""Reaching a model's tensors by the names that a plan gives them."""

import ast
from typing import Any

from torch import Tensor, nn

Steps = tuple[str, ...]


def steps_of(name: str) -> Steps:
    """`self.net[0].weight` is ("net", "0", "weight")."""
    node, steps = ast.parse(name, mode="eval").body, []
    while isinstance(node, ast.Attribute | ast.Subscript):
        steps.append(node.attr if isinstance(node, ast.Attribute) else ast.literal_eval(node.slice))
        node = node.value
    return tuple(map(str, reversed(steps)))


def follow(value: Any, steps: Steps) -> Any:
    for step in steps:
        if not isinstance(value, nn.Module):
            value = value[int(step)]
        elif step in value._modules:  # the tables are far quicker than Module.__getattr__
            value = value._modules[step]
        elif step in value._parameters:
            value = value._parameters[step]
        elif step.isdigit() and isinstance(value, nn.Sequential):  # a named child, by its place
            value = value[int(step)]
        else:
            value = getattr(value, step, None)
    return value


def put(model: nn.Module, steps: Steps, tensor: Tensor | None) -> None:
    owner, last = follow(model, steps[:-1]), steps[-1]
    if not isinstance(owner, nn.Module):
        owner[int(last)] = tensor
    elif last in owner._parameters:  # setattr would insist on a Parameter
        owner._parameters[last] = tensor  # type: ignore[assignment]
    else:
        setattr(owner, last, tensor)
