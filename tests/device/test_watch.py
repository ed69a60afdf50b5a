"""The watched build, as far as it can be seen without a card."""

import re

import pytest

from kerneltui.compile.nvrtc import compile_source, compile_to_ptx
from kerneltui.device.watch import build, flow
from kerneltui.device.watch.ptx import Ptx

SOURCE = """#include <mma.h>
using namespace nvcuda::wmma;
__device__ __noinline__ float at(const float* p, int i) { __syncthreads(); return p[i]; }
__global__ void __launch_bounds__(1024, 2) run(float* x, half* h, int n) {
  __shared__ float s[64];
  printf("// %d;", n);
  x[n] = at(x, n) + at(s, n) + sinf(x[1]) + __isGlobal(n ? x : s);
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  load_matrix_sync(a, h, n);
  h[0] = a.x[0];
}"""


@pytest.mark.parametrize(
    ("instruction", "size", "is_write"),
    [
        ("ld.global.nc.L2::128B.v4.f32 {%f1, %f2, %f3, %f4}, [%rd1+-16];", "16;", False),
        ("@!%p1 st.u8 [%rd1], %rs1;", "1;", True),
        ("{ .reg .b64 to; again:atom.add.noftz.bf16x2 %r1, [to], %r2; }", "4;", True),
        ("cp.async.cg.shared.global.L2::cache_hint [%r1], [%rd1], 16, %rd2;", "16;", False),
        ("cp.async.ca.shared.global [%r1], [%rd1], 16, %r2;", "%r2;", False),
        ("{ .reg .pred p; cp.async.ca.shared.global [%r1], [%rd1], 8, p; }", "0, 8, p;", False),
        ("cp.async.bulk.global.shared::cta.bulk_group [%rd1], [%r1], %r2;", "%r2;", True),
        ("wmma.store.d.sync.aligned.col.m32n8k16.f32 [%rd1], {%f1}, %r1;", "%r1, 28, 128;", True),
        ("cp.async.bulk.tensor.2d.shared::cluster.global [%r1], [%rd1, {%r2}], [%r3];", "", False),
        ("prefetch.global.L2 [%rd1];", "", True),
    ],
)
def test_each_form_of_access_has_its_size(instruction, size, is_write):
    (access,) = (each for each in accesses_in(instruction) if each.may_be_tagged)
    assert access.setup.partition("kt_bytes, ")[2] == size
    assert not size or access.is_write == is_write


@pytest.mark.parametrize(
    "instruction",
    [
        "ld.shared::cta.f32 %f1, [%rd1];",
        "ld.param.u64 %rd1, [run_param_0];",
        "ld.global.u32 %r1, [variable+4];",
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%r1], %f1, [%r2];",
        "cp.async.mbarrier.arrive.b64 [%rd1];",
        "// ld.global.f32 %f1, [%rd1];",
    ],
)
def test_what_cannot_reach_a_tensor_is_left_alone(instruction):
    assert not any(access.may_be_tagged for access in accesses_in(instruction))


def accesses_in(instruction):
    return read(instruction)[2]


def read(body):
    arrays = ".shared .align 4 .b8 a[512];\n.extern .shared .align 16 .b8 b[];"
    ptx = Ptx(f"{arrays}\n.visible .entry run() {{\n{body}\n}}")
    (function,) = ptx.functions
    accesses = [access for each in function.instructions for access in each.accesses]
    return function, flow.Pointers(function, ptx.variables), accesses


