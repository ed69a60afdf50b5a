"""What is built, what is refused, and what happens when the compiler is missing or slow."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from kerneltui.device.emulator import unit
from kerneltui.device.emulator.build import build, build_version, host_compiler
from kerneltui.device.emulator.module import EmulatedModule
from kerneltui.plan.errors import NeedsGpu
from kerneltui.records.errors import UserError

COUNTER = """
template <class T> __device__ T& cell() { static T value; return value; }
__global__ void run(int* out) { *out = ++cell<int>(); }
"""
EXCHANGE = """
__global__ void run(int* out) {
  __shared__ int cells[64];
  cells[threadIdx.x] = __shfl_xor_sync(~0u, threadIdx.x, 1);
  __syncthreads();
  out[threadIdx.x] = cells[threadIdx.x ^ 32];
}
"""
SECRET = "swordfish"


def refusal(source, timeout_s=60):
    with pytest.raises(NeedsGpu) as refused:
        build(source, {}, ["run"], timeout_s)
    return refused.value


def kernel(body, before=""):
    return f"{before}\n__global__ void run(int* out) {{ {body} }}"


def first_output(run, name="run"):
    out = np.zeros(1, np.int32)
    run(name, out, block=1)
    return out[0]


@pytest.fixture
def wrapped_compiler(tmp_path, monkeypatch):
    """Sets CXX to a shell script, in which $REAL is the real compiler."""
    real = host_compiler()

    def wrap(script):
        path = tmp_path / "wrapper"
        path.write_text(f"#!/bin/sh\nREAL='{real}'\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("CXX", str(path))

    return wrap


def test_macros_break_no_header_and_reach_kernel_names(emulate):
    source = """\ufeff#include <cuda_bf16.h>\r
    #define A not a type\r
    #include <cuda_fp16.h>\r
    template <int Size> __global__ void run(int* out) {\r
      #pragma unroll\r
      for (int i = 0; i < Size; ++i) *out += T * value * x;\r
      assert(Kernel);\r
    }"""
    macros = {"T": 3, "N": 4, "value": 2.0, "x": -1, "Kernel": True}
    assert first_output(emulate(source, ["run<N>"], macros), "run<N>") == -24


def test_words_in_comments_strings_and_dead_branches_are_not_refused(emulate):
    before = '#pragma pack(1)\nstruct P { char c; int i; };\n#if 0\nasm("trap;");\n#endif'
    body = r"""*out = sizeof(P) + sizeof("asm \" wmma") + sizeof(R"(asm")") + '"' + 1'000; // asm"""
    assert first_output(emulate(kernel(body + "\n", before))) == 5 + 11 + 5 + 34 + 1000


@pytest.mark.parametrize(
    ("newer", "expected"), [("*out = 1;", 1), ('asm("mov.u32 %0, 1;" : "=r"(*out));', 2)]
)
def test_the_path_for_older_cards_is_taken_only_when_the_newer_cannot_run(emulate, newer, expected):
    body = f"\n#if __CUDA_ARCH__ >= 700\n{newer}\n#else\n*out = 2;\n#endif\n"
    assert first_output(emulate(kernel(body))) == expected


@pytest.mark.parametrize("older", ["", "#else\n// nothing", "#else\n__trap();"])
def test_a_kernel_with_no_real_path_for_older_cards_is_refused(older):
    body = f'\n#if __CUDA_ARCH__ >= 800\nasm("exit;");\n{older}\n#endif\n'
    assert "inline PTX" in refusal(kernel(body)).reason


@pytest.mark.parametrize(
    ("before", "body", "reason"),
    [
        ("", 'asm volatile("exit;");', "inline PTX"),
        ("#define JOIN(a, b) a##b", 'JOIN(__as, m__)("nop");', "inline PTX"),
        ("#include <mma.h>", "nvcuda::wmma::fill_fragment(f, 0);", "tensor cores"),
        ("#include <cuda.h>", "CUtensorMap* map;", "TMA"),
        ("#include <cooperative_groups.h>", "cooperative_groups::this_cluster();", "clusters"),
        ("#include <cooperative_groups.h>", "cooperative_groups::this_grid().sync();", "grid-wide"),
        ("", "tex2D<float>(0, 0, 0);", "tex2D"),
        ("", "extern __shared__ int scalar;", "not an array"),
    ],
)
def test_what_needs_a_gpu_is_named_with_its_line(before, body, reason):
    refused = refusal(kernel(body, before))
    assert reason in refused.reason
    assert refused.line == 2


@pytest.mark.parametrize("header", ["cub/cub.cuh", "cuda/barrier", "curand_kernel.h"])
def test_a_header_with_no_standin_is_named(header):
    assert f"<{header}> has no stand-in" in refusal(kernel("", f"#include <{header}>")).reason


