"""The arguments that build one of torch's own layers again."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

_INTERNALS = frozenset(vars(nn.Module())) | {"_compiled_call_impl"}
_PLAIN = (bool, int, float, str, tuple, list, type(None))
# Flags that a layer keeps only as the tensor that they make.
_TENSOR_OF_FLAG = {"bias": ("bias", "in_proj_bias"), "add_bias_kv": ("bias_k",)}
_MISSING = object()


def attributes(thing: Any) -> dict[str, Any]:
    if not isinstance(thing, nn.Module):
        return dict(getattr(thing, "__dict__", {}))
    own = {name: value for name, value in vars(thing).items() if name not in _INTERNALS}
    return {**own, **thing._parameters, **thing._buffers, **thing._modules}


def rebuilt(layer: nn.Module, kind: type[nn.Module]) -> tuple[dict[str, Any], set[str]] | None:
    """The keyword arguments for `kind`, and the attributes that they get right."""
    arguments = dict(_arguments(layer, kind))
    try:
        with torch.device("meta"):
            twin = kind(**arguments)
    except (TypeError, ValueError, AssertionError, RuntimeError):
        return None
    own = attributes(layer)
    return arguments, {
        name
        for name, made in attributes(twin).items()
        if name.startswith("_") or _is_same(made, own.get(name, _MISSING))
    }


def required(kind: type[nn.Module]) -> list[str]:
    return [p.name for p in _parameters(kind) if p.default is p.empty]


def _parameters(kind: type[nn.Module]) -> list[inspect.Parameter]:
    is_recurrent = issubclass(kind, nn.RNNBase)  # they take *args and **kwargs
    found = inspect.signature((nn.RNNBase if is_recurrent else kind).__init__).parameters.values()
    named = [p for p in list(found)[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if issubclass(kind, nn.RNN):
        named.append(
            inspect.Parameter("nonlinearity", inspect.Parameter.KEYWORD_ONLY, default="tanh")
        )
    return named[1:] if is_recurrent else named


def _arguments(layer: nn.Module, kind: type[nn.Module]) -> Iterator[tuple[str, Any]]:
    own = attributes(layer)
    for parameter in _parameters(kind):
        name, default = parameter.name, parameter.default
        value = own.get(name, default)
        if holders := [own[held] for held in _TENSOR_OF_FLAG.get(name, ()) if held in own]:
            value = holders[0] is not None and holders[0] is not False
        elif name in ("kdim", "vdim"):
            default = own.get("embed_dim")
        elif name == "dtype":
            floats = (t.dtype for t in layer.state_dict().values() if t.is_floating_point())
            value = next(floats, torch.float32)
            default = torch.float32
        # A stride of 1 is kept as (1, 1).
        usual = [default, *((default,) * axes for axes in (1, 2, 3))]
        if isinstance(value, (*_PLAIN, torch.dtype)) and value not in usual:
            yield name, value


def _is_same(made: Any, own: Any) -> bool:
    if isinstance(made, nn.Module):
        theirs = attributes(own)
        return type(made) is type(own) and all(
            name.startswith("_") or _is_same(value, theirs.get(name, _MISSING))
            for name, value in attributes(made).items()
        )
    if isinstance(made, Tensor):
        is_alike = type(made) is type(own) and made.dtype == own.dtype
        return is_alike and made.shape == own.shape
    return made is own or (isinstance(own, _PLAIN) and bool(made == own))
