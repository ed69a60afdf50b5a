"""How far a model's results are from those of a run in a wider type."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from kerneltui.capturing.running import restored
from kerneltui.graph.runtime.applying import entry_modules
from kerneltui.graph.subject import Subject, widened
from kerneltui.problem.placement import seed_everything
from kerneltui.records.errors import UserError

_SEEDS = (1, 2)  # the search saw 0


class Accuracy:
    """Compares what each call of the model gives, and in training its gradients.

    In a loop such as `generate`, one other token would change all that follows. So every run goes
    on from the original's results.
    """

    def __init__(self, subject: Subject, entries: Sequence[str]) -> None:
        self._subject, self._entries = subject, entries
        self._leads: list[Tensor] = []
        self._state = {name: each.clone() for name, each in subject.model.named_buffers()}
        with subject.undisturbed():
            wide = widened(subject)
            own = self._results(subject)
        if not own:
            raise UserError("The model gives no tensor, so there is nothing to verify it by.")
        self._leads = own if subject.run and not subject.train else []
        with wide.undisturbed():
            self._truth = self._results(wide)
        self.own_error = self._error(own)

    def error(self) -> float:
        """Of the model as it is compiled now."""
        return self._error(self._results(self._subject))

    def _error(self, results: Sequence[Tensor]) -> float:
        """The root mean square of each tensor's relative error."""
        if [each.shape for each in results] != [each.shape for each in self._truth]:
            return math.inf
        squares = []
        for result, truth in zip(results, self._truth, strict=True):
            truth = truth if truth.is_floating_point() else truth.double()
            known = truth.isfinite()
            result, truth = result[known].to(truth.dtype), truth[known]
            if scale := float(truth.norm()):
                squares.append((float((result - truth).norm()) / scale) ** 2)
        mean = sum(squares) / max(len(squares), 1)
        return math.inf if math.isnan(mean) else math.sqrt(mean)

    def _results(self, subject: Subject) -> list[Tensor]:
        results: list[Tensor] = []
        for name, buffer in subject.model.named_buffers():  # timing may have moved it on
            if name in self._state and self._state[name].shape == buffer.shape:
                buffer.copy_(self._state[name])
        with self._watching(subject, results):
            for seed in _SEEDS:
                for case in subject.cases:
                    inputs = case.draw(seed)
                    seed_everything(seed)
                    subject.call(inputs)
                    gradients = (p.grad for p in subject.model.parameters() if subject.train)
                    results += (each.cpu().clone() for each in gradients if each is not None)
        return results

    @contextmanager
    def _watching(self, subject: Subject, results: list[Tensor]) -> Iterator[None]:
        """From outside the compiled call, where a hook would be compiled into it."""

        def watched(call: Callable[..., Any]) -> Callable[..., Any]:
            def run(*args: Any, **kwargs: Any) -> Any:
                for leaf in _tensors_in(result := call(*args, **kwargs)):
                    leads = self._leads[len(results) : len(results) + 1]
                    results.append(leaf.detach().to("cpu", copy=True))
                    if leads and leads[0].shape == leaf.shape and 0 not in leaf.stride():
                        leaf.copy_(leads[0])
                return result

            return run

        with restored([subject.model]):
            for module in entry_modules(subject.model, self._entries):
                compiled = module._compiled_call_impl
                module._compiled_call_impl = watched(compiled or module._call_impl)
                if compiled and (steps := vars(module).get("get_compiled_call")):
                    vars(module)["get_compiled_call"] = lambda c, own=steps: watched(own(c))
            yield


def _tensors_in(result: Any) -> Iterator[Tensor]:
    """Also those in a plain dataclass or namespace."""
    for leaf in pytree.tree_leaves(result):
        if isinstance(leaf, Tensor):
            yield leaf
        elif is_dataclass(leaf) and not isinstance(leaf, type):
            yield from _tensors_in([getattr(leaf, field.name) for field in fields(leaf)])
        elif isinstance(leaf, SimpleNamespace):
            yield from _tensors_in(vars(leaf))
