// Both layers run on wgmma from TMA tiles, and the hidden layer never leaves registers. A tile's
// LayerNorm is cut into slices that run between the next tile's products, so that the tensor cores
// do not wait for it.
// Candidate 15 of the example search mlp_norm-mailbox.
/* plan
arch = "sm_90a"
requires = [
  "x.shape[1] == 128",
  "x.shape[0] % 128 == 0",
  "self.up.weight.shape[0] == 512",
  "self.down.weight.shape[0] == 128",
  "SIGNAL_AT >= 3",
  "PARK_MODE == 0 or PARK_STEP == 2",
]

[tune]
PARK_MODE = [0, 1, 2]
SIGNAL_AT = [6, 7, 4, 8]
SLOTS = [14, 11, 8]
PARK_STEP = [2, 1]
GRID_CAP = [132, 128]

[define]
NUM_TILES = "x.shape[0] // 128"
NSLOT = "min(SLOTS, 8 + SIGNAL_AT)"

[tensor_map]
x_map = { tensor = "x", box = [64, 64], swizzle = 128 }
w1_map = { tensor = "self.up.weight", box = [128, 64], swizzle = 128 }
w2_map = { tensor = "self.down.weight", shape = [4, 4, 4, 2, 512], strides = [16384, 1024, 4096, 512, 1], box = [4, 4, 4, 2, 64], swizzle = 128 }

[[launch]]
kernel = "mlp_norm_sliced"
grid = ["min(min(SM_COUNT, GRID_CAP), NUM_TILES)"]
block = [256]
shared = "231552"
args = ["x_map", "w1_map", "w2_map", "self.up.bias", "self.down.bias", "self.ln.weight", "self.ln.bias", "out", "self.ln.eps"]
*/
#include <cuda_fp16.h>
#if __has_include(<cuda.h>)
#include <cuda.h>
#else
// Qualified lookup prefers a global declaration of the type, if there is one.
namespace tma_fallback {
struct alignas(64) CUtensorMap_st {
    unsigned long long opaque[16];
};
typedef CUtensorMap_st CUtensorMap;
}
using namespace tma_fallback;
#define CUtensorMap ::CUtensorMap
#endif

typedef unsigned int u32;
#define DEV static __device__ __forceinline__

// Shared memory map, in bytes.
constexpr u32 SMEM_START = 1024;  // dynamic shared memory follows the reserved kilobyte
constexpr u32 UNIT = 32768;       // one 128 x 128 weight block
constexpr u32 OFF_W1 = 0;         // three slots, slot 0 is swapped
constexpr u32 OFF_W2 = 98304;     // three slots, slot 0 is swapped
constexpr u32 OFF_X = 196608;     // 16 KB per warpgroup
constexpr u32 OFF_B1 = 229376;    // 512 halves
constexpr u32 OFF_B2 = 230400;    // 128 floats
constexpr u32 OFF_GB = 230912;    // 256 halves: gamma and beta pairs, interleaved
constexpr u32 OFF_INIT = 231424;  // four mbarriers
constexpr u32 OFF_FULL1 = OFF_INIT + 32;
constexpr u32 OFF_FULL2 = OFF_INIT + 40;
constexpr u32 OFF_EMPTY1 = OFF_INIT + 48;
constexpr u32 OFF_EMPTY2 = OFF_INIT + 56;
constexpr u32 OFF_XFULL = OFF_INIT + 64;  // two mbarriers

// Low words of the wgmma descriptors.
constexpr u32 DW1 = ((SMEM_START + OFF_W1) >> 4) | 0x10000u;
constexpr u32 DW2 = ((SMEM_START + OFF_W2) >> 4) | 0x10000u;
constexpr u32 DU = UNIT >> 4;

DEV void mb_init(u32 a, u32 n) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(a), "r"(n) : "memory");
}
DEV void mb_expect(u32 a, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(a), "r"(bytes) : "memory");
}
DEV void mb_arrive_lane0(u32 a, int lane) {
    asm volatile("{\n.reg .pred p;\nsetp.eq.s32 p, %1, 0;\n"
                 "@p mbarrier.arrive.shared::cta.b64 _, [%0];\n}\n" ::"r"(a), "r"(lane) : "memory");
}
DEV void mb_wait(u32 a, u32 parity) {
    u32 ok;
    do {
        asm volatile("{\n.reg .pred p;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, p;\n}\n"
                     : "=r"(ok) : "r"(a), "r"(parity) : "memory");
    } while (!ok);
}
DEV void nb_sync(int id) { asm volatile("bar.sync %0, 256;" ::"r"(id) : "memory"); }
DEV void nb_arrive(int id) { asm volatile("bar.arrive %0, 256;" ::"r"(id) : "memory"); }
DEV void group_sync(int id) { asm volatile("bar.sync %0, 128;" ::"r"(id) : "memory"); }

