"""A blueprint must print, for every size, what the judge evaluates."""

import itertools
import math
import struct

import pytest
import torch

from kerneltui.compile.launches import _converted, make_launches, stages
from kerneltui.compile.signature import Parameter
from kerneltui.device.schedule import packed
from kerneltui.export.blueprint import _argument, make_blueprint
from kerneltui.export.codegen import python
from kerneltui.export.runtime import formulas
from kerneltui.export.runtime.arguments import bits
from kerneltui.plan import symbols
from kerneltui.plan.expressions import Reader
from kerneltui.plan.formulas import FAIL, ExpressionError, Size, Variable, evaluate, operation
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.sizes import resolve_at
from kerneltui.plan.symbols import View
from kerneltui.records.errors import UserError
from tests.export import exports

SIZE = Size("rows")
X = View("x", "float32", (9, operation("+", operation("*", SIZE, 2), 1), 8), 0)
FIXED = {
    "LOW": -2,
    "bias": None,
    "self.stride[0]": 5,
    "self.stride[1]": 6,
    "self.table.a.gain": 0.5,
    "self.table['b-c'].gain": math.inf,
}
WEIGHTS = [View(f"self.net[{n}].w", "int8", (n + 1,), 0) for n in (0, 2, 3)]
OPEN = {"t": Variable.STEP, "MAX_BLOCKS": Variable.MAX_BLOCKS}


def computed(formula, at):
    """As plan.py would. None where it fails."""
    names = {**vars(formulas), "inf": math.inf, "at": at, "__builtins__": {"min": min, "max": max}}
    try:
        return eval(python(formula), names)
    except (ValueError, ArithmeticError):
        return None


@pytest.mark.parametrize(
    "expression",
    [
        "min(MAX_BLOCKS, cdiv(x.numel(), 7), 100)",
        "cdiv(x.shape[1],\n MAX_BLOCKS) * LOW ** (t % 3) - -t",
        "x.size(-2) / 4 - (1 - t) + (~t << 2 ^ x.dim() | 1) // LOW",
        "MAX_BLOCKS if t in (1, x.ndim) and bias is None else x[t].size(0)",
        "1 < t <= x.shape[1] or 7 * (not t)",
        "x.shape == (9, 3, 8) != (t not in self.stride)",
        "self.stride[t] + x.shape[t - 2] + (3, 6 // (t + 1))[t]",
        "self.net[t].w.numel() if t != 1 else self.table['a'].gain",
        "(self.net[t].w if t > 1 else bias) is None",
        "(bias or x)[t, 0].shape[0] + min(self.table['b-c'].gain, t)",
        "t if t else __import__('os').getpid()",
        "t if t < 2 else min(*[t]) + t.real",
    ],
)
def test_a_formula_agrees_with_the_plan(expression):
    views = {view.tensor: view for view in (X, *WEIGHTS)}
    formula = symbols.number(Reader(FIXED | views).term((), expression, OPEN).symbol)
    assert formula != FAIL and "import" not in python(formula)
    for size, step, blocks in itertools.product((1, 6), range(4), (1, 528)):
        point = {SIZE: size, Variable.STEP: step, Variable.MAX_BLOCKS: blocks}
        try:
            expected = evaluate(formula, point)
        except ExpressionError:
            expected = None
        assert computed(formula, formulas.At({SIZE.name: size}, step, blocks)) == expected, (
            size,
            step,
        )


@pytest.mark.parametrize(
    ("kind", "size", "numbers"),
    [
        ("float", 4, [-math.inf, 0.1, 3, 1e39]),
        ("__half", 2, [0.5, 1e5]),
        ("__nv_bfloat16", 2, [-1.0, 1.00390625, 1.01171875, 1e-5, 3.4e38]),
        ("long long", 8, [-(2**40), 2.0, 2.5, 2**63]),
        ("char", 1, [-128, 128]),
        ("unsigned int", 4, [2**32 - 1, 2**32, -1]),
        ("bool", 1, [True, 0, 2]),
    ],
)
def test_a_number_gets_the_judges_bits(kind, size, numbers):
    parameter = Parameter(kind, size)
    for number in numbers:
        dtype = _argument(number, parameter).dtype
        try:
            expected = _converted(number, parameter)
        except ValueError:
            with pytest.raises((ValueError, OverflowError, struct.error)):
                bits(dtype, number)
        else:
            assert bits(dtype, number).to_bytes(size, "little") == expected


@pytest.fixture(scope="module")
def edited(compiled_case):
    """The layered case's blueprint, after an edit of its plan."""
    kernel, compiled = compiled_case("layered", "cpu")

    def edit(old, new):
        plan, setup = parse_plan(kernel.source.replace(old, new, 1)), kernel.setup
        return make_blueprint(lower(plan, {}, setup.problem, setup.card), compiled.job.build.binary)

    return edit


def test_the_package_launches_what_the_judge_would(packages, compiled_case):
    package, (_, compiled) = packages("layered", "cpu"), compiled_case("layered", "cpu")
    plan = package.PLANS[0]
    program, driver = (
        package.runtime.program.Program(plan, b"", b"", torch.device("cpu")),
        exports.driver_of(package),
    )
    addresses = {name: (place + 1) << 32 for name, place in program._names.items()}

    for size in range(1, 41):
        resolved = resolve_at(compiled.job.plan, (size,))
        launches = make_launches(resolved, compiled.job.build.binary)
        expected = [
            (
                each.step.kernel,
                call.grid,
                each.step.block,
                0,
                [packed(a, addresses) for a in call.arguments],
            )
            for each, call in itertools.chain(*stages(launches))
            if not each.step.once
        ]
        with driver.recording(emulated=False) as launched:
            program._prepare((("rows", size),)).schedule.run(list(addresses.values()), stream=0)
        assert [launch[:5] for launch in launched] == expected


def test_tensor_maps_follow_the_size(edited):
    maps = """[tensor_map]
whole = { tensor = "x", box = [4, 8], swizzle = 32 }
bytes = { tensor = "hidden[1]", dtype = "uint8", box = ["min(x.shape[0], 8)", 16] }
split = { tensor = "out", shape = ["x.shape[0]", 4], strides = [32, 1], offset = 4, box = [1, 4] }
either = { tensor = "x if x.shape[0] > 5 else hidden[0]", box = [1, 4] }
"""
    views = edited("[[launch]]", maps + "[[launch]]").tensor_maps

    def printed(numbers):
        return tuple(computed(number, formulas.At({"rows": 7})) for number in numbers)

    assert [
        (v.tensor, *map(printed, (v.shape, v.strides, v.box, (v.offset, v.swizzle)))) for v in views
    ] == [
        ("x", (7, 32), (32, 1), (4, 8), (0, 32)),
        ("hidden", (7, 128), (128, 1), (7, 16), (7 * 128, 0)),
        ("out", (7, 4), (32, 1), (1, 4), (4, 0)),
        ("x", (7, 32), (32, 1), (1, 4), (0, 0)),
        ("hidden", (7, 32), (32, 1), (1, 4), (0, 0)),
    ]
    assert len({view.name for view in views}) == len(views)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[scratch]", 'requires = ["x.shape[0] != 23"]\n[scratch]', "does not hold with rows=23"),
        ('"x.size(0)", "x.size(0)",', '"x.size(0)",', "gives layer 5 arguments, and it takes 6"),
    ],
)
def test_a_fault_at_a_size_that_was_not_judged_is_refused(edited, old, new, cause):
    with pytest.raises(UserError, match=cause):
        edited(old, new)
