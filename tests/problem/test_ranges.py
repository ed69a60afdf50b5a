"""Reading a dynamic size's range, and finding the axes that follow it."""

import pytest

from kerneltui.problem.constants import for_emulator
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records.errors import UserError

TEXT = """import torch
import torch.nn.functional as F
n = 16
width = 4
%s
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        %s
    def forward(self, x):
        return %s
def get_inputs():
    return [torch.rand(%s)]
"""


def points(*sizes):
    return tuple((size,) for size in sizes)


@pytest.fixture
def read(tmp_path):
    def read(head="", init="pass", result="x * 2", shape="n, width", **flags):
        path = tmp_path / "op.py"
        path.write_text(TEXT % (head, init, result, shape))
        return read_problem(str(path), **flags)

    return read


def test_the_timed_sizes_are_spread_over_the_range_unless_listed(read):
    assert read(dynamic="n=1..8192").dynamic.timed == points(1, 16, 512, 8192)
    assert read(dynamic="n = 5 .. 6").dynamic.timed == points(5, 6)
    assert read(dynamic="n=1..8192", sizes="64, 1,64").dynamic.timed == points(1, 64)


def test_a_file_can_state_its_range_and_flags_come_first(read):
    head = (
        'DYNAMIC = "n=1..99"\nDYNAMIC_SIZES = [2, 50, 99]\nEMULATOR_SHAPES = {"n": 9, "width": 2}'
    )
    assert read(head).dynamic.timed == points(2, 50, 99)
    assert read(head, sizes="7").dynamic.timed == points(7)
    assert read(head, dynamic="n=3..4").dynamic.timed == points(3, 4)
    assert read(head, overrides=["n=7"]).dynamic is None
    small = for_emulator(read(head))
    assert (small.dynamic.top, small.dynamic.timed) == ((9,), points(2, 9))
    assert small.overrides == {"width": "2"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dynamic": "n=1-8"}, "NAME=LOW..HIGH"),
        ({"dynamic": ""}, "NAME=LOW..HIGH"),
        ({"dynamic": "n=0..8"}, "at least 1"),
        ({"dynamic": "n=8..8"}, "--set n=SIZE"),
        ({"dynamic": "n=1..8", "overrides": ["n=2"]}, "both"),
        ({"dynamic": "n=1..8", "sizes": "9"}, "outside the range"),
        ({"dynamic": "n=1..8", "sizes": "1;2"}, "not a list"),
        ({"dynamic": "n=1..80", "sizes": ",".join(map(str, range(1, 66)))}, "too many"),
        ({"sizes": "4"}, "needs a range"),
        ({"head": "DYNAMIC = {'n': 3}"}, "DYNAMIC must be a literal"),
        ({"dynamic": "m=1..8"}, "no constant m"),
        ({"dynamic": "n=1..8", "shape": "4, 4"}, "No input's shape"),
        ({"dynamic": "n=1..8", "init": "self.w = torch.ones(n)"}, "self.w is not the same"),
        ({"dynamic": "n=1..8", "init": "self.scale = 1 / n"}, "self.scale is not the same"),
        ({"dynamic": "n=1..8", "result": "x.squeeze()"}, "out is not the same"),
        ({"dynamic": "n=1..800", "result": "x[: int(len(x) ** 0.5)]"}, "Axis 0 of out"),
        ({"dynamic": "n=1..8", "result": "x[3]"}, "With n=1: "),
    ],
)
def test_what_cannot_be_dynamic_is_refused_with_the_cause(read, options, words):
    with pytest.raises(UserError, match=words):
        describe(read(**options))


@pytest.mark.parametrize(
    ("result", "spelled"),
    [
        ("torch.cat([x, x, x[:1]])", "2 * n + 1"),
        ("x[1:]", "n - 1"),
        ("x[:500]", "min(n, 500)"),
        ("F.max_pool1d(x.T, 5, 3).T", "(n - 5) // 3 + 1"),
        ("x[::128]", "(n + 127) // 128"),
        ("x[::999]", "(n + 998) // 999"),
        ("x[:, 0].outer(x[:, 0]).flatten()", "n * n"),
        ("torch.stack([x[t] for t in range(1, len(x))])", "n - 1"),
        ("torch.stack([x[t] for t in range(0, len(x), 50)])", "(n + 49) // 50"),
        ("x[: -(-x.shape[0] // 16)]", "(n + 15) // 16"),
        ("F.pad(x, (0, 0, 0, -x.shape[0] % 8))", "n + -n % 8"),
    ],
)
def test_an_axis_follows_the_size_exactly(read, result, spelled):
    problem = read(result=result, dynamic="n=8..1000")
    info = describe(problem)
    assert list(info.outputs[0].extents) == [0]
    for size in (8, 9, 10, 128, 129, 777, 999, 1000):
        assert info.at((size,)).outputs[0].shape == describe(problem.at((size,))).outputs[0].shape
    assert info.outputs[0].extents[0] == spelled


def test_a_neighbours_constant_is_refused_only_if_that_file_uses_it(read, tmp_path):
    options = {"head": "from op_sizes import rows", "shape": "rows, 4", "dynamic": "rows=1..8"}
    (tmp_path / "op_sizes.py").write_text("rows = 3\ndef twice(rows):\n    return 2 * rows\n")
    assert describe(read(**options)).inputs[0].shape == (8, 4)
    for use in ("blocks = rows // 2", "def blocks():\n    return rows // 2"):
        (tmp_path / "op_sizes.py").write_text(f"rows = 3\n{use}\n")
        with pytest.raises(UserError, match=r"op_sizes\.py would go on using its old value"):
            describe(read(**options))