DEV bool elect_one() {
    u32 r;
    asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}\n" : "=r"(r));
    return r != 0;
}

DEV void tma_2d(u32 dst, const void* map, u32 bar, int c0, int c1) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4}], [%2];"
                 ::"r"(dst), "l"((unsigned long long)map), "r"(bar), "r"(c0), "r"(c1) : "memory");
}
DEV void tma_5d(u32 dst, const void* map, u32 bar, int c0) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];"
                 ::"r"(dst), "l"((unsigned long long)map), "r"(bar), "r"(c0), "r"(0), "r"(0), "r"(0), "r"(0)
                 : "memory");
}
DEV void prefetch_map(const void* map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"((unsigned long long)map) : "memory");
}
DEV void load_w1(u32 dst, const void* map, u32 bar, int chunk) {
    tma_2d(dst, map, bar, 0, chunk * 128);
    tma_2d(dst + 16384, map, bar, 64, chunk * 128);
}
// Accumulator column 8j + 2q + e holds output column 32 (j / 4) + 8q + 2 (j % 4) + e.
DEV void load_w2(u32 dst, const void* map, u32 bar, int chunk) {
    tma_5d(dst, map, bar, chunk * 128);
    tma_5d(dst + 16384, map, bar, chunk * 128 + 64);
}
DEV void load_x(u32 dst, const void* map, u32 bar, int row) {
    mb_expect(bar, 16384);
    tma_2d(dst, map, bar, 0, row);
    tma_2d(dst + 8192, map, bar, 64, row);
}

DEV void wg_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEV void wg_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEV void wg_wait() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }
DEV void wg_wait1() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }

DEV void pin_f(float (&d)[64]) {
#pragma unroll
    for (int i = 0; i < 64; ++i) asm volatile("" : "+f"(d[i])::"memory");
}
DEV void pin_u(u32 (&a)[32]) {
#pragma unroll
    for (int i = 0; i < 32; ++i) asm volatile("" : "+r"(a[i])::"memory");
}
DEV void pin_pair(float& a, float& b) { asm volatile("" : "+f"(a), "+f"(b)::"memory"); }
DEV void pin_words(u32& a, u32& b) { asm volatile("" : "+r"(a), "+r"(b)::"memory"); }

#define ACC8(b) "+f"(d[b]), "+f"(d[b + 1]), "+f"(d[b + 2]), "+f"(d[b + 3]), \
                "+f"(d[b + 4]), "+f"(d[b + 5]), "+f"(d[b + 6]), "+f"(d[b + 7])

// A from registers, B K-major in shared memory with the 128-byte swizzle.
DEV void mma128(float (&d)[64], u32 a0, u32 a1, u32 a2, u32 a3, u32 lo, int accumulate) {
    const unsigned long long desc = 0x4000004000000000ull | (unsigned long long)lo;
    asm volatile(
        "{\n.reg .pred p;\nsetp.ne.b32 p, %69, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, "
        "%8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, "
        "%24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, "
        "%40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, "
        "%56, %57, %58, %59, %60, %61, %62, %63}, "
        "{%64, %65, %66, %67}, %68, p, 1, 1, 0;\n}\n"
        : ACC8(0), ACC8(8), ACC8(16), ACC8(24), ACC8(32), ACC8(40), ACC8(48), ACC8(56)
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(desc), "r"(accumulate)
        : "memory");
}

DEV u32 kstep(int k) { return (u32)((k >> 2) * 1024 + (k & 3) * 2); }

DEV uint2 lds_u2(u32 a) {
    uint2 v;
    asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(v.x), "=r"(v.y) : "r"(a) : "memory");
    return v;
}
DEV uint4 lds_u4(u32 a) {
    uint4 v;
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(a) : "memory");
    return v;
}
DEV float4 lds_f4(u32 a) {
    float4 v;
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "r"(a) : "memory");
    return v;
}
DEV void store_if(__half* ptr, u32 a, u32 b, u32 c, u32 d, int on) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.s32 p, %5, 0;\n"
                 "@p st.global.v4.u32 [%0], {%1, %2, %3, %4};\n}\n"
                 ::"l"(ptr), "r"(a), "r"(b), "r"(c), "r"(d), "r"(on) : "memory");
}

