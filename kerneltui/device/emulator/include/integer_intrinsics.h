// Bit tricks, wide products and packed dot products.
#pragma once
#include "runtime_calls.h"
#include "vectors.h"

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(__kt::u64 x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return x ? __builtin_ctz(x) + 1 : 0; }
inline int __ffsll(long long x) { return x ? __builtin_ctzll(x) + 1 : 0; }

inline __kt::u64 __brevll(__kt::u64 x) {
  __kt::u64 reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

// The place of the offset-th set bit, counting from `base` in the direction of offset's sign.
inline unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (!offset) return mask >> base & 1 ? base : ~0u;
  int step = offset > 0 ? 1 : -1;
  for (unsigned bit = base; bit < 32; bit += step)
    if (mask >> bit & 1 && !(offset -= step)) return bit;
  return ~0u;
}

inline int __mulhi(int x, int y) { return (long long)x * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return __kt::u64(x) * y >> 32; }
inline long long __mul64hi(long long x, long long y) { return __int128(x) * y >> 64; }
inline __kt::u64 __umul64hi(__kt::u64 x, __kt::u64 y) { return (unsigned __int128)x * y >> 64; }
inline int __mul24(int x, int y) { return (x << 8 >> 8) * (y << 8 >> 8); }
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline int __hadd(int x, int y) { return ((long long)x + y) >> 1; }
inline int __rhadd(int x, int y) { return ((long long)x + y + 1) >> 1; }
inline unsigned __uhadd(unsigned x, unsigned y) { return (__kt::u64(x) + y) >> 1; }
inline unsigned __urhadd(unsigned x, unsigned y) { return (__kt::u64(x) + y + 1) >> 1; }
inline unsigned __sad(int x, int y, unsigned sum) { return sum + (x > y ? x - y : y - x); }
inline unsigned __usad(unsigned x, unsigned y, unsigned sum) { return sum + (x > y ? x - y : y - x); }

namespace __kt {
inline u64 join(unsigned low, unsigned high) { return u64(high) << 32 | low; }
}  // namespace __kt

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) {
  return __kt::join(low, high) << (by < 32 ? by : 32) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) {
  return __kt::join(low, high) >> (by < 32 ? by : 32);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return __funnelshift_lc(low, high, by & 31); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return __funnelshift_rc(low, high, by & 31); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int byte = 0; byte < 4; ++byte)
    result |= (__kt::join(low, high) >> 8 * (selector >> 4 * byte & 7) & 0xff) << 8 * byte;
  return result;
}

#define __KT_DOT_PRODUCTS(T, Bytes, Shorts)                                                              \
  inline T __dp4a(Bytes a, Bytes b, T sum) { return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; } \
  inline T __dp2a_lo(Shorts a, Bytes b, T sum) { return sum + a.x * b.x + a.y * b.y; }                   \
  inline T __dp2a_hi(Shorts a, Bytes b, T sum) { return sum + a.x * b.z + a.y * b.w; }                   \
  inline T __dp4a(T a, T b, T sum) { return __dp4a(__kt::bit_cast<Bytes>(a), __kt::bit_cast<Bytes>(b), sum); } \
  inline T __dp2a_lo(T a, T b, T sum) { return __dp2a_lo(__kt::bit_cast<Shorts>(a), __kt::bit_cast<Bytes>(b), sum); } \
  inline T __dp2a_hi(T a, T b, T sum) { return __dp2a_hi(__kt::bit_cast<Shorts>(a), __kt::bit_cast<Bytes>(b), sum); }
__KT_DOT_PRODUCTS(int, char4, short2)
__KT_DOT_PRODUCTS(unsigned, uchar4, ushort2)
