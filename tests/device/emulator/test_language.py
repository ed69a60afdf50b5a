"""Kernel names, arguments, variables, vectors, atomics, and the faults that they can raise."""

import numpy as np
import pytest

from kerneltui.device.emulator.toolchain import host_compiler, identity
from kerneltui.plan.errors import KernelFault

SOURCE = r"""
#include <assert.h>
#include <stdio.h>

extern "C" __global__ void __launch_bounds__(64, 2) read(int* out) { *out = 1; }
namespace ns { __global__ void inner(int* out) { *out = 2; } }
template <int A, class B = int> __global__ void pick(B* out) { *out = A; }

struct Pair { short a; double b; };
__global__ void arguments(char c, double* out, const __grid_constant__ Pair p,
                          bool flag, int64_t big, float f) {
  printf("%d %f\n", c, f);
  out[0] = c, out[1] = p.a, out[2] = p.b, out[3] = flag, out[4] = big, out[5] = f;
}

__constant__ int table[3] = {10, 20, 30};
__device__ int calls;
__device__ __noinline__ int look_up(int at) { return table[at]; }
__global__ void variables(int* out) { *out = look_up(calls++); }

static_assert(alignof(float4) == 16 && alignof(float2) == 8 && alignof(float3) == 4, "");
static_assert(alignof(uchar4) == 4 && alignof(short4) == 8 && alignof(double2) == 16, "");
static_assert(sizeof(float3) == 12 && sizeof(longlong2) == 16, "");

__global__ void vectors(const float* x, float* out) {
  float4 v = __ldg(reinterpret_cast<const float4*>(x));
  __stcs(reinterpret_cast<float4*>(out), make_float4(v.w, v.z, v.y, v.x));
  struct { float pad, cells[2]; } local;
  *reinterpret_cast<float2*>(local.cells) = __ldcs(reinterpret_cast<const float2*>(x) + 2);
  out[4] = local.cells[1];
}

#define ACCESS(name) __global__ void name(float* x, float* out, int at)
__device__ float first(float4 v) { return v.x; }
ACCESS(load) { *out = ((float4*)(x + at))->y; }
ACCESS(copy) { *(float4*)out = *(float4*)(x + at); }
ACCESS(store) { *(float4*)(out + at) = make_float4(1, 2, 3, 4); }
ACCESS(by_reference) { (float4&)out[at] = make_float4(1, 2, 3, 4); }
ACCESS(hinted) { *out = __ldg((float4*)(x + at)).x; }
ACCESS(passed) { *out = first(*(float4*)(x + at)); }

__global__ void traps() { if (threadIdx.x == 5 && blockIdx.x == 1) __trap(); }
__global__ void asserts(int n) { assert(threadIdx.x < n); }

__device__ float atomicMax(float* address, float value) {
  int old = __float_as_int(*address), seen;
  do {
    seen = old;
    old = atomicCAS((int*)address, seen, __float_as_int(fmaxf(value, __int_as_float(seen))));
  } while (seen != old);
  return __int_as_float(old);
}

__global__ void atomics(int* i, unsigned* u, unsigned long long* big, float* f, double* d) {
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(i, t), atomicSub(i + 1, 2), atomicMin(i + 2, 9 - t), atomicMax_block(i + 3, t - 9);
  atomicAdd(i + 5, atomicExch(i + 4, 3));
  atomicOr(u, 1u << t % 5), atomicXor(u + 1, t + 1), atomicInc(u + 2, 9), atomicDec(u + 3, 9);
  atomicAnd(u + 4, ~(1u << t % 5));
  atomicAdd_system(big, 1ull << 40), atomicCAS(big + 1, 0ull, 1ull << 50);
  atomicAdd((float4*)f, make_float4(1, 2, 3, 0.5f)), atomicAdd(f + 4, 1), atomicMax(f + 5, t / 2.f);
  atomicAdd(d, 0.25);
}
"""
ACCESSES = ["load", "copy", "store", "by_reference", "hinted", "passed"]
NAMED = {"read": 1, "ns::inner": 2, "pick<3>": 3, "pick<(8 >> 1), int>": 4}
KERNELS = [*NAMED, *ACCESSES, "arguments", "variables", "vectors", "traps", "asserts", "atomics"]


