// The small parts of the C++ library that kernels use, as both std and cuda::std.
#pragma once
#include "c_library.h"
#include "type_traits.h"

namespace __kt {
template <int ExponentBits> struct Narrow;
}

namespace std {

using ::size_t, ::ptrdiff_t, ::fmax, ::fmin, ::isnan, ::isinf, ::isfinite, ::signbit, ::ldexp, ::frexp;
using ::fma, ::fmaf, ::fmaxf, ::fminf, ::modf, ::scalbn, ::lrint, ::lround, ::llrint, ::llround;
#define __KT_IN_STD(name) using ::name, ::name##f;
__KT_UNARY_MATH(__KT_IN_STD)
__KT_BINARY_MATH(__KT_IN_STD)

template <class T> constexpr remove_reference_t<T>&& move(T&& value) { return static_cast<remove_reference_t<T>&&>(value); }
template <class T> constexpr T&& forward(remove_reference_t<T>& value) { return static_cast<T&&>(value); }
template <class T> T&& declval();
template <class T> constexpr void swap(T& a, T& b) { T old = a; a = b; b = old; }
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr const T& clamp(const T& value, const T& low, const T& high) {
  return value < low ? low : high < value ? high : value;
}
template <class To, class From> constexpr To bit_cast(const From& from) { return __builtin_bit_cast(To, from); }

template <class T, T... I> struct integer_sequence { static constexpr size_t size() { return sizeof...(I); } };
template <size_t... I> using index_sequence = integer_sequence<size_t, I...>;
#ifdef __clang__
template <class T, T N> using make_integer_sequence = __make_integer_seq<integer_sequence, T, N>;
#else
template <class T, T N> using make_integer_sequence = integer_sequence<T, __integer_pack(N)...>;
#endif
template <size_t N> using make_index_sequence = make_integer_sequence<size_t, N>;

template <class A, class B> struct pair { A first; B second; };
template <class A, class B> pair(A, B) -> pair<A, B>;
template <class A, class B> constexpr pair<A, B> make_pair(A first, B second) { return {first, second}; }

template <class T, size_t N>
struct array {
  using value_type = T;
  T __elements[N];
  constexpr T& operator[](size_t at) { return __elements[at]; }
  constexpr const T& operator[](size_t at) const { return __elements[at]; }
  constexpr T* data() { return __elements; }
  constexpr const T* data() const { return __elements; }
  constexpr T* begin() { return __elements; }
  constexpr const T* begin() const { return __elements; }
  constexpr T* end() { return __elements + N; }
  constexpr const T* end() const { return __elements + N; }
  constexpr size_t size() const { return N; }
  constexpr void fill(const T& value) { for (T& element : __elements) element = value; }
};

#define __KT_FUNCTOR(name, op)                                                              \
  template <class T = void> struct name {                                                   \
    constexpr T operator()(const T& a, const T& b) const { return a op b; }                 \
  };                                                                                        \
  template <> struct name<void> {                                                           \
    template <class A, class B> constexpr auto operator()(const A& a, const B& b) const { return a op b; } \
  };
__KT_FUNCTOR(plus, +) __KT_FUNCTOR(minus, -) __KT_FUNCTOR(multiplies, *)

template <class T>
struct numeric_limits {
  static_assert(is_integral_v<T>, "numeric_limits of this type");
  static constexpr bool is_integer = true, is_signed = is_signed_v<T>, has_infinity = false;
  static constexpr int digits = is_same_v<remove_cv_t<T>, bool> ? 1 : 8 * sizeof(T) - is_signed;
  static constexpr T max() { return ~0ull >> (64 - digits); }
  static constexpr T min() { return is_signed ? -max() - 1 : 0; }
  static constexpr T lowest() { return min(); }
  static constexpr T infinity() { return 0; }
};
template <class T> struct numeric_limits<const T> : numeric_limits<T> {};

#define __KT_REAL_LIMITS(T, P)                                                         \
  template <> struct numeric_limits<T> {                                               \
    static constexpr bool is_integer = false, is_signed = true, has_infinity = true;   \
    static constexpr int digits = __##P##_MANT_DIG__;                                  \
    static constexpr T max() { return __##P##_MAX__; }                                 \
    static constexpr T min() { return __##P##_MIN__; }                                 \
    static constexpr T lowest() { return -max(); }                                     \
    static constexpr T epsilon() { return __##P##_EPSILON__; }                         \
    static constexpr T denorm_min() { return __##P##_DENORM_MIN__; }                   \
    static constexpr T infinity() { return __builtin_inf(); }                          \
    static constexpr T quiet_NaN() { return __builtin_nan(""); }                       \
  };
__KT_REAL_LIMITS(float, FLT)
__KT_REAL_LIMITS(double, DBL)

template <int ExponentBits>
struct numeric_limits<__kt::Narrow<ExponentBits>> {
  using T = __kt::Narrow<ExponentBits>;
  static constexpr bool is_integer = false, is_signed = true, has_infinity = true;
  static constexpr int digits = 16 - ExponentBits;
  static constexpr T with_bits(int bits) { return typename T::Bits{(unsigned short)bits}; }
  static constexpr T min() { return with_bits(1 << (digits - 1)); }
  static constexpr T infinity() { return with_bits(0x8000 - min().__x); }
  static constexpr T max() { return with_bits(infinity().__x - 1); }
  static constexpr T lowest() { return with_bits(0x8000 | max().__x); }
  static constexpr T epsilon() { return with_bits(((1 << (ExponentBits - 1)) - digits) * min().__x); }
  static constexpr T quiet_NaN() { return with_bits(0x7fff); }
};

}  // namespace std

namespace cuda {
namespace std = ::std;
}
