"""The operators of a call, as prompts show them."""

import textwrap

import pytest

from kerneltui.problem.describe import describe
from kerneltui.problem.listing import MOST_LINES
from kerneltui.records.problem import ProblemSource

SECRET = 7919


def listing(body, inputs="torch.randn(2, 4, 8, 16)", init="pass"):
    text = f"""
import torch
from torch import nn
from torch.nn import functional as F

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        {init}

    def forward(self, x, n=None):
{textwrap.indent(body, " " * 8)}

def get_inputs():
    return [{inputs}]
"""
    return describe(ProblemSource(name="p", main="p.py", files={"p.py": text})).listing


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("", "is_causal=False"),
        (", None, 0.0, True", "is_causal=True"),
        (", is_causal=True, scale=0.5", "is_causal=True, scale=0.5"),
    ],
)
def test_attention_says_whether_it_is_causal(arguments, shown):
    assert listing(f"return F.scaled_dot_product_attention(x, x, x{arguments})") == (
        f"t1: float32 [2, 4, 8, 16] = scaled_dot_product_attention(x, x, x, {shown})",
        "out = t1",
    )


def test_arguments_views_and_writes_are_shown_and_unused_results_are_not():
    body = """
unused = x.exp().sum()
x[:, 1].mul_(torch.tensor(2.0))
y = F.gelu(x.transpose(1, 2)[..., 8:].half(), approximate="tanh")
return y.softmax(2), F.group_norm(x, 2, self.weight, eps=1e-3)"""
    lines = listing(body, init="self.weight = nn.Parameter(torch.ones(4))")
    assert lines[:5] == (
        "c3: float32 [] = a constant tensor",
        "mul_(x[:, 1], c3)",
        "t4: float16 [2, 8, 4, 8] = to(x.transpose(1, 2)[:, :, :, 8:16], dtype=float16)",
        "t5: float16 [2, 8, 4, 8] = gelu(t4, approximate='tanh')",
        "t6: float16 [2, 8, 4, 8] = _softmax(t5, dim=2)",
    )
    assert all(word in lines[5] for word in ("(x, self.weight, ", "group=2, eps=0.001)"))


def test_layers_are_folded_unless_their_numbers_differ():
    init = "self.layers = nn.ModuleList(nn.Linear(16, 16, bias=False) for _ in range(20))"
    body = "for i, layer in enumerate(self.layers):\n    x = layer(x) * %s\nreturn x"
    assert listing(body % 2, "torch.randn(4, 16)", init) == (
        "# 20 times, each with other tensors or indices. The first:",
        "    t1: float32 [4, 16] = mm(x, self.layers[0].weight.t())",
        "    t2: float32 [4, 16] = mul(t1, 2)",
        "# The last ends with t40: float32 [4, 16] = mul(t39, 2)",
        "out = t40",
    )
    assert len(listing(body % "i", "torch.randn(4, 16)", init)) == 41


def test_its_length_is_bounded():
    lines = listing("for i in range(500):\n    x = x * i\nreturn x")
    assert len(lines) == MOST_LINES + 2
    assert lines[-2] == f"# {500 - MOST_LINES} more operators are left out."


@pytest.mark.parametrize(
    "use",
    [
        "x * n.item()",
        "x * n.tolist()[0]",
        "x * int(n.numpy()[0])",
        "x[: n[0]].sum()",
        "x.tensor_split(n)[0].sum()",
        "x[torch.arange(len(x)) < n].sum()",
        "x[(torch.arange(len(x)) < n).nonzero()].sum()",
        "x[:1].repeat_interleave(n).sum()",
        "x * torch.tensor(n.tolist())",
    ],
)
def test_no_value_of_a_tensor_is_shown(use):
    lines = listing(f"return {use}", f"torch.randn(9000), torch.tensor([{SECRET}])")
    assert lines[1:] and str(SECRET) not in "".join(lines)


def test_a_custom_operators_text_is_not_shown():
    init = (
        "self.op = torch.library.custom_op('listing::op', lambda x, word: x * 2, mutates_args=(), "
        "schema='(Tensor x, str word) -> Tensor'); self.op.register_fake(lambda x, word: x * 2)"
    )
    assert listing("return self.op(x, 'hunter')", init=init)[0].endswith("= op(x, word=?)")
