import dataclasses
import functools
import linecache
import sys
import typing

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kerneltui


def test_a_closure_over_tensors_and_modules(captured):
    weight, norm, gain = torch.randn(8, 4), nn.LayerNorm(4), 3.0
    weights = {"weight": weight, "norm.weight": norm.weight, "norm.bias": norm.bias}
    written = captured(lambda x: norm(x @ weight) * gain, torch.randn(5, 8), weights=weights)
    assert "return self.norm(x @ self.weight) * gain" in written.text


@pytest.mark.parametrize("number", range(3))
def test_lambdas_on_one_line(captured, number):
    functions = (lambda x: x + 1, lambda x: x * 2, (lambda n: lambda x: [x - n for _ in "ab"])(3))
    captured(functions[number], torch.randn(4))


def test_two_helpers_with_one_name_and_a_decorator(captured):
    def scaling(factor):
        def helper(x):
            return x * factor

        return helper

    def negated(function):
        @functools.wraps(function)
        def wrapper(*args):
            return -function(*args)

        return wrapper

    steps = [scaling(2), scaling(5)]

    @negated
    def chain(x):
        return steps[1](steps[0](x) + 1)

    captured(chain, torch.randn(4))


def test_keywords_nested_inputs_and_plain_values(captured):
    def blend(pair, extra, mode="sum", unused=None, *, scale=1.0, out=None):
        y = (pair[0] + pair[1] + extra["bias"]) * scale
        return y.sum(extra["axis"]) if mode == "sum" else y + out

    pair, extra = (torch.randn(3, 4), torch.randn(3, 4)), {"bias": torch.randn(4), "axis": 1}
    written = captured(blend, pair, extra, scale=0.5)
    assert written.module.scale == 0.5
    assert written.module.get_inputs()[1]["axis"] == 1


def test_a_skipped_default_keeps_its_place(captured):
    def shift(x, by=2, mask=None):
        return (x + by) * mask

    written = captured(shift, torch.randn(4), mask=torch.randn(4))
    assert written.module.get_inputs()[1] == 2


@pytest.mark.parametrize(
    "function",
    [torch.tanh, F.silu, torch.linalg.norm, torch.Tensor.exp, functools.partial(F.softmax, dim=0)],
)
def test_torchs_own_functions(captured, function):
    captured(function, torch.randn(3, 4))


def test_an_autograd_function_and_a_callable_object(captured):
    class Round(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.round()

    class Quantiser:
        def __init__(self, step):
            self.step = step

        def __call__(self, x):
            return Round.apply(x / self.step) * self.step

    captured(Quantiser(0.25), torch.randn(9))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_records_and_a_scripted_helper(captured):
    @dataclasses.dataclass
    class Moments:
        mean: torch.Tensor
        eps: float = 0.5

    class Affine(typing.NamedTuple):
        shift: torch.Tensor
        gain: float = 2.0

    @torch.jit.script
    def swish(x):
        return x * x.sigmoid()

    def centred(x):
        moments = Moments(x.mean())
        affine = Affine(moments.mean + moments.eps)
        return swish(x - affine.shift) * affine.gain

    captured(centred, torch.randn(6))


def test_helpers_in_the_users_other_files_are_copied(captured, load, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/own_maths.py").write_text("EPS = 0.5\n\ndef soft(x):\n\treturn x + EPS\n")
    maths = load(tmp_path / "own/own_maths.py")
    written = captured(lambda x: maths.soft(x) * maths.EPS, torch.randn(4))
    assert "own_maths" not in written.text


CELL = """
import torch
class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(4, 4))
        self.gain = torch.nn.Parameter(torch.randn(4))
    def forward(self, x, mask=None):
        x = x if mask is None else x * mask
        return self.net(x).sigmoid().view(x.shape[0], -1) * self.gain
weight = torch.randn(4, 2)
def project(x, power):
    return (x @ weight) ** power if power else x
"""


def run_cell(name):
    namespace = {"__name__": "__main__"}
    exec(compile(CELL, name, "exec"), namespace)
    return namespace


def test_a_notebook_cell(captured, monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, CELL.splitlines(True), "<cell>"))
    written = captured(run_cell("<cell>")["Gate"](), torch.randn(3, 4))
    assert "return self.net(x).sigmoid().view(x.shape[0], -1) * self.gain" in written.text


def test_code_given_to_python_c(captured, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["-c", "more"])
    monkeypatch.setattr(sys, "orig_argv", ["python", "-c", CELL, "more"])
    assert (
        "self.net(x).sigmoid()" in captured(run_cell("<string>")["Gate"](), torch.randn(3, 4)).text
    )


def test_a_module_with_no_source_is_traced(captured):
    written = captured(nn.Sequential(run_cell("<stdin>")["Gate"]()), torch.randn(3, 4))
    assert written.module.Model()(torch.randn(7, 4)).shape == (7, 4)


def test_a_trace_follows_the_arguments_that_were_given(captured):
    captured(run_cell("<stdin>")["Gate"](), torch.randn(3, 4), mask=torch.randn(3, 4))


def test_a_function_with_no_source_is_traced(captured):
    cell = run_cell("<stdin>")
    captured(
        eval("lambda x: (x @ weight).relu()", cell),
        torch.randn(3, 4),
        weights={"weight": cell["weight"]},
    )


def test_branching_code_with_no_source_is_refused(tmp_path):
    project = run_cell("<stdin>")["project"]
    with pytest.raises(kerneltui.UserError, match=r"no source for project.*file or a notebook"):
        kerneltui.capture(project, torch.randn(3, 4), torch.tensor(2), path=tmp_path / "p.py")
