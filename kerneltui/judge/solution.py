"""An existing KernelBench solution (`ModelNew`) as a runnable. It is the user's trusted code."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from kerneltui.judge.buffers import POISONS
from kerneltui.judge.checker import WrongResult
from kerneltui.judge.messages import Phase
from kerneltui.judge.runnables import Runnable
from kerneltui.judge.workload import Workload, fresh_seed
from kerneltui.plan.errors import CompileError, KernelFault, NeedsGpu
from kerneltui.problem.constants import constants
from kerneltui.problem.describe import dtype_name
from kerneltui.problem.kinds import GIVEN
from kerneltui.problem.load import blamed_on, load_module, offer_to
from kerneltui.problem.rounding import Tf32
from kerneltui.problem.state import State, Tensors
from kerneltui.problem.tracing import storage_of
from kerneltui.records.base import digest
from kerneltui.records.errors import UserError
from kerneltui.records.problem import PythonSource

_TRUSTED = "a Python solution is your own trusted code: it could tamper with the clock or the check"

_NEEDS_A_CARD = ("triton", "cuda_sources", "cupy", "is_cuda", "torch.cuda.")

Arrange = Callable[[Tensor], Tensor]


class Solution(Runnable):
    """A `ModelNew` whose weights follow the reference's."""

    all_streams = True

    def __init__(self, workload: Workload, source: PythonSource) -> None:
        super().__init__(workload)
        self._source = source
        self.name = digest(source.model_dump_json())
        reference = workload.reference
        texts = source.files.values()
        if workload.device.card.emulated and any(
            w in text for w in _NEEDS_A_CARD for text in texts
        ):
            raise NeedsGpu("the emulator cannot run a Python solution's GPU code")
        workload.announce(Phase("loading the solution", candidate_runs=True))
        overrides = reference.problem.source.overrides
        offer_to(source, reference.problem.source, reference.problem.module)
        try:
            module = load_module(
                source, {n: overrides[n] for n in constants(source) if n in overrides}
            )
            if not hasattr(module, "ModelNew"):
                raise UserError(
                    f"{source.main} has no ModelNew, the class of a KernelBench solution."
                )
            model = reference.problem.build(module.ModelNew, source)
        except UserError as error:
            raise CompileError(str(error)) from None
        self._tf32 = Tf32.current()  # its choice must not reach the baseline
        reference.default_tf32.apply()
        self._instance = reference.instance(model)
        as_built = workload.inputs.parameters.as_built
        self._weights = match_weights(as_built, self._instance.state.tensors)
        self._own_names = {name: own for own, (name, _) in self._weights.items()}
        known = {*self._own_names, *workload.info.updated_buffers}
        self.warnings = [_TRUSTED]
        if unmatched := [name for name in as_built if name not in known]:
            self.warnings.append(f"ModelNew has no tensor that follows {', '.join(unmatched[:5])}")

    def warm_up(self) -> None:
        """Its first call may compile, so that has no kernel's time limit."""
        workload = self.workload
        workload.fill(GIVEN, fresh_seed())
        self.ready()()
        workload.device.synchronize()
        own = sum(tensor.nbytes for tensor in State(self._instance.model).tensors.values())
        self.packed_bytes = max(0, own - sum(tensor.nbytes for tensor in workload.info.parameters))
        if not workload.device.card.emulated:
            workload.fill(GIVEN, fresh_seed())
            call = self.ready()
            torch.cuda.reset_peak_memory_stats()
            returned = call()
            self.scratch_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
            del returned  # held until now, since the outputs are no scratch

    def ready(self) -> Callable[[], Any]:
        workload = self.workload
        weights = {
            own: arrange(workload.data[name]) for own, (name, arrange) in self._weights.items()
        }
        self._instance.state.load(weights)
        # torch.empty would hand it the memory that held torch's own result.
        device = workload.device.torch_device
        freed = [
            torch.full((t.nbytes,), POISONS[0], dtype=torch.uint8, device=device)
            for t in workload.info.outputs
        ]
        del freed
        inputs = {tensor.name: workload.data[tensor.name] for tensor in workload.info.inputs}
        inputs |= {
            name: workload.inputs.laid_out(name, inputs[name]) for name in workload.inputs.strides
        }
        self._inputs, call = inputs, self._instance.bind(inputs)

        def run() -> Any:
            try:
                with blamed_on(self._source), self._tf32.applied():
                    return call()
            except UserError as error:
                raise KernelFault(str(error)) from None

        return run

    def results(self, returned: Any) -> Tensors:
        workload = self.workload
        results = workload.reference.results(returned, self._inputs, self._buffer)
        got = {n: (dtype_name(t.dtype), list(t.shape), t.device.type) for n, t in results.items()}
        device = workload.device.torch_device.type
        expected = {name: (t.dtype, list(t.shape), device) for name, t in workload.checked.items()}
        if got != expected:
            raise WrongResult(f"it returns {got}, expected {expected}")
        reused = {
            storage_of(t) for t in (*workload.data.values(), *self._instance.state.tensors.values())
        }
        return {n: t.clone() if storage_of(t) in reused else t for n, t in results.items()}

    def _buffer(self, name: str) -> Tensor:
        own = self._own_names.get(name)
        if own is None or not isinstance(tensor := self._instance.state.current(own), Tensor):
            raise WrongResult(f"the reference updates {name}, and ModelNew has no such tensor")
        return tensor


def match_weights(reference: Tensors, own: Tensors) -> dict[str, tuple[str, Arrange]]:
    """For each of the solution's tensors, the reference's that it must follow.

    Both modules are built from one seed, so equal values identify a weight that was renamed,
    reshaped or transposed. What neither its name nor its values identify goes by order.
    """
    matches: dict[str, tuple[str, Arrange]] = {}
    unused = dict(reference)
    for evidence in ("name", "values", "order"):
        for own_name, tensor in own.items():
            if own_name in matches:
                continue
            for name, built in unused.items():
                if arrange := next(_fits(evidence, name == own_name, built, tensor), None):
                    matches[own_name] = (name, arrange)
                    del unused[name]
                    break
    return matches


def _fits(evidence: str, same_name: bool, built: Tensor, own: Tensor) -> Iterator[Arrange]:
    if built.numel() != own.numel() or built.is_floating_point() != own.is_floating_point():
        return
    arrangements: list[Arrange] = [lambda tensor: tensor.reshape(own.shape)]
    if built.dim() == 2 and built.T.shape == own.shape:
        arrangements.append(torch.t)
    if evidence == "values" or same_name:
        yield from (a for a in arrangements if torch.equal(a(built).to(own.dtype), own))
    if (evidence == "order" or same_name) and built.squeeze().shape == own.squeeze().shape:
        yield arrangements[0]
