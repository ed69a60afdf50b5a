// CUDA's keywords and built-in variables. __shared__ is left for shared_memory.py to rewrite.
#pragma once
#include "runtime_calls.h"
#include "vectors.h"

#undef linux
#undef unix

// Or a candidate could learn which files exist.
#undef __has_include
#define __has_include(...) 0

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define CUDART_VERSION 13000
#define CUDA_VERSION 13000

#define __global__
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __noinline__
#define __inline_hint__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __align__(...) __attribute__((__aligned__(__VA_ARGS__)))
#define __builtin_align__ __align__
#define __builtin_assume(...) ((void)0)
#define __assume(...) ((void)0)
// To the host compiler these would promise that no other thread writes the memory across a barrier.
#define __restrict__
#define __restrict

using size_t = unsigned long;
using ptrdiff_t = long;
#define NULL __null
#define offsetof(type, member) __builtin_offsetof(type, member)

#pragma GCC visibility push(hidden)
extern "C" const uint3 threadIdx, blockIdx;
extern "C" const dim3 blockDim, gridDim;
#pragma GCC visibility pop
constexpr int warpSize = 32;

[[noreturn]] inline void __kt_fault(const char* what, int line) { __kt::fault(what, line); }
[[noreturn]] inline void __trap(int line = __builtin_LINE()) { __kt::fault("__trap() was called", line); }
#define __builtin_trap() __trap()
#define assert(...) ((__VA_ARGS__) ? (void)0 : __kt_fault("assert(" #__VA_ARGS__ ") failed", __LINE__))

template <class... Values>
inline int printf(const char*, Values...) { return 0; }

// Counts calls, so that a loop which waits for it ends and results repeat.
[[gnu::no_sanitize("thread")]] inline long long clock64() {
  static long long ticks;
  return ticks += 16;
}
inline long clock() { return clock64(); }

// The compiler looks for this when a loop ranges over a braced list.
namespace std {
template <class T>
class initializer_list {
  const T* first;
  size_t count;
  constexpr initializer_list(const T* first, size_t count) : first(first), count(count) {}

 public:
  constexpr initializer_list() : first(nullptr), count(0) {}
  constexpr const T* begin() const { return first; }
  constexpr const T* end() const { return first + count; }
  constexpr size_t size() const { return count; }
};
}  // namespace std

inline void* operator new(size_t, void* place) noexcept { return place; }
