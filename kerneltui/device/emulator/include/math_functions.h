// CUDA's math library, over the host's. vetting.py lists the C functions that may be reached.
#pragma once
#include "runtime_calls.h"

namespace __kt {

// Arguments of mixed or integer type are taken as double, as in <cmath>.
template <class T> struct IsNumber {};
#define __KT_NUMBER(T) template <> struct IsNumber<T> { using type = void; };
__KT_NUMBER(bool) __KT_NUMBER(char) __KT_NUMBER(signed char) __KT_NUMBER(unsigned char)
__KT_NUMBER(short) __KT_NUMBER(unsigned short) __KT_NUMBER(int) __KT_NUMBER(unsigned)
__KT_NUMBER(long) __KT_NUMBER(unsigned long) __KT_NUMBER(long long) __KT_NUMBER(unsigned long long)
__KT_NUMBER(float) __KT_NUMBER(double)

}  // namespace __kt

#define __KT_IF_NUMBER(T) class = typename __kt::IsNumber<T>::type
#define __KT_OVERLOADS_1(name)                     \
  inline float name(float x) { return name##f(x); } \
  template <class A, __KT_IF_NUMBER(A)> inline double name(A x) { return name(double(x)); }
#define __KT_OVERLOADS_2(name)                                    \
  inline float name(float x, float y) { return name##f(x, y); }   \
  template <class A, class B, __KT_IF_NUMBER(A), __KT_IF_NUMBER(B)> \
  inline double name(A x, B y) { return name(double(x), double(y)); }

#define __KT_LIBM_1(name) \
  extern "C" double name(double) noexcept; extern "C" float name##f(float) noexcept; __KT_OVERLOADS_1(name)
#define __KT_LIBM_2(name)                           \
  extern "C" double name(double, double) noexcept;  \
  extern "C" float name##f(float, float) noexcept;  \
  __KT_OVERLOADS_2(name)
#define __KT_LIBM_WITH(name, Extra)                \
  extern "C" double name(double, Extra) noexcept;  \
  extern "C" float name##f(float, Extra) noexcept; \
  inline float name(float x, Extra y) { return name##f(x, y); }
#define __KT_LIBM_TO(Result, name)              \
  extern "C" Result name(double) noexcept;      \
  extern "C" Result name##f(float) noexcept;    \
  inline Result name(float x) { return name##f(x); }

#define __KT_UNARY_MATH(X)                                                                            \
  X(acos) X(acosh) X(asin) X(asinh) X(atan) X(atanh) X(cbrt) X(ceil) X(cos) X(cosh) X(erf) X(erfc)    \
  X(exp) X(exp2) X(expm1) X(fabs) X(floor) X(lgamma) X(log) X(log10) X(log1p) X(log2) X(logb)         \
  X(nearbyint) X(rint) X(round) X(sin) X(sinh) X(sqrt) X(tan) X(tanh) X(tgamma) X(trunc)
#define __KT_BINARY_MATH(X) X(atan2) X(copysign) X(fdim) X(fmod) X(hypot) X(nextafter) X(pow) X(remainder)

__KT_UNARY_MATH(__KT_LIBM_1)
__KT_LIBM_1(exp10)
__KT_BINARY_MATH(__KT_LIBM_2)
__KT_LIBM_WITH(ldexp, int) __KT_LIBM_WITH(scalbn, int) __KT_LIBM_WITH(frexp, int*)
__KT_LIBM_TO(int, ilogb) __KT_LIBM_TO(long, lrint) __KT_LIBM_TO(long, lround)
__KT_LIBM_TO(long long, llrint) __KT_LIBM_TO(long long, llround)

extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
extern "C" double modf(double, double*) noexcept;
extern "C" float modff(float, float*) noexcept;
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline float modf(float x, float* whole) { return modff(x, whole); }
inline float pow(float x, int y) { return powf(x, float(y)); }
inline float nanf(const char*) { return __builtin_nan(""); }
inline double nan(const char*) { return __builtin_nan(""); }

// Written out, because they are hot and because a GPU orders -0 before +0.
#define __KT_REAL_FUNCTIONS(T, f)                                                                  \
  inline bool isnan(T x) { return x != x; }                                                        \
  inline bool isinf(T x) { return __builtin_isinf(x); }                                            \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }                                      \
  inline bool signbit(T x) { return __builtin_signbit(x); }                                        \
  inline T fmax##f(T x, T y) { return x > y ? x : x < y || x != x || (x == y && signbit(x)) ? y : x; } \
  inline T fmin##f(T x, T y) { return x < y ? x : x > y || x != x || (x == y && signbit(y)) ? y : x; } \
  inline int __isnan##f(T x) { return isnan(x); }                                                  \
  inline int __isinf##f(T x) { return isinf(x); }                                                  \
  inline int __finite##f(T x) { return isfinite(x); }                                              \
  inline int __signbit##f(T x) { return signbit(x); }                                              \
  inline T abs(T x) { return fabs##f(x); }                                                         \
  inline T max(T x, T y) { return fmax##f(x, y); }                                                 \
  inline T min(T x, T y) { return fmin##f(x, y); }
__KT_REAL_FUNCTIONS(float, f)
__KT_REAL_FUNCTIONS(double, )
__KT_OVERLOADS_2(fmax)
__KT_OVERLOADS_2(fmin)

// What the C library lacks is worked out in double.
#define __KT_DERIVED(name, formula)                        \
  inline double name(double x) { return formula; }         \
  inline float name##f(float x) { return name(double(x)); } \
  __KT_OVERLOADS_1(name)

namespace __kt {
constexpr double pi = 3.14159265358979323846;
// The argument is reduced exactly first, so that whole numbers give exact zeros.
inline double sin_pi(double x) { return (fmod(rint(x), 2.0) ? -1 : 1) * sin(pi * (x - rint(x))); }
// Near zero, 1 - y has lost y's last digits; a Newton step restores them.
inline double inverse_erf(double y) {
  double x = copysign(inverse_erfc(1 - fabs(y)), y);
  return fabs(y) < 0.5 ? x - (erf(x) - y) * exp(x * x) * sqrt(pi) / 2 : x;
}
}  // namespace __kt

__KT_DERIVED(rsqrt, 1 / sqrt(x))
__KT_DERIVED(rcbrt, 1 / cbrt(x))
__KT_DERIVED(sinpi, __kt::sin_pi(x))
__KT_DERIVED(cospi, __kt::sin_pi(0.5 - fabs(remainder(x, 2.0))))
__KT_DERIVED(erfcx, __kt::scaled_erfc(x))
__KT_DERIVED(erfinv, __kt::inverse_erf(x))
__KT_DERIVED(erfcinv, __kt::inverse_erfc(x))
__KT_DERIVED(normcdf, erfc(-x * sqrt(0.5)) / 2)
__KT_DERIVED(normcdfinv, -sqrt(2.0) * __kt::inverse_erfc(2 * x))

#define __KT_COMPOSED(T, f)                                                                        \
  inline void sincos##f(T x, T* s, T* c) { *s = sin(x), *c = cos(x); }                             \
  inline void sincospi##f(T x, T* s, T* c) { *s = sinpi(x), *c = cospi(x); }                       \
  inline T rhypot##f(T x, T y) { return 1 / hypot(double(x), double(y)); }                         \
  inline T norm3d##f(T x, T y, T z) { return hypot(hypot(double(x), double(y)), double(z)); }      \
  inline T norm4d##f(T x, T y, T z, T w) { return hypot(hypot(double(x), double(y)), hypot(double(z), double(w))); } \
  inline T rnorm3d##f(T x, T y, T z) { return 1 / norm3d##f(x, y, z); }                            \
  inline T rnorm4d##f(T x, T y, T z, T w) { return 1 / norm4d##f(x, y, z, w); }                    \
  inline T fdivide##f(T x, T y) { return x / y; }
__KT_COMPOSED(double, )
__KT_COMPOSED(float, f)
inline void sincos(float x, float* s, float* c) { sincosf(x, s, c); }

inline double max(float x, double y) { return fmax(double(x), y); }
inline double max(double x, float y) { return fmax(x, double(y)); }
inline double min(float x, double y) { return fmin(double(x), y); }
inline double min(double x, float y) { return fmin(x, double(y)); }

#define __KT_MIN_MAX(prefix, Result, A, B)                                           \
  inline Result prefix##min(A x, B y) { return (Result)x < (Result)y ? x : y; }      \
  inline Result prefix##max(A x, B y) { return (Result)x > (Result)y ? x : y; }
#define __KT_INTEGER_FUNCTIONS(T)                  \
  __KT_MIN_MAX(, T, T, T)                          \
  __KT_MIN_MAX(, unsigned T, unsigned T, unsigned T) \
  __KT_MIN_MAX(, unsigned T, T, unsigned T)        \
  __KT_MIN_MAX(, unsigned T, unsigned T, T)        \
  inline T abs(T x) { return x < 0 ? -x : x; }
__KT_INTEGER_FUNCTIONS(int)
__KT_INTEGER_FUNCTIONS(long)
__KT_INTEGER_FUNCTIONS(long long)
__KT_MIN_MAX(u, unsigned, unsigned, unsigned)
__KT_MIN_MAX(ll, long long, long long, long long)
__KT_MIN_MAX(ull, __kt::u64, __kt::u64, __kt::u64)
inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }
