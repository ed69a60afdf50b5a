// Both layers run on wgmma from TMA tiles, and the hidden layer never leaves registers. A tile's
// LayerNorm is cut into slices that run between the next tile's products, so that the tensor cores
// do not wait for it. Each 64 hidden values are activated under the product of the 64 before.
// Candidate 24 of the example search mlp_norm-mailbox.
/* plan
arch = "sm_90a"
requires = [
  "x.dim() == 2 and x.shape[1] == 128 and x.shape[0] % 128 == 0",
  "self.up.weight.shape[0] == 512 and self.down.weight.shape[0] == 128",
  "self.up.bias.numel() == 512 and self.down.bias.numel() == 128",
  "self.ln.weight.numel() == 128 and self.ln.bias.numel() == 128",
]

[tune]
DRAIN = [0, 1]
LN_AT = [0, 1, 2]
LAG = [1, 0, 2]
GRID_CAP = [132, 128]

[define]
NUM_TILES = "x.shape[0] // 128"

[tensor_map]
x_map = { tensor = "x", box = [64, 64], swizzle = 128 }
w1_map = { tensor = "self.up.weight", box = [128, 64], swizzle = 128 }
w2_map = { tensor = "self.down.weight", shape = [4, 4, 4, 2, 512], strides = [16384, 1024, 4096, 512, 1], box = [4, 4, 4, 2, 64], swizzle = 128 }

[[launch]]
kernel = "mlp_norm_overlap"
grid = ["min(min(SM_COUNT, GRID_CAP), NUM_TILES)"]
block = [256]
shared = "231552"
args = ["x_map", "w1_map", "w2_map", "self.up.bias", "self.down.bias", "self.ln.weight", "self.ln.bias", "out", "self.ln.eps"]
*/
#include <kerneltui/v1/wgmma.cuh>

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
constexpr u32 OFF_XFULL = OFF_INIT + 64;   // two mbarriers
constexpr u32 OFF_XEMPTY = OFF_INIT + 80;  // two mbarriers

// Low words of the wgmma descriptors.
constexpr u32 DW1 = ((SMEM_START + OFF_W1) >> 4) | 0x10000u;
constexpr u32 DW2 = ((SMEM_START + OFF_W2) >> 4) | 0x10000u;
constexpr u32 DU = UNIT >> 4;

// Places in shared memory are kept as 32-bit addresses.
DEV void* pointer(u32 a) { return __cvta_shared_to_generic(a); }
DEV kt::Mbarrier& mbarrier(u32 a) { return *static_cast<kt::Mbarrier*>(pointer(a)); }

DEV void mb_arrive_lane0(u32 a, int lane) {
    asm volatile("{\n.reg .pred p;\nsetp.eq.s32 p, %1, 0;\n"
                 "@p mbarrier.arrive.shared::cta.b64 _, [%0];\n}\n" ::"r"(a), "r"(lane) : "memory");
}
// With Mbarrier::wait, a register spills.
DEV void mb_wait(u32 a, u32 parity) {
    u32 ok;
    do {
        asm volatile("{\n.reg .pred p;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, p;\n}\n"
                     : "=r"(ok) : "r"(a), "r"(parity) : "memory");
    } while (!ok);
}

DEV bool elect_one() {
    u32 r;
    asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}\n" : "=r"(r));
    return r != 0;
}

DEV void load_w1(u32 dst, const CUtensorMap& map, u32 bar, int chunk) {
    kt::tma_load(pointer(dst), map, mbarrier(bar), chunk * 128, 0);
    kt::tma_load(pointer(dst + 16384), map, mbarrier(bar), chunk * 128, 64);
}
// Accumulator column 8j + 2q + e holds output column 32 (j / 4) + 8q + 2 (j % 4) + e.
DEV void load_w2(u32 dst, const CUtensorMap& map, u32 bar, int chunk) {
    kt::tma_load(pointer(dst), map, mbarrier(bar), 0, 0, 0, 0, chunk * 128);
    kt::tma_load(pointer(dst + 16384), map, mbarrier(bar), 0, 0, 0, 0, chunk * 128 + 64);
}
DEV void load_x(u32 dst, const CUtensorMap& map, u32 bar, int row) {
    mbarrier(bar).arrive_expect_tx(16384);
    kt::tma_load(pointer(dst), map, mbarrier(bar), row, 0);
    kt::tma_load(pointer(dst + 8192), map, mbarrier(bar), row, 64);
}