@pytest.mark.parametrize(
    ("before", "body", "name"),
    [
        ('extern "C" int getpid();', "*out = getpid();", "getpid"),
        ('extern "C" __attribute__((weak)) int getpid();', "*out = getpid();", "getpid"),
        ('extern "C" int mmap();', "*out = mmap();", "mmap"),
        ("", '__builtin_printf("%d", *out);', "printf"),
    ],
)
def test_the_c_library_is_out_of_reach(before, body, name):
    assert f"uses {name}," in refusal(kernel(body, before)).reason


@pytest.mark.parametrize(
    "attempt",
    [
        '#include "FILE"',
        "#include <../../../../../../../..FILE>",
        '#define NAME "FILE"\n#include NAME',
        '%:include "FILE"',
        '#line 1 "FILE"\nnot C++',
        '#define HASH #\nHASH include "FILE"',
        '#define HASH #\nHASH 1 "FILE"\nnot C++',
        '#if !__has_include("FILE")\n#error absent\n#endif',
        'asm(".include \\"FILE\\"");',
        'int v __attribute__((section(".data\\n.include \\"FILE\\"\\n#"))) = 1;',
        '<: <: gnu::section(".data\\n.incbin \\"FILE\\"\\n#") :> :> int v = 1;',
        "__attribute__((constructor)) void on_loading() {}",
    ],
)
def test_no_file_of_the_host_is_read_or_quoted(attempt, tmp_path):
    path = tmp_path / "private.h"
    path.write_text(f"int {SECRET} = {SECRET}_too;\n")
    reason = refusal(kernel("", attempt.replace("FILE", str(path)))).reason
    assert SECRET not in reason
    assert "failed on it" not in reason  # which is how the assembler's complaint would end


def test_a_file_that_slips_past_the_include_filter_is_still_refused(tmp_path, monkeypatch):
    path = tmp_path / "private.h"
    monkeypatch.setattr(unit, "rewrite_includes", lambda source, _: source)
    for text in (f"int {SECRET};", f"#error {SECRET}"):
        path.write_text(text)
        assert SECRET not in refusal(kernel("", f'#include "{path}"')).reason


def test_modules_share_no_variables_even_from_one_file(tmp_path):
    path, out = tmp_path / "counter.so", np.zeros(1, np.int32)
    path.write_bytes(build(COUNTER, {}, ["run"], 60))
    first, second = EmulatedModule(path, ["run"]), EmulatedModule(path, ["run"])
    launch = ("run", (1, 1, 1), (1, 1, 1), 0, [np.uint64(out.ctypes.data).tobytes()])
    counts = []
    for module in (first, first, second):
        module.launch(*launch)
        counts.append(int(out[0]))
    assert counts == [1, 2, 1]
    for module in (first, first, second):
        module.close()
    with pytest.raises(ValueError, match="closed"):
        first.launch(*launch)


def test_processes_that_start_together_share_one_runtime(tmp_path):
    script = (
        "from kerneltui.device.emulator.build import build\n"
        f"assert build({COUNTER!r}, {{}}, ['run'], 60).startswith(b'\\x7fELF')"
    )
    environment = {**os.environ, "KERNELTUI_CACHE_DIR": str(tmp_path)}
    builders = [subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(3)]
    assert [builder.wait() for builder in builders] == [0, 0, 0]
    assert [path.suffix for path in (tmp_path / "emulator").iterdir()] == [".o"]


def test_the_portable_stack_switch(emulate, wrapped_compiler):
    before = build_version()
    wrapped_compiler('exec "$REAL" -DKERNELTUI_UCONTEXT "$@"')
    assert build_version() != before
    assert b"swapcontext" in build(EXCHANGE, {}, ["run"], 60)
    out = np.zeros(64, np.int32)
    emulate(EXCHANGE)("run", out, grid=2, block=64)
    assert (out == np.arange(64) ^ 33).all()


def test_a_compiler_that_hangs_is_ended_with_its_children(wrapped_compiler):
    wrapped_compiler('case "$*" in *-E*) sleep 600;; esac\nexec "$REAL" "$@"')
    assert "took over 0.2 s" in refusal(COUNTER, timeout_s=0.2).reason


def test_a_compiler_that_cannot_build_the_runtime_is_not_the_kernels_fault(wrapped_compiler):
    wrapped_compiler('case "$*" in *.cpp*) echo "error: no stdio.h" >&2; exit 1;; esac')
    with pytest.raises(UserError, match=r"no stdio\.h.*Install g\+\+"):
        build(COUNTER, {}, ["run"], 60)


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERNELTUI_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(UserError, match="Set KERNELTUI_CACHE_DIR"):
        build(COUNTER, {}, ["run"], 60)


def test_a_missing_or_false_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", shutil.which("false"))
    with pytest.raises(UserError, match=r"does not run as a C\+\+ compiler"):
        build_version()
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(UserError, match=r"no-such-compiler.*Unset CXX"):
        host_compiler()
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"none is on PATH.*apt install g\+\+"):
        host_compiler()
