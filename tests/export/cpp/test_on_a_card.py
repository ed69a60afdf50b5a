"""Headers built into one library, which calls the real runtime and is compared with torch."""

import ctypes
import threading

import pytest
import torch

from kerneltui.export.cpp.formats import export_header
from kerneltui.problem.load import load_module
from kerneltui.problem.state import State
from tests.export import exports
from tests.export.cpp import programs
from tests.export.cpp.programs import HERE, call, dirty_bytes

pytestmark = [pytest.mark.gpu, programs.needs_nvcc]

KERNELS = HERE.parents[2] / "kernels"
CASES = {
    "plain": (KERNELS / "softmax/online_two_pass.cu", ["rows=64", "cols=4096"]),
    "first_in_a_graph": (KERNELS / "softmax/split_row.cu", ["rows=64"]),
    "clusters": (KERNELS / "softmax/cluster_registers.cu", ["rows=64"]),
    "wgmma": (KERNELS / "matmul_fp16/wgmma_persistent.cu", []),
    "cooperative": (KERNELS / "layernorm/resident_slices.cu", []),
    "layers": (HERE / "cases/layers/kernel.cu", []),
    "tiles": (HERE / "cases/tiles/kernel.cu", []),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, card = tmp_path_factory.mktemp("program"), exports.real_card()
    if card.capability != 90:
        pytest.skip("these kernels need Hopper")
    cases = {name: exports.verified(file, card, sets) for name, (file, sets) in CASES.items()}
    for name, verified in cases.items():
        export_header(verified, folder / name)
    source = programs.caller_source(sorted(folder.glob("*/*.cuh")))
    library = programs.shared_library(folder, [source], "-std=c++17", "-arch=sm_90a", "--threads=2")
    return ctypes.CDLL(library), cases


class Call:
    def __init__(self, built, name, size=None):
        self.library, self.name, verified = built[0], name, built[1][name]
        problem = verified.problem.at((size,) if size else None)
        module = load_module(problem, problem.overrides)
        with torch.device("cuda"), torch.no_grad():
            model, inputs = (
                module.Model(*getattr(module, "get_init_inputs", list)()),
                module.get_inputs(),
            )
            weights = [w.uniform_(-0.3, 0.3) for w in State(model).tensors.values()]
            self.expected = model(*inputs)
        self.out, sizes = torch.zeros_like(self.expected), [size] if size else []
        tensors = [tensor for tensor in inputs if isinstance(tensor, torch.Tensor)]
        self.arguments = [*tensors, *weights, self.out, *sizes]
        if hasattr(self.library, f"{name}_prepare"):
            prepared = dirty_bytes(call(self.library, f"{name}_prepared_bytes"), "cuda")
            assert call(self.library, f"{name}_prepare", *weights, prepared, None) == 0
            self.arguments.append(prepared)
        workspace_bytes = call(self.library, f"{name}_workspace_bytes", *sizes)
        self.arguments.append(dirty_bytes(workspace_bytes, "cuda"))
        torch.cuda.synchronize()

    def __call__(self, stream):
        self.status = call(self.library, f"{self.name}_run", *self.arguments, stream.cuda_stream)

    def replay(self):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            self(torch.cuda.current_stream())
        graph.replay()
        torch.cuda.synchronize()

    def check(self):
        torch.cuda.synchronize()
        assert self.status == 0
        error = (self.out.double() - self.expected).norm() / self.expected.double().norm()
        assert error < (1e-3 if self.out.dtype is torch.float16 else 1e-5)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        *((name, None) for name in ("plain", "clusters", "wgmma", "cooperative")),
        *((name, size) for name in ("layers", "tiles") for size in (1, 7, 40)),
    ],
)
def test_it_is_right_from_a_new_thread_and_in_a_graph(built, name, size):
    work = Call(built, name, size)
    thread = threading.Thread(target=work, args=[torch.cuda.Stream()])
    thread.start()
    thread.join()
    work.check()
    work.out.zero_()
    work.replay()
    work.check()


def test_a_kernels_first_call_can_be_captured(built):
    work = Call(built, "first_in_a_graph")
    work.replay()
    work.check()
