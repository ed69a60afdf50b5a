"""Kernels with more parameters than a demangler reads, or a torch operator takes."""

import ctypes
import os
import warnings

import pytest
import torch
from torch.testing import assert_close

from kerneltui.compile.nvrtc import compile_source
from kerneltui.export.cpp.formats import export_header
from kerneltui.export.recompiling import compiled_again
from kerneltui.judge.judge import Judge
from kerneltui.plan.errors import CompileError
from kerneltui.problem.source import read_problem
from tests.export import exports
from tests.export.cpp import programs
from tests.export.exports import on_a_card_too
from tests.export.test_calls import compiled

COUNT = int(os.environ.get("WEIGHTS", 200))  # with x and out, 4093 reach CUDA's limit
PROBLEM = f"""
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.biases = torch.nn.ParameterList(torch.randn(64) for _ in range({COUNT}))

    def forward(self, x):
        return x.mul_(2) + sum(self.biases)

def get_inputs():
    return [torch.randn(64)]
"""


def source(count):
    names = ", ".join(f'"self.biases[{n}]"' for n in range(count))
    pointers = "".join(f", const float* b{n}" for n in range(count))
    additions = "".join(f"  sum += b{n}[i];\n" for n in range(count))
    return (
        f'/* plan\n[[launch]]\nkernel = "add"\ngrid = [1]\nblock = [64]\n'
        f'args = ["x", "out", {names}]\n*/\n'
        f"__global__ void add(float* x, float* out{pointers}) {{\n"
        f"  const int i = threadIdx.x;\n  float sum = 0;\n{additions}"
        "  out[i] = (x[i] *= 2) + sum;\n}\n"
    )


@pytest.fixture
def path(tmp_path):
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "kernel.cu").write_text(source(COUNT))
    return tmp_path / "kernel.cu"


def test_signatures_are_read_up_to_cudas_limit():
    def parameters(count):
        pointers = "".join(f", const float* p{n}" for n in range(count))
        kernel = "template <class T> struct P { T x; };\n"
        kernel += f"__global__ void k(P<int>* a{pointers}, int n) {{}}"
        return compile_source(kernel, {}, ["k"], "sm_90").kernels["k"].parameters

    found = [(parameter.type, parameter.size) for parameter in parameters(4094)]
    assert found == [("P<int>*", 8), *[("float const*", 8)] * 4094, ("int", 4)]
    with pytest.raises(CompileError, match=r"line 2: .* 32,772 bytes, and CUDA's limit is 32,764"):
        parameters(4095)


@on_a_card_too
async def test_the_judge_runs_it(path, device, in_process):
    async with Judge(read_problem(str(path.parent)), device) as judge:
        right = await judge.measure(source(COUNT))
        mistyped = await judge.measure(source(COUNT).replace("float* b150,", "int* b150,"))
    assert right.verdict == "ok", right.reason
    assert "args[152]" in mistyped.reason and "takes int const*" in mistyped.reason


@on_a_card_too
@torch.no_grad()
def test_a_package_runs_it(path, device, in_process):
    card = exports.real_card() if device == "cuda" else exports.PRETEND_CARD
    kernel = exports.verified(path, card)
    package = exports.exported(kernel, path.with_name(f"many_{device}"))
    if device == "cpu":
        exports.emulate(package, compiled_again(kernel), path.with_suffix(".so"))
    model = package.ModelNew().to(device)
    with warnings.catch_warnings(action="error", category=package.FallbackWarning):
        for function in (model, compiled(model)):
            x = torch.randn(64, device=device)
            expected = x.clone()
            assert_close(
                (function(x), x), (package.reference.Model.forward(model, expected), expected)
            )


@programs.needs_nvcc
def test_a_header_runs_it(path, in_process, monkeypatch):
    monkeypatch.setattr("kerneltui.export.cpp.formats.build_trouble", lambda header: None)
    kernel, folder = exports.verified(path), path.parent
    export_header(kernel, folder / "many")
    caller = programs.caller_source([folder / "many" / "many.cuh"])
    library = ctypes.CDLL(programs.shared_library(folder, [caller], *programs.WITHOUT_A_CARD))
    card = programs.FakeCard(kernel, folder).serve(library)
    x, *biases, out = (programs.aligned(torch.randn(64)) for _ in range(COUNT + 2))
    expected = 2 * x + sum(biases)
    assert programs.call(library, "many_run", x, *biases, out, None, None) == 0
    assert len(card.queued) == 1
    assert_close(out, expected)
