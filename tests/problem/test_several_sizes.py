"""Several dynamic sizes: their points and bounds, and the formulas of the axes."""

import itertools
import math

import pytest

from kerneltui.problem.constants import for_emulator
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemInfo, TensorInfo
from kerneltui.records.sizes import Dynamic

TEXT = """import random
import numpy as np
import torch
import torch.nn.functional as F
batch, tokens = 2, 9
pages = (tokens + 15) // 16
%s
class Model(torch.nn.Module):
    def forward(self, x, *y):
        return %s
def get_inputs():
    lengths = torch.randint(1, tokens + 1, (batch,))
    return [%s]
"""
RANGES = ["batch=1..64", "tokens=1..1024"]
STATED = f"""DYNAMIC = {RANGES}
DYNAMIC_BOUND = "batch * tokens <= 2048"
DYNAMIC_SIZES = [
    {{"batch": 64, "tokens": 32, "weight": 3}},
    {{"tokens": 1024, "batch": 1}},
    {{"batch": 2, "tokens": 32, "weight": 0.5}},
]
EMULATOR_SHAPES = {{"batch": 2, "tokens": 20}}"""
PAGES = "(tokens + 15) // 16"


@pytest.fixture
def read(tmp_path):
    def read(head=STATED, result="x * 2", inputs="torch.rand(batch, tokens)", **flags):
        path = tmp_path / "op.py"
        path.write_text(TEXT % (head, result, inputs))
        return read_problem(str(path), **flags)

    return read


def weighted(dynamic):
    return {point: dynamic.weight(point) for point in dynamic.timed}


def test_points_come_from_the_file_or_the_flags(read):
    assert weighted(read().dynamic) == {(2, 32): 0.5, (1, 1024): 1, (64, 32): 3}
    listed = ["tokens=5, batch=3", "batch=1,tokens=1,weight=2", {"batch": 1, "tokens": 1}]
    assert weighted(read(sizes=listed).dynamic) == {(1, 1): 3, (3, 5): 1}
    assert weighted(read(bound="batch <= 9").dynamic) == {(2, 32): 0.5, (1, 1024): 1}
    assert read("", dynamic=RANGES).dynamic.timed == (
        *((1, 1), (4, 8), (64, 1), (1, 1024), (16, 128), (64, 1024)),
    )


def test_setting_one_size_keeps_the_others(read):
    dynamic = read(overrides=["batch=4"]).dynamic
    assert (dynamic.bounds, dynamic.top) == (("4 * tokens <= 2048",), (512,))
    assert weighted(dynamic) == {(32,): 3.5}
    assert read(overrides=["batch=4", "tokens=9999"]).dynamic is None


def test_the_emulator_keeps_the_weights_and_the_bounds(read):
    assert weighted(for_emulator(read()).dynamic) == {(1, 20): 1, (2, 20): 3.5}
    small = for_emulator(read(bound="tokens <= 4 * batch", sizes=["batch=9,tokens=30"])).dynamic
    assert small.top == (2, 8) and all(map(small.holds, small.timed))


@pytest.mark.parametrize(
    ("bounds", "corners"),
    [
        ([], {(1, 1), (64, 1), (1, 1024), (64, 1024)}),
        (["batch * tokens <= 2048"], {(1, 1), (64, 1), (1, 1024), (2, 1024), (64, 32), (17, 120)}),
        (["tokens >= batch"], {(1, 1), (64, 64), (1, 1024), (64, 1024)}),
    ],
)
def test_the_corners_lie_on_the_bounds(read, bounds, corners):
    dynamic = read("", dynamic=RANGES, bound=bounds).dynamic
    assert set(dynamic.corners) == corners
    assert all(dynamic.holds(p) and math.prod(p) % 2 for p in dynamic.odd_points)
    assert Dynamic.model_validate_json(dynamic.model_dump_json()) == dynamic


def test_many_sizes_have_few_corners(read):
    assert len(read("", dynamic=[f"n{n}=1..9" for n in range(10)]).dynamic.corners) == 22


