"""A small kernel through the real judge, and then through the profiler."""

from collections.abc import AsyncIterator

from kerneltui.cli.checkup.finding import Finding, Status
from kerneltui.compile.headers import toolkit_program
from kerneltui.judge.judge import Judge
from kerneltui.judge.workers import WorkerLost
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Measurement, Profile, Verdict
from kerneltui.records.problem import ProblemSource

_PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return 2 * x

def get_inputs():
    return [torch.randn(1024)]
"""
_KERNEL = """/* plan
[[launch]]
kernel = "twice"
grid = [4]
block = [256]
args = ["x", "out"]
*/
__global__ void twice(const float* x, float* out) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  out[index] = 2 * x[index];
}
"""
_FIX_ON_A_CARD = "See in nvidia-smi that the GPU is idle, has free memory and shows no errors."
_FIX_EMULATED = "Check the free memory and disk space, and try another compiler through CXX."
_PERMIT_COUNTERS = (
    "As root, put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in "
    "/etc/modprobe.d/profiling.conf and reboot; or start the container with --cap-add=SYS_ADMIN."
)


async def check_launch(on_card: bool) -> AsyncIterator[Finding]:
    """The finding of the launch, and then that of the profiler."""
    problem = ProblemSource(name="doctor", main="doctor.py", files={"doctor.py": _PROBLEM})
    # Not "cpu", which would hide that the emulator cannot be confined.
    async with Judge(problem, "cuda" if on_card else "auto") as judge:
        try:
            measurement = await judge.measure(_KERNEL)
        except (UserError, WorkerLost, RuntimeError) as error:
            measurement = Measurement(verdict=Verdict.UNJUDGED, reason=str(error))
        yield (launch := _launch(measurement, on_card))
        if launch.status is Status.OK and on_card:
            yield read_profile(await judge.profile(_KERNEL, {}))
        else:
            yield Finding("profiler", Status.SKIPPED, "needs a launch on a GPU")


def read_profile(profile: Profile) -> Finding:
    if not profile.unavailable:
        return Finding("profiler", Status.OK, "Nsight Compute reads the GPU's counters")
    if toolkit_program("ncu") is None:
        fix = "To show models a kernel's counters, install it and put ncu on PATH."
    elif "administrators" in profile.unavailable:
        fix = _PERMIT_COUNTERS
    else:
        fix = "Install the Nsight Compute that suits the driver, and stop other profilers (DCGM)."
    return Finding("profiler", Status.OPTIONAL, profile.unavailable, fix)


def _launch(measurement: Measurement, on_card: bool) -> Finding:
    if measurement.verdict is Verdict.OK:
        return Finding("launch", Status.OK, f"a kernel was judged ok on {measurement.device}")
    detail = f"a correct kernel came out {measurement.verdict}: {measurement.reason}"
    return Finding("launch", Status.FAULT, detail, _FIX_ON_A_CARD if on_card else _FIX_EMULATED)
