import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerneltui.plan.errors import PlanError
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve
from kerneltui.plan.sizes import allowed
from kerneltui.plan.symbols import TensorMap, value_at
from kerneltui.records.card import ASSUMED_GPU

LAUNCH = '[[launch]]\nkernel = "run"\ngrid = [1]\nblock = [32]\n'
FULL = """requires = ["COLS % THREADS == 0"]
zero = ["sums"]
[tune]
THREADS = [64, 128, 96]
[define]
COLS = "x.shape[1]"
EACH = "COLS // THREADS"
[scratch]
sums = { dtype = "float32", shape = ["x.shape[0]", "EACH"] }
[tensor_map]
tiles = { tensor = "x", box = [2, 32], swizzle = 128 }
[[launch]]
kernel = "run<EACH>"
grid = ["x.shape[0]"]
block = ["THREADS", 2]
shared = "COLS * 4"
for = { t = "x.shape[0]" }
when = "x[t].numel() > t"
once = false
overlap = true
"""


def source(toml):
    return f"// A kernel.\n/* plan\n{toml}*/\n"


def resolved(toml, info, **tuned):
    return resolve(lower(parse_plan(source(toml)), tuned, info, ASSUMED_GPU))


def only_map(resolved):
    (entry,) = resolved.plan.tensor_maps
    return value_at(entry.symbol, resolved.scope.point)


def test_a_whole_plan_resolves(info):
    plan = resolved(FULL, info)
    assert plan.plan.macros == {"THREADS": 64, "COLS": 128, "EACH": 2}
    assert [(t.name, t.shape) for t in plan.scratch] == [("sums", (6, 2))]
    assert plan.plan.zero == ("sums",)
    assert (plan.steps[0].block, plan.steps[0].shared) == ((64, 2, 1), 512)
    assert only_map(plan) == TensorMap("tiles", "x", "float32", (6, 128), (128, 1), 0, (2, 32), 128)


def test_requires_sees_the_macros_and_prunes_the_space(info):
    plan = parse_plan(source(FULL))
    assert [
        n for n in plan.tune["THREADS"] if allowed(plan, {"THREADS": n}, info, ASSUMED_GPU)
    ] == [64, 128]


def test_a_tensor_map_of_another_dtype_rescales_the_last_axis(info):
    toml = '[tensor_map]\nraw = { tensor = "x", box = [1, 16], dtype = "uint8" }\n' + LAUNCH
    assert only_map(resolved(toml, info)).shape == (6, 512)


def tensor_map(keys):
    return f'[tensor_map]\nm = {{ tensor = "x", {keys} }}\n{LAUNCH}'


@pytest.mark.parametrize(
    ("toml", "line", "cause"),
    [
        (LAUNCH + "zero = ['out']\n", 7, "launch[0].zero is misplaced"),
        ("[define]\narch = 'sm_90a'\n" + LAUNCH, 4, "define.arch is misplaced"),
        (
            LAUNCH + LAUNCH.replace("grid", "gird"),
            9,
            "launch[1].gird is an unknown key; did you mean grid",
        ),
        ("colour = 1\n" + LAUNCH, 3, "colour is an unknown key"),
        ("version = 2\n" + LAUNCH, 3, "version"),
        ("arch = 'hopper'\n" + LAUNCH, 3, "such as sm_90a"),
        (LAUNCH.replace("[[launch]]", "[launch]"), 3, "two brackets"),
        (LAUNCH.replace("block = [32]\n", ""), 3, "launch[0].block is missing"),
        (LAUNCH.replace("[1]", "[cdiv(4, 2)]"), 5, "not TOML"),
        (LAUNCH.replace('"run"', '"run\\n#include <x>"'), 4, "must be a name"),
        (LAUNCH.replace("[32]", "[64, 32]"), 6, "1024"),
        (LAUNCH.replace("[32]", '["65 / 2"]'), 6, "whole number"),
        (LAUNCH.replace("[32]", "[0]"), 6, "at least 1"),
        (LAUNCH + "shared = 300000\n", 7, "SHARED_MAX"),
        ("[tune]\nT = ['a']\n" + LAUNCH, 4, "tune.T[0] must be a number"),
        ("[tune]\nT = [1]\n[define]\nT = 2\n" + LAUNCH, 6, "declared twice"),
        ("[define]\nx = 2\n" + LAUNCH, 4, "already a name"),
        ("[define]\nA = 'B'\nB = 1\n" + LAUNCH, 4, "no name B"),
        ("zero = ['x']\n" + LAUNCH, 3, "not an output or scratch"),
        ("requires = ['x.dim() == 3']\n[define]\nD = 'x.shape[2]'\n" + LAUNCH, 3, "does not hold"),
        ("[scratch]\ns = { dtype = 'quad', shape = [1] }\n" + LAUNCH, 4, "float32"),
        (tensor_map("box = [8]"), 4, "each of the 2 axes"),
        (tensor_map("box = [1, 3]"), 4, "multiple of 16"),
        (tensor_map("box = [1, 64], swizzle = 128"), 4, "more than the swizzle"),
        (tensor_map("box = [1, 4], offset = 4"), 4, "past the end of x"),
        ("[tune]\n" + "".join(f"T{n} = [1, 2]\n" for n in range(21)) + LAUNCH, 3, "limit"),
        (LAUNCH * 257, 3, "256"),
        ("a." * 101 + "b = 1\n" + LAUNCH, 3, "100 dots"),
        (f"[scratch]\ns = {{ dtype = 'int', shape = {[1] * 33} }}\n{LAUNCH}", 4, "at most 32"),
        ('["at line 99"]\n["at line 99"]\n', 4, "not TOML"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_a_fault_names_its_key_and_line(info, toml, line, cause):
    with pytest.raises(PlanError) as fault:
        resolved(toml, info)
    assert cause in fault.value.reason
    assert fault.value.line == line


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__global__ void run() {}", "no launch plan"),
        ("/* plan\n" + LAUNCH, "never closed"),
        (source(LAUNCH) + " " * 1_100_000, "1024 KiB"),
        (source("#" * 300_000 + "\n"), "256 KiB"),
        (source("a = " + "[" * 5000), "nested too deeply"),
    ],
    ids=range(5),
)
def test_a_file_without_a_usable_plan_is_refused(text, cause):
    with pytest.raises(PlanError, match=cause):
        parse_plan(text)


def test_an_unknown_tuned_value_is_refused(info):
    with pytest.raises(PlanError, match="has no WARPS; it has THREADS"):
        resolved(FULL, info, WARPS=2)


JUNK = [
    "",
    "[]",
    "{}",
    "-1",
    "nan",
    "true",
    '"x"',
    '"1e999"',
    "[[1]]",
    "1979-05-27",
    "9" * 5000,
    "\n",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, len(FULL)), st.integers(0, 12), st.sampled_from(JUNK))
def test_a_damaged_plan_resolves_or_gives_a_plan_error(info, start, length, junk):
    try:
        assert resolved(FULL[:start] + junk + FULL[start + length :], info).plan.kernels
    except PlanError as error:
        assert error.reason


@pytest.mark.parametrize("remark", ["// see the /* plan below", "/* plan: one launch */"])
def test_a_remark_is_not_taken_for_the_plan(remark):
    assert parse_plan(f"{remark}\n/* plan\n{LAUNCH}*/").launch[0].kernel == "run"
