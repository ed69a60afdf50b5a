"""Compiling a model with kernels in it, and saying which of them it uses."""

import functools
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import fx, nn

from .direct import direct_call
from .private import allow_for_models, compile_with, is_marked_dynamic, mark_static
from .recomputing import expose_statistics, recompute_cheap_values
from .rewriting import RegionKernel, rewrite
from .torch_attention import drop_replaced_attention, simplify_attention

Module = TypeVar("Module", bound=nn.Module)


class NoMatchWarning(UserWarning):
    """The model has run, and none of the package's kernels is in it."""


@dataclass(frozen=True)
class KernelReport:
    """What became of one kernel."""

    name: str
    places: int  # in all the graphs that torch has compiled
    causes: tuple[str, ...]  # why torch runs in other places, or in all

    def __str__(self) -> str:
        causes = "; ".join(self.causes)
        if not self.places:
            return f"{self.name}: not used, because {causes}."
        used = f"{self.name}: runs in {self.places} {'place' if self.places == 1 else 'places'}."
        return f"{used} Elsewhere torch runs, because {causes}." if causes else used


class Report(list[KernelReport]):
    """It prints as a line for each kernel."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self))


class Applier:
    """A backend for torch.compile: Inductor, after each region's kernel has taken its place."""

    __name__ = "kerneltui"

    def __init__(
        self, kernels: Sequence[RegionKernel], entries: Sequence[str], patience: int = 0
    ) -> None:
        """`entries` name the classes to compile. A kernel should match within `patience` calls."""
        self.kernels, self.entries, self._patience = kernels, entries, patience
        self._graphs = self.calls = self.first_use = 0
        self._places: Counter[str] = Counter()
        self._causes: dict[str, dict[str, None]] = defaultdict(dict)

    def apply(self, model: Module, mode: str | None = None, **options: Any) -> Module:
        """Compiles the model in place, as `model.compile(mode=mode, **options)` would."""
        if not isinstance(model, nn.Module):
            raise TypeError(f"apply takes a torch.nn.Module, not a {type(model).__name__}.")
        allow_for_models()
        for module in entry_modules(getattr(model, "_orig_mod", model), self.entries):
            compile_in_place(module, self, mode, **options)
            module._compiled_call_impl = self._counting(module)
        return model

    def only(self, names: Container[str]) -> "Applier":
        return Applier([kernel for kernel in self.kernels if kernel.name in names], self.entries)

    def report(self) -> Report:
        """Which kernels the compiled model uses, and why any other is not used."""
        absent = "no graph has its operators: the model, its dtype or torch may be another"
        usual = (absent if self._graphs else "no applied model has run yet",)
        return Report(
            KernelReport(name, places, tuple(self._causes[name]) or (() if places else usual))
            for name, places in ((k.name, self._places[k.name]) for k in self.kernels)
        )

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any], **settings: Any) -> Any:
        def edit(graph: fx.Graph) -> None:
            self._graphs += 1
            prepare(graph)
            for name, cause in rewrite(graph, self.kernels, not is_marked_dynamic(inputs)):
                if cause:
                    self._causes[name][cause] = None
                else:
                    self._places[name] += 1
            drop_replaced_attention(graph)

        shortcut = functools.partial(direct_call, kernels=self.kernels)
        mode, options = settings.get("mode"), settings.get("options")
        return compile_with(module, inputs, edit, shortcut, mode, options)

    def _counting(self, module: nn.Module) -> Callable[..., Any]:
        """It steps aside once a kernel has matched, or the user has been warned."""
        compiled: Any = module._compiled_call_impl

        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return module._call_impl(*args, **kwargs)  # type: ignore[no-untyped-call]
            result = compiled(*args, **kwargs)
            self.calls += 1
            if self._places:
                self.first_use = self.first_use or self.calls
            elif self.calls == self._patience:
                message = f"No kernel fits this model, so torch runs all of it.\n{self.report()}"
                warnings.warn(message, NoMatchWarning, stacklevel=3)
            else:
                return result
            module._compiled_call_impl = compiled
            return result

        return call


def prepare(graph: fx.Graph, saves_all: bool = False) -> None:
    """Before a graph is recorded, and before kernels are matched in it: both must see the same."""
    simplify_attention(graph)
    expose_statistics(graph)
    if not saves_all:
        recompute_cheap_values(graph)


def entry_modules(model: nn.Module, classes: Sequence[str]) -> list[nn.Module]:
    """Those that the real call enters. For `model.lm.generate()` that is not the model itself."""

    def outermost(module: nn.Module) -> Iterator[nn.Module]:
        if type(module).__name__ in classes:
            yield module
        else:
            for child in module.children():
                yield from outermost(child)

    return list(outermost(model)) or [model]


def compile_in_place(module: nn.Module, backend: Any, mode: str | None, **options: Any) -> None:
    call = _traceable(module)
    module._compiled_call_impl = torch.compile(call, backend=backend, mode=mode, **options)
    if hasattr(module, "get_compiled_call"):
        module.get_compiled_call = _StepCompiler(module, backend, mode)  # type: ignore[assignment]


def _traceable(self: nn.Module) -> Callable[..., Any]:
    """Dynamo begins no graph in torch's own classes, so it would cut a Sequential into layers."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return self._call_impl(*args, **kwargs)  # type: ignore[no-untyped-call]

    return call if type(self).forward.__module__.startswith("torch.") else self._call_impl


class _StepCompiler:
    """With a static cache, `generate` compiles the step itself, and would leave the backend out."""

    def __init__(self, module: nn.Module, backend: Any, mode: str | None) -> None:
        self._module, self._backend, self._mode = module, backend, mode
        self._steps: dict[str | None, Callable[..., Any]] = {}

    def __call__(self, config: Any = None) -> Callable[..., Any]:
        mode = self._mode or getattr(config, "mode", "reduce-overhead")
        if mode not in self._steps:
            call = self._module._call_impl
            self._steps[mode] = torch.compile(call, backend=self._backend, mode=mode)
        step, is_first = self._steps[mode], True

        def run(*args: Any, **kwargs: Any) -> Any:
            nonlocal is_first
            if is_first:
                for cache in kwargs.values():  # its name differs between versions
                    _mark_static(cache)
                is_first = False
            return step(*args, **kwargs)

        return run

    def __reduce__(self) -> Any:
        """A copy of the model is not compiled, as after `model.compile()`."""
        kind: Any = type(self._module)
        return functools.partial, (kind.get_compiled_call, self._module)


def _mark_static(cache: Any) -> None:
    """CUDA graphs need this, and transformers leaves it out if the prompt's call is compiled."""
    for layer in getattr(getattr(cache, "self_attention_cache", cache), "layers", ()):
        for value in vars(layer).values():
            if isinstance(value, torch.Tensor):
                mark_static(value)
