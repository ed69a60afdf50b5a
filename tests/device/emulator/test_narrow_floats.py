"""half and bfloat16, over every bit pattern where that is possible."""

import math

import numpy as np
import pytest

BOTH = {
    "float(A(1.5f) + A(2) * A(3.0) - A(1) / A(4))": 7.25,
    "[] { A a = 1.f; a += A(2.f); a *= a; ++a; return float(-a); }()": -10,
    "(A(1.f) < A(2.f)) + 2 * (A(NAN) != A(NAN)) + 4 * __hne(A(NAN), A(1.f))": 3,
    "__hgtu(A(NAN), A(1.f)) + 2 * __hisnan(A(NAN)) + 4 * __hisinf(A(-INFINITY))": -1,
    "float(__hmax(A(NAN), A(2.f))) + float(__hmin(A(3.f), 4.f)) + float(__habs(A(-4.f)))": 9,
    "float(__hmax_nan(A(NAN), A(2.f)))": math.nan,
    "float(__hadd_sat(A(1.f), A(1.f))) + float(__hfma_relu(A(-2.f), A(2.f), A(1.f)))": 1,
    "float(hsqrt(A(9.f))) + float(hexp2(A(3.f))) + float(hrcp(A(4.f)))": 11.25,
    "float(::__hadd(A(1.5f), A(2.f)))": 3.5,
    "int(A(2.75f)) + bool(A(0.f))": 2,
    "__high2float(__hfma2(B(1.f, 2.f), B(3.f, 4.f), B(5.f, 6.f)))": 14,
    "__low2float(__lowhigh2highlow(B(1.f, 2.f) * B(3.f, 4.f) - B(1.f, 1.f)))": 7,
    "float(__hmax2(B(1.f, 5.f), h2sqrt(B(4.f, 4.f))).x)": 2,
    "float(__hgt2(B(1.f, 5.f), B(2.f, 2.f)).y) + 2 * __hbgt2(B(1.f, 5.f), B(2.f, 2.f))": 1,
    "__hlt2_mask(B(1.f, 5.f), B(2.f, 2.f))": 0xFFFF,
    "float(__shfl_sync(1, B(1.f, 5.f), 0).y) + float(__shfl_sync(1, A(2.f), 0))": 7,
    "[] { __shared__ B b; b = {1.f, 2.f}; atomicAdd(&b, b); atomicAdd(&b.y, 3.f);"
    " return float(b.y); }()": 7,
    "[] { union { uint4 raw; B b[4]; } u; u.raw = {}; return float(u.b[3].y); }()": 0,
    "[] { volatile A a; a = A(3.f); return float(const_cast<A&>(a)); }()": 3,
    "sizeof(B) + 10 * alignof(B) + 100 * alignof(A)": 244,
}
NAMED = {
    "__half22float2(__floats2half2_rn(1.f, 2.f)).y": 2,
    "__bfloat1622float2(__float22bfloat162_rn(make_float2(1.f, 2.f))).x": 1,
    "__half2float(__high2half(__halves2half2(__int2half_rn(1), __int2half_rn(2049))))": 2048,
    "__half2int_rn(half(2.5f)) + __half2short_rz(half(60000.f))": 2 + 32767,
    "__half_as_ushort(__double2half(1 + 0x1p-11 + 0x1p-40))": 0x3C01,
    "__half_raw(half(65520.f)).x + __bfloat16_as_ushort(1.f)": 0x7C00 + 0x3F80,
    "float(half(nv_bfloat16(3.f)))": 3,
    # The product is a tie, which only the tiny addend breaks.
    "float(__hfma(nv_bfloat16(7.f), nv_bfloat16(37.f), nv_bfloat16(-1e-30f)))": 258,
}


def stores(expressions):
    return "\n".join(f"*out++ = {expression};" for expression in expressions)


