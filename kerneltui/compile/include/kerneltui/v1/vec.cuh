// Vectors in registers, activations and reductions, for any GPU.
#ifndef KT_V1_VEC
#define KT_V1_VEC
#include <kerneltui/v1/ptx.cuh>

namespace kerneltui::v1 {

///
using bf16 = __nv_bfloat16;

///
__host__ __device__ constexpr int cdiv(int a, int b) { return (a + b - 1) / b; }

/// N floats, with v[i] and elementwise + - * / among themselves and with floats.
template <int N> struct Vec {
  float values[N];

  KT_FN float& operator[](int i) { return values[i]; }
  KT_FN const float& operator[](int i) const { return values[i]; }
};

namespace detail {

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_half = same<T, __half> || same<T, bf16>;

// What one instruction, or several of the widest, can move.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Aligned {
  T items[N];
};

template <int N> KT_FN float element(const Vec<N>& v, int i) { return v[i]; }
KT_FN float element(float v, int) { return v; }

}  // namespace detail

/// f of each element. The others are Vecs or floats.
template <class F, int N, class... Others>
KT_FN Vec<N> map(F f, const Vec<N>& v, const Others&... others) {
  Vec<N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = f(v[i], detail::element(others, i)...);
  return result;
}

#define KT_OPERATOR(op)                                                           \
  template <int N, class Other> KT_FN Vec<N> operator op(Vec<N> a, Other b) {     \
    return map([](float x, float y) { return x op y; }, a, b);                    \
  }                                                                               \
  template <int N> KT_FN Vec<N> operator op(float a, Vec<N> b) {                  \
    return map([](float y, float x) { return x op y; }, b, a);                    \
  }                                                                               \
  template <int N, class Other> KT_FN Vec<N>& operator op##=(Vec<N>& a, Other b) { \
    return a = a op b;                                                            \
  }
KT_OPERATOR(+) KT_OPERATOR(-) KT_OPERATOR(*) KT_OPERATOR(/)
#undef KT_OPERATOR

template <int N> KT_FN Vec<N> operator-(Vec<N> v) { return v * -1.f; }

/// The two halves of a word.
template <class T> KT_FN Vec<2> unpack(uint32_t pair) {
  static_assert(detail::is_half<T>, "unpack reads half or bf16");
  if constexpr (detail::same<T, bf16>)
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)};
  else
    return {__half2float(__ushort_as_half(pair)), __half2float(__ushort_as_half(pair >> 16))};
}

/// N adjacent values of any type, as floats, by the widest loads. N is a power of two, and the
/// address a multiple of the size of all N, or of 16 bytes.
template <int N, class T> KT_FN Vec<N> load(const T* from) {
  Vec<N> v;
  if constexpr (detail::is_half<T> && N > 1) {
    const auto words = *reinterpret_cast<const detail::Aligned<uint32_t, N / 2>*>(from);
#pragma unroll
    for (int i = 0; i < N; ++i) v[i] = unpack<T>(words.items[i / 2])[i % 2];
  } else {
    const auto raw = *reinterpret_cast<const detail::Aligned<T, N>*>(from);
#pragma unroll
    for (int i = 0; i < N; ++i) v[i] = float(raw.items[i]);
  }
  return v;
}

/// Rounds to T, and is aligned likewise.
template <int N, class T> KT_FN void store(T* to, const Vec<N>& v) {
  if constexpr (detail::is_half<T> && N > 1) {
    detail::Aligned<uint32_t, N / 2> words;
#pragma unroll
    for (int i = 0; i < N; i += 2) words.items[i / 2] = pack<T>(v[i], v[i + 1]);
    *reinterpret_cast<decltype(words)*>(to) = words;
  } else {
    detail::Aligned<T, N> raw;
#pragma unroll
    for (int i = 0; i < N; ++i) raw.items[i] = T(v[i]);
    *reinterpret_cast<decltype(raw)*>(to) = raw;
  }
}

/// Also sigmoid, silu, gelu and gelu_tanh. Each takes a float or a Vec, and keeps a NaN.
KT_FN float relu(float v) { return max_nan(v, 0.f); }
KT_FN float sigmoid(float v) { return __fdividef(1.f, 1.f + __expf(-v)); }
KT_FN float silu(float v) { return v * sigmoid(v); }
KT_FN float gelu_tanh(float v) { return v * sigmoid(v * (1.59576912f + 0.07135481627f * v * v)); }

