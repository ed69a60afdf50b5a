// Comes before every candidate: what nvcc gives a file that includes nothing, and NVRTC lacks.
// The 64-bit types are `long long`, as they are in cuda::std under NVRTC.
#pragma once

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t, intptr_t, intmax_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t, ushort;
typedef unsigned int uint32_t, uint;
typedef unsigned long long uint64_t, uintptr_t, uintmax_t;
typedef unsigned long ulong;
typedef long ssize_t;

#ifndef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#endif

#define CHAR_BIT 8
#define SCHAR_MIN (-128)
#define SCHAR_MAX 127
#define UCHAR_MAX 255
#define SHRT_MIN (-32768)
#define SHRT_MAX 32767
#define USHRT_MAX 65535
#define INT_MIN (-INT_MAX - 1)
#define INT_MAX 0x7fffffff
#define UINT_MAX 0xffffffffU
#define LONG_MIN (-LONG_MAX - 1L)
#define LONG_MAX 0x7fffffffffffffffL
#define ULONG_MAX 0xffffffffffffffffUL
#define LLONG_MIN (-LLONG_MAX - 1LL)
#define LLONG_MAX 0x7fffffffffffffffLL
#define ULLONG_MAX 0xffffffffffffffffULL
#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define UINT8_MAX UCHAR_MAX
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define UINT16_MAX USHRT_MAX
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT64_MIN LLONG_MIN
#define INT64_MAX LLONG_MAX
#define UINT64_MAX ULLONG_MAX
#define SIZE_MAX UINT64_MAX
#define INT32_C(value) value
#define UINT32_C(value) value##U
#define INT64_C(value) value##LL
#define UINT64_C(value) value##ULL

#define FLT_MAX 3.402823466e+38F
#define FLT_MIN 1.175494351e-38F
#define FLT_EPSILON 1.192092896e-07F
#define DBL_MAX 1.7976931348623157e+308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_EPSILON 2.2204460492503131e-16
#define INFINITY (__builtin_bit_cast(float, 0x7f800000))
#define NAN (__builtin_bit_cast(float, 0x7fc00000))
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)

#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::intptr_t;
using ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t, ::uintptr_t;
using ::abs, ::fabs, ::fmin, ::fmax, ::fma, ::fmod, ::copysign, ::floor, ::ceil, ::round, ::trunc;
using ::rint, ::nearbyint, ::exp, ::exp2, ::expm1, ::log, ::log2, ::log10, ::log1p, ::pow, ::sqrt;
using ::cbrt, ::hypot, ::sin, ::cos, ::tan, ::asin, ::acos, ::atan, ::atan2, ::sinh, ::cosh;
using ::tanh, ::erf, ::erfc, ::lgamma, ::ldexp, ::frexp, ::isnan, ::isinf, ::isfinite, ::signbit;
using ::fabsf, ::fminf, ::fmaxf, ::fmaf, ::expf, ::logf, ::sqrtf, ::powf, ::tanhf, ::erff;
using ::memcpy, ::memset;
}  // namespace std

// Programmatic dependent launch. Before sm_90 launches never overlap, so there is nothing to do.
// As templates, these give way to CUDA's own definitions where a header brings them.
#if __CUDA_ARCH__ >= 900
template <class = void> inline void cudaGridDependencySynchronize() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}
template <class = void> inline void cudaTriggerProgrammaticLaunchCompletion() {
  asm volatile("griddepcontrol.launch_dependents;");
}
#else
template <class = void> inline void cudaGridDependencySynchronize() {}
template <class = void> inline void cudaTriggerProgrammaticLaunchCompletion() {}
#endif

// A list of tensors from the plan, passed by value. export/cpp/templates/header.cuh.j2 repeats it.
namespace kerneltui {
template <class Element, int length> struct PointerTable {
  Element* pointers[length];
  Element* operator[](int place) const { return pointers[place]; }
};
}  // namespace kerneltui

// The mangled name of `signature<F, sizes<F>::type>` spells out a kernel's parameters.
namespace kerneltui {
template <unsigned long...> struct bytes;
template <class> struct sizes;
template <class... Parameters> struct sizes<void(Parameters...)> {
  using type = bytes<sizeof(Parameters)...>;
};
template <class... Parameters>
struct sizes<void(Parameters...) noexcept> : sizes<void(Parameters...)> {};
template <class, class> __global__ void signature() {}
}  // namespace kerneltui