DEV u32 pack2(float lo, float hi) {
    u32 r;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(hi), "f"(lo));
    return r;
}
DEV float2 unpack2(u32 v) {
    float2 r;
    asm volatile("{\n.reg .b16 l, h;\nmov.b32 {l, h}, %2;\ncvt.f32.f16 %0, l;\ncvt.f32.f16 %1, h;\n}\n"
                 : "=f"(r.x), "=f"(r.y) : "r"(v));
    return r;
}
DEV u32 bias_relu(u32 v, u32 b) {
    u32 r;
    asm("fma.rn.relu.f16x2 %0, %1, %2, %3;" : "=r"(r) : "r"(v), "r"(0x3C003C00u), "r"(b));
    return r;
}
DEV u32 fma_h2(u32 v, u32 g, u32 b) {
    u32 r;
    asm volatile("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(r) : "r"(v), "r"(g), "r"(b));
    return r;
}
DEV u32 sub_h2(u32 a, u32 b) {
    u32 r;
    asm volatile("sub.f16x2 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
    return r;
}
DEV float rsqrt_now(float a) {
    float r;
    asm volatile("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(a));
    return r;
}

DEV void activate(u32 (&p)[32], const float (&h)[64], u32 bias) {
#pragma unroll
    for (int g = 0; g < 4; ++g) {
        const uint4 bv = lds_u4(bias + 64 * g);
        const u32 bw[4] = {bv.x, bv.y, bv.z, bv.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int j = 4 * g + i;
            p[2 * j + 0] = bias_relu(pack2(h[4 * j + 0], h[4 * j + 1]), bw[i]);
            p[2 * j + 1] = bias_relu(pack2(h[4 * j + 2], h[4 * j + 3]), bw[i]);
        }
    }
    pin_u(p);
}

DEV void read_x(u32 (&xa)[32], u32 addr) {
#pragma unroll
    for (int k = 0; k < 8; ++k)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(xa[4 * k]), "=r"(xa[4 * k + 1]), "=r"(xa[4 * k + 2]), "=r"(xa[4 * k + 3])
                     : "r"((addr ^ (u32)((k & 3) << 5)) + (u32)((k >> 2) * 8192))
                     : "memory");
}

// ---------------- LayerNorm of the parked tile, in slices ----------------
// y[8g + i] is the thread's upper row and y[8g + 4 + i] its lower; together they are pair 4g + i.

struct NormState {
    float m0, m1;  // partial sums, then means, then -mean / deviation
    float v0, v1;  // centred squares, then reciprocal deviations
    float t0, t1;  // shuffles in flight, or a second pair of accumulators
    u32 c0, c1;    // the means as half2
    uint2 gb[2];   // gamma and beta, loaded two pairs ahead
};

// How many of COUNT items, spread over slots [FROM, NSLOT), come before slot AT.
template <int AT, int FROM, int COUNT>
struct Before {
    static constexpr int value =
        AT <= FROM ? 0
                   : (AT >= (NSLOT) ? COUNT
                                    : ((AT - FROM) * COUNT + (NSLOT) - FROM - 1) / ((NSLOT) - FROM));
};

DEV void send_pair(NormState& st, float a, float b, int mask) {
    st.t0 = __shfl_xor_sync(0xffffffffu, a, mask);
    st.t1 = __shfl_xor_sync(0xffffffffu, b, mask);
}
DEV void receive_pair(NormState& st, float& a, float& b) {
    pin_pair(st.t0, st.t1);
    a += st.t0;
    b += st.t1;
}
DEV uint2 load_gb(u32 qa, int j) { return lds_u2(qa + OFF_GB + (j >> 1) * 64 + (j & 1) * 8); }

template <int J, int END>
DEV void square_pairs(const u32 (&y)[32], NormState& st) {
    if constexpr (J < END) {
        constexpr int at = 8 * (J >> 2) + (J & 3);
        const float2 a = unpack2(sub_h2(y[at], st.c0));
        const float2 b = unpack2(sub_h2(y[at + 4], st.c1));
        if constexpr (J == 0) {
            st.v0 = a.x * a.x;
            st.t0 = a.y * a.y;
            st.v1 = b.x * b.x;
            st.t1 = b.y * b.y;
        } else {
            st.v0 = fmaf(a.x, a.x, st.v0);
            st.t0 = fmaf(a.y, a.y, st.t0);
            st.v1 = fmaf(b.x, b.x, st.v1);
            st.t1 = fmaf(b.y, b.y, st.t1);
        }
        if constexpr (J == 15) {
            st.v0 += st.t0;
            st.v1 += st.t1;
        } else {
            pin_pair(st.t0, st.t1);
        }
        pin_pair(st.v0, st.v1);
        square_pairs<J + 1, END>(y, st);
    }
}

// Normalises pairs in place, and stores each group of four when it is complete.
template <int J, int END>
DEV void emit_pairs(u32 (&y)[32], NormState& st, u32 qa, __half* op, int on) {
    if constexpr (J < END) {
        constexpr int g = J >> 2;
        constexpr int at = 8 * g + (J & 3);
        const uint2 w = st.gb[J & 1];
        const float2 a = unpack2(y[at]);
        y[at] = fma_h2(pack2(fmaf(a.x, st.v0, st.m0), fmaf(a.y, st.v0, st.m0)), w.x, w.y);
        const float2 b = unpack2(y[at + 4]);
        y[at + 4] = fma_h2(pack2(fmaf(b.x, st.v1, st.m1), fmaf(b.y, st.v1, st.m1)), w.x, w.y);
        if constexpr ((J & 7) < 6) st.gb[J & 1] = load_gb(qa, J + 2);
        if constexpr ((J & 3) == 3) {
            store_if(op + 32 * g, y[8 * g], y[8 * g + 1], y[8 * g + 2], y[8 * g + 3], on);
            store_if(op + 1024 + 32 * g, y[8 * g + 4], y[8 * g + 5], y[8 * g + 6], y[8 * g + 7], on);
        }
        emit_pairs<J + 1, END>(y, st, qa, op, on);
    }
}

// The work that follows wgmma number AT of turn TURN.
template <int TURN, int AT>
DEV void norm_slice(u32 (&y)[32], NormState& st, u32 qa, __half* op, int on, float eps) {
    if constexpr (TURN == 1) {
        if constexpr (AT == 0) send_pair(st, st.m0, st.m1, 1);
        if constexpr (AT == 1) {
            receive_pair(st, st.m0, st.m1);
            send_pair(st, st.m0, st.m1, 2);
        }
        if constexpr (AT == 2) {
            receive_pair(st, st.m0, st.m1);
            st.m0 *= (1.0f / 128.0f);
            st.m1 *= (1.0f / 128.0f);
            st.c0 = pack2(st.m0, st.m0);
            st.c1 = pack2(st.m1, st.m1);
            pin_words(st.c0, st.c1);
        }
        constexpr int lo = Before<AT, 3, 16>::value;
        constexpr int hi = Before<AT + 1, 3, 16>::value;
        square_pairs<lo, hi>(y, st);
    } else if constexpr (TURN == 2) {
        if constexpr (AT == 0) send_pair(st, st.v0, st.v1, 1);
        if constexpr (AT == 1) {
            receive_pair(st, st.v0, st.v1);
            send_pair(st, st.v0, st.v1, 2);
        }
        if constexpr (AT == 2) {
            receive_pair(st, st.v0, st.v1);
            st.v0 = rsqrt_now(fmaf(st.v0, 1.0f / 128.0f, eps));
            st.v1 = rsqrt_now(fmaf(st.v1, 1.0f / 128.0f, eps));
            st.gb[0] = load_gb(qa, 0);
            st.gb[1] = load_gb(qa, 1);
        }
        if constexpr (AT == 3) {
            pin_pair(st.v0, st.v1);
            st.m0 = -st.m0 * st.v0;
            st.m1 = -st.m1 * st.v1;
            pin_pair(st.m0, st.m1);
        }
        constexpr int lo = Before<AT, 4, 8>::value;
        constexpr int hi = Before<AT + 1, 4, 8>::value;
        emit_pairs<lo, hi>(y, st, qa, op, on);
    } else {
        if constexpr (AT == 0) {
            st.gb[0] = load_gb(qa, 8);
            st.gb[1] = load_gb(qa, 9);
        }
        constexpr int lo = 8 + Before<AT, 2, 8>::value;
        constexpr int hi = 8 + Before<AT + 1, 2, 8>::value;
        emit_pairs<lo, hi>(y, st, qa, op, on);
    }
}

// All of a turn's slices, without wgmmas, for the last tile.
template <int TURN, int AT>
DEV void drain_slices(u32 (&y)[32], NormState& st, u32 qa, __half* op, float eps) {
    if constexpr (AT < 16) {
        norm_slice<TURN, AT>(y, st, qa, op, 1, eps);
        drain_slices<TURN, AT + 1>(y, st, qa, op, eps);
    }
}

// Add b2, take the thread's row sums and pack: eight slices. bias[0..3] are loaded beforehand.
template <int J, int END>
DEV void park_slices(u32 (&y)[32], const float (&o)[64], float4 (&bias)[4], float (&s)[4], u32 qa) {
    if constexpr (J < END) {
        const float4 b = bias[J & 3];
#pragma unroll
        for (int u = 0; u < 2; ++u) {
            const int g = J >> 1;
            const int i = 2 * (J & 1) + u;
            const int j = 16 * g + 4 * i;
            const float bx = u ? b.z : b.x;
            const float by = u ? b.w : b.y;
            const float a0 = o[j + 0] + bx, a1 = o[j + 1] + by;
            const float a2 = o[j + 2] + bx, a3 = o[j + 3] + by;
            if (j == 0) {
                s[0] = a0;
                s[1] = a1;
                s[2] = a2;
                s[3] = a3;
            } else {
                s[0] += a0;
                s[1] += a1;
                s[2] += a2;
                s[3] += a3;
            }
            y[8 * g + i] = pack2(a0, a1);
            y[8 * g + 4 + i] = pack2(a2, a3);
            pin_words(y[8 * g + i], y[8 * g + 4 + i]);
        }
        pin_pair(s[0], s[1]);
        pin_pair(s[2], s[3]);
        if constexpr (J < 4) bias[J & 3] = lds_f4(qa + OFF_B2 + 64 * (J + 4));
        // Keeps the next slice's additions behind whatever is issued before this point.
        if constexpr (J < 7) {
            pin_pair(bias[(J + 1) & 3].x, bias[(J + 1) & 3].y);
            pin_pair(bias[(J + 1) & 3].z, bias[(J + 1) & 3].w);
        }
        park_slices<J + 1, END>(y, o, bias, s, qa);
    }
}

// ---------------- turns on the tensor cores ----------------

template <int TURN, int AT>
DEV void turn_steps(float (&o)[64], float (&h)[64], u32 (&p)[32], u32 (&xa)[32], u32 (&y)[32],
                    NormState& st, u32 d2, u32 d1, int other, u32 qa, __half* op, int on, float eps) {
    if constexpr (AT < 16) {
        constexpr int k = AT & 7;
        if constexpr (AT < 8) {
            mma128(o, p[4 * k], p[4 * k + 1], p[4 * k + 2], p[4 * k + 3], d2 + kstep(k),
                   (TURN == 1 && k == 0) ? 0 : 1);
        } else {
            if constexpr (k == SIGNAL_AT) nb_arrive(other);
            mma128(h, xa[4 * k], xa[4 * k + 1], xa[4 * k + 2], xa[4 * k + 3], d1 + kstep(k),
                   k == 0 ? 0 : 1);
        }
        norm_slice<TURN, AT>(y, st, qa, op, on, eps);
        turn_steps<TURN, AT + 1>(o, h, p, xa, y, st, d2, d1, other, qa, op, on, eps);
    }
}

// Turns 1 to 3: o (+)= p * W2 block, then h = x * next W1 block, with LayerNorm in between.
template <int TURN>
DEV void take_turn(float (&o)[64], float (&h)[64], u32 (&p)[32], u32 (&xa)[32], u32 (&y)[32],
                   NormState& st, u32 d2, u32 d1, int mine, int other, u32 qa, __half* op, int on,
                   float eps) {
    pin_u(p);
    pin_u(xa);
    pin_f(o);
    pin_f(h);
    nb_sync(mine);
    wg_fence();
    turn_steps<TURN, 0>(o, h, p, xa, y, st, d2, d1, other, qa, op, on, eps);
    wg_commit();
    if (SIGNAL_AT >= 8) nb_arrive(other);
    wg_wait();
    pin_f(o);
    pin_f(h);
}

// How many park slices are done by the time that h wgmma number AT is issued.
template <int AT>
struct Parked {
    static constexpr int last = AT < (SIGNAL_AT) ? AT : (SIGNAL_AT);
    static constexpr int raw = ((PARK_MODE) != 0 || last < 3) ? 0 : (last - 2) * (PARK_STEP);
    static constexpr int value = raw < 8 ? raw : 8;
};

template <int AT>
DEV void closing_steps(float (&o)[64], float (&h)[64], u32 (&xa)[32], u32 (&y)[32],
                       float4 (&bias)[4], float (&s)[4], int other, u32 qa) {
    if constexpr (AT < 8) {
        if constexpr (PARK_MODE == 0 && AT == 3) {
            wg_commit();
            wg_wait1();  // o is complete; three h wgmmas may still be in flight
            pin_f(o);
            wg_fence();
        }
        constexpr int lo = Parked<AT - 1>::value;
        constexpr int hi = Parked<AT>::value;
        park_slices<lo, hi>(y, o, bias, s, qa);
        if constexpr (AT == SIGNAL_AT) nb_arrive(other);
        mma128(h, xa[4 * AT], xa[4 * AT + 1], xa[4 * AT + 2], xa[4 * AT + 3], DW1 + kstep(AT),
               AT == 0 ? 0 : 1);
        closing_steps<AT + 1>(o, h, xa, y, bias, s, other, qa);
    }
}

// Turn 4: finish o, and park it while the next tile's first h is computed.
DEV void closing_turn(float (&o)[64], float (&h)[64], u32 (&p)[32], u32 (&xa)[32], u32 (&y)[32],
                      NormState& st, int mine, int other, u32 qa) {
    float4 bias[4];
    float s[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    pin_u(p);
    pin_u(xa);
    pin_f(o);
    pin_f(h);
    nb_sync(mine);
    wg_fence();
#pragma unroll
    for (int k = 0; k < 8; ++k) {
        mma128(o, p[4 * k], p[4 * k + 1], p[4 * k + 2], p[4 * k + 3], DW2 + kstep(k), 1);
        if (k >= 3 && k < 7) bias[(k + 1) & 3] = lds_f4(qa + OFF_B2 + 64 * ((k + 1) & 3));
    }
    if (PARK_MODE != 2) wg_commit();
    closing_steps<0>(o, h, xa, y, bias, s, other, qa);
    wg_commit();
    if (SIGNAL_AT >= 8) nb_arrive(other);
    if (PARK_MODE == 1) {
        wg_wait1();
        pin_f(o);
    }
    if (PARK_MODE == 2) {
        wg_wait();
        pin_f(o);
    }
    constexpr int done = Parked<7>::value;
    park_slices<done, 8>(y, o, bias, s, qa);
    st.m0 = s[0] + s[1];
    st.m1 = s[2] + s[3];
    pin_pair(st.m0, st.m1);
    if (PARK_MODE != 2) wg_wait();
    pin_f(h);
}

extern "C" __global__ void __launch_bounds__(256, 1)
mlp_norm_sliced(const __grid_constant__ CUtensorMap x_map,
                const __grid_constant__ CUtensorMap w1_map,
                const __grid_constant__ CUtensorMap w2_map,
                const __half* __restrict__ b1, const __half* __restrict__ b2,
                const __half* __restrict__ ln_w, const __half* __restrict__ ln_b,
                __half* __restrict__ out, float eps) {
    extern __shared__ __align__(1024) unsigned char smem[];
    const u32 sb = (u32)__cvta_generic_to_shared(smem);
    if ((sb & 0x3FFFFu) != SMEM_START) __trap();  // the constant descriptors rely on this

    const int tid = threadIdx.x;
    const int lane = tid & 31;
    const int warp = __shfl_sync(0xffffffffu, tid >> 5, 0);
    const int wg = warp >> 2;
    const int bid = blockIdx.x;
    const int nblk = gridDim.x;
    const int rot = bid & 3;  // this block's chunk c is hidden chunk (rot + c) & 3

    // ---------------- start-up ----------------
    {
        const int src = (((tid >> 6) + rot) & 3) * 64 + (tid & 48) + (tid & 3) * 4 + ((tid >> 2) & 3);
        const u32 va = reinterpret_cast<const u32*>(b1)[src];
        const __half vc = b2[tid & 127], vd = ln_w[tid & 127], ve = ln_b[tid & 127];

        if (warp == 4) {
            if (elect_one()) {
                prefetch_map(&x_map);
                prefetch_map(&w1_map);
                prefetch_map(&w2_map);
#pragma unroll
                for (int i = 0; i < 4; ++i) mb_init(sb + OFF_INIT + 8 * i, 1);
                mb_init(sb + OFF_FULL1, 1);
                mb_init(sb + OFF_FULL2, 1);
                mb_init(sb + OFF_EMPTY1, 8);
                mb_init(sb + OFF_EMPTY2, 8);
                mb_init(sb + OFF_XFULL, 1);
                mb_init(sb + OFF_XFULL + 8, 1);
                asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
                asm volatile("fence.proxy.async.shared::cta;" ::: "memory");

                load_x(sb + OFF_X, &x_map, sb + OFF_XFULL, bid * 128);
                mb_expect(sb + OFF_INIT, UNIT);
                load_w1(sb + OFF_W1, &w1_map, sb + OFF_INIT, rot);
                load_x(sb + OFF_X + 16384, &x_map, sb + OFF_XFULL + 8, bid * 128 + 64);
                mb_expect(sb + OFF_INIT + 8, 2 * UNIT);
                load_w2(sb + OFF_W2, &w2_map, sb + OFF_INIT + 8, rot);
                load_w1(sb + OFF_W1 + UNIT, &w1_map, sb + OFF_INIT + 8, (rot + 1) & 3);
            }
        }
        __syncwarp();

        reinterpret_cast<u32*>(smem + OFF_B1)[tid] = va;
        if (tid < 128) {
            // Column 32g + 8q + 2i + e belongs to 16-byte cell 4 (2g + i / 2) + q.
            const int cell = (2 * (tid >> 5) + ((tid >> 2) & 1)) * 4 + ((tid >> 3) & 3);
            reinterpret_cast<float*>(smem + OFF_B2)[cell * 4 + (tid & 3)] = __half2float(vc);
            const int pos = cell * 8 + ((tid >> 1) & 1) * 4 + (tid & 1);
            reinterpret_cast<__half*>(smem + OFF_GB)[pos] = vd;
            reinterpret_cast<__half*>(smem + OFF_GB)[pos + 2] = ve;
        }
    }
    __syncthreads();

    if (warp == 6) {
        if (elect_one()) {
            mb_expect(sb + OFF_INIT + 16, 2 * UNIT);
            load_w2(sb + OFF_W2 + UNIT, &w2_map, sb + OFF_INIT + 16, (rot + 1) & 3);
            load_w1(sb + OFF_W1 + 2 * UNIT, &w1_map, sb + OFF_INIT + 16, (rot + 2) & 3);
            mb_expect(sb + OFF_INIT + 24, UNIT);
            load_w2(sb + OFF_W2 + 2 * UNIT, &w2_map, sb + OFF_INIT + 24, (rot + 2) & 3);
        }
    }
    __syncwarp();

    const int mine = 1 + wg, other = 2 - wg;
    if (wg == 1) nb_arrive(1);  // warpgroup 0 takes the first turn

    const u32 xbuf = sb + OFF_X + wg * 16384;
    const u32 xbar = sb + OFF_XFULL + wg * 8;
    const u32 xsrc = xbuf + ((warp & 3) * 16 + (lane & 15)) * 128 + (((lane >> 4) ^ (lane & 7)) << 4);
    const u32 qa = sb + (lane & 3) * 16;
    // Points at the parked tile. Nothing is stored through it during the first tile.
    __half* op = out + ((long long)(bid - nblk) * 16384 + warp * 2048 + (lane >> 2) * 128 + (lane & 3) * 8);

    float o[64], h[64];
    u32 p[32], xa[32], y[32];
#pragma unroll
    for (int i = 0; i < 64; ++i) {
        o[i] = 0.0f;
        h[i] = 0.0f;
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) y[i] = 0u;
    NormState st;
    st.m0 = st.m1 = st.v0 = st.v1 = st.t0 = st.t1 = 0.0f;
    st.c0 = st.c1 = 0u;
    st.gb[0] = make_uint2(0u, 0u);
    st.gb[1] = make_uint2(0u, 0u);

    mb_wait(xbar, 0);
    __syncwarp();
    read_x(xa, xsrc);
    mb_wait(sb + OFF_INIT, 0);
    __syncwarp();
    pin_u(xa);
    pin_f(h);
    wg_fence();
#pragma unroll
    for (int k = 0; k < 8; ++k)
        mma128(h, xa[4 * k], xa[4 * k + 1], xa[4 * k + 2], xa[4 * k + 3], DW1 + kstep(k),
               k == 0 ? 0 : 1);
    wg_commit();
    wg_wait();
    pin_f(h);
    mb_arrive_lane0(sb + OFF_EMPTY1, lane);
    group_sync(3 + wg);  // the whole warpgroup has read its first x

    int t = 0;
    int next = bid + nblk;
#pragma unroll 1
    while (true) {
        const u32 par = t & 1;
        const int ca = par ? 3 : 0;  // the chunk in slot 0 when the tile starts
        const int cb = 3 - ca;       // the chunk swapped in for its end
        const bool more = next < (int)(NUM_TILES);

        // ---- turn 1, with the parked tile's mean and centred squares ----
        activate(p, h, qa + OFF_B1 + ca * 256);
        if (warp == 4) {
            mb_wait(sb + OFF_EMPTY1, par);
            if (elect_one()) {
                mb_expect(sb + OFF_FULL1, UNIT);
                load_w1(sb + OFF_W1, &w1_map, sb + OFF_FULL1, (rot + cb) & 3);
            }
        } else if ((warp & 3) == 1 && more) {
            if (elect_one()) load_x(xbuf, &x_map, xbar, next * 128 + wg * 64);
        }
        if (t == 0) mb_wait(sb + OFF_INIT + 8, 0);
        __syncwarp();
        take_turn<1>(o, h, p, xa, y, st, DW2, DW1 + DU, mine, other, qa, op, t, eps);
        mb_arrive_lane0(sb + OFF_EMPTY2, lane);

        // ---- turn 2, with the scale and the first 64 columns ----
        activate(p, h, qa + OFF_B1 + 256);
        if (warp == 6) {
            mb_wait(sb + OFF_EMPTY2, par);
            if (elect_one()) {
                mb_expect(sb + OFF_FULL2, UNIT);
                load_w2(sb + OFF_W2, &w2_map, sb + OFF_FULL2, (rot + cb) & 3);
            }
        }
        if (t == 0) mb_wait(sb + OFF_INIT + 16, 0);
        __syncwarp();
        take_turn<2>(o, h, p, xa, y, st, DW2 + DU, DW1 + 2 * DU, mine, other, qa, op, t, eps);

        // ---- turn 3, with the last 64 columns ----
        activate(p, h, qa + OFF_B1 + 512);
        if (t == 0) mb_wait(sb + OFF_INIT + 24, 0);
        mb_wait(sb + OFF_FULL1, par);
        __syncwarp();
        take_turn<3>(o, h, p, xa, y, st, DW2 + 2 * DU, DW1, mine, other, qa, op, t, eps);

        // ---- turn 4, with the next x, parking this tile ----
        if (more) mb_wait(xbar, par ^ 1u);
        __syncwarp();
        activate(p, h, qa + OFF_B1 + cb * 256);
        read_x(xa, xsrc);  // after the last tile this rereads old data, which is unused
        op += (size_t)nblk * 16384;
        mb_wait(sb + OFF_FULL2, par);
        __syncwarp();
        if (!more) break;
        closing_turn(o, h, p, xa, y, st, mine, other, qa);
        mb_arrive_lane0(sb + OFF_EMPTY1, lane);

        ++t;
        next += nblk;
    }

    // ---------------- the last tile: half a turn, then drain ----------------
    pin_u(p);
    pin_f(o);
    nb_sync(mine);
    wg_fence();
#pragma unroll
    for (int k = 0; k < 8; ++k) {
        if (k == 6) nb_arrive(other);
        mma128(o, p[4 * k], p[4 * k + 1], p[4 * k + 2], p[4 * k + 3], DW2 + kstep(k), 1);
    }
    wg_commit();

    {
        float4 bias[4];
        float s[4] = {0.0f, 0.0f, 0.0f, 0.0f};
#pragma unroll
        for (int i = 0; i < 4; ++i) bias[i] = lds_f4(qa + OFF_B2 + 64 * i);
        wg_wait();
        pin_f(o);
        park_slices<0, 8>(y, o, bias, s, qa);
        st.m0 = s[0] + s[1];
        st.m1 = s[2] + s[3];
        drain_slices<1, 0>(y, st, qa, op, eps);
        drain_slices<2, 0>(y, st, qa, op, eps);
        drain_slices<3, 0>(y, st, qa, op, eps);
    }
    if (wg == 0) nb_sync(1);  // absorb warpgroup 1's last signal
}
