// Every byte crosses the memory bus once. The whole card sweeps one row at a time, each block
// holding its columns' weights in registers and x in a cp.async ring. A row's sums are posted in a
// table in global memory some steps before they are needed, and L2 policies follow the phase of
// each line.
// Candidate 16 of the example search layernorm-mailbox.
/* plan
arch = "sm_90"
requires = [
  "(x.numel() // x.shape[0]) % 4 == 0",
  "self.ln.weight.numel() == 4 * COLS4 and self.ln.bias.numel() == 4 * COLS4",
  "x.numel() < 2000000000",
  "NBLK <= SM_COUNT",
  "NBLK <= 256",
  "RING <= 14",
  "LAG >= 2",
  "RING - 8 - LAG >= 0",
  "NREG + (14 - RING) * 4 <= 32",
  "8 % OWN_TILES == 0",
  "8 % PF_BURST == 0",
  "PF > 0 or PF_BURST == 1",
]

[tune]
OWN_TILES = [1, 2, 8]
PF = [2, 0, 4, 6]
TAIL_ROWS = [1, 0, 2, 3]
PF_BURST = [1, 2, 4]
PF_EVICT_FIRST = [0, 1]
LAG = [2, 3]

[define]
RING = "14"
NREG = "16"
ROWS = "x.shape[0]"
COLS4 = "x.numel() // x.shape[0] // 4"
NBLK = "cdiv(COLS4, 8192)"
MID_COL = "4096 * NBLK if OWN_TILES < 8 else 0"

[scratch]
slots = { dtype = "int64", shape = ["ROWS", "NBLK", 2] }

[[launch]]
kernel = "ln_ring"
grid = ["NBLK"]
block = [256]
shared = "229376"
cooperative = true
args = ["x", "self.ln.weight", "self.ln.bias", "slots", "out", "self.ln.eps", "MID_COL"]
*/
#include <cooperative_groups.h>
#include <kerneltui/v1/tma.cuh>

// sm_120 wants the first form, which compilers before CUDA 12.8 lack.
#if __CUDA_ARCH__ >= 1200
#define OWN_SHARED "shared::cta"
#else
#define OWN_SHARED "shared::cluster"
#endif

typedef unsigned long long word64;

constexpr int kCols = COLS4;
constexpr bool kFull = (kCols % 8192) == 0;
constexpr int kTile = 1024;                   // float4 per tile; a warp owns 128 of them
constexpr int kAhead = RING - 8;              // tiles in the ring beyond one row
constexpr int kLead = kAhead - LAG;           // lead of the statistics beyond one row
constexpr int kPublish = 7 - kLead;           // step that completes the next row's sums
constexpr int kSharedBias = (14 - RING) * 4;  // bias float4 per thread in shared memory
constexpr int kPollWarps = (NBLK + 31) / 32;
constexpr int kFirstPrefetch = PF > 2 ? PF : 2;
constexpr int kOwn = OWN_TILES;
constexpr int kMid = MID_COL;

__device__ __forceinline__ kt::Mbarrier& mbarrier(unsigned address) {
    return *static_cast<kt::Mbarrier*>(__cvta_shared_to_generic(address));
}

// Distance in float4 from a block's tile 0 to its tile t.
__device__ __forceinline__ constexpr int tile_offset(int t) {
    return ((t / kOwn) * (int)(NBLK) * kOwn + t % kOwn) * kTile;
}

// Whether this thread's k-th float4 of tile t lies inside the row.
__device__ __forceinline__ bool inside(int col, int t, int k) {
    return kFull || col + tile_offset(t) + k * 32 < kCols;
}

// Bias number k * 8 + t lives in registers, then in shared memory, then in L2.
__device__ __forceinline__ bool streamed(int t, int k) {
    return k * 8 + t >= NREG + kSharedBias;
}

