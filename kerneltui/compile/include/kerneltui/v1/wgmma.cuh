// The warpgroup's products, for every shape and type.
#ifndef KT_V1_WGMMA
#define KT_V1_WGMMA
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#error wgmma needs arch = "sm_90a" in the plan
#endif
#include <kerneltui/v1/tma.cuh>

namespace kerneltui::v1 {
namespace detail {

// The immediates that end the instruction. Only 16-bit operands can be transposed, and only those
// in shared memory. Integers have no scales.
template <char... FLAGS> struct Flags { static constexpr char text[] = {FLAGS..., 0}; };
template <bool SCALES, int... TRANSPOSED> struct Tail : Flags<> {};
template <> struct Tail<true> : Flags<',', '1', ',', '1'> {};
template <int B> struct Tail<true, B> : Flags<',', '1', ',', '1', ',', '0' + B> {};
template <int A, int B> struct Tail<true, A, B> : Flags<',', '1', ',', '1', ',', '0' + A, ',', '0' + B> {};

// An asm statement cannot loop, so each number of accumulators has its own. KT_n lists all of n
// but the first, and a row of KT_WGMMA has n and the numbers of the operands that follow.
#define KT_4(X) X(1) X(2) X(3)
#define KT_8(X) KT_4(X) X(4) X(5) X(6) X(7)
#define KT_12(X) KT_8(X) X(8) X(9) X(10) X(11)
#define KT_16(X) KT_12(X) X(12) X(13) X(14) X(15)
#define KT_20(X) KT_16(X) X(16) X(17) X(18) X(19)
#define KT_24(X) KT_20(X) X(20) X(21) X(22) X(23)
#define KT_28(X) KT_24(X) X(24) X(25) X(26) X(27)
#define KT_32(X) KT_28(X) X(28) X(29) X(30) X(31)
#define KT_36(X) KT_32(X) X(32) X(33) X(34) X(35)
#define KT_40(X) KT_36(X) X(36) X(37) X(38) X(39)
#define KT_44(X) KT_40(X) X(40) X(41) X(42) X(43)
#define KT_48(X) KT_44(X) X(44) X(45) X(46) X(47)
#define KT_52(X) KT_48(X) X(48) X(49) X(50) X(51)
#define KT_56(X) KT_52(X) X(52) X(53) X(54) X(55)
#define KT_60(X) KT_56(X) X(56) X(57) X(58) X(59)
#define KT_64(X) KT_60(X) X(60) X(61) X(62) X(63)
#define KT_68(X) KT_64(X) X(64) X(65) X(66) X(67)
#define KT_72(X) KT_68(X) X(68) X(69) X(70) X(71)
#define KT_76(X) KT_72(X) X(72) X(73) X(74) X(75)
#define KT_80(X) KT_76(X) X(76) X(77) X(78) X(79)
#define KT_84(X) KT_80(X) X(80) X(81) X(82) X(83)
#define KT_88(X) KT_84(X) X(84) X(85) X(86) X(87)
#define KT_92(X) KT_88(X) X(88) X(89) X(90) X(91)
#define KT_96(X) KT_92(X) X(92) X(93) X(94) X(95)
#define KT_100(X) KT_96(X) X(96) X(97) X(98) X(99)
#define KT_104(X) KT_100(X) X(100) X(101) X(102) X(103)
#define KT_108(X) KT_104(X) X(104) X(105) X(106) X(107)
#define KT_112(X) KT_108(X) X(108) X(109) X(110) X(111)
#define KT_116(X) KT_112(X) X(112) X(113) X(114) X(115)
#define KT_120(X) KT_116(X) X(116) X(117) X(118) X(119)
#define KT_124(X) KT_120(X) X(120) X(121) X(122) X(123)
#define KT_128(X) KT_124(X) X(124) X(125) X(126) X(127)
#define KT_PLACE(i) ",%" #i
#define KT_FLOAT(i) , "+f"(d[i])
#define KT_INT(i) , "+r"(d[i])
#define KT_ONE(n, Sum, SUM, FIRST, OTHERS, A, A_PLACES, A_OPERANDS, b_, add_, k_, t_, u_, tail_)   \
  template <class T, class U, class End> KT_FN void wgmma(Sum (&d)[n], A a, uint64_t b, int add) { \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #add_ ", 0;\n"                             \
                 "wgmma.mma_async.sync.aligned.m64n%" #n "k%" #k_ SUM "%" #t_ "%" #u_              \
                 " {%0" KT_##n(KT_PLACE) "}, " A_PLACES ", %" #b_ ", add%" #tail_ "; }"            \
                 : FIRST(d[0]) KT_##n(OTHERS)                                                      \
                 : "n"(2 * n), "l"(b), "r"(add), "n"(32 / int(sizeof(T))), "C"(Suffix<T>::text),   \
                   "C"(Suffix<U>::text), "C"(End::text), A_OPERANDS);                              \
  }
#define KT_REGISTERS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])
#define KT_BOTH(n, Sum, SUM, FIRST, OTHERS, a0, a1, a2, a3, ...)                                   \
  KT_ONE(n, Sum, SUM, FIRST, OTHERS, uint64_t, "%" #a0, "l"(a), __VA_ARGS__)                       \
  KT_ONE(n, Sum, SUM, FIRST, OTHERS, const uint32_t*, "{%" #a0 ",%" #a1 ",%" #a2 ",%" #a3 "}",     \
         KT_REGISTERS, __VA_ARGS__)
#define KT_WGMMA(n, b, add, k, t, u, tail, a0, a1, a2, a3)                                         \
  KT_BOTH(n, float, ".f32", "+f", KT_FLOAT, a0, a1, a2, a3, b, add, k, t, u, tail)                 \
  KT_BOTH(n, int, ".s32", "+r", KT_INT, a0, a1, a2, a3, b, add, k, t, u, tail)
KT_WGMMA(4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14)
KT_WGMMA(8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18)
KT_WGMMA(12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22)
KT_WGMMA(16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26)
KT_WGMMA(20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30)
KT_WGMMA(24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34)
KT_WGMMA(28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38)
KT_WGMMA(32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42)
KT_WGMMA(36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46)
KT_WGMMA(40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50)
KT_WGMMA(44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 54)
KT_WGMMA(48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58)
KT_WGMMA(52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62)
KT_WGMMA(56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66)
KT_WGMMA(60, 61, 62, 63, 64, 65, 66, 67, 68, 69, 70)
KT_WGMMA(64, 65, 66, 67, 68, 69, 70, 71, 72, 73, 74)
KT_WGMMA(68, 69, 70, 71, 72, 73, 74, 75, 76, 77, 78)
KT_WGMMA(72, 73, 74, 75, 76, 77, 78, 79, 80, 81, 82)
KT_WGMMA(76, 77, 78, 79, 80, 81, 82, 83, 84, 85, 86)
KT_WGMMA(80, 81, 82, 83, 84, 85, 86, 87, 88, 89, 90)
KT_WGMMA(84, 85, 86, 87, 88, 89, 90, 91, 92, 93, 94)
KT_WGMMA(88, 89, 90, 91, 92, 93, 94, 95, 96, 97, 98)
KT_WGMMA(92, 93, 94, 95, 96, 97, 98, 99, 100, 101, 102)
KT_WGMMA(96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 106)
KT_WGMMA(100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110)
KT_WGMMA(104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114)
KT_WGMMA(108, 109, 110, 111, 112, 113, 114, 115, 116, 117, 118)
KT_WGMMA(112, 113, 114, 115, 116, 117, 118, 119, 120, 121, 122)
KT_WGMMA(116, 117, 118, 119, 120, 121, 122, 123, 124, 125, 126)
KT_WGMMA(120, 121, 122, 123, 124, 125, 126, 127, 128, 129, 130)
KT_WGMMA(124, 125, 126, 127, 128, 129, 130, 131, 132, 133, 134)
KT_WGMMA(128, 129, 130, 131, 132, 133, 134, 135, 136, 137, 138)

}  // namespace detail

/// Describes a tile of SWIZZLE-byte rows as TMA leaves it, aligned to 1024 bytes. Adding 1 moves on
/// by 16 bytes. With K along the rows, each step of K adds 2. With K down the rows (TRANS), a step
/// adds SWIZZLE, and a wider tile is several boxes that lie `box_bytes` apart.
template <int SWIZZLE = 128> KT_FN uint64_t wgmma_descriptor(const void* tile, uint64_t box_bytes = 0) {
  static_assert(SWIZZLE == 128 || SWIZZLE == 64 || SWIZZLE == 32, "the swizzle is 128, 64 or 32");
  constexpr uint64_t stride = SWIZZLE / 2, mode = SWIZZLE == 128 ? 1 : SWIZZLE == 64 ? 2 : 3;
  return shared_address(tile) % (1 << 18) / 16 | box_bytes / 16 << 16 | stride << 32 | mode << 62;
}

/// d (64 × 2 * COUNT) = a × b, plus d if `add`, over 32 bytes of K. `a` is a descriptor or 4
/// registers, as for mma_sync, whose types these are. Only half and bf16 can be TRANS. In warp w of
/// the four, d[i] is row 16 * w + i / 2 % 2 * 8 + lane / 4, column i / 4 * 8 + lane % 4 * 2 + i % 2.
template <class T, bool TRANS_B = false, bool TRANS_A = false, class TB = T, class Sum, int COUNT, class A>
KT_FN void wgmma(Sum (&d)[COUNT], A a, uint64_t b, bool add = true) {
  using namespace detail;
  constexpr bool in_shared = !same<A, uint32_t*> && !same<A, const uint32_t*>;
  static_assert(COUNT % 4 == 0 && COUNT <= 128, "wgmma has 8, 16, ... 256 columns");
  static_assert(sizeof(T) == 2 || !(TRANS_A || TRANS_B), "only half and bf16 can be transposed");
  static_assert(in_shared || !TRANS_A, "registers cannot be transposed");
  static_assert(same<Sum, int> == (same<T, int8_t> || same<T, uint8_t>),
                "integers are summed in int, and all else in float");
  static_assert(same<Sum, float> || COUNT <= 12 || COUNT % 8 == 0,
                "an integer wgmma has 8, 24 or a multiple of 16 columns");
  if constexpr (sizeof(T) != 2) detail::wgmma<T, TB, Tail<same<Sum, float>>>(d, a, b, add);
  else if constexpr (in_shared) detail::wgmma<T, TB, Tail<true, TRANS_A, TRANS_B>>(d, a, b, add);
  else detail::wgmma<T, TB, Tail<true, TRANS_B>>(d, a, b, add);
}

/// Before each batch of products. Declare accumulators with `= {}`, or they stay live throughout.
KT_FN void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

///
KT_FN void wgmma_commit_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

namespace detail {

// Keeps the compiler from moving uses of an accumulator across this point.
KT_FN void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
KT_FN void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }
template <class T, int COUNT> KT_FN void pin(T (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) pin(sums[i]);
}

}  // namespace detail

/// Keeps the compiler from moving work on these accumulators across this point.
template <class... Sums> KT_FN void wgmma_fence_operands(Sums&... sums) { (detail::pin(sums), ...); }

/// Name the accumulators that are complete after it.
template <int PENDING, class... Sums> KT_FN void wgmma_wait_group(Sums&... complete) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
  wgmma_fence_operands(complete...);
}

/// Also setmaxnreg_dec. Whole warpgroups call them, under __launch_bounds__(threads, 1).
template <int REGISTERS> KT_FN void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> KT_FN void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

}  // namespace kerneltui::v1
#endif
