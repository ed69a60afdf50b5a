import pytest

from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records.problem import ProblemSource


def problem(body, inputs, init="pass"):
    """`inputs` is like "x=4, 8; y=8"."""
    shapes = dict(each.strip().split("=") for each in inputs.split(";"))
    drawn = ", ".join(f"torch.randn({shape})" for shape in shapes.values())
    text = (
        "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
        f"class Model(nn.Module):\n    def __init__(self):\n        super().__init__(); {init}\n"
        f"    def forward(self, {', '.join(shapes)}):\n        {body}\n"
        f"def get_inputs():\n    return [{drawn}]\n"
    )
    return ProblemSource(name="mine", main="mine.py", files={"mine.py": text})


def graph(body, inputs="x=8, 8; y=8, 8", init="pass"):
    return describe(problem(body, inputs, init)).graph


QKV = "q=1, 2, 4, 16; k=1, 2, 4, 16; v=1, 2, 4, 16"
SDPA = "return F.scaled_dot_product_attention"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("return x.softmax(1)", "x=4, 8"), ("return F.softmax(s, -1)", "s=2, 3, 50")),
        (("return x.exp() + y.sin()",), ("b = y.sin(); return b + x.exp()",)),
        (("return x * 2",), ("dead = y.exp(); return (x.clone() * 2.0).view(-1)",)),
        (("return (x + y).relu()",), ("z = x + y; z.relu_(); return z",)),
        (("return x @ y.T",), ("return F.linear(a, w)", "w=5, 3; a=2, 7, 3")),
        (("return x[:, :4] * x[:, 4:].exp()",), ("return x[:, :6] * x[:, 6:].exp()", "x=3, 12")),
        (("return F.max_pool2d(q, 2)", QKV), ("return nn.MaxPool2d((2, 2), 2)(q)", QKV)),
        ((f"{SDPA}(q, k, v)", QKV), (f"{SDPA}(q, value=v, key=k, scale=0.25)", QKV)),
    ],
)
def test_names_sizes_dead_code_and_spelling_leave_the_digest_alone(one, other):
    assert graph(*one).digest == graph(*other).digest


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("return x.softmax(0)",), ("return x.softmax(1)",)),
        (("return x @ y",), ("return x @ y.T",)),
        (("return x * x",), ("return x * y",)),
        (("return (x + y) * x",), ("return (x * y) + x",)),
        (("return x.exp() - y",), ("return y - x.exp()",)),
        (("return x + y",), ("x += y; return x",)),
        (("return x.half() * 2",), ("return x.bfloat16() * 2",)),
        (("return F.gelu(x)",), ("return F.gelu(x, approximate='tanh')",)),
        (("a, b = x.chunk(2); return a.exp() * b",), ("a, b = x.chunk(2); return b.exp() * a",)),
        (("x[0] = y[0]; return x + 1",), ("x[1] = y[0]; return x + 1",)),
        (("return x.max(1)[0] + 1",), ("return x.max(1)[1] + 1",)),
        ((f"{SDPA}(q, k, v)", QKV), (f"{SDPA}(q, k, v, is_causal=True)", QKV)),
    ],
)
def test_other_wiring_axes_types_or_flags_are_another_outline(one, other):
    assert graph(*one).outline != graph(*other).outline


def test_another_number_is_another_digest_with_the_same_outline():
    one, other = graph("return F.leaky_relu(x, 0.1)"), graph("return F.leaky_relu(x, 0.2)")
    assert one.outline == other.outline and one.digest != other.digest
    assert other.constants == {"leaky_relu.negative_slope[0]": ("0.2",)}
    assert graph("return x * 0.25 + 3", "x=5, 16").from_sizes == ("0.25",)


def test_tensors_are_listed_by_their_part_in_the_graph():
    ours = graph("return x @ w + b", "x=4, 8; w=8, 2; b=2")
    theirs = graph("return c + p @ self.m", "c=3; unused=1; p=5, 6", "self.m = torch.ones(6, 3)")
    assert dict(zip(ours.tensors, theirs.tensors, strict=True)) == {
        "x": "p",
        "w": "self.m",
        "b": "c",
    }


def test_a_loop_has_one_motif_however_long_it_runs():
    short, long = (describe(read_problem("rnn", [f"steps={n}"])).graph for n in (3, 600))
    assert short.motif == long.motif and short.outline != long.outline
    assert short.tensors == long.tensors