@pytest.mark.parametrize(
    ("steps", "size"),
    [
        ("mad.lo.s32 %r9, %r5, 4, %r1;", "512"),
        ("mov.u32 %r9, %r1; again: add.s32 %r9, %r9, 16; @%p1 bra again;", "512"),
        ("add.s32 %r3, %r2, 1023; and.b32 %r9, %r3, -1024;", "%dynamic_smem_size"),
        ("neg.s32 %r3, %r2; and.b32 %r4, %r3, 127; add.s32 %r9, %r2, %r4;", "%dynamic_smem_size"),
        ("selp.b32 %r9, %r1, %r2, %p1;", None),
        ("mov.u32 %r9, %r1; @%p1 ld.param.u32 %r9, [other];", None),
        ("sub.s32 %r3, %r5, %r1; add.s32 %r9, %r3, %r1;", None),
        ("sub.s32 %r3, %r2, %r1; add.s32 %r9, %r3, %r1;", None),
        ("and.b32 %r3, %r1, 127; add.s32 %r9, %r5, %r3;", None),
        ("mapa.shared::cluster.u32 %r9, %r1, 1;", None),
    ],
)
def test_an_access_is_held_to_an_array_only_if_it_is_surely_meant_for_it(steps, size):
    _, pointers, accesses = read(f"mov.u32 %r1, a; mov.u32 %r2, b; {steps} st.shared.u8 [%r9], 0;")
    variable = pointers.variable(accesses[-1])
    assert (variable and variable.size) == size


@pytest.mark.parametrize(
    ("between", "checked"),
    [
        ("", ["0", "8"]),
        ("add.s32 %r1, %r1, 4;", ["4", "0", "8"]),
        ("@%p1 bra on;", ["4", "0", "8"]),
    ],
)
def test_a_row_of_accesses_is_checked_at_its_ends(between, checked):
    first, second, third = (f"ld.shared.f32 %f1, [%r1+{offset}];" for offset in (4, 0, 8))
    function, _, accesses = read(first + second + between + third)
    assert [access.offset for access in accesses if access in flow.outermost(function)] == checked


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("STORE LOAD", 2),
        ("STORE bar.warp.sync -1; LOAD", 0),
        ("STORE @%p1 bar.sync 0; LOAD", 2),
        ("STORE ld.shared.f32 %f1, [b+4];", 0),
        ("STORE ld.volatile.shared.f32 %f1, [a];", 0),
        ("again: STORE bar.sync 0; LOAD @%p1 bra again;", 2),
        ("again: STORE bar.sync 0; LOAD bar.sync 0; @%p1 bra again;", 0),
        ("@%p1 bra other; STORE bra.uni end; other: LOAD end: ret;", 2),
    ],
)
def test_lanes_record_only_the_accesses_that_could_race(body, count):
    body = body.replace("STORE", "st.shared.f32 [a], %f1;")
    function, pointers, _ = read(body.replace("LOAD", "ld.shared.f32 %f1, [a+4];"))
    assert len(flow.unordered(function, pointers)) == count


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_it_compiles_within_the_same_registers_and_knows_its_lines(arch):
    plain, with_lines = (compile_source(SOURCE, {}, ["run"], arch, info) for info in (False, True))
    assert compile_to_ptx(SOURCE, {}, ["run"], arch) == plain.ptx
    source = build.watched_source(plain.ptx, {plain.kernels["run"].symbol: 30})
    assert plain.kernels["run"].symbol.encode() in compile_source(source, {}, (), arch).cubin
    assert build.architecture(plain.ptx) == arch
    assert re.findall(r"\.maxnreg (\d+)", source) == ["32"]
    sites = [build.decoded(int(code))[0] for code in re.findall(r"u32 kt_code, (\d+);", source)]
    assert {3, 7, 9, 10} <= {build.source_line(plain, with_lines, site) for site in sites}


@pytest.mark.parametrize(
    ("bounds", "body", "needed"),
    [
        ("__launch_bounds__(256)", "*x = 1; __syncthreads();", False),
        ("__launch_bounds__(256)", "atomicAdd(x, 1);", False),
        ("", "*x = 1;", True),
        ("__launch_bounds__(256)", "while (!*(volatile int*)x);", True),
        ("__launch_bounds__(256)", "while (atomicCAS(x, 0, 1));", True),
    ],
)
def test_registers_are_limited_where_blocks_must_fit_as_before(bounds, body, needed):
    ptx = compile_to_ptx(f"__global__ void {bounds} run(int* x) {{ {body} }}", {}, ["run"], "sm_90")
    assert build.needs_registers(ptx) == needed
