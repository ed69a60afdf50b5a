"""`when`, `once`, `for` and `overlap`, from the plan's text to the calls that a device is given."""

import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerneltui.compile.launches import make_launches, stages
from kerneltui.compile.nvrtc import compile_source
from kerneltui.plan.errors import PlanError
from kerneltui.plan.expressions import Reader
from kerneltui.plan.formulas import ExpressionError, Size
from kerneltui.plan.lower import lower
from kerneltui.plan.names import name_lines
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve
from kerneltui.plan.symbols import View, value_at
from kerneltui.records.card import ASSUMED_GPU

KERNELS = """
__device__ __noinline__ void wait() { cudaGridDependencySynchronize(); }
__global__ void pointer(const float* p) {}
__global__ void waits(int n) { cudaGridDependencySynchronize(); }
__global__ void number(int n) { cudaTriggerProgrammaticLaunchCompletion(); }
__global__ void waits_in_a_call(int n) { wait(); }
__global__ void tiles(const __grid_constant__ CUtensorMap m) {}
__global__ void table(kerneltui::PointerTable<const float, 3> t) {}
"""
NAMES = ["table", "pointer", "waits", "number", "waits_in_a_call", "tiles"]
DECLARED = """[scratch]
packed = { dtype = "float32", shape = [3, 32] }
sums = { dtype = "float32", shape = [2, "x.shape[0]"] }
copy = { dtype = "float32", shape = ["sums.shape[1]"] }
[tensor_map]
of_x = { tensor = "x[0]", box = [4] }
of_packed = { tensor = "packed[2]", box = [4] }
cut = { tensor = "packed", shape = ["min(x.shape[0], 96)"], box = [4] }
"""
ONCE = "once = true"


def launch(kernel, argument, *keys, grid=1, block=32):
    sizes = f"grid = [{json.dumps(grid)}]\nblock = [{json.dumps(block)}]"
    return "\n".join(
        ["[[launch]]", f'kernel = "{kernel}"', sizes, f"args = [{json.dumps(argument)}]", *keys, ""]
    )


def loop(count):
    return f"for = {{ t = {json.dumps(count)} }}"


@pytest.fixture(scope="module")
def load(dynamic_info):
    binary = compile_source(KERNELS, {}, NAMES, "sm_90")

    def load(*launches, top="", size=64, card=ASSUMED_GPU):
        plan = parse_plan(f"/* plan\n{top}\n{DECLARED}{''.join(launches)}*/")
        resolved = resolve(lower(plan, {}, dynamic_info, card), {"tokens": size})
        return resolved, make_launches(resolved, binary)

    return load


def first_arguments(launch):
    return [call.arguments[0] for call in launch.calls]


@pytest.mark.parametrize(("size", "running"), [(8, (True, False, False)), (9, (False, True, True))])
def test_a_condition_or_an_empty_grid_skips_a_launch_with_all_its_faults(load, size, running):
    resolved, launches = load(
        launch("number", 1, 'when = "x.shape[0] <= 8"', block="x.shape[0] * 128"),
        launch("pointer", "x[8]", 'when = "x.shape[0] > 8"', loop("x.shape[0] - 8 or 1 / 0")),
        launch("waits", "1 // (x.shape[0] - 8)", grid="x.shape[0] - 8"),
        size=size,
    )
    assert resolved.running == running
    assert [launch.step.index for launch in launches] == [n for n in range(3) if running[n]]
    assert resolved.plan.kernels == ("number", "pointer", "waits")


