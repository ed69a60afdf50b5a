// Atomics. No other thread runs between a read and its write, so plain code is atomic.
// They are templates, so that a candidate's own overload, such as atomicMax for float, wins.
#pragma once
#include "runtime_calls.h"
#include "vectors.h"

namespace __kt {

template <class T> struct Identity { using type = T; };
template <class T> using NotDeduced = typename Identity<T>::type;

template <class T> inline T sum(T a, T b) { return a + b; }
inline float2 sum(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
inline float4 sum(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

template <class T>
inline T replace(T* address, T old, T updated) {
  *address = updated;
  end_coherent(true);
  if (!__builtin_memcmp(&old, &updated, sizeof(T))) after_idle_atomic();
  return old;
}

}  // namespace __kt

#define __KT_ATOMIC_IN_SCOPE(name, updated, ...) \
  template <class T>                             \
  inline T name(T* address, __VA_ARGS__) {       \
    __kt::begin_coherent(address, sizeof(T), true); \
    T old = *address;                            \
    return __kt::replace<T>(address, old, updated); \
  }
#define __KT_ATOMIC(name, updated, ...)                    \
  __KT_ATOMIC_IN_SCOPE(name, updated, __VA_ARGS__)         \
  __KT_ATOMIC_IN_SCOPE(name##_block, updated, __VA_ARGS__) \
  __KT_ATOMIC_IN_SCOPE(name##_system, updated, __VA_ARGS__)

__KT_ATOMIC(atomicAdd, __kt::sum(old, value), __kt::NotDeduced<T> value)
__KT_ATOMIC(atomicSub, old - value, __kt::NotDeduced<T> value)
__KT_ATOMIC(atomicExch, value, __kt::NotDeduced<T> value)
__KT_ATOMIC(atomicMin, value < old ? value : old, __kt::NotDeduced<T> value)
__KT_ATOMIC(atomicMax, value > old ? value : old, __kt::NotDeduced<T> value)
__KT_ATOMIC(atomicAnd, old & value, __kt::NotDeduced<T> value)
__KT_ATOMIC(atomicOr, old | value, __kt::NotDeduced<T> value)
__KT_ATOMIC(atomicXor, old ^ value, __kt::NotDeduced<T> value)
__KT_ATOMIC(atomicInc, old >= limit ? 0 : old + 1, __kt::NotDeduced<T> limit)
__KT_ATOMIC(atomicDec, old == 0 || old > limit ? limit : old - 1, __kt::NotDeduced<T> limit)
__KT_ATOMIC(atomicCAS, old == expected ? value : old, __kt::NotDeduced<T> expected, __kt::NotDeduced<T> value)