SOURCE = f"""
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define I (blockIdx.x * blockDim.x + threadIdx.x)

template <class A> __global__ void widen(const A* x, float* out) {{ out[I] = x[I]; }}
template <class A> __global__ void arithmetic(const A* a, const A* b, A* out) {{
  out += 4 * I;
  {stores(f"__h{name}(a[I], b[I])" for name in ("add", "sub", "mul", "div"))}
}}
__global__ void to_half(const float* x, half* out) {{
  out += 4 * I;
  {stores(f"__float2half{mode}(x[I])" for mode in ("", "_rd", "_ru", "_rz"))}
}}
__global__ void to_nv_bfloat16(const float* x, nv_bfloat16* out) {{
  out += 4 * I;
  {stores(f"__float2bfloat16{mode}(x[I])" for mode in ("", "_rd", "_ru", "_rz"))}
}}
template <class A, class B> __global__ void both(double* out) {{ {stores(BOTH)} }}
__global__ void named(double* out) {{ {stores(NAMED)} }}
"""
TYPES = ["half", "nv_bfloat16"]
KERNELS = [
    "named",
    *(f"to_{name}" for name in TYPES),
    *(f"{kernel}<{name}>" for kernel in ("widen", "arithmetic") for name in TYPES),
    *(f"both<{name}, {name}2>" for name in TYPES),
]
PATTERNS = np.arange(1 << 16, dtype=np.uint16)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def values(bits, name):
    wide = bits.view(np.float16) if name == "half" else (bits.astype("u4") << 16).view(np.float32)
    return wide.astype(float)


def rounded(x, name, to_whole=np.rint):
    digits, least_exponent, beyond = (11, -24, 2.0**16) if name == "half" else (8, -133, 2.0**128)
    step = np.exp2(np.maximum(np.frexp(x)[1] - digits, least_exponent).astype(float))
    result = to_whole(x / step) * step
    overflows = np.abs(to_whole(np.sign(x) * 0.75)) + np.isinf(x) > 0
    largest = np.where(overflows, np.inf, beyond * (1 - 2.0**-digits))
    return np.where(np.abs(result) >= beyond, np.copysign(largest, x), result)


@pytest.mark.parametrize("name", TYPES)
def test_every_value_widens_exactly(run, name):
    out = np.zeros(PATTERNS.size, np.float32)
    run(f"widen<{name}>", PATTERNS, out, grid=256, block=256)
    np.testing.assert_array_equal(out, values(PATTERNS, name))


@pytest.mark.parametrize("name", TYPES)
def test_rounding_at_and_beside_every_tie(run, name):
    exact = values(PATTERNS, name)
    ties = ((exact + np.roll(exact, 1)) / 2).astype(np.float32)
    anything = np.random.default_rng(0).integers(0, 2**32, 1 << 16, np.uint32).view(np.float32)
    beside = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([exact, ties, *beside, anything], dtype=np.float32)
    out = np.zeros((x.size, 4), np.uint16)
    run(f"to_{name}", x, out, grid=x.size // 256, block=256)
    for column, to_whole in enumerate([np.rint, np.floor, np.ceil, np.trunc]):
        expected = rounded(x.astype(float), name, to_whole)
        np.testing.assert_array_equal(values(out, name)[:, column], expected)
    if name == "half":
        np.testing.assert_array_equal(out.view(np.float16)[:, 0], x.astype(np.float16))


@pytest.mark.parametrize("name", TYPES)
def test_arithmetic_rounds_once(run, name):
    others = np.random.default_rng(0).permutation(PATTERNS)
    out = np.zeros((PATTERNS.size, 4), np.uint16)
    run(f"arithmetic<{name}>", PATTERNS, others, out, grid=256, block=256)
    a, b = values(PATTERNS, name), values(others, name)
    expected = rounded(np.stack([a + b, a - b, a * b, a / b], axis=1), name)
    np.testing.assert_array_equal(values(out, name), expected)


@pytest.mark.parametrize(
    ("kernel", "table"), [*((kernel, BOTH) for kernel in KERNELS[-2:]), ("named", NAMED)]
)
def test_operators_and_intrinsics(run, kernel, table):
    out = np.zeros(len(table))
    run(kernel, out, block=1)
    np.testing.assert_equal(dict(zip(table, out.tolist(), strict=True)), table)
