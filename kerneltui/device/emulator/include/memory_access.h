// Loads and stores with cache hints, which mean nothing here, and address spaces.
#pragma once
#include "atomics.h"
#include "runtime_calls.h"

namespace __kt {

// The compiler's own check would name a line of this file.
template <class T>
inline T* checked(T* address, int line) {
  if (u64(address) % alignof(T)) misaligned(address, alignof(T), line);
  return address;
}

}  // namespace __kt

#define __KT_LOAD(name) \
  template <class T>    \
  inline T name(const T* address, int line = __builtin_LINE()) { return *__kt::checked(address, line); }
__KT_LOAD(__ldg) __KT_LOAD(__ldca) __KT_LOAD(__ldcs) __KT_LOAD(__ldlu)

// These skip the L1 cache, so they can poll another block's flag.
#define __KT_COHERENT_LOAD(name)                                \
  template <class T>                                            \
  inline T name(const T* address, int line = __builtin_LINE()) { \
    __kt::begin_coherent(address, sizeof(T), false);            \
    T value = *__kt::checked(address, line);                    \
    __kt::end_coherent(false);                                  \
    return value;                                               \
  }
__KT_COHERENT_LOAD(__ldcg) __KT_COHERENT_LOAD(__ldcv)

#define __KT_STORE(name)                                                                  \
  template <class T>                                                                      \
  inline void name(T* address, __kt::NotDeduced<T> value, int line = __builtin_LINE()) { \
    *__kt::checked(address, line) = value;                                                \
  }
__KT_STORE(__stwb) __KT_STORE(__stcg) __KT_STORE(__stcs) __KT_STORE(__stwt)

inline unsigned __isShared(const void* address) { return __kt::is_shared(address); }
inline unsigned __isLocal(const void* address) { return __kt::is_local(address); }
inline unsigned __isGlobal(const void* address) { return !__isShared(address) && !__isLocal(address); }

constexpr auto& __kt_dynamic_shared = __kt::dynamic_shared;
