import json
import struct

import pytest

from kerneltui.compile.launches import make_launches
from kerneltui.compile.nvrtc import compile_source
from kerneltui.plan.errors import PlanError
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve
from kerneltui.records.card import ASSUMED_GPU


def launches(info, parameters="", args=(), grid="[1]", extra="", attributes="", capacity=None):
    source = f"""/* plan
[tensor_map]
tiles = {{ tensor = "x", box = [2, 32] }}
[[launch]]
kernel = "run"
grid = {grid}
block = [256]
args = {json.dumps(list(args))}
{extra}
*/
{"#include <cuda_bf16.h>" if "half" in parameters or "bfloat" in parameters else ""}
struct Pair {{ float a, b; }};
__global__ void {attributes} run({parameters}) {{}}"""
    resolved = resolve(lower(parse_plan(source), {}, info, ASSUMED_GPU))
    binary = compile_source(source, {}, resolved.plan.kernels, "sm_90")
    return make_launches(resolved, binary, capacity)


@pytest.mark.parametrize(
    ("parameter", "argument", "passed"),
    [
        ("const float4* __restrict__", "x", "x"),
        ("void*", "x", "x"),
        ("uint32_t*", "x", "x"),
        ("uint4*", "h", "h"),
        ("half2*", "h", "h"),
        ("Pair*", "x", "x"),
        ("const int64_t*", "labels", "labels"),
        ("long*", "labels", "labels"),
        ("float*", "self.tied", "self.net[0].weight"),
        ("float*", "self.net[0].bias", bytes(8)),
        ("float*", "None", bytes(8)),
        ("kerneltui::PointerTable<const float4, 2>", "[x, None]", ("x", bytes(8))),
        ("kerneltui::PointerTable<void, 2>", "(x, labels)", ("x", "labels")),
        ("float", "self.eps", struct.pack("<f", 1e-5)),
        ("float", 3, struct.pack("<f", 3)),
        ("double", 0.1, struct.pack("<d", 0.1)),
        ("int", "-x.shape[0]", struct.pack("<i", -6)),
        ("int", "8 / 2", struct.pack("<i", 4)),
        ("size_t", "2 ** 40", struct.pack("<Q", 2**40)),
        ("bool", "1 < 2", b"\x01"),
        ("half", 1.5, struct.pack("<e", 1.5)),
        ("__nv_bfloat16", 1.5, b"\xc0\x3f"),
    ],
)
def test_arguments_that_suit_are_converted(info, parameter, argument, passed):
    assert launches(info, f"{parameter} a", [argument])[0].calls[0].arguments == (passed,)


@pytest.mark.parametrize(
    ("parameter", "argument", "cause"),
    [
        ("double*", "x", "is a float32 tensor, but run takes double*"),
        ("int*", "labels", "is a int64 tensor"),
        ("int4*", "x", "float32 tensor"),
        ("__nv_bfloat16*", "h", "float16 tensor"),
        ("kerneltui::PointerTable<float, 2>", "[x, h]", "an item 1 that is a float16 tensor"),
        ("float**", "x", "float32 tensor"),
        ("float", "x", "float32 tensor"),
        ("float*", 0, "is 0"),
        ("int", "None", "is None"),
        ("int", "2 ** 31", "does not fit"),
        ("unsigned", -1, "does not fit"),
        ("int", 1.5, "does not fit"),
        ("int", "1e999", "does not fit"),
        ("float", 1e39, "does not fit"),
        ("half", 1e5, "does not fit"),
        ("bool", 2, "does not fit"),
        ("Pair", 1, "takes Pair"),
        ("const CUtensorMap*", "tiles", "by value"),
    ],
)
def test_arguments_that_do_not_suit_are_refused(info, parameter, argument, cause):
    with pytest.raises(PlanError) as refusal:
        launches(info, f"{parameter} a", [argument])
    assert cause in refusal.value.reason
    assert refusal.value.line == 8


def test_capacity_reaches_the_grid_and_the_arguments(info):
    (launch,) = launches(
        info,
        "int clusters",
        ["MAX_CLUSTERS"],
        grid='["MAX_BLOCKS"]',
        attributes="__cluster_dims__(4, 1, 1)",
        capacity=lambda step, kernel: 40,
    )
    (call,) = launch.calls
    assert (call.grid, call.arguments) == ((40, 1, 1), (struct.pack("<i", 10),))


def test_a_grid_of_zero_launches_nothing(info):
    assert launches(info, grid="[0]") == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"args": ["x"]}, "has 1 arguments, but run takes 0"),
        ({"grid": "[1, 65536]"}, "65535"),
        ({"attributes": "__launch_bounds__(128)"}, "allows 128"),
        ({"attributes": "__cluster_dims__(2, 1, 1)", "grid": "[3]"}, "multiple of the cluster"),
        ({"extra": "cooperative = true", "grid": "[9]", "capacity": lambda *_: 8}, "only 8"),
    ],
)
def test_impossible_launches_are_refused(info, changes, cause):
    with pytest.raises(PlanError, match=cause):
        launches(info, **changes)