def test_the_variable_reaches_slices_names_grids_and_conditions(load):
    _, (rows, layers, odd) = load(
        launch("pointer", "x[t]", loop("x.shape[0]")),
        launch("pointer", "self.layers[t].weight", loop(3)),
        launch("number", "t * 10", loop(6), 'when = "t % 2"', grid="5 - t"),
        size=2,
    )
    assert first_arguments(rows) == [
        View("x", "float32", (32,), offset, True) for offset in (0, 128)
    ]
    assert first_arguments(layers) == [f"self.layers[{n}].weight" for n in range(3)]
    assert first_arguments(odd) == [struct.pack("<i", 10), struct.pack("<i", 30)]
    assert [call.grid[0] for call in odd.calls] == [4, 2]
    assert (odd.report.repeats, odd.report.grid) == (2, (4, 1, 1))


def test_only_neighbours_with_one_loop_take_turns(load):
    _, launches = load(
        launch("number", 0, loop(2), ONCE),
        launch("number", 1, loop(2)),
        launch("number", 2, loop(2), "when = false"),
        launch("number", 3, loop(2)),
        launch("number", 4, "when = false"),
        launch("number", 5, loop(2)),
        launch("number", 6, loop(0)),
        launch("number", 7),
    )
    order = [[launch.step.index for launch, _ in stage] for stage in stages(launches)]
    assert order == [[0, 0], [1, 3, 1, 3], [5, 5], [7]]


@pytest.mark.parametrize(
    ("kernel", "argument", "kept"),
    [
        ("pointer", "packed", ("packed",)),
        ("pointer", "packed[t] if t else None", ("packed",)),
        ("tiles", "of_packed", ("packed",)),
        ("table", "[None, packed[t], self.layers[0].weight]", ("packed",)),
        ("pointer", "self.layers[t].weight[1]", ()),
        ("number", "x.shape[1] + x[0].numel() + sums.size(0) + MAX_BLOCKS", ()),
    ],
)
def test_scratch_that_a_once_launch_is_given_is_kept(load, kernel, argument, kept):
    resolved, launches = load(launch(kernel, argument, ONCE, loop(3)), launch("pointer", "sums"))
    assert resolved.plan.kept == kept
    assert [launch.report.once for launch in launches] == [True, False]