__device__ __forceinline__ float4 load_hinted(const float4* p, word64 policy) {
    float4 v;
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.f32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                 : "l"(p), "l"(policy) : "memory");
    return v;
}

__device__ __forceinline__ void store_hinted(float4* p, const float4& v, word64 policy) {
    asm volatile("st.global.L2::cache_hint.v4.f32 [%0], {%1, %2, %3, %4}, %5;"
                 ::"l"(p), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w), "l"(policy) : "memory");
}

// One lane fetches its warp's 2 KB of tile t. wcol is the warp's first column.
__device__ __forceinline__ void fetch_tile(unsigned dst, unsigned bar, const float4* x,
                                           int row, int t, int wcol, word64 policy) {
    const int start = wcol + tile_offset(t);
    const int bytes = kFull ? 2048 : max(0, min(128, kCols - start)) * 16;
    mbarrier(bar).arrive_expect_tx(bytes);
    if (bytes > 0) {
        const float4* src = x + (row * kCols + start);
        asm volatile("cp.async.bulk." OWN_SHARED ".global.mbarrier::complete_tx::bytes.L2::cache_hint"
                     " [%0], [%1], %2, [%3], %4;"
                     ::"r"(dst), "l"(src), "r"(bytes), "r"(bar), "l"(policy) : "memory");
    }
}

__device__ __forceinline__ void prefetch_bytes(const float4* src, int bytes, word64 policy) {
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;"
                 ::"l"(src), "r"(bytes), "l"(policy) : "memory");
}

// One lane prefetches the block's whole tile. bcol is the block's first column.
__device__ __forceinline__ void prefetch_tile(const float4* x, int row, int t, int bcol,
                                              word64 policy) {
    if (kFull && row < ROWS)
        prefetch_bytes(x + (row * kCols + bcol + tile_offset(t)), 16384, policy);
}

// With Mbarrier::wait, the compiler no longer keeps the copies' addresses in uniform registers.
__device__ __forceinline__ void wait_tile(unsigned bar, unsigned parity) {
    unsigned ready;
    do {
        asm volatile("{\n"
                     ".reg .pred p;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, p;\n"
                     "}"
                     : "=r"(ready) : "r"(bar), "r"(parity) : "memory");
    } while (!ready);
}

struct Stats {
    float pivot, s1, s2;  // sums of (x - pivot) and of its square
    int slot;             // ring slot of the next tile to reduce
    unsigned parity;
};

// Tile 0 starts a row: its mean is the pivot for this thread's 128 values.
__device__ __forceinline__ void reduce_tile(Stats& st, const float4* ring, unsigned bars,
                                            int col, int t) {
    wait_tile(bars + st.slot * 8, st.parity);
    const float4* src = ring + st.slot * kTile;
    float4 v[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
        v[k] = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
        if (inside(col, t, k)) v[k] = src[k * 32];
    }
    if (t == 0) {
        float sum = 0.0f;
        int count = 0;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            sum += (v[k].x + v[k].y) + (v[k].z + v[k].w);
            if (inside(col, t, k)) count += 4;
        }
        st.pivot = kFull ? sum * 0.0625f : (count > 0 ? sum / (float)count : 0.0f);
        st.s1 = 0.0f;
        st.s2 = 0.0f;
    }
    float s1 = 0.0f, s2 = 0.0f;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
        if (inside(col, t, k)) {
            const float a = v[k].x - st.pivot, b = v[k].y - st.pivot;
            const float c = v[k].z - st.pivot, d = v[k].w - st.pivot;
            s1 += (a + b) + (c + d);
            s2 += fmaf(a, a, fmaf(b, b, fmaf(c, c, d * d)));
        }
    }
    st.s1 += s1;
    st.s2 += s2;
    if (++st.slot == RING) {
        st.slot = 0;
        st.parity ^= 1u;
    }
}

