// Turns a kernel into something the runtime can call with each argument's raw bytes.
#pragma once
#include "runtime_calls.h"

namespace __kt {

template <int... I> struct Indices {};
template <class Half, bool is_odd> struct Doubled;
template <int... I> struct Doubled<Indices<I...>, false> {
  using type = Indices<I..., int(sizeof...(I)) + I...>;
};
template <int... I> struct Doubled<Indices<I...>, true> {
  using type = Indices<I..., int(sizeof...(I)) + I..., 2 * int(sizeof...(I))>;
};
// By halves, since a kernel can have more parameters than templates can nest.
template <int N> struct CountTo : Doubled<typename CountTo<N / 2>::type, N % 2 == 1> {};
template <> struct CountTo<0> { using type = Indices<>; };

// The bytes may be unaligned, and the type may have no default constructor.
template <class T>
inline T read_argument(const unsigned char* bytes) {
  alignas(T) unsigned char aligned[sizeof(T)];
  __builtin_memcpy(aligned, bytes, sizeof(T));
  return *reinterpret_cast<T*>(aligned);
}

template <class... Parameters>
struct Entry {
  static constexpr u64 sizes[] = {sizeof(Parameters)..., 0};

  template <void (*kernel)(Parameters...), int... I>
  static void call(const unsigned char* const* arguments, Indices<I...>) {
    kernel(read_argument<Parameters>(arguments[I])...);
  }
  template <void (*kernel)(Parameters...)>
  static void run_thread(const unsigned char* const* arguments) {
    call<kernel>(arguments, typename CountTo<sizeof...(Parameters)>::type{});
  }
  template <void (*kernel)(Parameters...)>
  static constexpr Kernel __describe() { return {run_thread<kernel>, sizeof...(Parameters), sizes}; }
};

template <class... Parameters>
Entry<Parameters...> __entry_for(void (*)(Parameters...));

}  // namespace __kt

using __kt_kernel = __kt::Kernel;

#define __KT_EXPORT(symbol) extern "C" [[gnu::visibility("default")]] const __kt_kernel symbol;
#define __KT_BIND(symbol, ...) \
  const __kt_kernel symbol = decltype(__kt::__entry_for(&__VA_ARGS__))::__describe<(&__VA_ARGS__)>();
