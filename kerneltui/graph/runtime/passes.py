"""One operator's forward and backward kernels as a differentiable function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .rewriting import RegionKernel


class _Pair:
    def __init__(
        self, forward: RegionKernel, backward: RegionKernel, wiring: Mapping[str, Any]
    ) -> None:
        self.forward, self.backward, self.wiring = forward, backward, wiring


class Passes(torch.autograd.Function):
    """The kernels are an argument, since torch 2.9 cannot compile them in a closure."""

    @staticmethod
    def forward(ctx: Any, pair: _Pair, *operands: Tensor) -> tuple[Tensor, ...]:
        ctx.pair, wiring = pair, pair.wiring
        outputs = pair.forward.call([operands[place] for place in wiring["reads"]])
        known, results = [*operands, *outputs], outputs[: wiring["results"]]
        ctx.save_for_backward(*[known[place] for place in wiring["saved"]])
        constants = [each for place, each in enumerate(results) if place not in wiring["upstream"]]
        if constants:
            ctx.mark_non_differentiable(*constants)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        # `once_differentiable` would let a gradient penalty pass, with a gradient of zero.
        if torch.is_grad_enabled():
            raise RuntimeError(
                "This backward kernel cannot be differentiated again. For create_graph=True, "
                "use the original module."
            )
        wiring = ctx.pair.wiring
        known = [*ctx.saved_tensors, *[given[place] for place in wiring["upstream"]]]
        known += ctx.pair.backward.call([known[place] for place in wiring["backward_reads"]])
        return None, *[None if place is None else known[place] for place in wiring["gradients"]]


def differentiable(
    forward: RegionKernel, backward: RegionKernel, wiring: Mapping[str, Any]
) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    """It takes the problem's inputs and then its parameters. `Wiring` explains the places."""
    pair = _Pair(forward, backward, wiring)

    def call(operands: Sequence[Tensor]) -> list[Tensor]:
        return list(Passes.apply(pair, *operands))  # type: ignore[no-untyped-call]

    return call
