import codecs
import textwrap

import pytest

from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records.errors import UserError

NET = """# Größe
import torch
from torch import nn

rows, width = 4, 8
hidden = width * 2

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(width, hidden, bias=False), nn.BatchNorm1d(hidden))
        self.pool = nn.MaxPool1d((2,))
        self.table = torch.ones(hidden)
        self.tied = self.net[0].weight

    def forward(self, x, scale, mask=None):
        y = self.net(x) * scale + self.table
        return y, y.argmax(1)

def get_inputs():
    return [torch.randn(rows, width), 0.5]

def get_init_inputs():
    return [width]

if __name__ == "__main__":
    raise SystemExit("never run")
"""


@pytest.fixture
def described(tmp_path):
    def write_and_describe(text, *overrides, name="op.py"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return describe(read_problem(str(path), overrides))

    return write_and_describe


def simple(forward, inputs="torch.randn(4, 8)", parameters="x"):
    return textwrap.dedent(f"""\
        import torch
        class Model(torch.nn.Module):
            def forward(self, {parameters}):
                return {forward}
        def get_inputs():
            return [{inputs}]
        """)


def test_names_are_spelled_as_in_forward(described):
    info = described(NET)
    assert [(t.name, t.shape, t.dtype) for t in (*info.inputs, *info.outputs)] == [
        ("x", (4, 8), "float32"),
        ("out[0]", (4, 16), "float32"),
        ("out[1]", (4,), "int64"),
    ]
    assert {"self.table", "self.net[1].running_var"} <= info.tensors.keys()
    assert info.aliases == {"self.net[0].weight": "self.tied"}
    expected = {"scale": 0.5, "mask": None, "self.net[1].eps": 1e-5, "self.net[0].bias": None}
    assert (expected | {"self.pool.kernel_size[0]": 2}).items() <= info.scalars.items()
    assert "self.net[1].running_mean" in info.updated_buffers
    assert info.flops == 2 * 4 * 8 * 16


def test_numbers_are_named_wherever_forward_finds_them(described):
    info = described(
        simple("self.lazy(x) * scale", "torch.randn(4, 8), numpy.float32(2)", "x, scale")
        + textwrap.dedent("""
        import numpy, types
        def build(self):
            torch.nn.Module.__init__(self)
            self.lazy = torch.nn.LazyLinear(3)
            self.config = types.SimpleNamespace(heads=numpy.int64(4))
            self.options = {"eps": 0.5}
        Model.__init__ = build
        """)
    )
    expected = {"scale": 2.0, "self.config.heads": 4, "self.options['eps']": 0.5}
    assert expected.items() <= info.scalars.items()
    assert info.tensors["self.lazy.weight"].shape == (3, 8)


def test_set_overrides_a_constant_and_derived_ones_follow(described):
    assert described(NET, "width=3", "rows=1e2").outputs[0].shape == (100, 6)


def test_a_terabyte_is_described_without_being_allocated(described):
    info = described(simple("x.cuda().softmax(1)", "torch.rand(2**19, 2**19, device='cuda')"))
    assert (info.bytes, info.longest_reduction) == (2 * 4 * 2**38, 2**19)


def test_an_updated_input_is_read_and_written(described):
    info = described(simple("r.add_(x)[:2] * 2", "torch.ones(4), torch.ones(4)", "x, r"))
    assert (info.updated_inputs, info.bytes) == (("r",), 4 * (4 + 4 + 4 + 2))


@pytest.mark.parametrize(
    ("forward", "floats"),
    [("x[r]", 3 * 8 + 3 * 8), ("x[:2] * r.sum()", 2 * 8 + 2 * 8)],
)
def test_only_what_is_gathered_or_sliced_is_read(described, forward, floats):
    info = described(simple(forward, "torch.ones(1000, 8), torch.ones(3).long()", "x, r"))
    assert info.bytes == 4 * floats + 3 * 8


def test_a_list_of_inputs_is_indexed(described):
    info = described(simple("xs[0] + xs[1]", "[torch.ones(2), torch.ones(2)]", "xs"))
    assert [tensor.name for tensor in info.inputs] == ["xs[0]", "xs[1]"]


def test_a_forward_that_needs_values_is_run_for_real(described):
    assert described(simple("x / x.abs().max().item()")).outputs[0].shape == (4, 8)


def test_a_grouped_product_need_not_be_in_bfloat16(described):
    forward = "torch._grouped_mm(x, w, torch.tensor([1, 4], dtype=torch.int32))"
    info = described(simple(forward, "torch.ones(4, 8), torch.ones(2, 8, 16)", "x, w"))
    assert (info.ops, info.flops) == (("_grouped_mm",), 2 * 4 * 8 * 16)


def test_causal_attention_counts_half(described):
    attention = "torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal={})"
    full, causal = (
        described(simple(attention.format(c), "torch.rand(1, 2, 16, 8)")) for c in (False, True)
    )
    assert (full.flops, causal.flops) == (4 * 2 * 16 * 16 * 8, 2 * 2 * 16 * 16 * 8)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + NET.replace("\n", "\r\n").encode(),
        NET.replace("    ", "\t").encode(),
        ("# -*- coding: latin-1 -*-\n" + NET).encode("latin-1"),
        NET.encode("utf-16"),
    ],
    ids=["BOM and CRLF", "tabs", "coding line", "UTF-16"],
)
def test_files_as_people_save_them(described, saved):
    assert described(saved, name="my ops/op 1.py") == described(NET)


