"""One operator's forward and backward kernels as a differentiable function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .rewriting import RegionKernel


def differentiable(
    forward: RegionKernel, backward: RegionKernel, wiring: Mapping[str, Any]
) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    """It takes the problem's inputs and then its parameters. `Wiring` explains the places."""
    reads, saved, upstream = wiring["reads"], wiring["saved"], wiring["upstream"]
    count, gradients = wiring["results"], wiring["gradients"]
    constants = [place for place in range(count) if place not in upstream]
    order = wiring["backward_reads"]

    class Passes(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *operands: Tensor) -> tuple[Tensor, ...]:
            outputs = forward.call([operands[place] for place in reads])
            known = [*operands, *outputs]
            ctx.save_for_backward(*[known[place] for place in saved])
            if constants:
                ctx.mark_non_differentiable(*[outputs[place] for place in constants])
            return tuple(outputs[:count])

        @staticmethod
        def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
            # `once_differentiable` would let a gradient penalty pass, with a gradient of zero.
            if torch.is_grad_enabled():
                raise RuntimeError(
                    "This backward kernel cannot be differentiated again. For create_graph=True, "
                    "use the original module."
                )
            known = [*ctx.saved_tensors, *[given[place] for place in upstream]]
            known += backward.call([known[place] for place in order])
            return tuple([None if place is None else known[place] for place in gradients])

    def call(operands: Sequence[Tensor]) -> list[Tensor]:
        return list(Passes.apply(*operands))  # type: ignore[no-untyped-call]

    return call
