// A 16-bit float and a pair of them: all that half and bfloat16 have in common.
// Functions are friends, so that only those which a candidate calls get compiled.
#pragma once
#include "float_intrinsics.h"
#include "vectors.h"

namespace __kt {

template <int ExponentBits> struct alignas(2) NarrowBits { unsigned short x; };
template <int ExponentBits> struct alignas(4) NarrowPairBits { unsigned short x, y; };

#define __KT_EACH_COMPARISON(X)                                                          \
  X(eq, float(a) == float(b)) X(ne, float(a) < float(b) || float(a) > float(b))          \
  X(lt, float(a) < float(b)) X(le, float(a) <= float(b))                                 \
  X(gt, float(a) > float(b)) X(ge, float(a) >= float(b))                                 \
  X(equ, !__hne(a, b)) X(neu, !__heq(a, b)) X(ltu, !__hge(a, b)) X(leu, !__hgt(a, b))    \
  X(gtu, !__hle(a, b)) X(geu, !__hlt(a, b))
#define __KT_EACH_NARROW_FUNCTION(X)                                                     \
  X(ceil) X(cos) X(exp) X(exp10) X(exp2) X(floor) X(log) X(log10) X(log2) X(rint) X(rsqrt) \
  X(sin) X(sqrt) X(tanh) X(trunc)
#define __KT_EACH_OPERATOR(X) X(add, +) X(sub, -) X(mul, *) X(div, /)

template <int ExponentBits>
struct Narrow {
  using Bits = NarrowBits<ExponentBits>;
  unsigned short __x;

  Narrow() = default;
  constexpr Narrow(Bits bits) : __x(bits.x) {}
  Narrow(double value, Round mode = Round::rn) : __x(round_to_bits(value, ExponentBits, 15 - ExponentBits, mode)) {}
  template <int Other> explicit Narrow(Narrow<Other> other) : Narrow(float(other)) {}

  // Templates, so that the type stays trivially copyable.
  template <class = void> Narrow(const volatile Narrow& other) : __x(other.__x) {}
  template <class = void> void operator=(Narrow other) volatile { __x = other.__x; }

  operator Bits() const { return {__x}; }
  operator float() const { return widen(__x); }
  operator float() const volatile { return widen(__x); }

  static float widen(unsigned bits) {
    if (ExponentBits == 8) return bit_cast<float>(bits << 16);
    unsigned sign = bits >> 15 << 31, shifted = (bits & 0x7fff) << 13;
    if (shifted >= 0x0f800000) return bit_cast<float>(sign | shifted | 0x7f800000);
    if (shifted >= 0x00800000) return bit_cast<float>(sign | (shifted + (112 << 23)));
    return bit_cast<float>(sign | bit_cast<unsigned>(float(bits & 0x3ff) * 0x1p-24f));
  }