template <int kFirst>
__device__ __forceinline__ void warp_sum2(double& a, double& b) {
#pragma unroll
    for (int o = kFirst; o > 0; o >>= 1) {
        a += __shfl_xor_sync(0xffffffffu, a, o);
        b += __shfl_xor_sync(0xffffffffu, b, o);
    }
}

// Reduces over the block and writes the block's slot; both words are nonzero.
__device__ __forceinline__ void publish(const Stats& st, double2* own, long long* slots,
                                        int row, int col, int warp, int lane) {
    int count = 128;
    if (!kFull) {
        count = 0;
#pragma unroll 1
        for (int i = 0; i < 32; ++i)
            if (inside(col, i >> 2, i & 3)) count += 4;
    }
    const double p = (double)st.pivot, d1 = (double)st.s1;
    double s = (double)count * p + d1;
    double q = (double)st.s2 + p * (s + d1);
    warp_sum2<16>(s, q);
    if (lane == 0) own[warp] = make_double2(s, q);
    __syncthreads();
    if (warp == 7) {
        const double2 v = own[lane & 7];
        s = v.x;
        q = v.y;
        warp_sum2<4>(s, q);
        if (lane == 0) {
            long long* dst = slots + (row * NBLK + (int)blockIdx.x) * 2;
            const long long u0 = __double_as_longlong(s) | 1LL;
            const long long u1 = __double_as_longlong(q) | 1LL;
            asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %2};"
                         ::"l"(dst), "l"(u0), "l"(u1) : "memory");
        }
        __syncwarp();
    }
}

__device__ __forceinline__ void read_slot(const long long* p, long long& u0, long long& u1) {
    asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];"
                 : "=l"(u0), "=l"(u1) : "l"(p) : "memory");
}

// mid equals kMid. As a run-time value it keeps base pointers in the middle of the row,
// from where every tile is within reach of a signed immediate offset.
extern "C" __global__ void __launch_bounds__(256, 1)
ln_ring(const float4* __restrict__ x, const float4* __restrict__ weight,
        const float4* __restrict__ bias, long long* slots,
        float4* __restrict__ out, float eps, int mid) {
    extern __shared__ __align__(128) float4 smem[];
    __shared__ kt::Mbarrier arrived[8 * 16];
    __shared__ double2 own[8];
    __shared__ double2 gathered[8];

    const int tid = threadIdx.x;
    const int lane = tid & 31;
    const int warp = __shfl_sync(0xffffffffu, tid >> 5, 0);
    const int bcol = (int)blockIdx.x * (kOwn * kTile);
    const int wcol = bcol + warp * 128;
    const int col = wcol + lane;
    float4* const ring = smem + warp * 128 + lane;
    const unsigned wring = kt::shared_address(smem) + warp * 2048;
    const unsigned bars = kt::shared_address(arrived) + warp * 128;
    const float4* const bias_mid = bias + (col + mid);

    word64 once, keep, plain;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(once));
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(keep));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(plain));
    const word64 ahead = PF_EVICT_FIRST ? once : plain;

    // Every warp runs its own ring. Row 0 goes first.
    if (lane == 0) {
#pragma unroll
        for (int g = 0; g < RING; ++g) mbarrier(bars + g * 8).init(1);
        kt::fence_proxy_async();
#pragma unroll
        for (int g = 0; g < 8; ++g)
            fetch_tile(wring + g * 16384, bars + g * 8, x, 0, g, wcol, once);
    }
    __syncwarp();

    // Clear this block's slots of the later rows; the grid sync below orders this.
    for (int r = 1 + tid; r < ROWS; r += 256) {
        long long* p = slots + (r * NBLK + (int)blockIdx.x) * 2;
        p[0] = 0;
        p[1] = 0;
    }

    // The share of the bias that lives behind the ring.
