"""A plan with every launch key, run on the emulator and on a card."""

import pytest
import torch

from kerneltui.compile.nvrtc import compile_source
from kerneltui.device.base import Build
from kerneltui.device.cpu import Emulator
from kerneltui.device.emulator.build import build
from kerneltui.judge.timing import by_launch
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve
from kerneltui.records.problem import ProblemInfo, TensorInfo
from kerneltui.records.sizes import Dynamic

SOURCE = """/* plan
[scratch]
doubled = { dtype = "float32", shape = [2, 32] }
h = { dtype = "float32", shape = [2, 32] }
[[launch]]
kernel = "add"
once = true
for = { t = 2 }
overlap = true
grid = [1]
block = [32]
args = ["self.layers[t].weight", "self.layers[t].weight", "doubled[t]", 0]
[[launch]]
kernel = "add"
for = { t = "x.shape[0]" }
overlap = true
grid = [1]
block = [32]
args = ["x[t]", "h[1 - t % 2] if t else None", "h[t % 2]", "t"]
[[launch]]
kernel = "add"
for = { t = "x.shape[0]" }
overlap = true
grid = [1]
block = [32]
args = ["h[t % 2]", "doubled[t % 2]", "out[t]", 0]
[[launch]]
kernel = "negate"
when = "x.shape[0] > 3"
grid = [1]
block = [32]
args = ["out[3]"]
*/
__global__ void add(const float* a, const float* b, float* sum, short more) {
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  sum[threadIdx.x] = a[threadIdx.x] + (b ? b[threadIdx.x] : 0) + more;
}
__global__ void negate(float* row) { row[threadIdx.x] *= -1; }
"""
# Each launch notes whether the next began while it still ran, which only an overlap allows.
WATCH = """/* plan
[[launch]]
kernel = "watch"
for = { t = 2 }
overlap = %s
grid = [1]
block = [1]
args = ["out[0]", "t"]
*/
__global__ void watch(volatile float* marks, int turn) {
  marks[turn] = 1;
  cudaTriggerProgrammaticLaunchCompletion();
  for (int look = 0; look < 100000 && !marks[1]; ++look) __nanosleep(1000);
  if (turn == 0) marks[2] = marks[1];
  cudaGridDependencySynchronize();
}
"""
ROWS = {"shape": (256, 32), "dtype": "float32", "extents": {0: "steps"}}
WEIGHTS = [f"self.layers[{layer}].weight" for layer in range(2)]
INFO = ProblemInfo(
    inputs=(TensorInfo(name="x", **ROWS),),
    outputs=(TensorInfo(name="out", **ROWS),),
    parameters=tuple(TensorInfo(name=name, shape=(32,), dtype="float32") for name in WEIGHTS),
    bytes=0,
    flops=0,
    dynamic=Dynamic(name="steps", low=1, high=256, timed=(256,)),
)
ON_A_CARD = pytest.mark.parametrize("device", ["cuda"], indirect=True)


class Loaded:
    def __init__(self, device, source):
        self.device, self.plan = device, lower(parse_plan(source), {}, INFO, device.card)
        resolved, kernels = self.resolved(256), self.plan.kernels
        self.tensors = {
            tensor.name: torch.randint(9, tensor.shape, device=device.torch_device).float()
            for tensor in (*INFO.tensors.values(), *resolved.scratch)
        }
        self.addresses = {name: tensor.data_ptr() for name, tensor in self.tensors.items()}
        binary = compile_source(source, {}, kernels, f"sm_{device.card.capability}")
        library = build(source, {}, kernels, 120) if device.card.emulated else None
        self.program = device.load(resolved, Build(binary, library), self.addresses)

    def resolved(self, size):
        return resolve(self.plan, {"steps": size})

    def expected(self, size):
        x = self.tensors["x"][:size]
        turns = torch.arange(size, device=x.device)
        doubled = 2 * torch.stack([self.tensors[name] for name in WEIGHTS])
        out = (x + turns[:, None]).cumsum(0) + doubled[turns % 2]
        out[3:4] *= -1
        return out


def run(*callables):
    for call in callables:
        call()


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cpu":
        yield Emulator()
        return
    from kerneltui.device.cuda import Gpu

    card = Gpu(0)
    with card.exclusive():
        yield card


@pytest.fixture(scope="module")
def loaded(device):
    loaded = Loaded(device, SOURCE)
    yield loaded
    loaded.program.close()


@pytest.mark.parametrize("size", [1, 3, 4, 256])
def test_every_size_runs_on_one_module(loaded, size):
    program, out = loaded.program.at(loaded.resolved(size), loaded.addresses), loaded.tensors["out"]
    for name in ("out", "h", "doubled"):
        loaded.tensors[name].fill_(torch.nan)
    run(*program.once, *program.launches)
    assert torch.equal(out[:size], loaded.expected(size))
    assert out[size:].isnan().all()
    assert len(program.launches) == 1 + (size > 3)
    assert len(loaded.program.reports) == 4


def test_the_parts_keep_the_running_order(loaded):
    program, tensors = loaded.program, loaded.tensors
    assert [(report.kernel, report.once, report.repeats) for report in program.reports] == [
        ("add", True, 2),
        ("add", False, 256),
        ("add", False, 256),
        ("negate", False, 1),
    ]
    calls = [{0: 2}, {1: 1}, {2: 1}, {1: 255, 2: 255}, {3: 1}]
    assert [part.calls for part in program.parts] == calls
    assert by_launch(program.parts, [7, 1, 3, 400, 5]) == [7, 101, 303, 5]
    for name in ("out", "h", "doubled"):
        tensors[name].fill_(torch.nan)
    run(*(part.run for part in program.parts))
    assert torch.equal(tensors["out"], loaded.expected(256))


@pytest.mark.gpu
@ON_A_CARD
def test_launches_go_to_the_current_stream_and_can_be_captured(loaded):
    out, graph = loaded.tensors["out"].zero_(), torch.cuda.CUDAGraph()
    run(*loaded.program.once)
    with torch.cuda.graph(graph):
        run(*loaded.program.launches)
    torch.cuda.synchronize()
    assert not out.any()
    graph.replay()
    assert torch.equal(out, loaded.expected(256))


@pytest.mark.gpu
@ON_A_CARD
@pytest.mark.parametrize("overlap", [True, False])
def test_an_overlapping_launch_starts_before_the_last_has_ended(device, overlap):
    loaded = Loaded(device, WATCH % str(overlap).lower())
    marks = loaded.tensors["out"].zero_()[0]
    run(*loaded.program.launches)
    assert marks[:3].tolist() == [1, 1, overlap and device.card.capability >= 90]
    loaded.program.close()
