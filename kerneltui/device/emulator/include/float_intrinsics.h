// Fast math, arithmetic with a stated rounding, and conversions.
#pragma once
#include "c_library.h"
#include "runtime_calls.h"

// The hardware works in base 2. Doing the same keeps its larger errors, and its NaN for __powf(-2, 2).
inline float __expf(float x) { return exp2f(x * float(M_LOG2E)); }
inline float __exp10f(float x) { return exp2f(x * float(M_LN10 / M_LN2)); }
inline float __log2f(float x) { return log2f(x); }
inline float __logf(float x) { return log2f(x) * float(M_LN2); }
inline float __log10f(float x) { return log2f(x) * float(M_LN2 / M_LN10); }
inline float __powf(float x, float y) { return exp2f(y * log2f(x)); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __tanhf(float x) { return tanhf(x); }
inline void __sincosf(float x, float* s, float* c) { sincosf(x, s, c); }
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * copysignf(0, y) : x / y; }
inline float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }

#define __KT_NEAREST(p, T)                                 \
  inline T __##p##add_rn(T x, T y) { return x + y; }       \
  inline T __##p##sub_rn(T x, T y) { return x - y; }       \
  inline T __##p##mul_rn(T x, T y) { return x * y; }       \
  inline T __##p##div_rn(T x, T y) { return x / y; }       \
  inline T __##p##rcp_rn(T x) { return 1 / x; }            \
  inline T __##p##sqrt_rn(T x) { return sqrt(x); }
__KT_NEAREST(f, float)
__KT_NEAREST(d, double)
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __fmaf_ieee_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

namespace __kt {

inline float round_to_float(double x, Round mode) { return bit_cast<float>(round_to_bits(x, 8, 23, mode)); }

inline double round_to_whole(double x, Round mode) {
  return mode == Round::rn ? rint(x) : mode == Round::rz ? trunc(x) : mode == Round::ru ? ceil(x) : floor(x);
}

// Saturates. NaN gives 0, or the top bit alone where either side has 64 bits.
template <class Integer, class Real>
inline Integer to_integer(Real x, Round mode) {
  constexpr Integer top_bit = Integer(1ull << (8 * sizeof(Integer) - 1));
  constexpr Integer least = top_bit < 0 ? top_bit : 0, most = Integer(~least);
  if (x != x) return sizeof(Integer) == 8 || sizeof(Real) == 8 ? top_bit : 0;
  double whole = round_to_whole(x, mode);
  return whole <= double(least) ? least : whole >= double(most) ? most : Integer(whole);
}

// A double that rounds to a narrower type as the 64-bit integer itself would.
template <class Integer>
inline double sticky_double(Integer x) {
  if (sizeof(Integer) < 8) return x;
  return sticky_sum(double(x - (x & 0xffff)), double(x & 0xffff));
}

}  // namespace __kt

#define __KT_DIRECTED(mode)                                                                          \
  inline float __double2float_##mode(double x) { return __kt::round_to_float(x, __kt::Round::mode); } \
  inline float __fadd_##mode(float x, float y) { return __double2float_##mode(__kt::sticky_sum(x, y)); } \
  inline float __fsub_##mode(float x, float y) { return __fadd_##mode(x, -y); }                      \
  inline float __fmul_##mode(float x, float y) { return __double2float_##mode(double(x) * y); }      \
  inline float __fdiv_##mode(float x, float y) { return __double2float_##mode(double(x) / y); }      \
  inline float __frcp_##mode(float x) { return __fdiv_##mode(1, x); }                                \
  inline float __fsqrt_##mode(float x) { return __double2float_##mode(sqrt(double(x))); }            \
  inline float __fmaf_##mode(float x, float y, float z) {                                            \
    return __double2float_##mode(__kt::sticky_sum(double(x) * y, z));                                \
  }
__KT_DIRECTED(rz) __KT_DIRECTED(ru) __KT_DIRECTED(rd)
inline float __double2float_rn(double x) { return x; }

#define __KT_EACH_ROUNDING(X, ...) X(rn, __VA_ARGS__) X(rz, __VA_ARGS__) X(ru, __VA_ARGS__) X(rd, __VA_ARGS__)
#define __KT_INTEGER_CONVERSIONS(mode, name, T)                                                            \
  inline T __float2##name##_##mode(float x) { return __kt::to_integer<T>(x, __kt::Round::mode); }          \
  inline T __double2##name##_##mode(double x) { return __kt::to_integer<T>(x, __kt::Round::mode); }        \
  inline float __##name##2float_##mode(T x) { return __double2float_##mode(__kt::sticky_double(x)); }
__KT_EACH_ROUNDING(__KT_INTEGER_CONVERSIONS, int, int)
__KT_EACH_ROUNDING(__KT_INTEGER_CONVERSIONS, uint, unsigned)
__KT_EACH_ROUNDING(__KT_INTEGER_CONVERSIONS, ll, long long)
__KT_EACH_ROUNDING(__KT_INTEGER_CONVERSIONS, ull, __kt::u64)
inline double __int2double_rn(int x) { return x; }
inline double __uint2double_rn(unsigned x) { return x; }
inline double __ll2double_rn(long long x) { return x; }
inline double __ull2double_rn(__kt::u64 x) { return x; }

inline int __float_as_int(float x) { return __kt::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return __kt::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return __kt::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return __kt::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return __kt::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return __kt::bit_cast<double>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(__kt::u64(high) << 32 | unsigned(low));
}
