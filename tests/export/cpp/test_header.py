"""Two headers in one program of two source files, on a stand-in for CUDA's runtime."""

import ctypes
import struct

import pytest
import torch

from kerneltui.export.cpp.arithmetic import cpp
from kerneltui.export.cpp.formats import export_header
from kerneltui.plan.expressions import Reader
from kerneltui.plan.formulas import ExpressionError, Size, Variable, evaluate
from kerneltui.plan.symbols import number
from kerneltui.problem.load import load_module
from tests.export.cpp import programs
from tests.export.cpp.programs import (
    COOPERATIVE,
    INVALID_DEVICE,
    INVALID_VALUE,
    ORDINARY,
    OVERLAPPING,
    aligned,
    call,
    dirty_bytes,
)
from tests.export.exports import PRETEND_CARD

pytestmark = programs.needs_nvcc

STREAM = 0x5EA
EXPRESSIONS = (
    *("a // b", "a % b", "cdiv(a, b)", "a / b", "(a / 2) // b", "(a / 4) % b", "a // 2.5"),
    *("a ** b", "2 ** b & a", "a << b", "a >> b", "a & b | a ^ 5", "~a", "-a - -3", "not a"),
    *("a and b", "a or b", "a > 0 and b > 0", "a < b <= 3", "a in (1, 7)", "(a > b) + (a > 0)"),
    *("a // b if b else -1", "b and a % b", "min(a, b, 2.5)", "max(a, b) // 2", "(5, 6, 7)[b + 3]"),
    *("(a > b) * 100000 * 100000", "(100000 if a else 1) * 100000", "min(a, 1e999)"),
)
CONVERSIONS = ("std::int8_t", "unsigned", "bool", "float")

USERS_MACROS = """
#include "tiles/tiles.cuh"
#define N 7
#define LOWEST 99
#include "layers/layers.cuh"
static_assert(N == 7 && LOWEST == 99);
#if defined(T) || defined(KERNEL)
#error A macro has leaked.
#endif
extern "C" __global__ void transpose() {}
void* in_this_file_too = (void*)kerneltui_layers::run;
"""


NAMES = {"a": Size("a"), "b": Variable.MAX_BLOCKS}


def formula(expression):
    return number(Reader(NAMES).term((), expression).symbol)


def arithmetic_source():
    spellings = {variable: name for name, variable in NAMES.items()}
    formulas = [cpp(formula(e), spellings) for e in EXPRESSIONS]
    formulas += [f"host::to<{to}>(*result)" for to in CONVERSIONS]
    cases = "".join(f"case {n}: *result = {text}; break;\n" for n, text in enumerate(formulas))
    return f"""extern "C" int reckon(int which, long long a, long long b, double* result) {{
      using namespace kerneltui_layers;
      host::status = cudaSuccess;
      switch (which) {{ {cases} }}
      return host::status;
    }}"""