def test_a_tensor_map_of_a_slice_starts_there(load):
    view = load(launch("tiles", "of_packed"))[1][0].calls[0].arguments[0]
    assert (view.tensor, view.shape, view.offset) == ("packed", (32,), 64)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (launch("pointer", "bias", ONCE), "args[0] reaches bias, an input"),
        (launch("pointer", "out[1]", ONCE), "reaches out, an output"),
        (launch("table", "[None, None, bias]", ONCE), "reaches bias, an input"),
        (launch("table", "[None, None, (bias, x)[MAX_BLOCKS % 1]]", ONCE), "by MAX_BLOCKS"),
        (launch("table", "self.layers[1:].weight"), "has 2 items, but table takes kerneltui::"),
        (launch("table", "[x, 1, x]"), "has an item 1 that is 1"),
        (launch("table", "x"), "is a float32 tensor"),
        (launch("pointer", "self.layers[:].weight"), "needs a `kerneltui::PointerTable<T, 3>`"),
        (launch("table", "self.layers[:].wait"), "no name self.layers[0].wait"),
        (launch("table", "self.lawyers[:].weight"), "no name self.lawyers"),
        (launch("table", "self.layers[3:].weight"), "no numbered items"),
        (launch("table", "self.layers[:-1].weight"), "count from 0"),
        (launch("table", "self.layers[t:].weight", loop(1)), "fixed whole numbers"),
        (launch("tiles", "of_x", ONCE), "reaches x, an input"),
        (launch("pointer", "bias if t == 2 else None", ONCE, loop(3)), "an input"),
        (launch("pointer", "bias if MAX_BLOCKS else None", ONCE), "picks a tensor by MAX_BLOCKS"),
        (launch("pointer", "sums[0]", ONCE), "reaches sums, which follows the dynamic size"),
        (launch("pointer", "copy", ONCE), "reaches copy, which follows"),
        (launch("tiles", "cut", ONCE), "reaches cut, which follows"),
        (launch("number", "copy.numel()", ONCE), "args[0] reads copy.numel()"),
        (launch("number", "(x if MAX_BLOCKS else bias).size(0)", ONCE), "dynamic size"),
        (launch("number", 1, ONCE, grid="64 - x.shape[0]"), "grid reads x.shape[0]"),
        (launch("number", 1, ONCE, block="x.shape[0]"), "block reads"),
        (launch("number", 1, ONCE, 'shared = "out.numel()"'), "shared reads"),
        (launch("number", 1, ONCE, loop("x.shape[0]")), "for reads"),
        (launch("number", 1, ONCE, 'when = "x.shape[0] < 9"'), "when reads"),
        (
            launch("number", 1, ONCE, loop(2), 'when = "out[t].size(0) < 9"'),
            "when reads out[t].size(0)",
        ),
        (launch("number", 1) + launch("number", 1, ONCE), "launch[1].once must come before"),
        (launch("pointer", "x[t + 1]", loop(64)), "x has no item 64"),
        (launch("pointer", "x[t - 1]", loop(64)), "count from 0 (at t = 0)"),
        (launch("pointer", "self.layers[t].weight", loop(4)), "no name self.layers[3]"),
        (launch("number", "x[t]", loop(2)), "is a float32 tensor"),
        (launch("number", 1, loop(2), block="32 + t"), "t is known only in when, grid and args"),
        (launch("number", 1, loop(2)) + launch("number", "t"), "t is known only"),
        (launch("number", 1, loop(-1)), "at least 0"),
        (launch("number", 1, "for = { x = 2 }"), "already a name"),
        (launch("number", 1, "for = { t = 2, u = 2 }"), "one variable"),
        (launch("number", 1, "for = 2"), "must be a table"),
        (launch("number", 1, "for_ = { t = 2 }"), "did you mean for?"),
        (launch("number", 1, loop(10**30)), "the limit is 16,384"),
        (launch("number", 1, loop(10_000)) * 2, "launch[1].for brings the plan to 20,000"),
        (launch("number", "t" + " " * 900, loop(2000)), "the limit is 1,000,000"),
        (launch("number", 1, 'when = "x"'), "not a number"),
        (launch("number", 1, "overlap = true"), "must call cudaGridDependencySynchronize()"),
        (launch("waits", 1, "overlap = true", "cooperative = true"), "not go with cooperative"),
    ],
    ids=lambda text: "" if "[[" in text else text,
)
def test_a_broken_rule_is_named(load, written, cause):
    with pytest.raises(PlanError) as fault:
        load(written)
    assert cause in fault.value.reason
    assert fault.value.line > DECLARED.count("\n") + 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("packed", "`once`"),
        ("sums[0]", "whole tensor"),
        ("sums if x.size(0) > 3 else out", "reads"),
    ],
)
def test_kept_scratch_and_slices_cannot_be_zeroed(load, name, cause):
    with pytest.raises(PlanError, match=cause):
        load(launch("pointer", "packed[0]", ONCE), top=f'zero = ["{name}"]')


@pytest.mark.parametrize("kernel", ["waits", "waits_in_a_call"])
def test_a_kernel_that_waits_may_overlap(load, kernel):
    assert load(launch(kernel, 1, "overlap = true"))[1][0].step.overlap


def test_an_older_card_compiles_the_wait_to_nothing_and_needs_none(load):
    assert "griddepcontrol" not in compile_source(KERNELS, {}, NAMES, "sm_80").ptx
    older = ASSUMED_GPU.model_copy(update={"capability": 80})
    assert load(launch("number", 1, "overlap = true"), card=older)[0].running == (True,)