@pytest.mark.parametrize(
    ("result", "inputs", "axes"),
    [
        (
            "x[1:]",
            "torch.rand(batch * tokens), F.pad(lengths.cumsum(0), (1, 0))",
            ["batch * tokens", "batch + 1", "batch * tokens - 1"],
        ),
        (
            "torch.stack([x[row[: (int(n) + 15) // 16]].sum() for row, n in zip(*y)])",
            "torch.rand(batch * pages), torch.randperm(batch * pages).view(batch, -1), lengths",
            [f"batch * ({PAGES})", "batch", PAGES, "batch", "batch"],
        ),
        (
            "torch.cat([x, y[0]]) if x.sum().item() > -1 else x",
            "torch.rand(batch), torch.stack([torch.rand(()) for _ in range(tokens)])",
            ["batch", "tokens", "batch + tokens"],
        ),
        (
            "torch.cat([x, y[0]]) if x.sum().item() > -1 else x",
            "torch.rand(batch) * lengths.max().item(), torch.rand(-(-tokens // 16))",
            ["batch", PAGES, f"batch + {PAGES}"],
        ),
        (
            "F.avg_pool1d(x, 3, 2, 1).flatten()",
            "torch.rand(batch, tokens)",
            ["batch", "tokens", "batch * ((tokens - 1) // 2 + 1)"],
        ),
        (
            "x * 2",
            "torch.tensor(np.random.rand(batch * pages)), torch.tensor([1] * (batch + 1))",
            [f"batch * ({PAGES})", "batch + 1", f"batch * ({PAGES})"],
        ),
    ],
    ids=["product", "pages and loops", "a sum after a loop", "values", "pooling", "NumPy"],
)
def test_each_axis_gets_its_formula_and_the_shapes_tell_the_sizes(read, result, inputs, axes):
    problem = read(result=result, inputs=inputs)
    info = describe(problem)
    found = [axis for tensor in (*info.inputs, *info.outputs) for axis in tensor.axes]
    assert found == axes
    assert ProblemInfo.model_validate_json(info.model_dump_json()) == info
    for point in itertools.product((1, 7), (16, 17, 250)):
        traced = describe(problem.at(point))
        shapes = {name: tensor.shape for name, tensor in traced.tensors.items()}
        assert shapes == {n: t.shape for n, t in info.at(info.point_of(shapes)).tensors.items()}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sizes": "4"}, "must give each dynamic size once"),
        ({"sizes": ["batch=1,tokens=2,batch=3"]}, "each dynamic size once"),
        ({"sizes": ["batch=1,tokens=2.5"]}, "whole number"),
        ({"sizes": ["batch=1,tokens=2,rows=3"]}, "--at batch=N,tokens=N"),
        ({"sizes": ["batch=1,tokens=2,weight=0"]}, "above 0"),
        ({"sizes": ["batch=1,tokens=2,weight=nan"]}, "above 0"),
        ({"sizes": ["batch=65,tokens=2"]}, "outside the range batch=1..64"),
        ({"sizes": ["batch=64,tokens=33"]}, r"outside the bound batch \* tokens <= 2048"),
        ({"dynamic": ["weight=1..2"], "sizes": ["weight=1"]}, "cannot be called weight"),
        ({"bound": "batch * tokens"}, "it has no <="),
        ({"bound": "batch < 9"}, "is not a bound"),
        ({"bound": "open('x') <= 9"}, "it cannot hold open"),
        ({"bound": "batch * pages <= 9"}, "names pages"),
        ({"bound": "batch + tokens <= 1"}, "No corner"),
        ({"head": "", "bound": "batch <= 9"}, "--bound needs a range"),
        ({"inputs": "torch.rand(batch * tokens)"}, "only occur together"),
        ({"inputs": "torch.rand(batch, pages)", "result": "x.new_ones(tokens)"}, "exactly enough"),
        ({"inputs": "torch.rand(batch, tokens, lengths.sum())"}, "Axis 2 of x"),
        ({"result": "x[0, x.shape[0] - 1]"}, "With batch=.*rule it out with --bound"),
    ],
)
def test_what_cannot_be_served_is_refused_with_the_cause(read, options, words):
    with pytest.raises(UserError, match=words):
        describe(read(**options))


def test_a_stored_formula_cannot_hold_code():
    with pytest.raises(ValueError, match="it cannot hold"):
        TensorInfo(name="x", shape=(1,), dtype="int8", extents={0: "print(1)"})
