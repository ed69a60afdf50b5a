"""How the library is included, and what a mistake in its use is told."""

import re

import pytest

from kerneltui.compile import library, nvrtc
from kerneltui.compile.launches import make_launches
from kerneltui.device.emulator import build as emulator
from kerneltui.device.watch import build as watch
from kerneltui.plan.errors import CompileError, NeedsGpu, PlanError
from kerneltui.plan.resolve import resolve
from kerneltui.records.base import digest
from kerneltui.records.card import ASSUMED_GPU
from tests.library.conftest import compiled
from tests.library.sources import boxes, candidate, poison

# Never change one of these. compile/library.py says how to make another version.
RELEASED = {"v1": "98e470c5a5a83e977990d36a5865cf51"}
TENSORS = {"a": poison(64, 64), "out": poison(64, 64)}
GEMM = (
    "kt::sm90::Gemm<kt::bf16, 128, 64>::run({64, 64, 64}, a, a,\n[&](auto& tile) {\nEPILOGUE\n});"
)


def gemm(epilogue="tile.store(out, 64);"):
    maps = {"a": boxes(TENSORS["a"])}
    return candidate("sm90", GEMM.replace("EPILOGUE", epilogue), TENSORS, maps, 1, 384, 99000)


def built(source):
    return compiled(source, ASSUMED_GPU, TENSORS["out"], {"a": TENSORS["a"]})


def test_the_code_of_a_released_version_never_changes():
    """Its comments may be improved, since prompts show them."""
    versions = {}
    for name, text in library.headers().items():
        code = " ".join(re.sub("//.*", "", text).split())
        versions.setdefault(name.split("/")[1], []).extend([name, code])
    assert {version: digest(*texts) for version, texts in versions.items()} == RELEASED


def test_the_build_cache_follows_the_headers(monkeypatch):
    before = nvrtc.compiler_identity()
    monkeypatch.setitem(library.headers(), "kerneltui/v1/vec.cuh", "")
    assert nvrtc.compiler_identity() != before


def test_a_plans_macros_do_not_reach_the_headers():
    macros = 'T = 1\nN = 2\nTILE_M = 3\nSTAGES = 4\nCOUNT = 5\nBLOCKS = 6\nA = "7"\n'
    source = gemm("tile.store(out, 57 + A);")
    with_macros = built(source.replace("[tensor_map]", f"[define]\n{macros}[tensor_map]"))
    assert with_macros[1].cubin == built(gemm())[1].cubin


@pytest.mark.parametrize(
    ("old", "new", "words", "line"),
    [
        ("128, 64>", "128, 72>", "TILE_N is 64, 128, 192 or 256", "::run("),
        ("Gemm<kt::bf16", "Gemm<half", "differ in type", "::run("),
        ("sm90::Gemm", "sm80::Gemm", "sm80", "::run("),
        ("tile.store(out, 64);", "tile.map([](float v) { return v; });", "tiles.cuh", "tile.map"),
        ('"sm_90a"', '"sm_90"', 'needs arch = "sm_90a"', "#include"),
        ("v1/sm90.cuh", "v1/gemm.cuh", "kerneltui/v1/sm90.cuh", "#include"),
    ],
)
def test_an_error_in_a_header_names_the_candidates_line(old, new, words, line):
    source = gemm().replace(old, new)
    with pytest.raises(CompileError, match=re.escape(words)) as raised:
        built(source)
    assert line in source.split("\n")[raised.value.line - 1], str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("box = [64, 64]", "box = [128, 64]", "box = [64, 64] and swizzle = 128"),
        ("swizzle = 128", "swizzle = 0", "box = [64, 64] and swizzle = 128"),
        ("box = [64, 64]", "box = [1, 64, 64], shape = [1, 64, 64]", "with 3 axes"),
        ("box = [64, 64]", 'box = [64, 64], dtype = "float16"', "a float16 tensor map"),
    ],
)
def test_a_tensor_map_that_would_hang_the_loop_is_a_plan_error(old, new, words):
    lowered, binary = built(gemm().replace(old, new))
    with pytest.raises(PlanError, match=re.escape(words)):
        make_launches(resolve(lowered), binary)


def test_vectors_and_reductions_compile_for_a_t4():
    source = """#include <kerneltui/v1/vec.cuh>
      __global__ void kernel(kt::bf16* x, half* y) {
        const auto v = kt::gelu(kt::relu(kt::load<8>(x)));
        kt::store(x, v * kt::block_max(v[0])), kt::store(y, v);
      }"""
    assert "ld.global.v4" in nvrtc.compile_source(source, {}, ["kernel"], "sm_75").ptx


def test_the_emulator_refuses_hoppers_headers_at_their_line():
    source = "\n#include <kerneltui/v1/tma.cuh>\n__global__ void kernel() {}"
    with pytest.raises(NeedsGpu, match=r"line 2: .*tma\.cuh"):
        emulator.build(source, {}, ["kernel"], 60)


def test_the_watched_build_checks_the_librarys_stores_and_names_the_candidates_line():
    source = gemm()
    lowered, plain = built(source)
    with_lines = nvrtc.compile_source(source, lowered.macros, lowered.kernels, "sm_90a", True)
    symbol = plain.kernels["kernel"].symbol
    assert nvrtc.compile_source(
        watch.watched_source(plain.ptx, {symbol: 168}), {}, (), "sm_90a"
    ).cubin
    lines = {watch.source_line(plain, with_lines, site) for site in range(8)}
    assert all(re.search(r"::run\(|tile", source.split("\n")[line - 1]) for line in lines)