@pytest.mark.parametrize(
    "expression",
    [
        *("x.shape[0]", "x.size(-2)", "x.size()[0]", "out.numel()", "out[1].shape[0]"),
        *("x.shape == (1, 32)", "0 * x.shape[0]", "x.shape[x.dim() - 2]", "(x.shape,)[0][0]"),
        *("1 if SM_COUNT else x.shape[0]", "0 and x.numel()", "(x if 1 else bias).size(0)"),
    ],
)
def test_a_macro_cannot_read_the_dynamic_size(load, expression):
    with pytest.raises(PlanError, match=r"line 3: define.N reads .* pass it .* in `args`"):
        load(launch("number", 1), top=f'[define]\nN = "{expression}"')


@pytest.mark.parametrize("size", [1, 64])
def test_a_macro_can_read_the_other_axes(load, size):
    fixed = "x.shape[1] + x.size(-1) + x.size()[1] + x[0].numel() + out.shape[0] + x.dim()"
    resolved, _ = load(launch("number", 1), top=f'[define]\nN = "{fixed}"', size=size)
    assert resolved.plan.macros == {"N": 132}
    assert [tensor.shape for tensor in resolved.scratch] == [(3, 32), (2, size), (size,)]


def test_a_formula_that_doubles_with_each_name_is_refused(dynamic_info):
    shapes = ["x.shape[0]", *(f"max(s{n}.shape[0], s{n}.shape[0])" for n in range(40))]
    lines = (f's{n} = {{ dtype = "int", shape = ["{side}"] }}\n' for n, side in enumerate(shapes))
    plan = parse_plan(f"/* plan\n[scratch]\n{''.join(lines)}{launch('number', 1)}*/")
    with pytest.raises(PlanError, match="too complex"):
        lower(plan, {}, dynamic_info, ASSUMED_GPU)


def test_a_formula_can_follow_several_sizes():
    x = View("x", "float32", (Size("batch"), Size("tokens"), 8), 0)
    term = Reader({"x": x}).term((), "x[x.shape[0] - 1, 2]")
    point = {Size("batch"): 3, Size("tokens"): 5}
    assert value_at(term.symbol, point) == View("x", "float32", (8,), (2 * 5 + 2) * 32, True)
    with pytest.raises(ExpressionError, match=r"no item 2: its shape is \[3, 2, 8\]"):
        value_at(term.symbol, point | {Size("tokens"): 2})


def test_dynamic_axes_are_listed_by_name(dynamic_info):
    lines = name_lines(dynamic_info)
    assert lines[0] == "x: float32 [tokens, 32] (input)"
    assert "out: float32 [2, tokens + 1] (output)" in lines
    assert lines[-1].startswith("tokens is any size from 1 to 64; a plan reads it as x.shape[0]")


WORDS = [0, 1, 3, -1, 0.5, True, [], "", "t", "t % 2", "2 - t", "1e999", "MAX_BLOCKS", "None", "x"]
WORDS += ["x[t]", "x[t][t].shape[0]", "x.shape[t]", "sums[t % 2]", "packed[t]", "cut", "10 ** 12"]
WORDS += ["self.layers[t].weight", "self.layers", "x.shape[0] < 9", "(x, out)[t].numel()", "x[t"]
WORDS += ["self.layers[:].weight", "self.layers[:]", "len(self.layers[::t])", "[x[t], cut, None]"]
SOME = st.sampled_from(WORDS)
KEYS = st.fixed_dictionaries(
    {},
    optional={
        "for": SOME.map(loop),
        "when": SOME.map(lambda word: f"when = {json.dumps(word)}"),
        "once": st.just(ONCE),
        "overlap": st.just("overlap = true"),
    },
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(NAMES), SOME, KEYS, st.just(1) | SOME), max_size=2))
def test_any_mix_of_keys_gives_launches_or_a_plan_error(load, drawn):
    written = [launch(name, word, *keys.values(), grid=grid) for name, word, keys, grid in drawn]
    try:
        resolved, launches = load(*written, size=5)
    except PlanError as error:
        assert "launch" in error.reason
    else:
        assert all(resolved.running[launch.step.index] and launch.calls for launch in launches)
        assert not {"sums", "copy"} & set(resolved.plan.kept)
