import ctypes
import dataclasses
from pathlib import Path

import pytest
import torch

from kerneltui.compile import library
from kerneltui.export.cpp import formats
from kerneltui.export.package import export
from kerneltui.problem.load import load_module
from kerneltui.records.card import ASSUMED_GPU
from tests.export import exports
from tests.export.cpp import programs
from tests.library.test_reference import A100, example

PROBLEMS = Path(__file__).parent / "problems"


def verified(name, card, written_for):
    stand_in = exports.verified(PROBLEMS / name / "problem.py", card)
    return dataclasses.replace(stand_in, source=example(name, written_for))


def program(folder, card, monkeypatch):
    """Two exports in one source file, each with its own copy of the library."""
    monkeypatch.setattr(formats, "build_trouble", lambda header: None)
    formats.export_header(verified("attention", card, card), folder / "newer")
    formats.export_header(verified("attention", card, A100), folder / "older")
    source = "int kt;\n" + programs.caller_source(sorted(folder.glob("*/*.cuh")))
    flags = ("-std=c++17", "-gencode=arch=compute_90a,code=sm_90a")
    return programs.shared_library(folder, [source], *flags)


def test_a_package_carries_the_headers_that_it_was_built_with(tmp_path, in_process):
    export(verified("convolution", exports.PRETEND_CARD, A100), tmp_path / "fast")
    folder = tmp_path / "fast" / "include"
    carried = {path.name: path.read_text() for path in folder.glob("kerneltui/v1/*")}
    names = ("ptx.cuh", "vec.cuh", "tiles.cuh", "sm80.cuh")
    assert carried == {name: library.headers()[f"kerneltui/v1/{name}"] for name in names}


def test_a_kernelbench_solution_holds_the_headers(tmp_path, in_process, monkeypatch):
    monkeypatch.setattr(formats, "build_trouble", lambda header: None)
    formats.export_kernelbench(verified("attention", ASSUMED_GPU, ASSUMED_GPU), tmp_path / "kb")
    text = (tmp_path / "kb" / formats.SOLUTION).read_text()
    assert compile(text, formats.SOLUTION, "exec")
    assert "struct Attention" in text and "#include <kerneltui" not in text


@programs.needs_nvcc
def test_cpp_headers_build_side_by_side_with_no_include_path(tmp_path, in_process, monkeypatch):
    assert program(tmp_path, ASSUMED_GPU, monkeypatch).is_file()


@pytest.mark.gpu
@programs.needs_nvcc
def test_cpp_headers_and_packages_are_correct_on_a_gpu(tmp_path, in_process, monkeypatch):
    if (card := exports.real_card()).capability != 90:
        pytest.skip("this needs Hopper")
    built = ctypes.CDLL(program(tmp_path, card, monkeypatch))
    kernel = verified("attention", card, card)
    module = load_module(kernel.problem, {})
    inputs = [tensor.cuda() for tensor in module.get_inputs()]
    expected = module.Model()(*inputs)
    for name in ("newer", "older"):
        out = torch.zeros_like(expected)
        assert programs.call(built, f"{name}_run", *inputs, out, None, None) == 0
        torch.testing.assert_close(out, expected, atol=0.02, rtol=0.02)
        if name == "newer":
            with torch.no_grad():
                package = exports.exported(kernel, tmp_path / "fast_attention")
                assert torch.equal(package.ModelNew().cuda()(*inputs), out)
