"""What is being captured, and how its call becomes one of `Model.forward`."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import FunctionType, MethodType
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.utils import _pytree as pytree

from kerneltui.capturing.origins import is_torchs, undecorated
from kerneltui.capturing.wrappers import Redirects
from kerneltui.records.errors import UserError

_KIND = inspect.Parameter
_RENAMED = {"out": "target"}  # a plan's name for the result


class Subject:
    """The module or function that is captured, with its example call."""

    def __init__(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if not callable(target) or isinstance(target, type):
            what = "a class" if isinstance(target, type) else f"a {type(target).__name__}"
            raise UserError(f"capture takes a module or a function, and this is {what}.")
        target = getattr(target, "_orig_mod", target)  # under torch.compile
        owner = target.__self__ if isinstance(target, MethodType) else target
        self.module = owner if isinstance(owner, nn.Module) else None
        self.method = "forward"
        if self.module is not None and owner is not target:
            self.method = "forward" if target == self.module.__call__ else target.__name__
        self.target: Callable[..., Any] = target
        plain = undecorated(target) if not isinstance(target, MethodType) else None
        is_function = isinstance(plain, FunctionType) and not is_torchs(plain)
        self.function: FunctionType | None = plain if is_function else None
        self.name = _name(owner if self.method == "forward" and self.module is not None else target)
        self.args, self.kwargs = tuple(args), dict(kwargs)
        self.inputs: dict[str, Any] = {}  # what get_inputs() returns, by forward's names
        self.keywords: dict[str, str] = {}  # of those, the ones to pass on by keyword
        self.needs_adapter = self.method != "forward" or not (
            is_function or self.module is not None
        )
        self.autocast = autocast_in_force()
        self.needs_adapter |= bool(self.autocast)
        self.needs_grad = False  # these two are found by running it
        self.redirects: Redirects = {}
        self._bind()
        self.tensors: dict[str, Tensor] = {}  # one that is passed twice has its first name
        for path, leaf in pytree.tree_flatten_with_path(self.inputs)[0]:
            if isinstance(leaf, Tensor) and not any(leaf is t for t in self.tensors.values()):
                self.tensors[f"{path[0].key}{pytree.keystr(path[1:])}"] = leaf  # type: ignore[attr-defined]
        self._check()

    def refusal(self, cause: str) -> UserError:
        return UserError(f"Cannot capture {self.name}: {cause.rstrip('.')}.")

    def _bind(self) -> None:
        called = self.target if self.module is None else getattr(self.module, self.method)
        try:
            signature = inspect.signature(called)
        except (TypeError, ValueError):  # it is written in C
            signature = inspect.signature(lambda *x, **keywords: None)
            self.needs_adapter = True
        try:
            given = signature.bind(*self.args, **self.kwargs).arguments
        except TypeError as error:
            raise self.refusal(f"the example inputs do not suit {signature}: {error}") from None
        parameters = list(signature.parameters.values())
        by_keyword = (_KIND.KEYWORD_ONLY, _KIND.VAR_KEYWORD)
        self.needs_adapter |= any(
            p.name in _RENAMED or (p.kind in by_keyword and p.name in given) for p in parameters
        )
        last = max((n for n, p in enumerate(parameters) if p.name in given), default=-1)
        has_gap = False
        for parameter in parameters[: last + 1]:
            name, value = parameter.name, given.get(parameter.name, parameter.default)
            if name not in given and self.needs_adapter:  # it takes just what this call gave
                has_gap = True
            elif parameter.kind is _KIND.VAR_POSITIONAL:
                self.inputs |= {f"{name}{n}": item for n, item in enumerate(value)}
            elif parameter.kind is _KIND.VAR_KEYWORD:
                self._add_keywords(value)
            elif parameter.kind is _KIND.KEYWORD_ONLY or has_gap:
                self._add_keywords({name: value})
            else:
                self.inputs[_RENAMED.get(name, name)] = value

    def _add_keywords(self, keywords: Mapping[str, Any]) -> None:
        for keyword, value in keywords.items():
            name = _RENAMED.get(keyword, keyword)
            self.inputs[name], self.keywords[name] = value, keyword

    def _check(self) -> None:
        if not self.tensors:
            raise self.refusal(
                "no example input is a tensor. Pass tensors, alone or in tuples, lists and dicts"
            )
        for name, tensor in self.tensors.items():
            if cause := _tensor_fault(tensor):
                raise self.refusal(f"{name} {cause}")
        for leaf in pytree.tree_leaves(self.inputs):
            if isinstance(leaf, numpy.ndarray):
                raise self.refusal(
                    "an input is a NumPy array, which no kernel could be given. Pass a tensor"
                )
            if not isinstance(leaf, Tensor) and _holds_tensors(leaf):
                raise self.refusal(
                    f"an input is a {type(leaf).__name__} that holds tensors, which no kernel "
                    "could be given. Capture a function that takes the tensors themselves"
                )
        if self.module is not None:
            self.check_module(self.module)

    def check_module(self, root: nn.Module) -> None:
        for path, module in root.named_modules():
            if cause := _module_fault(module):
                raise self.refusal(f"{path or 'it'} {cause}")
        for name, tensor in (*root.named_parameters(), *root.named_buffers()):
            if cause := _tensor_fault(tensor):
                raise self.refusal(f"{name} {cause}")


def autocast_in_force() -> dict[str, torch.dtype]:
    """By the type of device."""
    for mode in torch.overrides._get_current_function_mode_stack():  # type: ignore[no-untyped-call]
        if dtype := getattr(mode, "autocasts", [None])[-1]:  # a whole model on the CPU emulates it
            return {"cpu": dtype}
    kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return {kind: torch.get_autocast_dtype(kind) for kind in kinds}


@contextmanager
def with_autocast(dtypes: Mapping[str, torch.dtype]) -> Iterator[None]:
    """And with none on other devices."""
    with ExitStack() as stack:
        for kind in {*dtypes, *autocast_in_force()}:
            stack.enter_context(torch.autocast(kind, dtypes.get(kind), kind in dtypes))
        yield


def _name(target: Any) -> str:
    target = target.func if isinstance(target, functools.partial) else target
    name = "" if isinstance(target, nn.Module) else getattr(target, "__name__", "")
    return "a lambda" if name == "<lambda>" else name or type(target).__name__


def _holds_tensors(thing: Any, depth: int = 3) -> bool:
    inner = pytree.tree_leaves(dict(getattr(thing, "__dict__", {}))) if depth else []
    return any(isinstance(item, Tensor) or _holds_tensors(item, depth - 1) for item in inner)


def _tensor_fault(tensor: Tensor) -> str | None:
    if nn.parameter.is_lazy(tensor):
        return "has no shape yet. Call the module once first"
    if tensor.is_meta:
        return "is on the meta device. A capture is checked by running it, which needs values"
    if type(tensor) not in (Tensor, nn.Parameter):
        return f"is a {type(tensor).__name__}. Kernels take plain tensors"
    if (
        tensor.layout != torch.strided
        or tensor.is_nested
        or tensor.is_quantized
        or tensor.is_complex()
    ):
        return "is sparse, nested, quantized or complex. Kernels take dense tensors of real numbers"
    return None


def _module_fault(module: nn.Module) -> str | None:
    if isinstance(module, torch.jit.ScriptModule):
        return "is TorchScript. Pass the module that it was made from"
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return "is a wrapper for several GPUs. Pass its `.module`"
    if "_orig_mod" in module._modules:
        return "is wrapped by torch.compile. Put its `_orig_mod` in its place"
    if "weight_g" in module._parameters and module._forward_pre_hooks:
        return "has a weight norm. Call torch.nn.utils.remove_weight_norm first"
    if parametrize.is_parametrized(module):
        return "is parametrized. Call torch.nn.utils.parametrize.remove_parametrizations first"
    return None
