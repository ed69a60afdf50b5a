"""Drawing a problem's inputs and parameters: of any kind, and the same again for a seed."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from kerneltui.problem import stated
from kerneltui.problem.catalogue import float_kinds, step_kinds
from kerneltui.problem.instance import Instance, Problem, named_outputs
from kerneltui.problem.kinds import GIVEN, NORMAL, REDRAWN, Kind
from kerneltui.problem.labels import ignoring_kinds, label_kinds
from kerneltui.problem.load import blamed_on
from kerneltui.problem.parameters import Parameters
from kerneltui.problem.placement import seed_everything
from kerneltui.problem.state import Tensors
from kerneltui.problem.structure import Domain, Structure, drawing, find_structure
from kerneltui.problem.tracing import storage_of
from kerneltui.problem.uses import Uses
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import IGNORED_LABEL
from kerneltui.records.problem import ProblemInfo

PARAMETERS = "the parameters"  # they all share one domain
MOST_DRAWS = 8  # of one kind
_UNSIGNED = ("bool", "uint8")


class Inputs:
    """Fills a problem's tensors, by name, with a draw of any of its kinds."""

    def __init__(self, problem: Problem, instance: Instance, info: ProblemInfo) -> None:
        self._problem, self._model, self._info = problem, instance.model, info
        self.domains: dict[str, Domain] = {}
        as_built = {name: t.detach().clone() for name, t in instance.state.tensors.items()}
        first, second = self._make(None, 1), self._make(None, 2)
        self._fixed = [name for name in first if _same(first[name], second[name])]
        self.varies = len(self._fixed) < len(first)
        self.structures = {name: find_structure(first[name], second[name]) for name in first}
        self.structures |= {name: self.structures[name].drawable() for name in self._fixed}
        del second
        if not all(map(_same, first.values(), self._make(None, 1).values())):
            # It has a generator of its own, and a draw must come out the same when asked again.
            self._make = functools.lru_cache(MOST_DRAWS)(self._make)  # type: ignore[method-assign]
        self.strides = {
            name: torch.empty_like(tensor, device="meta").stride()
            for name, tensor in first.items()
            if info.has_fp8 and not tensor.is_contiguous()
        }
        self.uses = self._observe(instance, first)
        # A sampler's noise is positive, so a kernel may as well rank log(p) - log(q).
        for name in self.uses.noise.difference(self._fixed):
            if bool((first[name] >= 0).all()):
                self.structures[name] = Structure("as the problem draws it", as_given=True)
        self.parameters = Parameters(problem, instance.state, as_built, info, self.uses)
        self.structures |= self.parameters.structures
        self.replaces_kinds = stated.replaces_kinds(problem)

    @functools.cached_property
    def kinds(self) -> tuple[Kind, ...]:
        """They depend on the domains, so vetting asks for them only once it has found those."""
        info, names = self._info, [tensor.name for tensor in self._info.inputs]
        plain = [name for name in self.structures if self._is_plain(name)]
        built_in = float_kinds(info, self.uses, list(filter(self.is_free, names)), plain)
        stepped = filter(self.is_free, (*names, *info.checked_buffers))
        built_in += step_kinds(info, self.uses, [n for n in stepped if not self.structures[n].name])
        discrete = [name for name in names if self.structures[name].name == "discrete"]
        discrete = [name for name in discrete if info.tensors[name].numel]
        built_in += label_kinds(discrete, functools.partial(self._make, None), self.uses, info)
        built_in += self.parameters.counter_kinds()
        if stuck := [name for name in self._fixed if self._domain(name) == "as given"]:
            edit = functools.partial(_wobble, stuck)
            built_in.append(Kind("near the given values", edit=edit, partial=True))
        own = stated.stated_kinds(self._problem, built_in, self._make)
        own += stated.captured_kinds(self._problem, info)
        every = (GIVEN, *own, *([] if self.replaces_kinds else built_in))
        return tuple({kind.name: kind for kind in every}.values())

    @property
    def label_probes(self) -> dict[str, list[Kind]]:
        """By input: draws with the label that torch ignores, where the kinds may have none."""
        base, probes = REDRAWN if self.replaces_kinds else NORMAL, {}
        for tensor in self._info.inputs:
            name, use = tensor.name, self.uses[tensor.name]
            can_hold = self.structures[name].name == "discrete" and tensor.dtype not in _UNSIGNED
            is_drawn = IGNORED_LABEL in use.sentinels and not self.replaces_kinds
            if use.is_label and can_hold and not is_drawn:
                probes[name] = ignoring_kinds(name, base)
        return probes

    def fill(self, data: Mapping[str, Tensor], kind: Kind, seed: int) -> None:
        self._fill_inputs(data, kind, seed)
        self.fill_parameters(data, kind, seed + 1)
        if kind.edit:
            seed_everything(seed + 3)
            kind.edit(data)

    def fill_parameters(self, data: Mapping[str, Tensor], kind: Kind, seed: int) -> None:
        self.parameters.fill(data, kind, seed, self.domains.get(PARAMETERS))

    def laid_out(self, name: str, tensor: Tensor) -> Tensor:
        """A copy for the reference. An FP8 product needs the strides that the problem gave."""
        if name not in self.strides:
            return tensor.clone(memory_format=torch.contiguous_format)
        return tensor.new_empty_strided(tensor.shape, self.strides[name]).copy_(tensor)

    def keep_structures_of(self, larger: "Inputs") -> None:
        """Where a tensor is too small to show its structure, only the problem can make it."""
        for tensor in self._info.inputs:
            known = larger.structures[tensor.name]
            if known.name and known.name != self.structures[tensor.name].name:
                self.structures[tensor.name] = Structure(f"{known.name} when large", as_given=True)

    def is_free(self, name: str) -> bool:
        return not self.structures[name].as_given and self._domain(name) != "as given"

    def _is_plain(self, name: str) -> bool:
        return self.is_free(name) and not self.structures[name].name and not self._domain(name)

    def _domain(self, name: str) -> Domain | None:
        return self.domains.get(PARAMETERS if name in self.parameters.as_built else name)

    def _fill_inputs(self, data: Mapping[str, Tensor], kind: Kind, seed: int) -> None:
        names = [tensor.name for tensor in self._info.inputs]
        drawn = [] if kind.given or kind.maker else [n for n in names if self.is_free(n)]
        if len(drawn) < len(names):
            for name, tensor in (
                kind.maker(seed) if kind.maker else self._make(None, seed)
            ).items():
                data[name].copy_(tensor)
        seed_everything(seed + 2)
        for name in drawn:
            domain = self.domains.get(name)
            with drawing(data[name], domain, self.structures[name], kind.partial) as tensor:
                kind.fill(tensor, name)

    def _observe(self, instance: Instance, drawn: Tensors) -> Uses:
        # With cross_entropy's default, only a file that speaks of ignored labels has them.
        is_named = any("ignore_index" in text for text in self._problem.source.files.values())
        uses = Uses(is_named, [n for n, s in self.structures.items() if s.name == "probabilities"])
        inputs: Tensors = {}
        for name, tensor in drawn.items():
            is_shared = storage_of(tensor) in map(storage_of, inputs.values())
            is_whole = tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
            is_kept = is_whole and not is_shared and name not in self._info.updated_inputs
            inputs[name] = tensor if is_kept else self.laid_out(name, tensor)
        with blamed_on(self._problem.source):
            returned = uses.observe(instance.bind(inputs), inputs, instance.state.tensors)
        updated = {name: inputs[name] for name in self._info.updated_inputs}
        updated |= {name: instance.state.current(name) for name in self._info.checked_buffers}
        uses.terms.end(named_outputs(returned), updated)
        return uses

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


def _wobble(names: list[str], data: Mapping[str, Tensor]) -> None:
    """For an input that never changes, and whose domain none of our draws has met."""
    for name in names:
        data[name].mul_(torch.empty_like(data[name]).uniform_(0.9, 1.1))


def _same(first: Tensor, second: Tensor) -> bool:
    step = max(1, first.numel() >> 16) | 1
    samples = (tensor.flatten()[::step].double() for tensor in (first, second))
    return bool(torch.isclose(next(samples), next(samples), 0, 0, True).all())
