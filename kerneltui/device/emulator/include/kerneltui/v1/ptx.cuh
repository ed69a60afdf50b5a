// Stands in for the one file of the header library that holds PTX.
#pragma once
#include "../../bfloat16.h"
#include "../../pipeline.h"

#define KT_FN inline

namespace kerneltui::v1 {
namespace detail {

inline uint32_t dynamic_shared_bytes() { return __kt::dynamic_shared_bytes(); }

// The lanes of a warp meet here, which costs one wait where shuffles would cost many. There are two
// tables for each warp, so that a lane can go on to the next while others still read this one.
struct alignas(16) Table {
  union {
    uint16_t rows[32][8];
    float along_k[24][16];  // 16 rows of a, then 8 columns of b
  };
};

#define __KT_UNWATCHED [[gnu::no_sanitize("thread", "alignment"), gnu::noinline]] inline

__KT_UNWATCHED Table& next_table() {
  static Table tables[32][2];
  static bool turns[1024];
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  return tables[thread / 32][turns[thread] ^= 1];
}

__KT_UNWATCHED uint4 deal_rows(uint4 mine, bool transposed) {
  const int lane = __kt::lane(), group = lane / 4, pair = lane % 4 * 2;
  auto& rows = next_table().rows;
  *reinterpret_cast<uint4*>(rows[lane]) = mine;
  __kt::warp_exchange(__kt::WarpOp::sync, ~0u, 0);
  uint32_t got[4];
  for (int i = 0; i < 4; ++i)
    got[i] = transposed ? rows[8 * i + pair][group] | rows[8 * i + pair + 1][group] << 16
                        : rows[8 * i + group][pair] | rows[8 * i + group][pair + 1] << 16;
  return {got[0], got[1], got[2], got[3]};
}

// A lane's four values each of two rows of a and one column of b. K's order does not matter.
__KT_UNWATCHED float4 multiply(float4 upper, float4 lower, float4 column) {
  const int lane = __kt::lane(), group = lane / 4, pair = lane % 4 * 2;
  auto& along_k = next_table().along_k;
  reinterpret_cast<float4*>(along_k[0])[lane] = upper;
  reinterpret_cast<float4*>(along_k[8])[lane] = lower;
  reinterpret_cast<float4*>(along_k[16])[lane] = column;
  __kt::warp_exchange(__kt::WarpOp::sync, ~0u, 0);
  using Four [[gnu::vector_size(16)]] = float;
  float sums[4];
  for (int i = 0; i < 4; ++i) {
    auto a = reinterpret_cast<Four*>(along_k[group + i / 2 * 8]);
    auto b = reinterpret_cast<Four*>(along_k[16 + pair + i % 2]);
    const Four parts = a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
    sums[i] = parts[0] + parts[1] + parts[2] + parts[3];
  }
  return {sums[0], sums[1], sums[2], sums[3]};
}

template <class T> inline float4 widened(uint32_t a, uint32_t b) {
  static_assert(sizeof(T) > 1, "products of 8-bit values");
  if constexpr (sizeof(T) == 2) return {T::widen(a & 0xffff), T::widen(a >> 16), T::widen(b & 0xffff), T::widen(b >> 16)};
  else return {__uint_as_float(a & 0xffffe000u), __uint_as_float(b & 0xffffe000u), 0, 0};
}

}  // namespace detail

template <class T> inline T* dynamic_shared() { return reinterpret_cast<T*>(__kt::dynamic_shared); }

inline float max_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float min_nan(float a, float b) { return a < b || a != a ? a : b; }

inline float ex2(float v) { return v < -126.f ? 0.f : exp2f(v); }

inline uint32_t cvt_rna_tf32(float v) {
  return v != v ? 0x7fffe000u : (__float_as_uint(v) + 0x1000) & 0xffffe000u;
}

template <int BYTES = 16> inline void cp_async_partial(void* shared, const void* global, int read) {
  __pipeline_memcpy_async(shared, global, BYTES, BYTES - read);
}
template <int BYTES = 16> inline void cp_async(void* shared, const void* global, bool inside = true) {
  cp_async_partial<BYTES>(shared, global, inside ? BYTES : 0);
}
inline void cp_async_commit_group() { __pipeline_commit(); }
template <int PENDING> inline void cp_async_wait_group() { __pipeline_wait_prior(PENDING); }

// Each lane reads the row that it names, so that a stray or misaligned one is reported.
inline void ldmatrix_x4(uint32_t* to, const void* row, bool transposed = false) {
  const uint4 got = detail::deal_rows(*static_cast<const uint4*>(row), transposed);
  to[0] = got.x, to[1] = got.y, to[2] = got.z, to[3] = got.w;
}
inline void ldmatrix_x4_trans(uint32_t* to, const void* row) { ldmatrix_x4(to, row, true); }

template <class T, class TB = T, class Sum> inline void mma_sync(Sum* d, const uint32_t* a, const uint32_t* b) {
  using detail::widened;
  const float4 got = detail::multiply(widened<T>(a[0], a[2]), widened<T>(a[1], a[3]), widened<TB>(b[0], b[1]));
  d[0] += got.x, d[1] += got.y, d[2] += got.z, d[3] += got.w;
}

template <class T> inline uint32_t pack(float low, float high) {
  return T(low).__x | uint32_t(T(high).__x) << 16;
}
template <class T> inline uint32_t pack_relu(float low, float high) {
  return pack<T>(max_nan(low, 0.f), max_nan(high, 0.f));
}

}  // namespace kerneltui::v1
