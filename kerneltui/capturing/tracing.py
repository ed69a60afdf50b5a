"""Text for a `forward` that Python has no source for, as when it was typed at a prompt."""

import copy
import inspect
import re
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import Any

from torch import Tensor, fx, nn

from kerneltui.capturing.origins import NoSource, Unwritable, outer_values


class _OneLevel(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return True


def traced(
    function: FunctionType,
    module: nn.Module | None,
    given: Mapping[str, Any] | None,
    cause: NoSource,
) -> tuple[FunctionType, dict[str, Any]]:
    """A method that does the same, and the attributes that `self` needs for it.

    `function` is the `forward` of `module`, or else a plain function. Without the arguments that
    it is `given`, it is traced with those that it requires.
    """
    outer = {n: v for n, v in outer_values(function).items() if isinstance(v, Tensor | nn.Module)}
    # The tracer stores constants on its root, and reads `forward` from the root's class.
    root = copy.copy(module) if module is not None else nn.Module()
    root._modules, root._parameters = dict(root._modules), dict(root._parameters)
    forward = _taking(function if module is None else MethodType(function, root), given)
    root.__class__ = type("Root", (type(root),), {"forward": forward})
    for name, value in outer.items():
        setattr(root, name, value)
    before = set(vars(root))
    try:
        graph = _OneLevel().trace(root)
    except Exception as error:  # whatever the user's code raises when it is given no real tensor
        raise Unwritable(str(cause)) from error
    code = graph.python_code("self")
    text = re.sub(r";  (\w+ = )+None$", "", code.src, flags=re.M)
    method: Any = fx.graph_module._forward_from_src(text, code.globals)
    return method, outer | {name: value for name, value in vars(root).items() if name not in before}


def _taking(function: Callable[..., Any], given: Mapping[str, Any] | None) -> Any:
    """The tracer would stand in for every parameter, and `mask is None` would never hold."""
    parameters = inspect.signature(function).parameters
    if given is None:
        given = {name: ... for name, p in parameters.items() if p.default is p.empty}
    fixed = {n: v for n, v in given.items() if v is None or isinstance(v, bool | str)}
    passed = (f"{name}={repr(fixed[name]) if name in fixed else name}" for name in given)
    text = f"lambda self, {', '.join(given)}: _function({', '.join(passed)})"
    return eval(text, {"_function": function})
