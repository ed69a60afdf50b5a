"""The reference on a device: as torch runs it, in float64, and at lower precisions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from kerneltui.problem.exact import in_float64
from kerneltui.problem.inputs import Inputs
from kerneltui.problem.instance import Instance, Problem, named_outputs
from kerneltui.problem.rounding import EVERYWHERE, IEEE, RUNNING_PRODUCTS, AnyOrder, Rounding, Tf32
from kerneltui.problem.state import Tensors
from kerneltui.problem.tracing import storage_of
from kerneltui.records.measurement import Precision
from kerneltui.records.problem import ProblemInfo, ProblemSource

Nudge = Callable[[str, Tensor], None]


class Reference:
    """Each run takes every input and parameter by name, and leaves them as they were.

    It returns the outputs, and the inputs that `forward` updates.
    """

    def __init__(self, source: ProblemSource, info: ProblemInfo, device: torch.device) -> None:
        self.info = info
        self.problem = Problem(source, device)
        model = self.problem.build()
        self.default_tf32 = Tf32.current()  # as the problem's file left it
        self.arguments = self.problem.draw(model, seed=0)
        self.arguments.tensors.clear()
        self.arguments.pin(info.scalars)
        self.native = Instance(model, self.arguments, device)
        self.inputs = Inputs(self.problem, model, self.native.state, info)
        self.has_float64 = True
        stored = (tensor.dtype for tensor in info.tensors.values() if "float" in tensor.dtype)
        self._mixes_dtypes = len({*stored, *info.float_dtypes}) > 1

    def truth(self, data: Mapping[str, Tensor], nudge: Nudge | None = None) -> Tensors:
        """`nudge` may first change each floating input in place."""
        instance = self._wide if self.has_float64 else self.native
        inputs = self.private_inputs(data)
        for name, tensor in inputs.items():
            if tensor.is_floating_point() and tensor.element_size() > 1:
                dtype = torch.float64 if self.has_float64 else tensor.dtype
                inputs[name] = tensor.to(dtype, copy=nudge is not None)
                if nudge and self.inputs.structures[name].name != "discrete":
                    nudge(name, inputs[name])
        exact = getattr(self.problem.module, "get_exact_output", None)
        updated = {storage_of(inputs[name]) for name in self.info.updated_inputs}

        def cast_copies(tensor: Tensor) -> bool:
            """Or `x.float().mul_(2)` would change x."""
            return self._mixes_dtypes and storage_of(tensor) not in updated

        widened = in_float64(self._dtype, cast_copies) if self.has_float64 else nullcontext()
        function = exact and partial(exact, instance.model)
        return self._run(instance, data, inputs, [IEEE.applied(), widened], function)

    def default(self, data: Mapping[str, Tensor]) -> Tensors:
        return self._run(
            self.native, data, self.private_inputs(data), [self.default_tf32.applied()]
        )

    def rounded(self, data: Mapping[str, Tensor], precision: Precision) -> Tensors:
        """torch's run at a precision class; `fp32` is IEEE arithmetic in the problem's dtypes."""
        is_ieee = precision is Precision.FP32
        flags, rounding = (IEEE, nullcontext()) if is_ieee else (EVERYWHERE, Rounding(precision))
        products = AnyOrder() if set(self.info.ops) & set(RUNNING_PRODUCTS) else nullcontext()
        modes = [flags.applied(), rounding, products]
        return self._run(self.native, data, self.private_inputs(data), modes)

    def private_inputs(self, data: Mapping[str, Tensor]) -> Tensors:
        """The inputs, with copies of those that `forward` changes."""
        updated = self.info.updated_inputs
        names = (tensor.name for tensor in self.info.inputs)
        return {name: data[name].clone() if name in updated else data[name] for name in names}

    def results(self, returned: Any, inputs: Mapping[str, Tensor]) -> Tensors:
        return named_outputs(returned) | {name: inputs[name] for name in self.info.updated_inputs}

    def _run(
        self,
        instance: Instance,
        data: Mapping[str, Tensor],
        inputs: Tensors,
        modes: Sequence[Any],
        function: Callable[..., Any] | None = None,
    ) -> Tensors:
        instance.state.load(data)
        # Only around `forward`: the float64 mode copies every narrow tensor that it is shown.
        with ExitStack() as stack:
            for mode in modes:
                stack.enter_context(mode)
            returned = instance.bind(inputs, function)()
        results = self.results(returned, inputs)
        reused = {storage_of(t) for t in (*data.values(), *instance.state.tensors.values())}
        return {
            name: tensor.clone() if storage_of(tensor) in reused else tensor
            for name, tensor in results.items()
        }

    @cached_property
    def _wide(self) -> Instance:
        return Instance(self.problem.build(), self.arguments, self.problem.device, widen=True)

    @cached_property
    def _dtype(self) -> torch.dtype:
        names = (tensor.dtype for tensor in self.info.tensors.values() if "float" in tensor.dtype)
        dtype: torch.dtype = getattr(torch, next(names, "float32"))
        return dtype