def line_of(text):
    return SOURCE[: SOURCE.index(text)].count("\n") + 1


@pytest.mark.parametrize(("kernel", "value"), NAMED.items())
def test_kernels_are_named_as_in_a_plan(run, kernel, value):
    out = np.zeros(1, np.int32)
    run(kernel, out)
    assert out[0] == value


def test_arguments_of_each_size_arrive_and_printf_is_silent(run, capfd):
    out = np.zeros(6)
    pair = np.array((-3, 0.1), np.dtype("i2, f8", align=True))[()]
    run("arguments", np.int8(65), out, pair, np.True_, np.int64(-(2**40)), 1.5)
    assert out.tolist() == [65, -3, 0.1, 1, -(2**40), 1.5]
    assert capfd.readouterr().out == ""


def test_device_variables_last_from_launch_to_launch(run):
    out = np.zeros(3, np.int32)
    for call in range(3):
        run("variables", out[call:], block=1)
    assert out.tolist() == [10, 20, 30]


def test_vectors_and_cache_hints(run):
    out = np.zeros(8, np.float32)
    run("vectors", np.arange(8, dtype=np.float32), out)
    assert out[:5].tolist() == [3, 2, 1, 0, 5]


@pytest.mark.parametrize("kernel", ACCESSES)
def test_a_misaligned_vector_is_a_fault(run, kernel):
    if kernel == "by_reference" and "clang" in identity(host_compiler()):
        pytest.skip("clang does not check a store through a reference")
    x, out = np.zeros((2, 8), np.float32)
    run(kernel, x, out, 4)
    with pytest.raises(KernelFault, match="needs 16-byte alignment is off by 8") as fault:
        run(kernel, x, out, 2)
    assert fault.value.line == line_of(f"ACCESS({kernel})")


def test_a_trap_names_its_line_and_thread(run):
    place = r"thread \(5, 0, 0\) of block \(1, 0, 0\)"
    with pytest.raises(KernelFault, match=f"line {line_of('__trap')}: __trap.*{place}"):
        run("traps", grid=3)


def test_a_failed_assert_is_quoted(run):
    run("asserts", 32)
    with pytest.raises(KernelFault, match=r"assert\(threadIdx.x < n\) failed, in thread \(31,"):
        run("asserts", 31)


def test_atomics(run, reverse):
    i, u = np.zeros(6, np.int32), np.array([0, 0, 0, 0, 0xFF], np.uint32)
    big, f, d = np.zeros(2, np.uint64), np.zeros(6, np.float32), np.zeros(1)
    run("atomics", i, u, big, f, d, grid=2, reverse=reverse)
    assert i.tolist() == [2016, -128, -54, 54, 3, 63 * 3]
    assert u.tolist() == [31, 64, 4, 6, 0xE0]
    assert big.tolist() == [64 << 40, 1 << 50]
    assert [*f, *d] == [64, 128, 192, 32, 64, 31.5, 16]


@pytest.mark.parametrize(
    ("args", "launch", "message"),
    [
        ([], {}, r"arguments of \[4\] bytes, not \[\]"),
        ([np.int64(1)], {}, r"not \[8\]"),
        ([1], {"block": (32, 33)}, "1 to 1024 threads"),
        ([1], {"block": 0}, "1 to 1024 threads"),
        ([1], {"grid": -1}, "no GPU takes"),
        ([1], {"shared": 1 << 20}, "no GPU takes"),
    ],
)
def test_a_launch_that_would_corrupt_the_process_is_refused(run, args, launch, message):
    with pytest.raises(ValueError, match=message):
        run("asserts", *args, **launch)