#pragma unroll
    for (int i = 0; i < kSharedBias; ++i) {
        const int t = (NREG + i) & 7, k = (NREG + i) >> 3;
        if (inside(col, t, k))
            kt::cp_async(ring + (RING + (i >> 2)) * kTile + (i & 3) * 32,
                         bias_mid + (tile_offset(t) - kMid + k * 32));
    }

    float4 w[32], b[NREG];
    const float4* const weight_mid = weight + (col + mid);
#pragma unroll
    for (int i = 0; i < 32; ++i) {
        const int t = i >> 2, k = i & 3;
        w[i] = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
        if (inside(col, t, k))
            w[i] = load_hinted(weight_mid + (tile_offset(t) - kMid + k * 32), once);
    }
#pragma unroll
    for (int j = 0; j < NREG; ++j) {
        const int t = j & 7, k = j >> 3;
        b[j] = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
        if (inside(col, t, k))
            b[j] = load_hinted(bias_mid + (tile_offset(t) - kMid + k * 32), once);
    }

    // The rest of the ring keeps DRAM busy during the first exchange.
    if (ROWS > 1 && lane == 0) {
#pragma unroll
        for (int g = 8; g < RING; ++g)
            fetch_tile(wring + g * 16384, bars + g * 8, x, 1, g - 8, wcol, once);
    }
    __syncwarp();

    Stats st;
    st.pivot = 0.0f;
    st.s1 = 0.0f;
    st.s2 = 0.0f;
    st.slot = 0;
    st.parity = 0u;
#pragma unroll
    for (int t = 0; t < 8; ++t) reduce_tile(st, ring, bars, col, t);
    publish(st, own, slots, 0, col, warp, lane);

    // Bring the streamed bias and the next tiles of x into L2 during the grid sync.
    if (kFull && lane == 0) {
#pragma unroll
        for (int t = 0; t < 8; ++t) {
            const int k0 = (NREG + kSharedBias - t + 7) / 8;  // first streamed k of tile t
            if (k0 < 4)
                prefetch_bytes(bias + (wcol + tile_offset(t) + k0 * 32), (4 - k0) * 512,
                               ROWS > 1 ? keep : once);
        }
        if (warp == 4) {
#pragma unroll
            for (int g = RING; g < RING + kFirstPrefetch; ++g)
                prefetch_tile(x, g >> 3, g & 7, bcol, ahead);
        }
    }
    __syncwarp();
    cooperative_groups::this_grid().sync();

    long long u0 = 0, u1 = 0;
    if (tid < NBLK) read_slot(slots + tid * 2, u0, u1);

    float4 sb[4];  // the streamed bias of the coming step
