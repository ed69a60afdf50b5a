"""Which elements the result depends on: a step of decoding needs few pages of its cache."""

from collections.abc import Collection, Iterator, Mapping

import torch
from torch import Tensor

from kerneltui.problem.operators import count_true, widened
from kerneltui.problem.reference import Reference
from kerneltui.problem.state import Tensors

_LEAST_SHARE = 0.01
_MOST_TRIED = 8
_DISTURBANCE = 100


def may_be_partly_needed(reference: Reference) -> list[str]:
    """A mask or a length can hide any input, and any stack of weights such as experts."""
    info, inputs = reference.info, reference.inputs
    has_labels = any(inputs.structures[tensor.name].name == "discrete" for tensor in info.inputs)
    given = {*(tensor.name for tensor in info.inputs), *info.checked_buffers}
    return [
        tensor.name
        for tensor in (*info.inputs, *info.parameters)
        if "float" in tensor.dtype and inputs.structures[tensor.name].name != "discrete"
        if inputs.uses[tensor.name].is_partly_read
        or (has_labels and (tensor.name in given or len(tensor.shape) > 2))
    ]


def unneeded(reference: Reference, data: Mapping[str, Tensor], names: Collection[str]) -> Tensors:
    """For each of those tensors that has such elements, a mask of them.

    A gradient of zero only proposes an element, since a maximum or a ReLU has those too. It is
    accepted if the result stays the same when the element changes.
    """
    try:
        return _unneeded(reference, data, names) if names else {}
    except (RuntimeError, TypeError):  # it has no gradient, or there is no memory for one
        return {}


def needed_bytes(reference: Reference, data: Mapping[str, Tensor], idle: Tensors) -> int:
    """What must be read or written on this draw."""
    info, total = reference.info, 0.0
    for tensor in (*info.inputs, *info.parameters):
        is_read = reference.inputs.uses[tensor.name].is_read
        total += tensor.nbytes * (1 - _share(idle[tensor.name]) if tensor.name in idle else is_read)
    for name, result in reference.truth(data).items():
        written = _share(result != widened(data[name])) if name in data else 1
        total += info.tensors[name].nbytes * written
    return round(total)


def _unneeded(reference: Reference, data: Mapping[str, Tensor], names: Collection[str]) -> Tensors:
    truth = reference.truth(data)
    # What an update leaves as it was depends on itself, but need not be read.
    counted = {n: t != widened(data[n]) if n in data else None for n, t in truth.items()}
    idle = {name: grad == 0 for name, grad in reference.gradients(data, names, counted).items()}

    def holds(masks: Tensors) -> bool:
        before = {name: data[name].clone() for name in masks}
        for name, mask in masks.items():
            noise = _DISTURBANCE * torch.randn_like(widened(data[name]))
            data[name].copy_(torch.where(mask, noise, widened(data[name])))
        try:
            again = reference.truth(data)
        finally:
            for name, tensor in before.items():
                data[name].copy_(tensor)
        return all(_same(truth[name], again[name], counted[name]) for name in truth)

    found: Tensors = {}
    for masks in _proposals(idle):
        if masks and not found.keys() & masks.keys() and holds(masks):
            found |= masks
    return found


def _proposals(idle: Tensors) -> Iterator[Tensors]:
    """All tensors at once, and then the largest alone. Each by elements, and then by whole rows."""
    idle = {name: mask for name, mask in idle.items() if _share(mask) >= _LEAST_SHARE}
    largest = sorted(idle, key=lambda name: -idle[name].numel())[:_MOST_TRIED]
    for group in [list(idle), *([name] for name in largest if len(idle) > 1)]:
        yield {name: idle[name] for name in group}
        rows = {n: idle[n].all(-1, keepdim=True).expand_as(idle[n]) for n in group if idle[n].dim()}
        yield {name: mask for name, mask in rows.items() if mask.any()}


def _share(mask: Tensor) -> float:
    return count_true(mask) / max(mask.numel(), 1)


def _same(first: Tensor, second: Tensor, counted: Tensor | None) -> bool:
    if counted is not None:
        first, second = first[counted], second[counted]
    return torch.allclose(first.double(), second.double(), 1e-9, 1e-12, equal_nan=True)
