import dataclasses

import pytest

from kerneltui.export.cpp import formats, trial_build
from kerneltui.export.cpp.device_code import device_code
from kerneltui.export.cpp.names import identifiers
from kerneltui.records.errors import UserError
from tests.export.cpp.programs import needs_nvcc


@pytest.mark.parametrize(
    "marked",
    [
        "@float twice(float v) { return 2 * v; }",
        "@float later(float);\ntemplate <class T, bool B = (1 > 2)>\n@T same(T v) { return v; }",
        "namespace a { @float4 operator-(float4 p) { return p; } }\n@int b() { return 1; }",
        "struct alignas(16) S {\n public:\n  @S(int v) : x{v}, y(v) {}\n  S() = default;\n"
        "  @operator int() const { return x; }\n  int x = f(1), y;\n"
        "  static constexpr int T[1] = {1};\n};",
        "@constexpr int TABLE[2] = {1, 2};\n@unsigned counter;\nconstexpr int Q = cdiv(3, 2);",
        "#define DEV static __device__\n#define FAST DEV inline\nFAST void f() { int g(1); }",
        "#define MAKE(n) __device__ void f##n() {}\nMAKE(1)\n@int g() { return '}'; }",
        "__global__ void __launch_bounds__(64) k() {}\n__constant__ float w[4];",
        'enum class E { A, B };\nusing F = void (*)(int);\nstatic_assert(sizeof(F) == 8, "f() {");',
        "typedef struct { int x; } P;\nstruct Q { int x; } q;\n// int f() {}\n/* int g() {} */",
        'extern "C" __device__ unsigned __nvvm_get_smem_pointer(void*);',
        'extern "C" {\n__device__ unsigned __nvvm_get_smem_pointer(void*);\n}',
    ],
)
def test_only_what_has_no_annotation_becomes_the_devices(marked):
    assert device_code(marked.replace("@", ""), {}).text == marked.replace("@", "__device__ ")


@pytest.mark.parametrize(
    "source",
    [
        'extern "C" __global__ void k();',
        'extern "C" {\n__global__ void k() { int i; }\n}',
        'extern "C" __device__ int f() { return 1; }',
    ],
)
def test_definitions_lose_their_c_names(source):
    assert device_code(source, {}).text == source.replace('"C"', '"C++"')


def test_includes_move_out_of_the_namespace():
    source = '#pragma once\r\n#include <cfloat>\r\n#if N\r\n # include "cuda_fp16.h"\r\n#endif\r\n'
    code = device_code(source + "/*\n#include <mma.h>\n*/", {"N": 1})
    assert code.headers == ("cfloat", "cuda_fp16.h")
    assert code.text == "#if N\n#endif\n/*\n" + code.text.split("/*\n")[1]


@pytest.mark.parametrize(
    "directive", ['#include "notes.txt"', "#include </notes.txt>", '#inc\\\nlude "notes.txt"']
)
def test_a_branch_that_the_judge_skipped_reads_no_file(directive):
    code = device_code(f"#ifndef __CUDA_ARCH__\n{directive}\n#endif\n", {})
    assert code.headers == ()
    assert not any(line.startswith("#inc") for line in code.text.split("\n"))


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        ("std::uint32_t n = cuda::std::min(1, 2);", ()),
        ("int n = std::min(1, 2);", ("--expt-relaxed-constexpr",)),
        ("auto f = [] __device__ (int) {};", ("--extended-lambda",)),
    ],
)
def test_flags_are_asked_for_only_where_needed(body, flags):
    assert device_code(f"__global__ void k() {{ {body} }}", {}).flags == flags


def test_names_clash_with_nothing():
    names = ["A", "a", "self.net[0].weight", "int", "stream", "out[1]", "größe", "λ", "_1"]
    spelled = [
        "a",
        "a_2",
        "net_0_weight",
        "int_2",
        "stream_2",
        "out_1",
        "gr_e",
        "tensor",
        "tensor_1",
    ]
    assert list(identifiers(names).values()) == spelled


def with_more(verified, code):
    return dataclasses.replace(verified, source=verified.source + code)


@needs_nvcc
def test_code_that_only_nvcc_sees_is_pointed_out(case, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "build_trouble", trial_build.build_trouble)
    hidden = with_more(case("layers"), "#ifndef __CUDACC_RTC__\n#error Not this.\n#endif\n")
    branches, trouble = formats.export_header(hidden, tmp_path / "fast").caveats
    assert "ask for __CUDACC_RTC__" in branches
    assert "nvcc does not build it here" in trouble
    assert "Not this." in trouble


def test_without_nvcc_the_header_is_written_all_the_same(case, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "build_trouble", trial_build.build_trouble)
    monkeypatch.setattr(trial_build, "toolkit_program", lambda name: None)
    folder = tmp_path / "my layers"
    exported = formats.export_header(case("layers"), folder)
    assert exported.caveats == ["There is no nvcc here, so it has not been built."]
    assert "namespace kerneltui_my_layers {" in (folder / "my_layers.cuh").read_text()
    with pytest.raises(UserError, match="--force"):
        formats.export_kernelbench(case("layers"), folder)
    formats.export_kernelbench(case("layers"), folder, force=True)
    assert [path.name for path in folder.glob("m*")] == ["model_new.py"]