#pragma unroll
    for (int k = 0; k < 4; ++k) {
        sb[k] = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
        if (streamed(0, k) && inside(col, 0, k))
            sb[k] = load_hinted(bias_mid + (k * 32 - kMid), ROWS > 1 ? keep : once);
    }

    if (ROWS > 1) {
#pragma unroll
        for (int t = 0; t < kLead; ++t) reduce_tile(st, ring, bars, col, t);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");

    int slot = 0;

#pragma unroll 1
    for (int r = 0; r < ROWS; ++r) {
        const bool more = r + 1 < ROWS;
        const bool more2 = r + 2 < ROWS;

        // Second half of row r's exchange; the slots were normally read a step ago.
        if (warp < kPollWarps) {
            double s = 0.0, q = 0.0;
            if (tid < NBLK) {
                while (u0 == 0 || u1 == 0) read_slot(slots + (r * NBLK + tid) * 2, u0, u1);
                s = __longlong_as_double(u0);
                q = __longlong_as_double(u1);
            }
            __syncwarp();
            warp_sum2<16>(s, q);
            if (lane == 0) gathered[warp] = make_double2(s, q);
        }
        __syncthreads();
        double2 total = gathered[0];
#pragma unroll
        for (int i = 1; i < kPollWarps; ++i) {
            const double2 part = gathered[i];
            total.x += part.x;
            total.y += part.y;
        }
        constexpr double inv = 1.0 / (4.0 * (double)kCols);
        const double mean = total.x * inv;
        const float spread = (float)(total.y * inv - mean * mean);
        const float var = spread < 0.0f ? 0.0f : spread;  // fmaxf would drop a NaN
        const float hi = (float)mean;
        const float rstd = rsqrtf(var + eps);
        const float shift = (float)((double)hi - mean) * rstd;

        float4* const dst = out + (r * kCols + col + mid);
        // The last rows are left to L2's normal write-back.
        const word64 store_policy = (TAIL_ROWS > 0 && r + TAIL_ROWS >= ROWS) ? plain : once;

#pragma unroll
        for (int t = 0; t < 8; ++t) {
            // Normalise tile t, the streamed bias first so that its reload leaves early.
            const float4* const tile = ring + slot * kTile;
            const int tn = (t + 1) & 7;
            // The last use of the bias gives up its place in L2.
            const word64 policy = (t < 7 ? more : more2) ? keep : once;
            float4 v[4];
#pragma unroll
            for (int k = 3; k >= 0; --k) {
                v[k] = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
                if (inside(col, t, k)) v[k] = tile[k * 32];
            }
#pragma unroll
            for (int k = 3; k >= 0; --k) {
                const int j = k * 8 + t;
                if (inside(col, t, k)) {
                    float4 bb;
                    if (j < NREG) {
                        bb = b[j < NREG ? j : 0];
                    } else if (!streamed(t, k)) {
                        const int i = j - NREG;
                        bb = ring[(RING + (i >> 2)) * kTile + (i & 3) * 32];
                    } else {
                        bb = sb[k];
                    }
                    const float4 ww = w[t * 4 + k];
                    v[k].x = fmaf(fmaf(v[k].x - hi, rstd, shift), ww.x, bb.x);
                    v[k].y = fmaf(fmaf(v[k].y - hi, rstd, shift), ww.y, bb.y);
                    v[k].z = fmaf(fmaf(v[k].z - hi, rstd, shift), ww.z, bb.z);
                    v[k].w = fmaf(fmaf(v[k].w - hi, rstd, shift), ww.w, bb.w);
                }
                if (streamed(tn, k) && inside(col, tn, k))
                    sb[k] = load_hinted(bias_mid + (tile_offset(tn) - kMid + k * 32), policy);
            }
#pragma unroll
            for (int k = 0; k < 4; ++k) {
                if (inside(col, t, k))
                    store_hinted(dst + (tile_offset(t) - kMid + k * 32), v[k], store_policy);
            }

            // The warp has consumed the slot: refill it, RING tiles further on.
            __syncwarp();
            if (lane == 0) {
                const int g = t + RING;
                if (r + (g >> 3) < ROWS)
                    fetch_tile(wring + slot * 16384, bars + slot * 8, x, r + (g >> 3), g & 7, wcol, once);
#if PF > 0
                if (t % PF_BURST == 0 && warp == 4) {
#pragma unroll
                    for (int i = 0; i < PF_BURST; ++i) {
                        const int h = g + PF + i;
                        prefetch_tile(x, r + (h >> 3), h & 7, bcol, ahead);
                    }
                }
#endif
            }
            __syncwarp();
            slot = slot == RING - 1 ? 0 : slot + 1;

            // Reduce the tile that was requested LAG steps ago.
            const int u = t + kLead;
            if (u < 8) {
                if (more) {
                    reduce_tile(st, ring, bars, col, u);
                    if (u == 7) publish(st, own, slots, r + 1, col, warp, lane);
                }
            } else if (more2) {
                reduce_tile(st, ring, bars, col, u - 8);
            }

            // Ask for row r + 1's slots; they are tested after step 7.
            if (t == 6) {
                u0 = 0;
                u1 = 0;
                if (kPublish < 6 && more && tid < NBLK)
                    read_slot(slots + ((r + 1) * NBLK + tid) * 2, u0, u1);
            }
        }
    }
}
