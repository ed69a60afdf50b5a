import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerneltui.plan.expressions import Reader
from kerneltui.plan.formulas import ExpressionError, Variable
from kerneltui.plan.names import problem_names
from kerneltui.plan.symbols import View, value_at
from kerneltui.records.card import ASSUMED_GPU


def evaluate(expression, names):
    return value_at(Reader(names).term((), expression).symbol, {})


@pytest.fixture(scope="module")
def names(info):
    return problem_names(info, ASSUMED_GPU)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("x.shape[1] * 2 + 1", 257),
        ("x.size(-1) // 5 % 7", 4),
        ("cdiv(x.numel(), 500)", 2),
        ("min(SM_COUNT, max(1, 2, 3))", 3),
        ("1 << 4 | 1", 17),
        ("2 ** -1", 0.5),
        ("1 < x.dim() <= 2 and not 0", True),
        ("3 < 2 < 1 / 0", False),
        ("0 or 7", 7),
        ("8 if self.net[0].bias is None else 1 / 0", 8),
        ("self.stride[2 - 1]", 2),
        ("self.stride == (4, 2)", True),
        ("x.shape == out.shape", True),
        ("x.shape[0] in (5, 6)", True),
        ("(6, 127, 9) < x.shape <= (6, 128) < (6, 128, 0)", True),
        ("x[1] == x[2 - 1] != out[1]", True),
        ("self.tied.numel()", 128),
        ("len(self.stride[:]) + len(x.shape) + len(self.net[:].weight)", 5),
        ("self.net[:].weight.shape", ((128,),)),
        ("-self.eps", -1e-5),
        ("self['net'][0]['bias'] is None", True),
        (" 1 +\n 2", 3),
        ("x[2]", View("x", "float32", (128,), 1024, is_slice=True)),
        ("h[5][3]", View("h", "float16", (), 1286, is_slice=True)),
        ("h[5, 3]", View("h", "float16", (), 1286, is_slice=True)),
        ("self.tied[1]", View("self.net[0].weight", "float32", (), 4, is_slice=True)),
        ("x[1].numel() + x[1].shape[0] + x[1].dim()", 257),
    ],
)
def test_values(names, expression, value):
    result = evaluate(expression, names)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("__import__('os').getpid()", "not allowed"),
        ("x.__class__", "not allowed"),
        ("[i for i in x.shape]", "not allowed"),
        ("'a' * 3", "not allowed"),
        ("(1,) * 10**9", "not a number"),
        ("x + 1", "use .numel()"),
        ("self.eps[0]", "cannot be indexed"),
        ("x[6]", "x has no item 6: its shape is [6, 128]"),
        ("x[-1]", "count from 0"),
        ("x[0.5]", "no item 0.5"),
        ("x[0, 0, 0]", "no item 0"),
        ("x[1:]", "no `:`"),
        ("x[0] + 1", "use .numel()"),
        ("x.shape[2]", "no axis 2"),
        ("self.net[0].wieght", "self.net[0].weight"),
        ("self.net.0.weight", "self.net[0].weight"),
        ("MAX_BLOCKS", "grid and args"),
        ("1 // 0", "by zero"),
        ("x < out", "two numbers or two shapes"),
        ("cdiv(1)", "cdiv"),
        ("9 ** 9 ** 9", "limit"),
        ("1 << 10 ** 9", "limit"),
        ("(-1) ** 0.5", "real number"),
        ("-" * 40 + "1", "deeper"),
        ("1+" * 600 + "1", "longer"),
    ],
)
def test_refusals_name_the_cause(names, expression, cause):
    with pytest.raises(ExpressionError) as refusal:
        evaluate(expression, names)
    assert cause in str(refusal.value)


def test_a_list_of_lists_is_flat_and_can_be_picked():
    names = {f"self.l[{a}].e[{b}].w": 10 * a + b for a in range(2) for b in range(3)}
    assert evaluate("self.l[:].e[:].w", names) == (0, 1, 2, 10, 11, 12)
    term = Reader(names).term((), "self.l[t].e[::2].w", {"t": Variable.STEP})
    assert value_at(term.symbol, {Variable.STEP: 1}) == (10, 12)


PIECES = [*"()[],.+-*/%<>~0123456789 ", "x", "shape", "size", "numel", "self", "stride", "cdiv"]
PIECES += ["**", "<<", " if ", " else ", " in ", " not ", "None", "min", "1e999", "'a'", "\0"]
PIECES += ["x[", "[1]", "[-1]", ":", ".shape", ".size(", ".numel()", "net", "\ud800", "*x"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_a_plain_value_or_a_clear_error(names, text):
    try:
        value = evaluate(text, names)
    except ExpressionError as error:
        assert str(error)
    else:
        assert isinstance(value, int | float | tuple | View | None)
