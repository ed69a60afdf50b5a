// Stands in for the one file of the header library that holds PTX.
#pragma once
#include "../../bfloat16.h"
#include "../../pipeline.h"

#define KT_FN inline

namespace kerneltui::v1 {
namespace detail {

inline uint32_t dynamic_shared_bytes() { return __kt::dynamic_shared_bytes(); }

// Element i of 32 bytes of K, which the four lanes of a quad hold in two words each.
template <class T> inline float along_k(const uint64_t (&of_lane)[4], int i) {
  constexpr int in_word = 4 / sizeof(T);
  uint32_t word = of_lane[i / in_word % 4] >> (i / in_word / 4 * 32);
  if constexpr (in_word == 1) return __uint_as_float(word & 0xffffe000u);
  else return __kt::bit_cast<T>(uint16_t(word >> i % 2 * 16));
}

inline void from_quad(uint64_t (&of_lane)[4], uint32_t low, uint32_t high, int quad) {
  for (int i = 0; i < 4; ++i) of_lane[i] = __shfl_sync(~0u, low | uint64_t(high) << 32, 4 * quad + i);
}

}  // namespace detail

template <class T> inline T* dynamic_shared() { return reinterpret_cast<T*>(__kt::dynamic_shared); }

inline float max_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float min_nan(float a, float b) { return a < b || a != a ? a : b; }

inline float ex2(float v) { return v < -126.f ? 0.f : exp2f(v); }

inline uint32_t cvt_rna_tf32(float v) {
  return v != v ? 0x7fffe000u : (__float_as_uint(v) + 0x1000) & 0xffffe000u;
}

template <int BYTES = 16> inline void cp_async(void* shared, const void* global, int read = BYTES) {
  __pipeline_memcpy_async(shared, global, BYTES, BYTES - read);
}
inline void cp_async_commit_group() { __pipeline_commit(); }
template <int PENDING> inline void cp_async_wait_group() { __pipeline_wait_prior(PENDING); }

// Each lane reads the row that it names, so that a stray or misaligned one is reported.
inline void ldmatrix_x4(uint32_t* to, const void* row) {
  const uint4 mine = *static_cast<const uint4*>(row);
  const int lane = __kt::lane();
  for (int i = 0; i < 4; ++i) {
    const uint4 got = __shfl_sync(~0u, mine, 8 * i + lane / 4);
    to[i] = lane % 4 == 0 ? got.x : lane % 4 == 1 ? got.y : lane % 4 == 2 ? got.z : got.w;
  }
}

inline void ldmatrix_x4_trans(uint32_t* to, const void* row) {
  ldmatrix_x4(to, row);
  const int lane = __kt::lane(), source = lane % 4 * 8 + lane / 8, shift = lane / 4 % 2 * 16;
  for (int i = 0; i < 4; ++i) {
    const uint32_t low = __shfl_sync(~0u, to[i], source), high = __shfl_sync(~0u, to[i], source + 4);
    to[i] = (low >> shift & 0xffff) | high >> shift << 16;
  }
}

template <class T, class TB = T, class Sum>
[[gnu::noinline]] void mma_sync(Sum* d, const uint32_t* a, const uint32_t* b) {
  static_assert(sizeof(T) > 1, "products of 8-bit values");
  const int lane = __kt::lane();
  uint64_t rows[2][4], columns[2][4];
  for (int i = 0; i < 2; ++i) {
    detail::from_quad(rows[i], a[i], a[i + 2], lane / 4);
    detail::from_quad(columns[i], b[0], b[1], lane % 4 * 2 + i);
  }
  double sums[4] = {d[0], d[1], d[2], d[3]};
  for (int k = 0; k < 32 / sizeof(T); ++k) {
    const double left[2] = {detail::along_k<T>(rows[0], k), detail::along_k<T>(rows[1], k)};
    const double right[2] = {detail::along_k<TB>(columns[0], k), detail::along_k<TB>(columns[1], k)};
    for (int i = 0; i < 4; ++i) sums[i] += left[i / 2] * right[i % 2];
  }
  for (int i = 0; i < 4; ++i) d[i] = sums[i];
}

template <class T> inline uint32_t pack(float low, float high) {
  return T(low).__x | uint32_t(T(high).__x) << 16;
}
template <class T> inline uint32_t pack_relu(float low, float high) {
  return pack<T>(max_nan(low, 0.f), max_nan(high, 0.f));
}

}  // namespace kerneltui::v1
