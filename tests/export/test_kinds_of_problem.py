"""FP8, and autocast or autograd inside `forward`."""

import importlib
import unittest
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from kerneltui.export.cpp.formats import export_header
from tests.export.cpp.programs import needs_nvcc
from tests.export.exports import on_a_card_too
from tests.export.test_calls import compiled
from tests.export.test_fallback import one_warning


def drawn(package, device):
    return package.reference.get_inputs()[0].detach().to(device)


@on_a_card_too
def test_fp8_with_a_column_major_weight_that_is_copied_once(load, device, monkeypatch):
    package, model, original = load("fp8")
    x, error = (
        drawn(package, device),
        importlib.import_module(f"{package.__name__}.test_kernel").error,
    )
    for function in (model, compiled(model)):
        (y, negated), expected = function(x), original(x)
        assert error(y, expected[0]) < 1e-3
        assert error(negated, expected[1]) == 0 < error(negated, x)
    with monkeypatch.context() as patch:
        patch.setattr(package.runtime.program, "_copy", None)
        model(x)
    model.weight.data.copy_(-model.weight.float())
    assert_close(model(x)[0], -y)


@on_a_card_too
def test_autocast_inside_forward(load, device):
    package, model, original = load("autocast")
    x = drawn(package, device)
    for function in (model, compiled(model)):
        assert_close(function(x), original(x))


@on_a_card_too
@pytest.mark.parametrize("is_grad_enabled", [False, True])
def test_autograd_inside_forward(load, device, is_grad_enabled):
    package, model, _ = load("gradient")
    x = drawn(package, device).requires_grad_()
    expected = 2 * x * model.weight
    with torch.set_grad_enabled(is_grad_enabled):
        for function in (model, compiled(model)):
            assert_close(function(x), expected)
        with one_warning(package, "x is not"):
            assert_close(model(x.detach()[None].requires_grad_()), expected[None])


@needs_nvcc
def test_nvcc_builds_a_header_with_fp8_pointers(compiled_case, tmp_path):
    kernel, _ = compiled_case("fp8", "cpu")
    typed = "#include <cuda_fp8.h>\nusing Fp8 = __nv_fp8_e4m3;"
    kernel = replace(kernel, source=kernel.source.replace("using Fp8 = unsigned char;", typed))
    assert export_header(kernel, tmp_path / "narrow").caveats == []
    assert "const __nv_fp8_e4m3* weight" in (tmp_path / "narrow" / "narrow.cuh").read_text()


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["autocast", "gradient", "stateful"])
def test_the_packages_own_test_passes(packages, case):
    own = importlib.import_module(f"{packages(case, 'cuda').__name__}.test_kernel")
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromModule(own).run(result)
    assert result.testsRun == 2 and result.wasSuccessful(), result.errors + result.failures
