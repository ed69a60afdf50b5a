// The type traits that kernels use.
#pragma once

namespace std {

using nullptr_t = decltype(nullptr);
template <class...> using void_t = void;

template <class T, T Value>
struct integral_constant {
  using value_type = T;
  using type = integral_constant;
  static constexpr T value = Value;
  constexpr operator T() const { return Value; }
  constexpr T operator()() const { return Value; }
};
template <bool Value> using bool_constant = integral_constant<bool, Value>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool If, class T = void> using enable_if_t = typename enable_if<If, T>::type;
template <bool, class Then, class Else> struct conditional { using type = Then; };
template <class Then, class Else> struct conditional<false, Then, Else> { using type = Else; };
template <bool If, class Then, class Else> using conditional_t = typename conditional<If, Then, Else>::type;

#define __KT_TRANSFORM(name, ...)                                  \
  template <class T> struct name { using type = __VA_ARGS__; };    \
  template <class T> using name##_t = typename name<T>::type;
#define __KT_REMOVES(name, pattern) template <class T> struct name<pattern> { using type = T; };
__KT_TRANSFORM(remove_const, T) __KT_REMOVES(remove_const, const T)
__KT_TRANSFORM(remove_volatile, T) __KT_REMOVES(remove_volatile, volatile T)
__KT_TRANSFORM(remove_reference, T) __KT_REMOVES(remove_reference, T&) __KT_REMOVES(remove_reference, T&&)
__KT_TRANSFORM(remove_pointer, T) __KT_REMOVES(remove_pointer, T*) __KT_REMOVES(remove_pointer, T* const)
__KT_TRANSFORM(remove_cv, remove_const_t<remove_volatile_t<T>>)
__KT_TRANSFORM(remove_cvref, remove_cv_t<remove_reference_t<T>>)
template <class T> T __by_value(T);
template <class T> T&& __some();
__KT_TRANSFORM(decay, decltype(__by_value(__some<T>())))

template <class A, class B> constexpr bool is_same_v = __is_same(A, B);
template <class A, class B> struct is_same : bool_constant<is_same_v<A, B>> {};
template <class T, class... Options> constexpr bool __is_one_of = (is_same_v<remove_cv_t<T>, Options> || ...);

#define __KT_PREDICATE(name, ...)                           \
  template <class T> constexpr bool name##_v = __VA_ARGS__; \
  template <class T> struct name : bool_constant<name##_v<T>> {};
__KT_PREDICATE(is_floating_point, __is_one_of<T, float, double, long double>)
__KT_PREDICATE(is_unsigned, __is_one_of<T, bool, unsigned char, unsigned short, unsigned, unsigned long, unsigned long long> ||
                                (__is_one_of<T, char> && char(-1) > 0))
__KT_PREDICATE(is_integral, is_unsigned_v<T> || __is_one_of<T, char, signed char, short, int, long, long long>)
__KT_PREDICATE(is_arithmetic, is_integral_v<T> || is_floating_point_v<T>)
__KT_PREDICATE(is_signed, is_arithmetic_v<T> && !is_unsigned_v<T>)
__KT_PREDICATE(is_void, __is_one_of<T, void>)
__KT_PREDICATE(is_const, !is_same_v<T, remove_const_t<T>>)
__KT_PREDICATE(is_pointer, !is_same_v<T, remove_pointer_t<T>>)
__KT_PREDICATE(is_trivially_copyable, __is_trivially_copyable(T))

}  // namespace std
