"""Drawing a problem's inputs and parameters: of any kind, and the same again for a seed."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from kerneltui.problem.instance import BUILD_SEED, Problem
from kerneltui.problem.kinds import BUILT_IN, EDGES, GIVEN, NORMAL, TINY, ZEROS, Kind, kinds_for
from kerneltui.problem.load import blamed_on
from kerneltui.problem.placement import seed_everything
from kerneltui.problem.state import State, Tensors
from kerneltui.problem.structure import Structure, find_structure, is_constant
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemInfo

# Where a tensor must lie for the reference to be defined. All the parameters share one entry.
Domain = Literal["positive", "between 0 and 1", "between -1 and 1", "as given"]
PARAMETERS = "the parameters"
MOST_DRAWS = 8  # of one kind
_OTHER_BUILDS = 2
_FEWEST_FIXED = 16


class Inputs:
    def __init__(self, problem: Problem, model: nn.Module, state: State, info: ProblemInfo) -> None:
        self._problem, self._model, self._info = problem, model, info
        self.as_built = {name: tensor.detach().clone() for name, tensor in state.tensors.items()}
        self._trainable = {n for n, t in state.tensors.items() if isinstance(t, nn.Parameter)}
        self._spreads = {n: _spread(t) for n, t in self.as_built.items() if t.is_floating_point()}
        self.domains: dict[str, Domain] = {}
        self.kinds = _kinds(problem, info)
        first, second = self._make(None, 1), self._make(None, 2)
        self.structures = {name: find_structure(first[name], second[name]) for name in first}
        self.structures |= {name: self._state_structure(name) for name in self.as_built}
        self._tables = self._random_tables()
        same = [name for name in first if _same(first[name], second[name])]
        self.varies = len(same) < len(first)
        # Two draws of a few positions can agree by chance.
        self.fixed = [
            name
            for name in same
            if not self.is_free(name)
            and first[name].numel() >= _FEWEST_FIXED
            and not any(kind.maker for kind in self.kinds)
        ] + [name for name, built in self.as_built.items() if self._is_placeholder(name, built)]
        del second
        if not all(map(_same, first.values(), self._make(None, 1).values())):
            # It has a generator of its own, and a draw must come out the same when asked again.
            self._make = functools.lru_cache(MOST_DRAWS)(self._make)  # type: ignore[method-assign]

    def fill(self, data: Mapping[str, Tensor], kind: Kind, seed: int) -> None:
        self.fill_inputs(data, kind, seed)
        self.fill_parameters(data, kind, seed + 1)

    def fill_inputs(self, data: Mapping[str, Tensor], kind: Kind, seed: int) -> None:
        names = [tensor.name for tensor in self._info.inputs]
        drawn = [] if kind.given or kind.maker else [n for n in names if self.is_free(n)]
        if len(drawn) < len(names):
            for name, tensor in self._make(kind.maker, seed).items():
                data[name].copy_(tensor)
        seed_everything(seed + 2)
        for name in drawn:
            is_narrowed = kind is ZEROS and name in self.domains  # zero may lie outside
            (NORMAL if is_narrowed else kind).fill(data[name])
            self._constrain(data[name], self.domains.get(name), self.structures[name])

    def fill_parameters(self, data: Mapping[str, Tensor], kind: Kind, seed: int) -> None:
        seed_everything(seed)
        domain = self.domains.get(PARAMETERS)
        tables = {} if kind is GIVEN else self._tables[seed % len(self._tables)]
        for name, built in (self.as_built | tables).items():
            tensor, structure = data[name], self.structures[name]
            if kind is GIVEN or structure.as_given or domain == "as given":
                tensor.copy_(built)
                continue
            mean, deviation = self._spreads[name]
            if name not in self._trainable and mean > 0:  # a variance, say, must stay valid
                tensor.uniform_(0.5 * mean, 1.5 * mean)
                if kind is TINY and name.endswith("_var"):  # beside 1, an epsilon does not show
                    tensor.view(-1)[::16] *= 0.01
            elif deviation == 0:
                tensor.normal_(0, max(1.0, abs(mean)) if name in self._trainable else 0.5)
            elif kind.ramps and tensor.dim() > 1:
                # As initialised, a deep net barely depends on its input. This gain carries it.
                tensor.normal_(mean, max(deviation, math.sqrt(2 / tensor[0].numel())))
            else:
                tensor.normal_(mean, deviation)
            self._constrain(tensor, domain, structure)

    def keep_structures_of(self, larger: "Inputs") -> None:
        """Where a tensor is too small to show its structure, only the problem can make it."""
        for tensor in self._info.inputs:
            known = larger.structures[tensor.name]
            if known.name and known.name != self.structures[tensor.name].name:
                self.structures[tensor.name] = Structure(known.name, as_given=True)

    def is_free(self, name: str) -> bool:
        return not self.structures[name].as_given and self.domains.get(name) != "as given"

    @property
    def can_change(self) -> bool:
        """Whether any draw of any kind can give other inputs."""
        has_own = any(kind.maker for kind in self.kinds)
        return self.varies or has_own or any(self.is_free(t.name) for t in self._info.inputs)

    def _is_placeholder(self, name: str, built: Tensor) -> bool:
        """Such as packed weights that are zeros until a checkpoint is loaded."""
        is_kept = self.structures[name].as_given
        return is_kept and built.numel() >= _FEWEST_FIXED and is_constant(built)

    def _random_tables(self) -> list[Tensors]:
        """Packed weights and the like, which only the module can make, from other builds of it."""
        names = [
            n
            for n, t in self.as_built.items()
            if self.structures[n].as_given and not is_constant(t)
        ]
        builds = []
        for seed in range(1, 1 + _OTHER_BUILDS) if names else ():
            built = State(self._problem.build(seed=BUILD_SEED + seed)).tensors
            if all(n in built and built[n].shape == self.as_built[n].shape for n in names):
                builds.append(
                    {name: built[name].detach().to(self._problem.device) for name in names}
                )
        return builds or [{}]

    def _state_structure(self, name: str) -> Structure:
        built = self.as_built[name]
        if name not in self._trainable and not is_constant(built):
            return Structure(as_given=True)  # a table or a mask
        if built.is_floating_point() and built.dim() > 1 and (built == 0).float().mean() < 0.01:
            return Structure()
        if name in self._trainable and _is_identity(built):
            return Structure()  # only where training starts
        return find_structure(built, built) if built.dim() > 1 else _plain_or_discrete(built)

    def _constrain(self, tensor: Tensor, domain: Domain | None, structure: Structure) -> None:
        if domain == "positive":
            tensor.abs_().clamp_(min=torch.finfo(tensor.dtype).tiny)
        elif domain == "between 0 and 1":
            tensor.sigmoid_().clamp_(0.01, 0.99)
        elif domain == "between -1 and 1":
            tensor.tanh_().clamp_(-0.99, 0.99)
        if structure.impose:
            tensor.copy_(structure.impose(tensor))

    def _make(self, maker: Callable[[], Any] | None, seed: int) -> Tensors:
        tensors = self._problem.draw(self._model, seed, maker).tensors
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        expected = {tensor.name: tensor.shape for tensor in self._info.inputs}
        if shapes != expected:
            raise UserError(
                f"{self._problem.source.main} made inputs of the shapes {shapes} after {expected}. "
                "Every draw and every input kind must have the same shapes."
            )
        return {name: tensor.detach().to(self._problem.device) for name, tensor in tensors.items()}


def _kinds(problem: Problem, info: ProblemInfo) -> tuple[Kind, ...]:
    if not hasattr(problem.module, "get_input_kinds"):
        return kinds_for(info.ops)
    with blamed_on(problem.source):
        stated = dict(problem.module.get_input_kinds())
    built_in = {kind.name: kind for kind in (*BUILT_IN, *EDGES, ZEROS)}
    for name, maker in stated.items():
        if not callable(maker) and not (maker is None and name in built_in):
            raise UserError(
                f"In get_input_kinds(), {name!r} must map to a function like get_inputs, or be a "
                f"built-in kind mapped to None: {', '.join(built_in)}."
            )
    kinds = [Kind(name, maker=maker) if maker else built_in[name] for name, maker in stated.items()]
    return (GIVEN, *(kind for kind in kinds if kind is not GIVEN))


def _spread(tensor: Tensor) -> tuple[float, float]:
    sample = tensor.flatten()[: 1 << 20].double().nan_to_num(0, 0, 0)
    if is_constant(sample):
        return (sample[0].item() if sample.numel() else 0.0), 0.0
    return sample.mean().item(), sample.std().item()


def _is_identity(weight: Tensor) -> bool:
    if not weight.is_floating_point() or not 2 <= weight.dim() <= 5 or weight.element_size() == 1:
        return False
    initialise = nn.init.eye_ if weight.dim() == 2 else nn.init.dirac_
    return torch.equal(weight, initialise(torch.empty_like(weight)))


def _plain_or_discrete(tensor: Tensor) -> Structure:
    return Structure(as_given=not tensor.is_floating_point() or tensor.element_size() == 1)


def _same(first: Tensor, second: Tensor) -> bool:
    head = slice(1 << 16)
    return bool(
        torch.isclose(
            first.flatten()[head].double(), second.flatten()[head].double(), 0, 0, True
        ).all()
    )
