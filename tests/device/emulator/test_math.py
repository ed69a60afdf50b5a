"""Math functions and intrinsics, against NumPy, Python's math and exact values."""

import math
from statistics import NormalDist

import numpy as np
import pytest

each = np.vectorize
LIBRARY = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log1p")},
    **{name: getattr(np, name) for name in ("sqrt", "cbrt", "sin", "cos", "tan", "tanh", "sinh")},
    **{name: each(getattr(math, name)) for name in ("erf", "erfc", "lgamma", "asin", "atanh")},
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: x**-0.5,
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "erfcx": lambda x: np.exp(x * x) * each(math.erfc)(x),
    "normcdf": each(NormalDist().cdf),
    "normcdfinv": each(NormalDist().inv_cdf),
    "erfinv": lambda x: each(NormalDist().inv_cdf)((x + 1) / 2) / math.sqrt(2),
    "erfcinv": lambda x: -each(NormalDist().inv_cdf)(x / 2) / math.sqrt(2),
}
FAST = ["exp", "exp10", "log", "log2", "sin", "cos", "tan", "tanh"]
EPS = 2.0**-23
EXACT = {
    "fmaxf(NAN, 2.f) + fminf(3.f, NAN) + max(NAN, 4.f)": 9,
    "1 / fmaxf(-0.f, 0.f)": math.inf,
    "1 / fminf(0.f, -0.f)": -math.inf,
    "max(1.5f, 2.25) + fmax(1, 2.5f) + min(-3, 2)": 1.75,
    "max(-1, 1u)": 2**32 - 1,
    "min(size_t(5), size_t(3)) + max(int64_t(-4), int64_t(-9)) + abs(-7ll)": 6,
    "sizeof(exp(1.f)) + 10 * sizeof(exp(1.0)) + 100 * sizeof(pow(2.f, 2))": 484,
    "abs(-2.5f) + fabs(-1.0) + std::sqrt(16.f) + std::abs(-2)": 9.5,
    "powf(-2.f, 3.f) + fmodf(7.5f, 2.f) + ldexpf(3.f, 2) + norm3df(2, 3, 6)": 12.5,
    "roundf(2.5f) + 10 * rintf(2.5f) + 100 * truncf(-1.9f)": -77,
    "fmaf(1 + FLT_EPSILON, 1 - FLT_EPSILON, -1.f)": -(EPS**2),
    "sinpif(1001.f) + cospi(-7.5)": 0,
    "float(erfcx(30.0))": np.float32(0.018795888861416751),
    "float(erfinv(1e-20) * 1e20)": np.float32(math.sqrt(math.pi) / 2),
    "erfinvf(-1.f)": -math.inf,
    "isnan(NAN) + 2 * !!isinf(-INFINITY) + 4 * isfinite(FLT_MAX) + 8 * !!signbit(-0.f)": 15,
    "__isnanf(NAN) + 2 * __isinff(INFINITY) + 4 * __finitef(1.f)": 7,
    "__expf(-INFINITY) + __saturatef(NAN) + __saturatef(7.f)": 1,
    "__powf(-2.f, 2.f)": math.nan,
    "__fdividef(1e38f, 2e38f) + __fdividef(3.f, 2.f) + __frcp_rn(4.f)": 1.75,
    "__fadd_ru(1.f, 1e-30f)": 1 + EPS,
    "__fadd_rd(1.f, -1e-30f)": 1 - EPS / 2,
    "__fmul_rz(FLT_MAX, 2.f) == FLT_MAX": 1,
    "__fdiv_ru(1.f, 3.f) - __fdiv_rd(1.f, 3.f)": EPS / 4,
    "__float2int_rn(2.5f) + 10 * __float2int_ru(2.1f) + 100 * __float2int_rd(-0.1f)": -68,
    "__float2int_rz(3e9f)": 2**31 - 1,
    "__float2uint_rn(-5.f) + __float2int_rn(NAN)": 0,
    "__int2float_rz(16777219)": 16777218,
    "__ll2float_ru((1ll << 60) + 1)": 2**60 + 2**37,
    "__float_as_uint(-1.f)": 0xBF800000,
    "__hiloint2double(__double2hiint(0.1), __double2loint(0.1))": 0.1,
    "__popc(0xf0f0) + 100 * __popcll(~0ull)": 6408,
    "__clz(0) + 100 * __clz(1) + 10000 * __clzll(1)": 633132,
    "__ffs(0) + 10 * __ffs(8) + 100 * __ffsll(1ll << 40)": 4140,
    "__brev(6)": 0x60000000,
    "__fns(0b10110, 0, 3)": 4,
    "__umulhi(0xffffffffu, 10)": 9,
    "__mulhi(-1, 10) + (long long)__umul64hi(1ull << 63, 12)": 5,
    "__mul24(0x1ffffff, 3) + __sad(-2, 5, 10) + __hadd(INT_MAX, 1)": 14 + 2**30,
    "__byte_perm(0x33221100, 0x77665544, 0x7025)": 0x77002255,
    "__funnelshift_l(0xf0000000, 1, 36) + __funnelshift_rc(1, 7, 99)": 0x1F + 7,
    "__dp4a(int(0xff020304), int(0x01010180), 5)": -1 + 2 + 3 - 512 + 5,
    "__dp4a(0xff020304u, 0x01010180u, 5u)": 255 + 2 + 3 + 512 + 5,
    "__dp2a_hi(int(0xffff0002), 0x05030000, 0)": 1,
    "CUDART_INF_F": math.inf,
}


def stores(expressions):
    return "\n".join(f"*out++ = {expression};" for expression in expressions)


SOURCE = f"""
#include <math_constants.h>
__global__ void library(const float* xs, double* out) {{
  float x = xs[threadIdx.x];
  out += threadIdx.x * {2 * len(LIBRARY)};
  {stores(call for name in LIBRARY for call in (f"{name}f(x)", f"{name}(double(x))"))}
}}
__global__ void fast(const float* xs, double* out) {{
  out += threadIdx.x * {len(FAST)};
  {stores(f"__{name}f(xs[threadIdx.x])" for name in FAST)}
}}
__global__ void exact(double* out) {{ {stores(EXACT)} }}
"""
X = np.linspace(0.01, 0.99, 32, dtype=np.float32)


@pytest.mark.parametrize("name", LIBRARY)
def test_library_function(run, name):
    out = np.zeros((32, len(LIBRARY), 2))
    run("library", X, out)
    single, double = out[:, list(LIBRARY).index(name)].T
    expected = LIBRARY[name](X.astype(float))
    np.testing.assert_allclose(single, expected, rtol=4 * EPS)
    np.testing.assert_allclose(double, expected, rtol=1e-12)


def test_fast_intrinsics(run):
    out = np.zeros((32, len(FAST)))
    run("fast", X, out)
    np.testing.assert_allclose(out.T, [LIBRARY[name](X.astype(float)) for name in FAST], rtol=1e-6)


@pytest.mark.parametrize("expression", EXACT)
def test_exact_value(run, expression):
    out = np.zeros(len(EXACT))
    run("exact", out, block=1)
    np.testing.assert_equal(out[list(EXACT).index(expression)], float(EXACT[expression]))
