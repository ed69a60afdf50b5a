"""The watched build, as far as it can be seen without a card."""

import re

import pytest

from kerneltui.compile.nvrtc import compile_source
from kerneltui.device.watch import build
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
    (access,) = accesses_in(instruction)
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
    assert not accesses_in(instruction)


def accesses_in(instruction):
    ptx = Ptx(f".visible .entry run() {{\n{instruction}\n}}")
    (function,) = ptx.functions()
    return [access for each in function.instructions for access in ptx.accesses(each)]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_it_compiles_within_the_same_registers_and_knows_its_lines(arch):
    plain, with_lines = (compile_source(SOURCE, {}, ["run"], arch, info) for info in (False, True))
    source = build.watched_source(plain)
    assert plain.kernels["run"].symbol.encode() in compile_source(source, {}, (), arch).cubin
    assert build.architecture(plain) == arch
    assert re.findall(r"\.maxnreg (\d+)", source) == ["32"]
    sites = [int(number) // 2 for number in re.findall(r"kt_site, (\d+);", source)]
    assert {3, 7, 9, 10} <= {build.source_line(plain, with_lines, site) for site in sites}
