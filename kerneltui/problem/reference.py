"""The reference on a device: as torch runs it, in float64, and at lower precisions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from kerneltui.problem.exact import in_float64
from kerneltui.problem.inputs import Inputs
from kerneltui.problem.instance import Instance, Problem, named_outputs
from kerneltui.problem.operators import widened
from kerneltui.problem.rounding import (
    EVERYWHERE,
    IEEE,
    RUNNING_PRODUCTS,
    AnyOrder,
    AsFused,
    Rounding,
    Tf32,
)
from kerneltui.problem.state import Tensors
from kerneltui.problem.tracing import storage_of
from kerneltui.records.measurement import Precision
from kerneltui.records.problem import ProblemInfo, ProblemSource

Nudge = Callable[[str, Tensor], None]


class Reference:
    """Each run takes every input and parameter by name, and leaves them as they were.

    It returns the outputs, and the inputs and buffers that `forward` updates.
    """

    def __init__(self, source: ProblemSource, info: ProblemInfo, device: torch.device) -> None:
        self.info = info
        self.problem = Problem(source, device)
        model = self.problem.build()
        self.default_tf32 = Tf32.current()  # as the problem's file left it
        self.arguments = self.problem.draw(model, seed=0)
        self.arguments.tensors.clear()
        self.arguments.pin(info.scalars)
        self.native = self.instance(model)
        self.inputs = Inputs(self.problem, self.native, info)
        self.has_float64 = True
        stored = (tensor.dtype for tensor in info.tensors.values() if "float" in tensor.dtype)
        self._mixes_dtypes = len({*stored, *info.float_dtypes}) > 1

    def instance(self, model: nn.Module, widen: bool = False) -> Instance:
        return Instance(model, self.arguments, self.problem.device, widen, self.info.needs_grad)

    def truth(
        self, data: Mapping[str, Tensor], nudge: Nudge | None = None, watch: Any = None
    ) -> Tensors:
        """`nudge` may first change each floating input in place. `watch` is a mode to run in."""
        inputs = self.private_inputs(data)
        for name, tensor in inputs.items():
            if tensor.is_floating_point() and tensor.element_size() > 1:
                dtype = torch.float64 if self.has_float64 else tensor.dtype
                inputs[name] = tensor.to(dtype, copy=nudge is not None)
                if nudge and self.inputs.structures[name].name != "discrete":
                    nudge(name, inputs[name])
        self._exact.state.load(data)
        return self._run_exactly(data, inputs, watch or nullcontext())

    def gradients(
        self,
        data: Mapping[str, Tensor],
        names: Collection[str],
        counted: Mapping[str, Tensor | None],
    ) -> Tensors:
        """Of a random mix of the results' elements that are `counted`, or of all for None."""
        state, inputs = self._exact.state, self.private_inputs(data)
        state.load(data)
        if self.has_float64:
            inputs |= {n: t.double() for n, t in inputs.items() if t.is_floating_point()}
        own = inputs | state.tensors
        leaves = {n: nn.Parameter(own[n].double() if self.has_float64 else own[n]) for n in names}
        try:
            with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
                for name, leaf in leaves.items():
                    if name in inputs:
                        inputs[name] = leaf.clone() if name in self.info.updated_inputs else leaf
                    else:
                        is_parameter = isinstance(own[name], nn.Parameter)
                        state.substitute(name, leaf if is_parameter else leaf.clone())
                results = self._run_exactly(data, inputs, nullcontext())
                results = {name: t for name, t in results.items() if t.requires_grad}
                mixes = [
                    torch.randn_like(t) * (1 if (mask := counted[name]) is None else mask)
                    for name, t in results.items()
                ]
                found = torch.autograd.grad(
                    list(results.values()), list(leaves.values()), mixes, materialize_grads=True
                )
        finally:
            state.load({})
        return dict(zip(leaves, found, strict=True))

    def default(self, data: Mapping[str, Tensor], watch: Any = None) -> Tensors:
        return self._run_natively(data, [self.default_tf32.applied(), watch or nullcontext()])

    def rounded(self, data: Mapping[str, Tensor], precision: Precision) -> Tensors:
        """torch's run at a precision class; `fp32` is IEEE arithmetic in the problem's dtypes."""
        is_ieee = precision is Precision.FP32
        flags, rounding = (IEEE, nullcontext()) if is_ieee else (EVERYWHERE, Rounding(precision))
        products = AnyOrder() if set(self.info.ops) & set(RUNNING_PRODUCTS) else nullcontext()
        return self._run_natively(data, [flags.applied(), rounding, products])

    def fused(self, data: Mapping[str, Tensor], half: torch.dtype | None) -> Tensors:
        """The truth, but for what a fused softmax or attention kernel rounds."""
        with sdpa_kernel(SDPBackend.MATH):  # which shows its steps
            return self.truth(data, watch=AsFused(half))

    def private_inputs(self, data: Mapping[str, Tensor]) -> Tensors:
        """The inputs, with copies of those that `forward` changes."""
        copied = {*self.info.updated_inputs, *self.inputs.strides}
        names = (tensor.name for tensor in self.info.inputs)
        return {n: self.inputs.laid_out(n, data[n]) if n in copied else data[n] for n in names}

    def results(
        self, returned: Any, inputs: Mapping[str, Tensor], buffer: Callable[[str], Tensor]
    ) -> Tensors:
        """`buffer` gives what the module holds now under a name."""
        updated = {name: inputs[name] for name in self.info.updated_inputs}
        return named_outputs(returned) | updated | {n: buffer(n) for n in self.info.checked_buffers}

    def _run_natively(self, data: Mapping[str, Tensor], modes: Sequence[Any]) -> Tensors:
        self.native.state.load(data)
        return self._run(self.native, data, self.private_inputs(data), modes)

    def _run_exactly(self, data: Mapping[str, Tensor], inputs: Tensors, watch: Any) -> Tensors:
        exact, state = getattr(self.problem.module, "get_exact_output", None), self._exact.state
        updated = {storage_of(inputs[name]) for name in self.info.updated_inputs}
        updated |= {storage_of(state.current(name)) for name in self.info.checked_buffers}

        def cast_copies(tensor: Tensor) -> bool:
            """Or `x.float().mul_(2)` would change x."""
            return self._mixes_dtypes and storage_of(tensor) not in updated

        wide = in_float64(self._dtype, cast_copies) if self.has_float64 else nullcontext()
        function = exact and partial(exact, self._exact.model)
        return self._run(self._exact, data, inputs, [IEEE.applied(), wide, watch], function)

    def _run(
        self,
        instance: Instance,
        data: Mapping[str, Tensor],
        inputs: Tensors,
        modes: Sequence[Any],
        function: Callable[..., Any] | None = None,
    ) -> Tensors:
        # Only around `forward`: the float64 mode copies every narrow tensor that it is shown.
        with ExitStack() as stack:
            for mode in modes:
                stack.enter_context(mode)
            returned = instance.bind(inputs, function)()
        results = self.results(returned, inputs, instance.state.current)
        reused = {storage_of(t) for t in (*data.values(), *instance.state.tensors.values())}
        return {
            name: widened(tensor.clone() if storage_of(tensor) in reused else tensor)
            for name, tensor in results.items()
        }

    @property
    def _exact(self) -> Instance:
        return self._wide if self.has_float64 else self.native

    @cached_property
    def _wide(self) -> Instance:
        return self.instance(self.problem.build(), widen=True)

    @cached_property
    def _dtype(self) -> torch.dtype:
        stored = (tensor.dtype for tensor in self.info.tensors.values())
        names = (dtype for dtype in stored if "float" in dtype and "float8" not in dtype)
        dtype: torch.dtype = getattr(torch, next(names, "float32"))
        return dtype
