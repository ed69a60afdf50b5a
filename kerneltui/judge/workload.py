"""One problem's tensors on one device, with the reference that says what is right on them."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from kerneltui.device.base import Device
from kerneltui.device.faults import MemoryFault
from kerneltui.judge.buffers import Buffer
from kerneltui.judge.deviation import has_nan
from kerneltui.judge.messages import FatalDraw, Findings, Phase, Task, problem_phase
from kerneltui.plan.errors import KernelFault
from kerneltui.problem import needs
from kerneltui.problem.hazards import Undefined, Watch
from kerneltui.problem.inputs import PARAMETERS
from kerneltui.problem.kinds import GIVEN, NORMAL, Kind
from kerneltui.problem.load import OwnFailure, is_out_of_memory
from kerneltui.problem.operators import widened
from kerneltui.problem.reference import Nudge, Reference
from kerneltui.problem.state import Tensors
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Setup, SizeSetup
from kerneltui.records.problem import ProblemInfo, TensorInfo
from kerneltui.records.sizes import Point
from kerneltui.records.text import first_line

GIVES_NAN = "the reference gives NaN"
STALE = "NaN in what the reference does not read"

_LEAST_TIMEOUT_S = 10
_MOST_TIMEOUT_S = 120
_BUILD_SECONDS = 300  # a large model takes minutes to draw its weights


def fresh_seed() -> int:
    return secrets.randbits(48)


class Workload:
    """The buffers that a runnable is given at one size, and the reference that runs on them."""

    def __init__(
        self,
        task: Task,
        findings: Findings,
        device: Device,
        announce: Callable[[Phase], None],
        info: ProblemInfo,
        size: Point | None,
    ) -> None:
        announce(problem_phase("building the problem", max(_BUILD_SECONDS, task.timeout_s or 0)))
        self.task, self.findings, self.device, self.announce = task, findings, device, announce
        self.info, self.size = info, size  # the size is None unless the problem is dynamic
        self.parameter_draw: int | None = None  # changes whenever the parameters do
        self.reference = Reference(task.problem, info, device.torch_device)
        self.reference.has_float64 = findings.has_float64
        self.inputs = self.reference.inputs
        self.inputs.domains = findings.domains  # type: ignore[assignment]
        given = (*info.inputs, *info.parameters)
        self.buffers = {tensor.name: Buffer(tensor, device.torch_device) for tensor in given}
        self.data: Tensors = {name: buffer.tensor for name, buffer in self.buffers.items()}
        updated = (*info.updated_inputs, *info.checked_buffers)
        self.checked: dict[str, TensorInfo] = {tensor.name: tensor for tensor in info.outputs}
        self.checked |= {name: info.tensors[name] for name in updated}
        self._has_whole_results = any("float" not in t.dtype for t in info.outputs)

    @property
    def kinds(self) -> list[Kind]:
        found = [kind for kind in self.inputs.kinds if kind.name not in self.findings.unfit]
        if self.findings.stale and not self.inputs.replaces_kinds:
            found.append(self.stale_kind(self.findings.stale))
        return found

    @property
    def unvaried(self) -> list[str]:
        """The module's tables that are the same in every draw."""
        return self.inputs.parameters.unvaried(self.inputs.domains.get(PARAMETERS))

    def stale_kind(self, names: list[str]) -> Kind:
        """A cache holds whatever an earlier request, or `torch.empty`, left in its unused part."""

        def spoil(data: Mapping[str, Tensor]) -> None:
            for name, idle in needs.unneeded(self.reference, data, names).items():
                data[name].copy_(widened(data[name]).masked_fill(idle, torch.nan))

        return replace(NORMAL, name=STALE, edit=spoil, at_every_size=False, partial=True)

    def fill(self, kind: Kind, seed: int) -> None:
        self.inputs.fill(self.data, kind, seed)
        # An edit can change the parameters of one seed in many ways.
        self.parameter_draw = -1 if kind is GIVEN else fresh_seed() if kind.edit else seed

    @property
    def figures(self) -> Setup | SizeSetup:
        """What vetting measured at this size."""
        setup = self.findings.setup
        return next((size for size in setup.sizes if size.size == self.size), setup)

    def truth(self, kind: Kind, nudge: Nudge | None = None) -> Tensors:
        """On the data that is there now. Raises Undefined."""
        # Whole numbers would not show that a draw has left the reference's domain.
        hides_nan = not (kind.given or kind.maker) and self._has_whole_results
        watch = Watch(self.inputs.uses.hazards) if kind.watched or hides_nan else None
        truth = self._answer(kind, partial(self.reference.truth, self.data, nudge, watch))
        may_be_open = (self.data if kind.name == STALE else truth) if kind.partial else ()
        if any(has_nan(tensor) for name, tensor in truth.items() if name not in may_be_open):
            raise Undefined(GIVES_NAN)
        shapes = {name: tuple(tensor.shape) for name, tensor in truth.items()}
        if shapes != (expected := {name: tensor.shape for name, tensor in self.checked.items()}):
            if kind.watched:
                raise Undefined("the reference gives results of other shapes")
            raise UserError(
                f"The reference gave results of the shapes {shapes} after {expected}. Kernels "
                "need shapes that do not depend on the data, and get_exact_output must keep them."
            )
        return truth

    def torchs_own(self, kind: Kind) -> Tensors:
        """As torch runs by default, with any NaN. Raises Undefined."""
        watch = Watch(self.inputs.uses.hazards, True) if self.inputs.uses.indexes else None
        return self._answer(kind, partial(self.reference.default, self.data, watch))

    def _answer(self, kind: Kind, run: Callable[[], Tensors]) -> Tensors:
        label = f"{kind.name} {sorted(self.inputs.domains.items())}"
        if label in self.task.fatal:
            raise Undefined("the reference fails an assertion there")
        doing = f"running the reference on the input '{kind.name}'"
        self.announce(problem_phase(doing, self.task.timeout_s))
        try:
            results = run()
            self.device.synchronize()
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, Undefined | OwnFailure):
                raise
            try:
                self.device.synchronize()
            except RuntimeError:
                raise FatalDraw(label) from error
            cause = "" if kind.private else f": {first_line(error, 200)}"
            raise Undefined(f"the reference raises {type(error).__name__}{cause}") from error
        finally:
            self.announce(Phase("checking the result"))
        return results

    @contextmanager
    def candidate_running(self, kind: Kind) -> Iterator[None]:
        """A crash or a hang in here is the candidate's."""
        self.device.synchronize()
        dynamic = self.info.dynamic
        size = f" with {dynamic.spelled(self.size)}" if dynamic and self.size else ""
        self.announce(Phase(f"running on the input '{kind.name}'{size}", self.timeout_s, True))
        try:
            yield
            self.device.synchronize()
        except MemoryFault as fault:
            # The place of a stray access could give away a label.
            what = "it has a stray access or a race" if kind.private else fault.reason
            raise type(fault)(f"on the input '{kind.name}', {what}", fault.line) from None
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            cause = first_line(error)
            raise KernelFault(f"on the input '{kind.name}': {cause}") from None
        self.announce(Phase("checking the result"))

    @property
    def timeout_s(self) -> float:
        """For one call. A plain translation can be hundreds of times slower than torch."""
        setup = self.findings.setup
        timed: Sequence[Setup | SizeSetup] = setup.sizes or [setup]
        eager_s = max(each.baselines_us.get("eager", 0) for each in timed) / 1e6
        return self.task.timeout_s or min(max(_LEAST_TIMEOUT_S, 1000 * eager_s), _MOST_TIMEOUT_S)
