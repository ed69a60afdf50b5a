"""Drawing a module's parameters and buffers."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from kerneltui.problem.instance import BUILD_SEED, Problem
from kerneltui.problem.kinds import GIVEN, RAMPS, TINY, Kind
from kerneltui.problem.operators import is_fp8, widened
from kerneltui.problem.placement import seed_everything
from kerneltui.problem.state import State, Tensors
from kerneltui.problem.structure import Domain, Structure, drawing, find_structure, is_constant
from kerneltui.problem.uses import Uses
from kerneltui.records.problem import ProblemInfo

_OTHER_BUILDS = 2
_FEWEST_PACKED = 16


class Parameters:
    """The module's tensors as they were built, and other values that they could have."""

    def __init__(
        self, problem: Problem, state: State, as_built: Tensors, info: ProblemInfo, uses: Uses
    ) -> None:
        self._problem, self._info, self._uses, self.as_built = problem, info, uses, as_built
        self.trainable = [n for n, t in state.tensors.items() if isinstance(t, nn.Parameter)]
        self._spreads = {n: _spread(t) for n, t in as_built.items() if t.is_floating_point()}
        self.structures = {name: self._structure(name) for name in as_built}
        self._tables = self._random_tables()
        self._placeholders = set(filter(self._is_placeholder, as_built))

    def fill(
        self, data: Mapping[str, Tensor], kind: Kind, seed: int, domain: Domain | None
    ) -> None:
        seed_everything(seed)
        tables = {} if kind is GIVEN else self._tables[seed % len(self._tables)]
        for name, built in (self.as_built | tables).items():
            structure = self.structures[name]
            if kind is GIVEN or domain == "as given":
                data[name].copy_(built)
            elif name in self._placeholders:
                self._draw_bits(data[name], self._uses[name].is_unpacked)
            elif structure.as_given:
                data[name].copy_(built)
            else:
                with drawing(data[name], domain, structure) as tensor:
                    self._draw(name, tensor, kind)

    def unvaried(self, domain: Domain | None) -> list[str]:
        """Those that the result depends on, and that are the same in every draw."""
        varied = {*self._placeholders, *self._tables[0]}
        return [
            name
            for name, structure in self.structures.items()
            if domain == "as given" or (structure.as_given and name not in varied)
            if self._uses[name].is_read and name not in self._info.updated_buffers
        ]

    def counter_kinds(self) -> Iterator[Kind]:
        """A position or a count that the reference moves on does not stay where it was built."""
        names = [n for n in self._info.checked_buffers if self.structures[n].as_given]
        if names := [name for name in names if name not in self._placeholders]:
            edit = partial(_advance, names)
            yield Kind("after earlier calls", edit=edit, at_every_size=True, watched=True)

    def _draw(self, name: str, tensor: Tensor, kind: Kind) -> None:
        mean, deviation = self._spreads[name]
        is_trainable = name in self.trainable
        is_one_signed = deviation == 0 or self.as_built[name].float().min() > 0
        if not is_trainable and mean > 0 and is_one_signed:  # a variance, say, must stay valid
            tensor.uniform_(0.5 * mean, 1.5 * mean)
            if kind is TINY and name.endswith("_var"):  # beside 1, an epsilon does not show
                tensor.view(-1)[::16] *= 0.01
        elif deviation == 0:
            tensor.normal_(0, max(1.0, abs(mean)) if is_trainable else 0.5)
        elif kind is RAMPS and tensor.dim() > 1:
            # As initialised, a deep net barely depends on its input. This gain carries it.
            tensor.normal_(mean, max(deviation, math.sqrt(2 / tensor[0].numel())))
        else:
            tensor.normal_(mean, deviation)

    def _draw_bits(self, tensor: Tensor, is_packed: bool) -> None:
        if tensor.dtype is torch.bool:
            tensor.bernoulli_()
        elif is_packed or tensor.element_size() == 1:
            tensor.view(torch.uint8).random_()
        else:
            tensor.copy_(torch.randint(128, tensor.shape, device=tensor.device))

    def _is_placeholder(self, name: str) -> bool:
        """Such as packed weights that are zeros, or random, until a checkpoint is loaded."""
        built, use = self.as_built[name], self._uses[name]
        is_index = use.highest is not None or use.is_boundary
        is_count = name in self._info.updated_buffers and built.element_size() > 1
        if built.is_floating_point() or is_index or is_count:
            return False
        is_random = use.is_unpacked and name in self._tables[0]
        return built.numel() >= _FEWEST_PACKED and (is_random or is_constant(built))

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
                builds.append({n: built[n].detach().to(self._problem.device) for n in names})
        random = [n for n in names if any(not torch.equal(b[n], self.as_built[n]) for b in builds)]
        return [{name: build[name] for name in random} for build in builds] or [{}]

    def _structure(self, name: str) -> Structure:
        built, is_trainable = widened(self.as_built[name]), name in self.trainable
        if not built.is_floating_point():
            return Structure("discrete", as_given=True)
        if name in self._info.checked_buffers or is_fp8(self.as_built[name]):
            return Structure()
        if not is_trainable and not is_constant(built):
            return Structure(as_given=True)  # a table or a mask
        if built.dim() < 2 or (built == 0).float().mean() < 0.01:
            return Structure()
        if is_trainable and _is_identity(built):
            return Structure()  # only where training starts
        return find_structure(built, built)


def disturb(name: str, data: Mapping[str, Tensor]) -> None:
    """Gives a table other values of the same sort."""
    flat = data[name].view(-1)
    if is_constant(flat):
        _advance([name], data)
    else:
        flat.copy_(flat[torch.randperm(len(flat), device=flat.device)])


def _advance(names: list[str], data: Mapping[str, Tensor]) -> None:
    calls = int(torch.randint(1, 4, ()))
    for name in names:
        tensor = data[name]
        tensor.copy_(~tensor if tensor.dtype is torch.bool else tensor + calls)


def _spread(tensor: Tensor) -> tuple[float, float]:
    sample = tensor.flatten()[: 1 << 20].double().nan_to_num(0, 0, 0)
    if is_constant(sample):
        return (sample[0].item() if sample.numel() else 0.0), 0.0
    return sample.mean().item(), sample.std().item()


def _is_identity(weight: Tensor) -> bool:
    if weight.dim() > 5:
        return False
    initialise = nn.init.eye_ if weight.dim() == 2 else nn.init.dirac_
    return torch.equal(weight, initialise(torch.empty_like(weight)))
