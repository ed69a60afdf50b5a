// Single instructions, up to those of sm_80. The emulator has a stand-in for this file.
#ifndef KT_V1_PTX
#define KT_V1_PTX
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <stdint.h>

#define KT_FN __device__ __forceinline__

namespace kerneltui::v1 {
namespace detail {

template <class T> struct Suffix;
template <> struct Suffix<__half> { static constexpr char text[] = ".f16"; };
template <> struct Suffix<__nv_bfloat16> { static constexpr char text[] = ".bf16"; };
template <> struct Suffix<float> { static constexpr char text[] = ".tf32"; };
template <> struct Suffix<__nv_fp8_e4m3> { static constexpr char text[] = ".e4m3"; };
template <> struct Suffix<__nv_fp8_e5m2> { static constexpr char text[] = ".e5m2"; };
template <> struct Suffix<int8_t> { static constexpr char text[] = ".s8"; };
template <> struct Suffix<uint8_t> { static constexpr char text[] = ".u8"; };

KT_FN uint32_t dynamic_shared_bytes() {
  uint32_t bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

}  // namespace detail

/// The launch's dynamic shared memory, aligned to 1024 bytes.
template <class T> KT_FN T* dynamic_shared() {
  extern __shared__ __align__(1024) char kt_dynamic_shared[];
  return reinterpret_cast<T*>(kt_dynamic_shared);
}

/// For your own PTX.
KT_FN uint32_t shared_address(const void* shared) { return __cvta_generic_to_shared(shared); }

/// Keeps a NaN, as does min_nan.
KT_FN float max_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

KT_FN float min_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a < b || a != a ? a : b;
#endif
}

/// ex2.approx.ftz
KT_FN float ex2(float v) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(v));
  return v;
}

/// Named barriers 1 to 15; bar_arrive does not wait.
KT_FN void bar_sync(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

KT_FN void bar_arrive(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

/// [sm_80] Rounds to nearest. Tensor cores would cut the low bits off.
KT_FN uint32_t cvt_rna_tf32(float v) {
  uint32_t rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(v));
  return rounded;
}

template <int BYTES = 16> KT_FN void cp_async_partial(void* shared, const void* global, int read) {
  if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 ::"r"(shared_address(shared)), "l"(global), "r"(read) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
                 ::"r"(shared_address(shared)), "l"(global), "r"(read), "n"(BYTES) : "memory");
}

/// [sm_80] Copies BYTES (4, 8 or 16), or writes zeros. cp_async_partial takes the bytes to read.
template <int BYTES = 16> KT_FN void cp_async(void* shared, const void* global, bool inside = true) {
  cp_async_partial<BYTES>(shared, global, inside ? BYTES : 0);
}

/// [sm_80]
KT_FN void cp_async_commit_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// [sm_80]
template <int PENDING> KT_FN void cp_async_wait_group() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/// [sm_75] Lane l gives row l % 8 (16 bytes) of matrix l / 8. ldmatrix_x4_trans transposes each matrix.
KT_FN void ldmatrix_x4(uint32_t* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row)) : "memory");
}

KT_FN void ldmatrix_x4_trans(uint32_t* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row)) : "memory");
}

/// [sm_80] d[4] += a[4] × b[2]: m16n8k16 for half and bf16, m16n8k8 for float (TF32), and m16n8k32
/// for int8_t and uint8_t (with an int* d) and, from sm_89 on, for cuda_fp8.h's types.
template <class T, class TB = T> KT_FN void mma_sync(float* d, const uint32_t* a, const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k%10.row.col.f32%11%12.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "n"(32 / int(sizeof(T))),
        "C"(detail::Suffix<T>::text), "C"(detail::Suffix<TB>::text));
}

template <class T, class TB = T> KT_FN void mma_sync(int* d, const uint32_t* a, const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32%10%11.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]),
        "C"(detail::Suffix<T>::text), "C"(detail::Suffix<TB>::text));
}

/// Rounds two floats into one word of half or bf16. From sm_80 on, pack_relu also applies ReLU.
template <class T> KT_FN uint32_t pack(float low, float high) {
  static_assert(sizeof(T) == 2, "pack makes half or bf16");
  uint32_t pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn%3x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low), "C"(detail::Suffix<T>::text));
#else
  const T halves[2] = {T(low), T(high)};
  memcpy(&pair, halves, 4);
#endif
  return pair;
}

template <class T> KT_FN uint32_t pack_relu(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.relu%3x2.f32 %0, %1, %2;"
      : "=r"(pair) : "f"(high), "f"(low), "C"(detail::Suffix<T>::text));
  return pair;
}

}  // namespace kerneltui::v1
#endif