  // A double has over twice the digits, so rounding its result is as good as rounding once.
#define __KT_OPERATOR(name, op)                                                                    \
  friend Narrow operator op(Narrow a, Narrow b) { return double(float(a)) op double(float(b)); }   \
  friend Narrow& operator op##=(Narrow& a, Narrow b) { return a = a op b; }                        \
  friend Narrow __h##name(Narrow a, Narrow b) { return a op b; }                                   \
  friend Narrow __h##name##_rn(Narrow a, Narrow b) { return a op b; }                              \
  friend Narrow __h##name##_sat(Narrow a, Narrow b) { return __saturatef(a op b); }
  __KT_EACH_OPERATOR(__KT_OPERATOR)
#undef __KT_OPERATOR
  friend Narrow operator+(Narrow a) { return a; }
  friend Narrow operator-(Narrow a) { return Bits{(unsigned short)(a.__x ^ 0x8000)}; }
  friend Narrow& operator++(Narrow& a) { return a += Narrow(1); }
  friend Narrow& operator--(Narrow& a) { return a -= Narrow(1); }
  friend Narrow operator++(Narrow& a, int) { Narrow old = a; ++a; return old; }
  friend Narrow operator--(Narrow& a, int) { Narrow old = a; --a; return old; }

#define __KT_COMPARISON(name, formula) friend bool __h##name(Narrow a, Narrow b) { return formula; }
  __KT_EACH_COMPARISON(__KT_COMPARISON)
#undef __KT_COMPARISON
#define __KT_FUNCTION(name) friend Narrow h##name(Narrow a) { return ::name(double(float(a))); }
  __KT_EACH_NARROW_FUNCTION(__KT_FUNCTION)
#undef __KT_FUNCTION
  friend Narrow hrcp(Narrow a) { return Narrow(1) / a; }
  friend Narrow htanh_approx(Narrow a) { return htanh(a); }
  friend Narrow __hneg(Narrow a) { return -a; }
  friend Narrow __habs(Narrow a) { return Bits{(unsigned short)(a.__x & 0x7fff)}; }
  friend bool __hisnan(Narrow a) { return isnan(float(a)); }
  friend int __hisinf(Narrow a) { return isinf(float(a)) ? (a.__x >> 15 ? -1 : 1) : 0; }
  friend Narrow __hmax(Narrow a, Narrow b) { return fmaxf(a, b); }
  friend Narrow __hmin(Narrow a, Narrow b) { return fminf(a, b); }
  friend Narrow __hmax_nan(Narrow a, Narrow b) { return __hisnan(a) || __hisnan(b) ? Narrow(NAN) : __hmax(a, b); }
  friend Narrow __hmin_nan(Narrow a, Narrow b) { return __hisnan(a) || __hisnan(b) ? Narrow(NAN) : __hmin(a, b); }
  friend Narrow __hfma(Narrow a, Narrow b, Narrow c) { return sticky_sum(double(float(a)) * float(b), float(c)); }
  friend Narrow __hfma_sat(Narrow a, Narrow b, Narrow c) { return __saturatef(__hfma(a, b, c)); }
  friend Narrow __hfma_relu(Narrow a, Narrow b, Narrow c) { return __hmax_nan(__hfma(a, b, c), Narrow(0)); }
};

template <int ExponentBits>
struct alignas(4) NarrowPair {
  using Pair = NarrowPair;
  using One = Narrow<ExponentBits>;
  using Bits = NarrowPairBits<ExponentBits>;
  One x, y;

  NarrowPair() = default;
  constexpr NarrowPair(One x, One y) : x(x), y(y) {}
  constexpr NarrowPair(Bits bits) : x(typename One::Bits{bits.x}), y(typename One::Bits{bits.y}) {}
  operator Bits() const { return {x.__x, y.__x}; }

#define __KT_PAIR_1(name, one) friend Pair name(Pair a) { return {one(a.x), one(a.y)}; }
#define __KT_PAIR_2(name, one) friend Pair name(Pair a, Pair b) { return {one(a.x, b.x), one(a.y, b.y)}; }
#define __KT_PAIR_3(name, one) \
  friend Pair name(Pair a, Pair b, Pair c) { return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)}; }