def test_neighbouring_files_travel_with_the_problem(tmp_path):
    (tmp_path / "my_parts").mkdir()
    (tmp_path / "my_parts" / "__init__.py").write_text("from .sizes import ROWS\n")
    (tmp_path / "my_parts" / "sizes.py").write_text("ROWS = 5\n")
    (tmp_path / "unrelated.py").write_text("")
    (tmp_path / "op.py").write_text("from my_parts import ROWS\n" + simple("x", "torch.rand(ROWS)"))
    source = read_problem(str(tmp_path / "op.py"))
    (tmp_path / "my_parts" / "sizes.py").unlink()
    assert set(source.files) == {"op.py", "my_parts/__init__.py", "my_parts/sizes.py"}
    assert describe(source).inputs[0].shape == (5,)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("import torch\n", [], "op.py has no Model"),
        ("def broken(:\n", [], "line 1 is not valid Python"),
        ("import no_such_package\n", [], "line 1, raised ModuleNotFoundError.*Install it"),
        ("import sys\nsys.exit(3)\n", [], "line 2, raised SystemExit"),
        (simple("x @ x"), [], "op.py, line 4, raised RuntimeError"),
        (simple("3"), [], "returns no tensor"),
        (simple("x", parameters="x, y"), [], "missing a required argument: 'y'"),
        (simple("torch.fft.fft(x)"), [], "out is a complex64 tensor"),
        (NET, ["depth=2"], "no constant depth to set. It has: rows, width, hidden"),
        (NET, ["rows=many"], "rows=many is not a Python value"),
        (NET, ["rows"], "not NAME=VALUE"),
    ],
    ids=range(11),
)
def test_bad_problems_get_one_clear_message(described, text, overrides, message):
    with pytest.raises(UserError, match=message):
        described(text, *overrides)


def test_an_unknown_name_lists_the_bundled_ones():
    with pytest.raises(UserError, match=r"No file softmx.*softmax"):
        read_problem("softmx")


def test_a_failure_points_at_the_constants_that_were_set(described):
    with pytest.raises(UserError, match=r"negative dimension.*value that rows is set to"):
        described(NET, "rows=-1")


def test_a_kernel_in_the_problems_place_is_named_as_one(described):
    with pytest.raises(UserError, match="is a kernel"):
        described("/* plan */", name="relu.cu")


def test_a_problem_may_use_einops_as_kernelbenchs_do(described):
    text = NET.replace("import torch\n", "import einops\nimport torch\n")
    info = described(text.replace("y, y.argmax(1)", 'einops.rearrange(y, "r (a b) -> a r b", a=2)'))
    assert [tensor.shape for tensor in info.outputs] == [(2, 4, 8)]