@pytest.fixture(scope="module")
def library(case, tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    for name in ("layers", "tiles"):
        assert export_header(case(name), folder / name).caveats == []
    source = programs.caller_source(sorted(folder.glob("*/*.cuh"))) + arithmetic_source()
    # -arch=sm_90a also compiles for plain sm_90, which has no wgmma.
    flags = ("-std=c++17", "-arch=sm_90a", "-Werror=all-warnings", *programs.WITHOUT_A_CARD)
    library = ctypes.CDLL(programs.shared_library(folder, [source, USERS_MACROS], *flags))
    ctypes.c_int.in_dll(library, "multiprocessors").value = PRETEND_CARD.sm_count
    return library


@pytest.fixture
def card(library, emulating_card):
    return emulating_card.serve(library)


@pytest.fixture
def model(case):
    with torch.no_grad():
        yield load_module(case("layers").problem, {}).Model(32)


def prepare(library, model):
    prepared = dirty_bytes(call(library, "layers_prepared_bytes"))
    weights = [aligned(layer.weight) for layer in model.layers]
    assert call(library, "layers_prepare", *weights, prepared, STREAM) == 0
    return prepared


def run_layers(library, x, prepared, tokens, **others):
    workspace = dirty_bytes(call(library, "layers_workspace_bytes", len(x)))
    given = {"out": aligned(torch.zeros_like(x)), "workspace": workspace} | others
    rest = (given["out"], tokens, prepared, given["workspace"], STREAM)
    return call(library, "layers_run", x, None, None, None, *rest), given["out"]


@pytest.mark.parametrize("tokens", [1, 2, 7, 40])
def test_one_build_is_right_over_the_whole_range(library, card, model, tokens):
    x = aligned(torch.randn(tokens, 32))
    status, out = run_layers(library, x, prepare(library, model), tokens)
    assert status == 0
    torch.testing.assert_close(out, model(x, 1.5))


def test_the_launches_are_the_plans(library, card, model):
    run_layers(library, aligned(torch.randn(7, 32)), prepare(library, model), 7)
    assert [(q.kernel, q.grid[0], q.shared, q.mode) for q in card.queued] == [
        *[("transpose", 32, 0, ORDINARY)] * 3,
        ("layer", 7, 128, ORDINARY),  # it follows the caller's work
        *[("layer", 7, 128, OVERLAPPING)] * 2,
        ("add_rows", 2 * PRETEND_CARD.sm_count, 0, ORDINARY),
        ("finish<T>", 3, 0, ORDINARY),
        ("finish<1>", 1, 0, ORDINARY),
    ]
    assert {queued.stream for queued in card.queued} == {STREAM}


def test_the_workspace_follows_the_size(library):
    sizes = [call(library, "layers_workspace_bytes", tokens) for tokens in (0, 1, 40, 41)]
    assert sizes == [0, 512 + 256, 3 * 40 * 128 + 256, 0]


@pytest.mark.parametrize(
    ("tokens", "others"),
    [(0, {}), (41, {}), (4, {"out": None}), (4, {"out": 4096 + 16}), (4, {"workspace": None})],
)
def test_a_bad_call_queues_nothing_and_spoils_no_later_one(library, card, model, tokens, others):
    x, prepared = aligned(torch.randn(4, 32)), prepare(library, model)
    card.queued.clear()
    assert run_layers(library, x, prepared, tokens, **others)[0] == INVALID_VALUE
    assert card.queued == []
    assert run_layers(library, x, prepared, 4)[0] == 0


def test_the_runtimes_first_error_ends_the_call(library, card, model):
    prepared = prepare(library, model)
    card.serve(library).result = 701
    assert run_layers(library, aligned(torch.randn(4, 32)), prepared, 4)[0] == 701
    assert len(card.queued) == 1


def test_tensor_maps_clusters_and_cooperation(library, case):
    card = programs.FakeCard(case("tiles")).serve(library)
    x, out, workspace = 1 << 20, 2 << 20, 3 << 20
    assert call(library, "tiles_run", x, out, 5, workspace, None) == 0
    first, second = card.queued
    assert first[:6] == ("layer", (16, 1, 1), (128, 1, 1), 60000, None, ORDINARY)
    float16, rank, unswizzled = 6, 2, 0
    described = (x, float16, rank, 128, 5, 256, 128, 1, unswizzled)
    assert struct.unpack_from("9Q", first.arguments[0]) == described
    assert b"".join(first.arguments[1:]) == struct.pack("<Qie", workspace, 5, 0.5)
    assert (second.grid, second.mode) == ((PRETEND_CARD.sm_count, 1, 1), COOPERATIVE)
    assert b"".join(second.arguments) == struct.pack("<QQQi", workspace, 0, out, 5)


def test_a_plan_that_counts_multiprocessors_refuses_another_card(library, card, model, monkeypatch):
    monkeypatch.setattr(ctypes.c_int.in_dll(library, "multiprocessors"), "value", 108)
    assert call(library, "tiles_run", 256, 512, 5, 768, None) == INVALID_DEVICE
    assert card.queued == []
    assert run_layers(library, aligned(torch.randn(4, 32)), prepare(library, model), 4)[0] == 0


def reckon(library, which, a=0, b=0, given=0.0):
    result = ctypes.c_double(given)
    status = library.reckon(which, ctypes.c_longlong(a), ctypes.c_longlong(b), ctypes.byref(result))
    return None if status else result.value


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_arithmetic_gives_what_python_does_and_fails_where_it_does(library, expression):
    for a in (-7, -1, 0, 1, 6, 7, 100_001):
        for b in (-3, -2, -1, 0, 1, 2, 3):
            try:
                expected = evaluate(formula(expression), {NAMES["a"]: a, NAMES["b"]: b})
            except ExpressionError:
                expected = None
            assert reckon(library, EXPRESSIONS.index(expression), a, b) == expected, (a, b)


@pytest.mark.parametrize(
    ("to", "fits", "misfits"),
    [
        ("std::int8_t", [-128, 127], [-129, 128, 0.5, float("nan")]),
        ("unsigned", [0, 2**32 - 1], [-1, 2**32]),
        ("bool", [0, 1], [2]),
        ("float", [0.5, float("inf")], [1e39]),
    ],
)
def test_a_number_that_does_not_fit_its_parameter_is_an_error(library, to, fits, misfits):
    which = len(EXPRESSIONS) + CONVERSIONS.index(to)
    results = [reckon(library, which, given=value) for value in (*fits, *misfits)]
    assert results == [*fits, *[None] * len(misfits)]