#define __KT_OPERATOR(name, op)                                           \
  __KT_PAIR_2(operator op, __h##name)                                     \
  __KT_PAIR_2(__h##name##2, __h##name)                                    \
  __KT_PAIR_2(__h##name##2_rn, __h##name)                                 \
  __KT_PAIR_2(__h##name##2_sat, __h##name##_sat)                          \
  friend Pair& operator op##=(Pair& a, Pair b) { return a = a op b; }
#define __KT_COMPARISON(name, formula)                                                            \
  __KT_PAIR_2(__h##name##2, __h##name)                                                            \
  friend bool __hb##name##2(Pair a, Pair b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
  friend unsigned __h##name##2_mask(Pair a, Pair b) {                                             \
    return __h##name(a.x, b.x) * 0xffffu | __h##name(a.y, b.y) * 0xffff0000u;                     \
  }
#define __KT_FUNCTION(name) __KT_PAIR_1(h2##name, h##name)
  __KT_EACH_OPERATOR(__KT_OPERATOR)
  __KT_EACH_COMPARISON(__KT_COMPARISON)
  __KT_EACH_NARROW_FUNCTION(__KT_FUNCTION)
  __KT_FUNCTION(rcp) __KT_FUNCTION(tanh_approx)
  __KT_PAIR_1(operator+, +) __KT_PAIR_1(operator-, -)
  __KT_PAIR_1(__hneg2, __hneg) __KT_PAIR_1(__habs2, __habs) __KT_PAIR_1(__hisnan2, __hisnan)
  __KT_PAIR_2(__h2div, __hdiv) __KT_PAIR_2(__hmax2, __hmax) __KT_PAIR_2(__hmin2, __hmin)
  __KT_PAIR_2(__hmax2_nan, __hmax_nan) __KT_PAIR_2(__hmin2_nan, __hmin_nan)
  __KT_PAIR_3(__hfma2, __hfma) __KT_PAIR_3(__hfma2_sat, __hfma_sat) __KT_PAIR_3(__hfma2_relu, __hfma_relu)
#undef __KT_OPERATOR
#undef __KT_COMPARISON
#undef __KT_FUNCTION

#define __KT_RELATION(op, name)                                                        \
  friend bool operator op(Pair a, Pair b) { return __hb##name##2(a, b); }
  __KT_RELATION(==, eq) __KT_RELATION(!=, neu) __KT_RELATION(<, lt) __KT_RELATION(<=, le)
  __KT_RELATION(>, gt) __KT_RELATION(>=, ge)
#undef __KT_RELATION

  friend float __low2float(Pair a) { return a.x; }
  friend float __high2float(Pair a) { return a.y; }
  friend Pair __lowhigh2highlow(Pair a) { return {a.y, a.x}; }
};

}  // namespace __kt

// `::__hadd` does not find friends, and would silently take the overload for integers.
template <int ExponentBits>
inline auto __hadd(__kt::Narrow<ExponentBits> a, __kt::Narrow<ExponentBits> b) { return a + b; }

// The conversions carry the type in their names: `one` is half or bfloat16, `two` half2 or bfloat162.
#define __KT_NARROW_INTEGER(mode, one, One, name, T)                                                     \
  inline T __##one##2##name##_##mode(One a) { return __kt::to_integer<T>(float(a), __kt::Round::mode); } \
  inline One __##name##2##one##_##mode(T a) { return {__kt::sticky_double(a), __kt::Round::mode}; }
#define __KT_NARROW_FROM_FLOAT(mode, one, One) \
  inline One __float2##one##_##mode(float a) { return {a, __kt::Round::mode}; }
#define __KT_NARROW_CONVERSIONS(one, two, One, Two)                                   \
  __KT_EACH_ROUNDING(__KT_NARROW_FROM_FLOAT, one, One)                                \
  __KT_EACH_ROUNDING(__KT_NARROW_INTEGER, one, One, short, short)                     \
  __KT_EACH_ROUNDING(__KT_NARROW_INTEGER, one, One, ushort, unsigned short)           \
  __KT_EACH_ROUNDING(__KT_NARROW_INTEGER, one, One, int, int)                         \
  __KT_EACH_ROUNDING(__KT_NARROW_INTEGER, one, One, uint, unsigned)                   \
  __KT_EACH_ROUNDING(__KT_NARROW_INTEGER, one, One, ll, long long)                    \
  __KT_EACH_ROUNDING(__KT_NARROW_INTEGER, one, One, ull, __kt::u64)                   \
  inline One __float2##one(float a) { return a; }                                     \
  inline One __double2##one(double a) { return a; }                                   \
  inline float __##one##2float(One a) { return a; }                                   \
  inline short __##one##_as_short(One a) { return a.__x; }                            \
  inline unsigned short __##one##_as_ushort(One a) { return a.__x; }                  \
  inline One __ushort_as_##one(unsigned short a) { return One::Bits{a}; }             \
  inline One __short_as_##one(short a) { return __ushort_as_##one(a); }               \
  inline Two make_##two(One x, One y) { return {x, y}; }                              \
  inline Two __halves2##two(One x, One y) { return {x, y}; }                          \
  inline Two __##one##2##two(One a) { return {a, a}; }                                \
  inline Two __float2##two##_rn(float a) { return {a, a}; }                           \
  inline Two __floats2##two##_rn(float x, float y) { return {x, y}; }                 \
  inline Two __float22##two##_rn(float2 a) { return {a.x, a.y}; }                     \
  inline float2 __##two##2float2(Two a) { return {a.x, a.y}; }                        \
  inline One __low2##one(Two a) { return a.x; }                                       \
  inline One __high2##one(Two a) { return a.y; }                                      \
  inline Two __low2##two(Two a) { return {a.x, a.x}; }                                \
  inline Two __high2##two(Two a) { return {a.y, a.y}; }                               \
  inline Two __lows2##two(Two a, Two b) { return {a.x, b.x}; }                        \
  inline Two __highs2##two(Two a, Two b) { return {a.y, b.y}; }
