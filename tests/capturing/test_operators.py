"""A captured problem runs the operators that the original runs, in the same modes."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kerneltui
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem

LIBRARY = """
import functools, torch

def batched(self, x):
    return torch.bmm(x, self.weight)

def fastest(self, x):
    return batched(self, x) if is_worth_it(self, x) else None

def is_worth_it(self, x):
    return True

def choosing(forward):
    @functools.wraps(forward)
    def chosen(self, *args, **kwargs):
        return {"fast": fastest, "loop": forward}[self.way](self, *args, **kwargs)
    return chosen

def replacing(function):
    return functools.wraps(function)(lambda x, weight: torch.bmm(x, weight))
"""


@pytest.fixture
def library(tmp_path, load):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/experts.py").write_text(LIBRARY)
    return load(tmp_path / "site-packages/experts.py")


def info_of(tmp_path, target, *inputs, overrides=()):
    path = kerneltui.capture(target, *inputs, path=tmp_path / "p.py")
    return describe(read_problem(str(path), overrides))


@pytest.mark.parametrize(("way", "ops"), [("fast", ("bmm",)), ("loop", ("mm",) * 3 + ("stack",))])
def test_the_code_that_a_librarys_decorator_chooses_is_written(tmp_path, library, way, ops):
    class Experts(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.way = nn.Parameter(torch.randn(3, 4, 5)), way

        @library.choosing
        def forward(self, x):
            return torch.stack([rows @ self.weight[n] for n, rows in enumerate(x)])

    assert info_of(tmp_path, nn.Sequential(Experts()), torch.randn(3, 2, 4)).ops == ops


def test_a_copy_with_the_same_results_and_other_operators_is_refused(tmp_path, library):
    @library.replacing
    def product(x, weight):
        return torch.stack([rows @ weight[n] for n, rows in enumerate(x)])

    with pytest.raises(kerneltui.UserError, match=r"runs 3 × mm, 1 × stack where .* 1 × bmm"):
        info_of(tmp_path, product, torch.randn(3, 2, 4), torch.randn(3, 4, 5))


def test_so_is_one_that_would_make_a_cached_table_in_each_call(tmp_path):
    @functools.cache
    def mask(size):
        return torch.ones(size, size).tril()

    mask(4)
    with pytest.raises(kerneltui.UserError, match=r"1 × tril.*such as a cache"):
        info_of(tmp_path, lambda x: x * mask(4), torch.randn(4, 4))


class Mixed(nn.Linear):
    def forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return super().forward(x)


class Decorated(nn.Linear):
    @torch.autocast("cpu", torch.bfloat16)
    def forward(self, x):
        return super().forward(x)


@pytest.mark.parametrize("kind", [Mixed, Decorated, nn.Linear])
def test_autocast_in_on_or_around_forward(tmp_path, kind):
    layer, x = kind(4, 6), torch.randn(3, 4)
    with torch.autocast("cpu", torch.bfloat16, enabled=kind is nn.Linear):
        layer(x)  # which fills autocast's cache of weights
        path = kerneltui.capture(layer, x, path=tmp_path / "p.py")
        assert torch.is_autocast_enabled("cpu") == (kind is nn.Linear)
    [out] = describe(read_problem(str(path), dynamic="rows=1..7")).outputs
    assert (out.shape, out.dtype) == ((7, 6), "bfloat16")


def gradient(logits, labels):
    return torch.autograd.grad(F.nll_loss(logits.log_softmax(-1), labels), logits)[0]


@torch.enable_grad()
def own_gradient(logits, labels):
    return gradient(logits.detach().requires_grad_(), labels)


@pytest.mark.parametrize("function", [gradient, own_gradient])
def test_a_forward_that_calls_autograd(tmp_path, function):
    logits = torch.randn(5, 9, requires_grad=function is gradient)
    info = info_of(tmp_path, function, logits, torch.randint(9, (5,)), overrides=["rows=2"])
    assert (info.outputs[0].shape, info.needs_grad) == ((2, 9), function is gradient)


def test_fp8_weights_and_inputs(tmp_path, load):
    class Quantized(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.randn(32, 16).to(torch.float8_e4m3fn).t())
            self.register_buffer("scale", torch.tensor(0.5))

        def forward(self, x):
            return torch._scaled_mm(x, self.weight, self.scale, self.scale, out_dtype=torch.float32)

    info = info_of(tmp_path, Quantized(), torch.randn(48, 16).to(torch.float8_e4m3fn))
    assert info.inputs[0].dtype == info.tensors["self.weight"].dtype == "float8_e4m3fn"
    assert load(tmp_path / "p.py").Model().weight.stride() == (1, 16)