template <int N>
DEV void pin_u(u32 (&a)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) asm volatile("" : "+r"(a[i])::"memory");
}

// B is K-major in shared memory, with the 128-byte swizzle.
DEV uint64_t descriptor(u32 lo) { return 0x4000004000000000ull | lo; }

// h = x * W1 sub-chunk SUB, as one group. Sub-chunks 0, 1, 6 and 7 are in slot 0.
template <int SUB>
DEV void gemm1(float (&h)[32], u32 (&xa)[32]) {
    constexpr u32 base = DW1 + (u32)((SUB >> 1) % 3) * DU + (u32)(SUB & 1) * 512u;
    kt::wgmma_fence();
#pragma unroll
    for (int k = 0; k < 8; ++k)
        kt::wgmma<__half>(h, xa + 4 * k, descriptor(base + (k >> 2) * 1024 + (k & 3) * 2), k > 0);
    kt::wgmma_commit_group();
}

// o (+)= p * W2 sub-chunk SUB, as one group.
template <int SUB>
DEV void gemm2(float (&o)[64], u32 (&p)[16]) {
    constexpr u32 base = DW2 + (u32)((SUB >> 1) % 3) * DU + (u32)(SUB & 1) * 1024u;
    kt::wgmma_fence();
#pragma unroll
    for (int k = 0; k < 4; ++k)
        kt::wgmma<__half>(o, p + 4 * k, descriptor(base + 2 * k), SUB > 0 || k > 0);
    kt::wgmma_commit_group();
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
DEV float rsqrt_now(float a) {
    float r;
    asm volatile("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(a));
    return r;
}

DEV void activate(u32 (&p)[16], const float (&h)[32], const uint4 ba, const uint4 bb) {
    const u32 bw[8] = {ba.x, ba.y, ba.z, ba.w, bb.x, bb.y, bb.z, bb.w};
#pragma unroll
    for (int j = 0; j < 8; ++j) {
        p[2 * j + 0] = bias_relu(kt::pack<__half>(h[4 * j + 0], h[4 * j + 1]), bw[j]);
        p[2 * j + 1] = bias_relu(kt::pack<__half>(h[4 * j + 2], h[4 * j + 3]), bw[j]);
    }
    pin_u(p);
}

DEV void read_x(u32 (&xa)[32], u32 addr) {
#pragma unroll
    for (int k = 0; k < 8; ++k)
        kt::ldmatrix_x4(xa + 4 * k, pointer((addr ^ (k & 3) << 5) + (k >> 2) * 8192));
}

// ---------------- LayerNorm of the parked tile, in slices ----------------
// y[4j], y[4j + 1] are the thread's upper row and y[4j + 2], y[4j + 3] its lower.

struct NormState {
    float m0, m1;  // row sums
    float v0, v1;  // centred squares, then reciprocal deviations
    float t0, t1;  // shuffles in flight, or a second pair of accumulators
};

DEV void send_pair(NormState& st, float a, float b, int mask) {
    st.t0 = __shfl_xor_sync(0xffffffffu, a, mask);
    st.t1 = __shfl_xor_sync(0xffffffffu, b, mask);
}
DEV void receive_pair(NormState& st, float& a, float& b) {
    kt::wgmma_fence_operands(st.t0, st.t1);
    a += st.t0;
    b += st.t1;
}

// Centres eight column pairs in place and accumulates their squares.
template <int FROM>
DEV void centre_half(float (&y)[64], NormState& st) {
    kt::wgmma_fence_operands(st.m0, st.m1);
#pragma unroll
    for (int j = FROM; j < FROM + 8; ++j) {
        const float a = fmaf(st.m0, -1.0f / 128.0f, y[4 * j + 0]);
        const float b = fmaf(st.m0, -1.0f / 128.0f, y[4 * j + 1]);
        const float c = fmaf(st.m1, -1.0f / 128.0f, y[4 * j + 2]);
        const float d = fmaf(st.m1, -1.0f / 128.0f, y[4 * j + 3]);
        y[4 * j + 0] = a;
        y[4 * j + 1] = b;
        y[4 * j + 2] = c;
        y[4 * j + 3] = d;
        if (j == 0) {
            st.v0 = a * a;
            st.t0 = b * b;
            st.v1 = c * c;
            st.t1 = d * d;
        } else {
            st.v0 = fmaf(a, a, st.v0);
            st.t0 = fmaf(b, b, st.t0);
            st.v1 = fmaf(c, c, st.v1);
            st.t1 = fmaf(d, d, st.t1);
        }
    }
    kt::wgmma_fence_operands(st.v0, st.v1);
    kt::wgmma_fence_operands(st.t0, st.t1);
}

// The main part of step S's LayerNorm work.
template <int S>
DEV void norm_main(float (&y)[64], NormState& st, u32 qa, __half* op, int on, float eps) {
    if constexpr (S == 1) {
        kt::wgmma_fence_operands(y[0], y[1]);
        kt::wgmma_fence_operands(y[2], y[3]);
        float a = y[0], b = y[1], c = y[2], d = y[3];
#pragma unroll
        for (int j = 1; j < 16; ++j) {
            a += y[4 * j + 0];
            b += y[4 * j + 1];
            c += y[4 * j + 2];
            d += y[4 * j + 3];
        }
        st.m0 = a + b;
        st.m1 = c + d;
        send_pair(st, st.m0, st.m1, 1);
    } else if constexpr (S == 2) {
        receive_pair(st, st.m0, st.m1);
        centre_half<0>(y, st);
    } else if constexpr (S == 3) {
        centre_half<8>(y, st);
        st.v0 += st.t0;
        st.v1 += st.t1;
        send_pair(st, st.v0, st.v1, 1);
    } else {
        constexpr int g = S - 4;
        const uint4 wa = lds_u4(qa + OFF_GB + 128 * g);
        const uint4 wb = lds_u4(qa + OFF_GB + 128 * g + 64);
        if constexpr (S == 4) {
            receive_pair(st, st.v0, st.v1);
            st.v0 = rsqrt_now(fmaf(st.v0, 1.0f / 128.0f, eps));
            st.v1 = rsqrt_now(fmaf(st.v1, 1.0f / 128.0f, eps));
        }
        kt::wgmma_fence_operands(st.v0, st.v1);
        const u32 gam[4] = {wa.x, wa.z, wb.x, wb.z};
        const u32 bet[4] = {wa.y, wa.w, wb.y, wb.w};
        u32 up[4], dn[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int at = 16 * g + 4 * i;
            up[i] = fma_h2(kt::pack<__half>(y[at + 0] * st.v0, y[at + 1] * st.v0), gam[i], bet[i]);
            dn[i] = fma_h2(kt::pack<__half>(y[at + 2] * st.v1, y[at + 3] * st.v1), gam[i], bet[i]);
        }
        store_if(op + 32 * g, up[0], up[1], up[2], up[3], on);
        store_if(op + 1024 + 32 * g, dn[0], dn[1], dn[2], dn[3], on);
    }
}

// The second shuffle of a row reduction, at the end of step S.
template <int S>
DEV void norm_tail(NormState& st) {
    if constexpr (S == 1) {
        receive_pair(st, st.m0, st.m1);
        send_pair(st, st.m0, st.m1, 2);
    } else if constexpr (S == 3) {
        receive_pair(st, st.v0, st.v1);
        send_pair(st, st.v0, st.v1, 2);
    }
}

// y = o + b2.
DEV void park(float (&y)[64], const float (&o)[64], float4 (&bias)[4], u32 qa) {
#pragma unroll
    for (int j = 0; j < 8; ++j) {
        const float4 b = bias[j & 3];
        y[8 * j + 0] = o[8 * j + 0] + b.x;
        y[8 * j + 1] = o[8 * j + 1] + b.y;
        y[8 * j + 2] = o[8 * j + 2] + b.x;
        y[8 * j + 3] = o[8 * j + 3] + b.y;
        y[8 * j + 4] = o[8 * j + 4] + b.z;
        y[8 * j + 5] = o[8 * j + 5] + b.w;
        y[8 * j + 6] = o[8 * j + 6] + b.z;
        y[8 * j + 7] = o[8 * j + 7] + b.w;
        if (j < 4) bias[j & 3] = lds_f4(qa + OFF_B2 + 64 * (j + 4));
    }
    kt::wgmma_fence_operands(y);
}

// ---------------- steps 1 to 7 ----------------
// GEMM1(S), GEMM2(S - 1) from p_old, then h is activated into p_new under that GEMM2.
template <int S>
DEV void run_step(float (&o)[64], float (&h)[32], u32 (&p_old)[16], u32 (&p_new)[16], u32 (&xa)[32],
                  float (&y)[64], NormState& st, u32 bias, u32 sb, u32 qa, u32 xbar, u32 xsrc,
                  u32 par, bool more, int lane, __half* op, int on, float eps) {
    if constexpr (S == 1) kt::wgmma_fence_operands(o);
    kt::wgmma_fence_operands(h);
    gemm1<S>(h, xa);
    if constexpr (LN_AT == 1) norm_main<S>(y, st, qa, op, on, eps);
    if constexpr (S == 7) {
        mb_wait(sb + OFF_FULL2, par);
        __syncwarp();
    }
    gemm2<S - 1>(o, p_old);
    if constexpr (LN_AT == 0) norm_main<S>(y, st, qa, op, on, eps);
    const uint4 ba = lds_u4(bias);
    const uint4 bb = lds_u4(bias + 64);
    if constexpr (S == 7) {
        if (more) mb_wait(xbar, par ^ 1u);
        __syncwarp();
    }
    kt::wgmma_wait_group<1>(h);  // GEMM1(S) and GEMM2(S - 2) are retired
    if constexpr (S == 1) mb_arrive_lane0(sb + OFF_EMPTY1, lane);
    if constexpr (S == 3) mb_arrive_lane0(sb + OFF_EMPTY2, lane);
    if constexpr (S == 7) read_x(xa, xsrc);  // after the last tile this rereads old data, unused
    activate(p_new, h, ba, bb);
    if constexpr (LN_AT == 2) norm_main<S>(y, st, qa, op, on, eps);
    norm_tail<S>(st);
    if constexpr (DRAIN != 0) {
        kt::wgmma_wait_group<0>(o);
    }
}

#define RUN_STEP(S, P_OLD, P_NEW, BIAS_AT) \
    run_step<S>(o, h, P_OLD, P_NEW, xa, y, st, qa + OFF_B1 + (BIAS_AT), sb, qa, xbar, xsrc, par, more, lane, op, t, eps)

extern "C" __global__ void __launch_bounds__(256, 1)
mlp_norm_overlap(const __grid_constant__ CUtensorMap x_map,
                 const __grid_constant__ CUtensorMap w1_map,
                 const __grid_constant__ CUtensorMap w2_map,
                 const __half* __restrict__ b1, const __half* __restrict__ b2,
                 const __half* __restrict__ ln_w, const __half* __restrict__ ln_b,
                 __half* __restrict__ out, float eps) {
    extern __shared__ __align__(1024) unsigned char smem[];
    const u32 sb = kt::shared_address(smem);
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
                kt::prefetch_tensormap(x_map);
                kt::prefetch_tensormap(w1_map);
                kt::prefetch_tensormap(w2_map);
#pragma unroll
                for (int i = 0; i < 4; ++i) mbarrier(sb + OFF_INIT + 8 * i).init(1);
                mbarrier(sb + OFF_FULL1).init(1);
                mbarrier(sb + OFF_FULL2).init(1);
                mbarrier(sb + OFF_EMPTY1).init(8);
                mbarrier(sb + OFF_EMPTY2).init(8);
                mbarrier(sb + OFF_XFULL).init(1);
                mbarrier(sb + OFF_XFULL + 8).init(1);
                mbarrier(sb + OFF_XEMPTY).init(4);
                mbarrier(sb + OFF_XEMPTY + 8).init(4);
                kt::fence_proxy_async();

                load_x(sb + OFF_X, x_map, sb + OFF_XFULL, bid * 128);
                mbarrier(sb + OFF_INIT).arrive_expect_tx(UNIT);
                load_w1(sb + OFF_W1, w1_map, sb + OFF_INIT, rot);
                load_x(sb + OFF_X + 16384, x_map, sb + OFF_XFULL + 8, bid * 128 + 64);
                mbarrier(sb + OFF_INIT + 8).arrive_expect_tx(2 * UNIT);
                load_w2(sb + OFF_W2, w2_map, sb + OFF_INIT + 8, rot);
                load_w1(sb + OFF_W1 + UNIT, w1_map, sb + OFF_INIT + 8, (rot + 1) & 3);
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
            mbarrier(sb + OFF_INIT + 16).arrive_expect_tx(2 * UNIT);
            load_w2(sb + OFF_W2 + UNIT, w2_map, sb + OFF_INIT + 16, (rot + 1) & 3);
            load_w1(sb + OFF_W1 + 2 * UNIT, w1_map, sb + OFF_INIT + 16, (rot + 2) & 3);
            mbarrier(sb + OFF_INIT + 24).arrive_expect_tx(UNIT);
            load_w2(sb + OFF_W2 + 2 * UNIT, w2_map, sb + OFF_INIT + 24, (rot + 2) & 3);
        }
    }
    __syncwarp();

    const u32 xbuf = sb + OFF_X + wg * 16384;
    const u32 xbar = sb + OFF_XFULL + wg * 8;
    const u32 xfree = xbar + (OFF_XEMPTY - OFF_XFULL);
    const u32 xsrc = xbuf + ((warp & 3) * 16 + (lane & 15)) * 128 + (((lane >> 4) ^ (lane & 7)) << 4);
    const u32 qa = sb + (lane & 3) * 16;
    // Points at the parked tile. Nothing is stored through it during the first tile.
    __half* op = out + ((long long)(bid - nblk) * 16384 + warp * 2048 + (lane >> 2) * 128 + (lane & 3) * 8);

    float o[64], y[64], h[32];
    u32 p0[16], p1[16], xa[32];
#pragma unroll
    for (int i = 0; i < 64; ++i) {
        o[i] = 0.0f;
        y[i] = 0.0f;
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) h[i] = 0.0f;
    NormState st;
    st.m0 = st.m1 = st.v0 = st.v1 = st.t0 = st.t1 = 0.0f;

    // ---------------- step 0 of the first tile ----------------
    mb_wait(xbar, 0);
    __syncwarp();
    read_x(xa, xsrc);
    mb_wait(sb + OFF_INIT, 0);
    __syncwarp();
    pin_u(xa);
    kt::wgmma_fence_operands(h);
    gemm1<0>(h, xa);
    kt::wgmma_wait_group<0>(h);
    {
        const uint4 ba = lds_u4(qa + OFF_B1);
        const uint4 bb = lds_u4(qa + OFF_B1 + 64);
        activate(p0, h, ba, bb);
    }
    mb_wait(sb + OFF_INIT + 8, 0);
    __syncwarp();
    if (LAG > 0 && wg == 1) kt::bar_sync(1, 256);  // warpgroup 1 starts late

    int t = 0;
    int next = bid + nblk;
#pragma unroll 1
    while (true) {
        // Here no wgmma is in flight, and p0 holds sub-chunk 0.
        const u32 par = t & 1;
        const int ca = par ? 3 : 0;  // the chunk in slot 0 when the tile starts
        const int cb = 3 - ca;       // the chunk swapped in for its end
        const bool more = next < (int)(NUM_TILES);

        mb_arrive_lane0(xfree, lane);  // this warp's x is in registers
        pin_u(p0);
        pin_u(xa);

        RUN_STEP(1, p0, p1, ca * 256 + 128);
        if (LAG == 1 && t == 0 && wg == 0) kt::bar_arrive(1, 256);
        if (warp == 4) {
            mb_wait(sb + OFF_EMPTY1, par);
            if (elect_one()) {
                mbarrier(sb + OFF_FULL1).arrive_expect_tx(UNIT);
                load_w1(sb + OFF_W1, w1_map, sb + OFF_FULL1, (rot + cb) & 3);
            }
        } else if ((warp & 3) == 1 && more) {
            mb_wait(xfree, par);
            if (elect_one()) load_x(xbuf, x_map, xbar, next * 128 + wg * 64);
        }
        __syncwarp();

        RUN_STEP(2, p1, p0, 256);
        if (t == 0) {
            if (LAG == 2 && wg == 0) kt::bar_arrive(1, 256);
            mb_wait(sb + OFF_INIT + 16, 0);
        }
        __syncwarp();

        RUN_STEP(3, p0, p1, 384);
        if (warp == 6) {
            mb_wait(sb + OFF_EMPTY2, par);
            if (elect_one()) {
                mbarrier(sb + OFF_FULL2).arrive_expect_tx(UNIT);
                load_w2(sb + OFF_W2, w2_map, sb + OFF_FULL2, (rot + cb) & 3);
            }
        }
        __syncwarp();

        RUN_STEP(4, p1, p0, 512);
        if (t == 0) mb_wait(sb + OFF_INIT + 24, 0);
        __syncwarp();

        RUN_STEP(5, p0, p1, 640);
        mb_wait(sb + OFF_FULL1, par);
        __syncwarp();

        RUN_STEP(6, p1, p0, cb * 256);
        RUN_STEP(7, p0, p1, cb * 256 + 128);

        // ---- step 0 of the next tile: finish o, and park it under the first GEMM1 ----
        pin_u(xa);
        kt::wgmma_fence_operands(h);
        gemm2<7>(o, p1);
        gemm1<0>(h, xa);
        op += (size_t)nblk * 16384;
        float4 bias[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) bias[i] = lds_f4(qa + OFF_B2 + 64 * i);
        kt::wgmma_wait_group<1>(o);
        park(y, o, bias, qa);
        const uint4 ba = lds_u4(qa + OFF_B1 + cb * 256);
        const uint4 bb = lds_u4(qa + OFF_B1 + cb * 256 + 64);
        kt::wgmma_wait_group<0>(h);
        activate(p0, h, ba, bb);

        if (!more) break;
        ++t;
        next += nblk;
    }

    // ---------------- the last tile's LayerNorm ----------------
    norm_main<1>(y, st, qa, op, 1, eps);
    norm_tail<1>(st);
    norm_main<2>(y, st, qa, op, 1, eps);
    norm_main<3>(y, st, qa, op, 1, eps);
    norm_tail<3>(st);
    norm_main<4>(y, st, qa, op, 1, eps);
    norm_main<5>(y, st, qa, op, 1, eps);
    norm_main<6>(y, st, qa, op, 1, eps);
    norm_main<7>(y, st, qa, op, 1, eps);
}
