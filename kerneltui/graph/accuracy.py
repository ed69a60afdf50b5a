"""How far a model's results are from those of a run in a wider type."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from kerneltui.capturing.running import restored
from kerneltui.graph.runtime.applying import compile_in_place, entry_modules
from kerneltui.graph.runtime.private import allow_for_models, fresh_compiler
from kerneltui.graph.steady import steady_eager
from kerneltui.graph.subject import Subject, widened
from kerneltui.problem.placement import seed_everything
from kerneltui.records.errors import UserError

_SEEDS = (1, 2)  # the search saw 0
STEPS = 200
_STEP = 1e-3  # the most that one step moves the weights, over their norm
_BATCHES = 4


class Accuracy:
    """Compares what each call of the model gives, and in training its gradients.

    In a loop such as `generate`, one other token would change all that follows. So every run goes
    on from the original's results.
    """

    def __init__(self, subject: Subject, entries: Sequence[str]) -> None:
        self._subject, self._entries = subject, entries
        self._device = subject.device  # the results wait on the CPU, which is slow to compare them
        self._leads: list[Tensor] = []
        self._state = {name: each.clone() for name, each in subject.model.named_buffers()}
        self.is_random = _is_random(subject, entries)
        with subject.undisturbed():
            wide = widened(subject)
        with self.original(subject) as eager:
            own = self._results(eager)
        if not own:
            raise UserError("The model gives no tensor, so there is nothing to verify it by.")
        self._leads = own if subject.run and not subject.train else []
        with self.original(wide) as eager:
            self._truth = self._results(eager)
        self.own_error = self._error(own)

    @contextmanager
    def original(self, subject: Subject) -> Iterator[Subject]:
        """In eager torch or, if it draws random numbers, with eager's operators and steady ones."""
        if not self.is_random:
            with subject.undisturbed():
                yield subject
            return
        allow_for_models()
        with subject.undisturbed(), fresh_compiler():
            for module in entry_modules(subject.model, self._entries):
                compile_in_place(module, steady_eager(subject.mode), None)
            yield replace(subject, mode=None)  # under a mode, torch compiles nothing

    def error(self) -> float:
        """Of the model as it is compiled now."""
        return self._error(self._results(self._subject))

    def _error(self, results: Sequence[Tensor]) -> float:
        """The root mean square of each tensor's relative error."""
        if [each.shape for each in results] != [each.shape for each in self._truth]:
            return math.inf
        squares = []
        for result, truth in zip(results, self._truth, strict=True):
            truth = truth.to(
                self._device, truth.dtype if truth.is_floating_point() else torch.double
            )
            known = truth.isfinite()
            difference = (result.to(self._device).to(truth.dtype) - truth).where(known, 0)
            if scale := float(truth.where(known, 0).norm()):
                squares.append((float(difference.norm()) / scale) ** 2)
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
                    given = [t for t in _tensors_in(inputs) if t.is_leaf]
                    leaves = [*subject.model.parameters(), *given] if subject.train else []
                    gradients = (leaf.grad for leaf in leaves)
                    results += (each.to("cpu", copy=True) for each in gradients if each is not None)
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


def losses(subject: Subject) -> Tensor:
    """At each step of clipped gradient descent. Afterwards the weights are as they were."""
    weights = [weight for weight in subject.model.parameters() if weight.requires_grad]
    before = [weight.detach().to("cpu", copy=True) for weight in weights]
    batches = [subject.cases[-1].draw(_SEEDS[0] + n) for n in range(_BATCHES)]
    found, optimizer, most = [], None, 0.0
    try:
        for step in range(STEPS):
            seed_everything(step)
            result = subject.call(batches[step % _BATCHES])
            pairs = zip(*subject.upstream(result), strict=True)
            found.append(sum(float((each.detach().double() * g).sum()) for each, g in pairs))
            if not optimizer:  # the first gradient sets the rate, whatever the scale of the loss
                most = float(torch.nn.utils.clip_grad_norm_(weights, math.inf)) or 1
                size = float(torch.nn.utils.get_total_norm(before))
                optimizer = torch.optim.SGD(weights, _STEP * size / most if most > 0 else 0)
            torch.nn.utils.clip_grad_norm_(weights, most)
            optimizer.step()
    finally:
        for weight, values in zip(weights, before, strict=True):
            weight.detach().copy_(values)
    return torch.tensor(found, dtype=torch.float64)


def drift(found: Tensor, original: Tensor) -> float:
    """How far one run's losses are from the original's, relative to their size."""
    known = original.isfinite()
    distance = (found - original)[known].norm() / original[known].norm().clamp_min(1e-300)
    return float(distance.nan_to_num(math.inf, math.inf))


def _is_random(subject: Subject, entries: Sequence[str]) -> bool:
    """In a module. What `run` draws by itself, as in sampling, follows the seed in every run."""
    inputs, drawn = subject.cases[-1].draw(0), []
    on_gpus = [device] if (device := subject.device).type == "cuda" else []
    before: list[Tensor] = []

    def state() -> Tensor:
        return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, on_gpus)])

    with subject.undisturbed():  # which takes the hooks off again
        for module in entry_modules(subject.model, entries):
            module.register_forward_pre_hook(lambda *_: before.append(state()))
            module.register_forward_hook(lambda *_: drawn.append(not before.pop().equal(state())))
        subject.call(inputs)
    return any(drawn)