// A minimax fit to the logarithm of the normal tail. The tail is off by 3e-8 at most, at under half
// the cost of erff.
KT_FN float gelu(float v) {
  const float a = fabsf(v);
  float p = -1.4562982e-06f * a + 2.37287993e-05f;
  p = ((p * a - 0.000116526525f) * a - 0.00029203479f) * a + 0.0072459212f;
  p = ((p * a - 0.0526060567f) * a - 0.459178368f) * a - 1.15110779f;
  const float tail = ex2(p * a - 1.f);
  return v * (v < 0.f ? tail : 1.f - tail);
}

#define KT_ELEMENTWISE(name)                            \
  template <int N> KT_FN Vec<N> name(const Vec<N>& v) { \
    return map([](float x) { return name(x); }, v);     \
  }
KT_ELEMENTWISE(relu) KT_ELEMENTWISE(sigmoid) KT_ELEMENTWISE(silu) KT_ELEMENTWISE(gelu)
KT_ELEMENTWISE(gelu_tanh)
#undef KT_ELEMENTWISE

namespace detail {

struct Add {
  KT_FN float operator()(float a, float b) const { return a + b; }
};

struct Max {
  KT_FN float operator()(float a, float b) const { return max_nan(a, b); }
};

template <int N, class Op> KT_FN float reduce(const Vec<N>& v, Op op) {
  float result = v[0];
#pragma unroll
  for (int i = 1; i < N; ++i) result = op(result, v[i]);
  return result;
}

}  // namespace detail

/// Also vec_max. Every maximum here keeps a NaN.
template <int N> KT_FN float vec_sum(const Vec<N>& v) { return detail::reduce(v, detail::Add{}); }
template <int N> KT_FN float vec_max(const Vec<N>& v) { return detail::reduce(v, detail::Max{}); }

/// Over each LANES adjacent lanes, which all get the result. The whole warp calls it.
template <int LANES = 32, class T, class Op> KT_FN T warp_reduce(T v, Op op) {
#pragma unroll
  for (int d = LANES / 2; d; d /= 2) v = op(v, __shfl_xor_sync(~0u, v, d));
  return v;
}

/// Also warp_max.
template <int LANES = 32> KT_FN float warp_sum(float v) { return warp_reduce<LANES>(v, detail::Add{}); }
template <int LANES = 32> KT_FN float warp_max(float v) { return warp_reduce<LANES>(v, detail::Max{}); }

/// All threads of a one-dimensional block of whole warps call it, and get the result.
template <class T, class Op> KT_FN T block_reduce(T v, Op op, T identity) {
  __shared__ T of_warp[32];
  v = warp_reduce(v, op);
  __syncthreads();  // an earlier call may still be reading
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = v;
  __syncthreads();
  return warp_reduce(threadIdx.x % 32 < blockDim.x / 32 ? of_warp[threadIdx.x % 32] : identity, op);
}

/// Also block_max.
KT_FN float block_sum(float v) { return block_reduce(v, detail::Add{}, 0.f); }
KT_FN float block_max(float v) { return block_reduce(v, detail::Max{}, -INFINITY); }

template <class Op> KT_FN float quad_reduce(float v, Op op) {
  v = op(v, __shfl_xor_sync(~0u, v, 1));
  return op(v, __shfl_xor_sync(~0u, v, 2));
}

/// Over the four lanes that share a row of an accumulator. Also quad_reduce(v, op).
KT_FN float quad_sum(float v) { return quad_reduce(v, detail::Add{}); }

/// Trades four packed pairs of an accumulator's row, which lie 8 columns apart, for the 8 adjacent
/// columns from 8 * (lane % 4) on.
KT_FN uint4 quad_transpose(uint32_t (&pairs)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; ++bit)
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & bit) continue;
      const bool upper = threadIdx.x & bit;
      const uint32_t got = __shfl_xor_sync(~0u, upper ? pairs[i] : pairs[i + bit], bit);
      pairs[i] = upper ? got : pairs[i];
      pairs[i + bit] = upper ? pairs[i + bit] : got;
    }
  return make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
}

/// The column (x) and row (y) of a tile, numbered down bands of rows so that neighbours share L2.
KT_FN int2 banded_tile(int index, int tile_rows, int tile_cols, int band = 8) {
  const int first = index / (band * tile_cols) * band, height = min(band, tile_rows - first);
  index %= band * tile_cols;
  return make_int2(index / height, first + index % height);
}

}  // namespace kerneltui::v1

namespace kt = kerneltui::v1;
#endif
