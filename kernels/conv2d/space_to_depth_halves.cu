// An 11 × 11 convolution of stride 4 is a 3 × 3 one of stride 1 over a space-to-depth image, so
// wgmma's descriptors do all the gathering. Inputs and filters are scaled by powers of two into
// float16, which keeps TF32's 11 bits. Warpgroups specialise: they load, multiply, or drain a ring
// of results. The loader converts each block of the image once, and keeps it for the next tile.
// Values under 2^-28 of their tile's or filter's largest are "faint" and keep fewer bits. Where
// there are any, each result is checked against what they can have cost it. A warp with a result
// that fails, or with an infinity or a NaN in its tile, works its own out again in plain float32.
// From candidate 28 of the example search conv2d-mailbox.
/* plan
arch = "sm_90a"
requires = [
  "x.dim() == 4 and x.shape[1] == 3 and x.shape[2] == 224 and x.shape[3] == 224",
  "x.shape[0] <= 1000 and x.shape[0] * 25 >= SM_COUNT",
  "self.conv.weight.shape[0] == 96 and self.conv.weight.shape[1] == 3",
  "self.conv.weight.shape[2] == 11 and self.conv.weight.shape[3] == 11",
  "self.conv.stride[0] == 4 and self.conv.stride[1] == 4",
  "self.conv.padding[0] == 2 and self.conv.padding[1] == 2",
  "self.conv.dilation[0] == 1 and self.conv.dilation[1] == 1",
  "self.conv.bias.numel() == 96",
]

[tune]
PF_DIST = [1, 0, 2]
DEPTH = [1, 2]
LD_HINT = [0, 1]
ST_CS = [0, 1]
W_FIRST = [0, 1]

[define]
NIMG = "x.shape[0]"
NBLOCKS = "SM_COUNT"

[[launch]]
kernel = "conv_stream"
grid = ["NBLOCKS"]
block = [512]
shared = "222544 + 4 * cdiv(NIMG * 25, NBLOCKS)"
args = ["x", "self.conv.weight", "self.conv.bias", "out"]
*/
#include <kerneltui/v1/wgmma.cuh>

// The raw weights first occupy bytes 0 to 139392, over the packed weights and the ring.
constexpr int kRingOff = 73728;   // after 48 weight chunks of 1536 bytes; 96 rows of 256 floats
constexpr int kAOff = 172032;     // two buffers of [6 chunks][256 positions][16 bytes]
constexpr int kABytes = 24576;
constexpr int kParOff = 221184;
constexpr int kRedOff = 221952;
constexpr int kInvOff = 221984;
constexpr int kBarOff = 222000;   // weights, full[2], empty[2], go, staged[3], drained[3][2],
                                  // stored
constexpr int kTileLeastOff = 222128;    // least sums: [2 buffers][4 producer warps]
constexpr int kFilterLeastOff = 222160;  // and one for each column
constexpr int kRedoOff = 222544;         // a byte for each tile of the strip and consumer warp
constexpr int kTiles = NIMG * 25;

// Output channel held by column n of the matrix product.
__device__ __forceinline__ int chan_of(int n) {
    return (n & ~31) | ((n & 6) << 2) | ((n & 24) >> 2) | (n & 1);
}

__device__ __forceinline__ unsigned mul2(unsigned a, unsigned b) {
    unsigned r;
    asm volatile("mul.rn.f16x2 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
    return r;
}

__device__ __forceinline__ void weights_sync() {
    __syncwarp();
    kt::bar_sync(1, 384);
}

__device__ __forceinline__ void producer_sync() {
    __syncwarp();
    kt::bar_sync(2, 128);
}

__device__ __forceinline__ kt::Mbarrier& mbarrier(unsigned address) {
    return *static_cast<kt::Mbarrier*>(__cvta_shared_to_generic(address));
}

// With Mbarrier::wait, the compiler lays out the main loops differently.
__device__ __forceinline__ void bar_wait(unsigned bar, unsigned parity) {
    unsigned ready = 0;
    while (!ready) {
        asm volatile(
            "{\n"
            ".reg .pred p;\n"
            "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
            "selp.u32 %0, 1, 0, p;\n"
            "}\n"
            : "=r"(ready) : "r"(bar), "r"(parity) : "memory");
    }
    __syncwarp();
}

// The clamped exponent of a maximum, the power of two that brings it into [2^14, 2^15),
// and that power's inverse.
__device__ __forceinline__ int exponent_of(unsigned bits) {
    return min(max((int)(bits >> 23), 15), 254);
}
__device__ __forceinline__ float scale_of(int e) { return __int_as_float((268 - e) << 23); }
__device__ __forceinline__ float inverse_of(int e) { return __int_as_float((e - 14) << 23); }

// A faint value is off by up to 2^-25 (2^-24 in the image, which is rounded twice), and meets one
// under 2^15. For a thread's 96 weights or 48 inputs, that is 2^-11 of a sum of this size.
constexpr float kLeastSum = 192.0f;

// The product of two such inverses is in float32's range. Zero is that of all zeros.
__device__ __forceinline__ bool is_moderate(float inverse) {
    return inverse == 0.0f || (inverse >= 0x1p-63f && inverse <= 0x1p63f);
}

// The magnitudes that a thread holds.
struct Range {
    unsigned top = 0;      // the bits of the largest, or of a NaN
    unsigned negated = 0;  // -2 × bits: no sign, zero is least, and the smallest other is greatest

    __device__ __forceinline__ void add(float a, float b) {
        top = __float_as_uint(kt::max_nan(__uint_as_float(top), kt::max_nan(fabsf(a), fabsf(b))));
        negated = __vimax3_u32(negated, __float_as_uint(a) * -2u, __float_as_uint(b) * -2u);
    }
    __device__ __forceinline__ bool is_faint(float scale) const {
        return negated != 0 && __uint_as_float(-negated >> 1) * scale < 0x1p-14f;
    }
};

__device__ __forceinline__ int strip_start(int s) {
    return (int)((unsigned)s * (unsigned)kTiles / (unsigned)NBLOCKS);
}

// Tile jt of an image starts at flat position 128 jt. Tile 24 has one unit, the others two.
__device__ __forceinline__ void tile_at(int tile, int& img, int& jt) {
    img = (int)((unsigned)tile / 25u);
    jt = tile - img * 25;
}

// An image has 26 blocks. Block b holds positions 128 b - 1 to 128 b + 126.
// Tile jt is made of blocks jt and jt + 1.
__device__ __forceinline__ void block_at(int blk, int& img, int& b) {
    img = (int)((unsigned)blk / 26u);
    b = blk - img * 26;
}

__device__ __forceinline__ int div57(int p) { return (int)((unsigned)p / 57u); }

// The number of output pixels before flat position p.
__device__ __forceinline__ int pixels_before(int p) {
    const int y = div57(p);
    return min(55 * y + min(p - 57 * y, 55), 3025);
}

// What the producer's steps share.
struct Feed {
    unsigned long long gx;      // global address of x
    unsigned long long policy;  // L2 policy of the loads
    unsigned char* smem;
    unsigned sbase;
    int t, warp, lane;
    int lastblk;                // the strip's last block, inclusive
};

// Warp c prefetches the input rows of channel c that are new in this block.
__device__ __forceinline__ void prefetch_block(const Feed& f, int blk) {
#if PF_DIST > 0
    if (f.lane == 0 && f.warp < 3 && blk <= f.lastblk) {
        int img, b;
        block_at(blk, img, b);
        const int lo = b == 0 ? 0 : 4 * div57(128 * b - 2) + 2;
        const int hi = min(4 * div57(128 * b + 126) + 2, 224);
        if (hi > lo) {
            const unsigned long long p = f.gx + (unsigned)(((img * 3 + f.warp) * 224 + lo) * 896);
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                         ::"l"(p), "r"((hi - lo) * 896) : "memory");
        }
    }
    __syncwarp();
#endif
}

__device__ __forceinline__ void load16(float4& v, unsigned long long p, unsigned long long policy) {
#if LD_HINT
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.f32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(p), "l"(policy) : "memory");
#else
    asm volatile("ld.global.nc.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(p) : "memory");
#endif
}

// Position pos = 57 Y + X (at least -1): rows 4Y-2 to 4Y+1, columns 4X to 4X+3, index 4 c + r.
// Components x and y are s = 2, 3 of this position; z and w are s = 0, 1 of the next one.
// Addresses are clamped into the image. Bit 0 of the result says that rows r = 0, 1 are real,
// and bit 1 that rows r = 2, 3 are; the others are padding and get a scale of zero.
__device__ __forceinline__ unsigned load_block(const Feed& f, float4 (&v)[12], int blk) {
    int img, b;
    block_at(blk, img, b);
    const int shifted = 128 * b + f.t + 56;  // pos + 57
    const int y1 = div57(shifted);
    const int col = shifted - 57 * y1;
    const int ya = 4 * y1 - 6, yb = ya + 2;
    const int ca = min(max(ya, 0), 222), cb = min(max(yb, 0), 222);
    const int base = img * (672 * 896) + min(col, 55) * 16;
    const unsigned long long pa = f.gx + (unsigned)(base + ca * 896);
    const unsigned long long pb = f.gx + (unsigned)(base + cb * 896);
#pragma unroll
    for (int c = 0; c < 3; ++c) {
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            load16(v[4 * c + k],
                   (k < 2 ? pa : pb) + (unsigned long long)((c * 224 + (k & 1)) * 896), f.policy);
        }
    }
    const unsigned real = (ca == ya ? 1u : 0u) | (cb == yb ? 2u : 0u);
    return col < 56 ? real : 0u;
}

__device__ __forceinline__ unsigned pack_zw(const float4& a, float s) {
    return kt::pack<__half>(a.z * s, a.w * s);
}

__device__ __forceinline__ unsigned pack_xy(const float4& a, float s) {
    return kt::pack<__half>(a.x * s, a.y * s);
}

// With L[i] = (c, r) = (i / 3, i % 3) for i < 8, the chunks of a position are
//   0: L[0..3], s = 0, 1      1: L[4..7], s = 0, 1      2: L[0..7], s = 2      5: L[0..7], s = 3
//   3: (2,2) and (2,3) with s = 0, 1, then with s = 2, 3
//   4: (0,3) and (1,3) with s = 0, 1, then with s = 2, 3
// So taps with dy = 2 do not need chunk 4, and taps with dx = 2 do not need chunk 5.
// Packs with the warp's own scale. The range that it returns has the warp's top.
__device__ __forceinline__ Range pack_block(const float4 (&v)[12], unsigned real,
                                            unsigned (&w)[24]) {
    Range range;
#pragma unroll
    for (int i = 0; i < 12; ++i) {
        range.add(v[i].x, v[i].y);
        range.add(v[i].z, v[i].w);
    }
    range.top = __reduce_max_sync(0xffffffffu, range.top);
    const float s = scale_of(exponent_of(range.top));
    const float sa = (real & 1u) ? s : 0.0f;  // v[0], v[1], v[4], v[5], v[8], v[9]
    const float sb = (real & 2u) ? s : 0.0f;  // v[2], v[3], v[6], v[7], v[10], v[11]

    w[0] = pack_zw(v[0], sa);
    w[1] = pack_zw(v[1], sa);
    w[2] = pack_zw(v[2], sb);
    w[3] = pack_zw(v[4], sa);
    w[4] = pack_zw(v[5], sa);
    w[5] = pack_zw(v[6], sb);
    w[6] = pack_zw(v[8], sa);
    w[7] = pack_zw(v[9], sa);
    w[8] = kt::pack<__half>(v[0].x * sa, v[1].x * sa);
    w[9] = kt::pack<__half>(v[2].x * sb, v[4].x * sa);
    w[10] = kt::pack<__half>(v[5].x * sa, v[6].x * sb);
    w[11] = kt::pack<__half>(v[8].x * sa, v[9].x * sa);
    w[12] = kt::pack<__half>(v[0].y * sa, v[1].y * sa);
    w[13] = kt::pack<__half>(v[2].y * sb, v[4].y * sa);
    w[14] = kt::pack<__half>(v[5].y * sa, v[6].y * sb);
    w[15] = kt::pack<__half>(v[8].y * sa, v[9].y * sa);
    w[16] = pack_zw(v[10], sb);
    w[17] = pack_zw(v[11], sb);
    w[18] = pack_xy(v[10], sb);
    w[19] = pack_xy(v[11], sb);
    w[20] = pack_zw(v[3], sb);
    w[21] = pack_zw(v[7], sb);
    w[22] = pack_xy(v[3], sb);
    w[23] = pack_xy(v[7], sb);
    return range;
}

__device__ __forceinline__ uint4 scaled4(const unsigned (&w)[24], int i, unsigned h) {
    return make_uint4(mul2(w[i], h), mul2(w[i + 1], h), mul2(w[i + 2], h), mul2(w[i + 3], h));
}

__device__ __forceinline__ uint2 scaled2(const unsigned (&w)[24], int i, unsigned h) {
    return make_uint2(mul2(w[i], h), mul2(w[i + 1], h));
}

// Stores a packed position times h, a power of two in both halves.
__device__ __forceinline__ void put_pos(const unsigned (&w)[24], uint4* own, uint4* nxt,
                                        unsigned h) {
    nxt[0] = scaled4(w, 0, h);
    nxt[256] = scaled4(w, 4, h);
    own[512] = scaled4(w, 8, h);
    own[1280] = scaled4(w, 12, h);
    reinterpret_cast<uint2*>(nxt + 768)[0] = scaled2(w, 16, h);
    reinterpret_cast<uint2*>(own + 768)[1] = scaled2(w, 18, h);
    reinterpret_cast<uint2*>(nxt + 1024)[0] = scaled2(w, 20, h);
    reinterpret_cast<uint2*>(own + 1024)[1] = scaled2(w, 22, h);
}

// 2^diff (diff <= 0) in both halves of a word.
__device__ __forceinline__ unsigned half_power(int diff) {
    const float p = __int_as_float((127 + max(diff, -30)) << 23);
    return kt::pack<__half>(p, p);
}

// Publishes the strip's tile number `it`, made of two packed blocks.
__device__ __forceinline__ void publish(const Feed& f, const unsigned (&older)[24], Range rold,
                                        const unsigned (&newer)[24], Range rnew, int it) {
    const int c = it & 1;
    volatile unsigned* red = reinterpret_cast<volatile unsigned*>(f.smem + kRedOff) + 4 * c;
    if (f.lane == 0) red[f.warp] = max(rold.top, rnew.top);
    producer_sync();
    const unsigned bits = __reduce_max_sync(0xffffffffu, red[f.lane & 3]);
    const int top = exponent_of(bits);
    const unsigned hold = half_power(exponent_of(rold.top) - top);
    const unsigned hnew = half_power(exponent_of(rnew.top) - top);

    // The first wait on each empty barrier passes at once.
    bar_wait(f.sbase + kBarOff + 24 + 8 * c, (unsigned)(((it >> 1) & 1) ^ 1));

    // Position -1 wraps to slot 255, which is never read.
    uint4* abuf = reinterpret_cast<uint4*>(f.smem + kAOff + c * kABytes);
    put_pos(older, abuf + ((f.t + 255) & 255), abuf + f.t, hold);
    put_pos(newer, abuf + f.t + 127, abuf + f.t + 128, hnew);
    if (f.t == 0)
        reinterpret_cast<volatile float*>(f.smem + kInvOff)[c] = bits ? inverse_of(top) : 0.0f;

    // What a result must reach for this warp's faint values not to matter. Nothing is enough if
    // the tile is not finite, or if a block's power of two is too small for float16.
    const Range both{bits, max(rold.negated, rnew.negated)};
    const int lanes = __popc(__ballot_sync(0xffffffffu, both.is_faint(scale_of(top))));
    auto is_lost = [&](Range r) { return r.top != 0 && exponent_of(r.top) < top - 24; };
    const bool lost = bits >> 23 == 255 || is_lost(rold) || is_lost(rnew);
    const float least = lost ? INFINITY : lanes * (2 * kLeastSum);
    if (f.lane == 0) reinterpret_cast<float*>(f.smem + kTileLeastOff)[4 * c + f.warp] = least;
    mbarrier(f.sbase + kBarOff + 8 + 8 * c).arrive();
}

// Block blk has arrived in `raw`: pack it, reload `raw`, then publish the tile that it completes.
__device__ __forceinline__ void feed_step(const Feed& f, float4 (&raw)[12], unsigned& real,
                                          const unsigned (&older)[24], Range rold,
                                          unsigned (&newer)[24], Range& rnew, int blk, int& it) {
    rnew = pack_block(raw, real, newer);
    if (blk + DEPTH <= f.lastblk) {
        real = load_block(f, raw, blk + DEPTH);
        prefetch_block(f, blk + DEPTH + PF_DIST);
    }
    if ((unsigned)blk % 26u != 0u) {
        publish(f, older, rold, newer, rnew, it);
        ++it;
    }
}

// Offset of L[i] within one filter.
__device__ __forceinline__ int list_offset(int i) { return (i / 3) * 121 + (i % 3) * 11; }

// A descriptor from its low word. The high word is SBO = 128 bytes, no swizzle.
__device__ __forceinline__ uint64_t descriptor(unsigned lo) { return 8ull << 32 | lo; }

// One or two units of 64 positions by 96 channels, in 24 steps of 16. alo carries no LBO.
template <bool kTwo>
__device__ __forceinline__ void tile_mma(float (&d0)[48], float (&d1)[48], unsigned alo,
                                         unsigned blo) {
    asm volatile("" : "+r"(alo), "+r"(blo));
    kt::wgmma_fence_operands(d0);
    if (kTwo) kt::wgmma_fence_operands(d1);
    kt::wgmma_fence();
#pragma unroll
    for (int s = 0; s < 24; ++s) {
        int off, lbo = 256;
        if (s < 18) {          // chunks 0 to 3 of all nine taps
            const int tap = s >> 1;
            off = (s & 1) * 512 + 57 * (tap / 3) + tap % 3;
        } else if (s < 22) {   // chunks 4 and 5 of the taps with dy, dx < 2
            off = 1024 + 57 * ((s - 18) >> 1) + (s & 1);
        } else if (s == 22) {  // chunk 5 of taps (2,0) and (2,1)
            off = 1280 + 114;
            lbo = 1;
        } else {               // chunk 4 of taps (0,2) and (1,2)
            off = 1024 + 2;
            lbo = 57;
        }
        const unsigned add = (unsigned)(off + (lbo << 16));
        kt::wgmma<__half>(d0, descriptor(alo + add), descriptor(blo + s * 192));
        if (kTwo) kt::wgmma<__half>(d1, descriptor(alo + (add + 64u)), descriptor(blo + s * 192));
    }
    kt::wgmma_commit_group();
    kt::wgmma_wait_group<0>(d0);
    if (kTwo) kt::wgmma_fence_operands(d1);
}

// One position of 8 channels goes into the ring. `a` is its byte offset in out for channel 8 q.
template <int kGroup, int kHalf>
__device__ __forceinline__ void put_ring(const float (&d)[48], unsigned char* ring, unsigned a,
                                         unsigned qoff) {
    asm volatile("" : "+r"(a));
#pragma unroll
    for (int j = 0; j < 4; ++j) {
#pragma unroll
        for (int e = 0; e < 2; ++e) {
            const int cc = 32 * kGroup + 2 * j + e;
            const unsigned off = ((a + (unsigned)((cc * 12100) & 1023)) & 1020u) | qoff;
            *reinterpret_cast<float*>(ring + cc * 1024 + off) =
                d[16 * kGroup + 4 * j + 2 * kHalf + e];
        }
    }
}

// Stages 32 channels of a tile, once the previous tile's have drained.
template <int kGroup>
__device__ __forceinline__ void stage_group(const float (&d0)[48], const float (&d1)[48],
                                            unsigned char* ring, const unsigned (&a)[4],
                                            const bool (&ok)[4], unsigned qoff, unsigned drained,
                                            unsigned parity, unsigned staged) {
    bar_wait(drained + 16 * kGroup, parity);
    if (ok[0]) put_ring<kGroup, 0>(d0, ring, a[0], qoff);
    if (ok[1]) put_ring<kGroup, 1>(d0, ring, a[1], qoff);
    if (ok[2]) put_ring<kGroup, 0>(d1, ring, a[2], qoff);
    if (ok[3]) put_ring<kGroup, 1>(d1, ring, a[3], qoff);
    __syncwarp();
    kt::fence_proxy_async();
    mbarrier(staged + 8 * kGroup).arrive();
}

// The output row and column of flat position p, and whether there is such a pixel.
__device__ __forceinline__ bool pixel_at(int p, int& y, int& col) {
    y = div57(p);
    col = p - 57 * y;
    return y < 55 && col < 55;
}

// The thread's i-th of four positions, of which p0 is the first.
__device__ __forceinline__ int position(int p0, int i) { return p0 + 64 * (i >> 1) + 8 * (i & 1); }

// Whether all the warp's sums have TF32's accuracy, and their scales are in float32's range.
__device__ __forceinline__ bool is_exact(const float (&d0)[48], const float (&d1)[48],
                                         const unsigned char* smem, float least, float invx,
                                         int p0, int lane) {
    if (invx == 0.0f) return true;
    const volatile float* par = reinterpret_cast<const float*>(smem + kParOff);
    const volatile float* filter_least = reinterpret_cast<const float*>(smem + kFilterLeastOff);
    bool exact = true;
#pragma unroll 1
    for (int n = lane; n < 96; n += 32) {
        const float invw = par[2 * n];
        exact &= invw == 0.0f || (invw * invx > 0.0f && invw * invx < INFINITY);
    }
    unsigned failed = 0;  // a bit for each position
#pragma unroll
    for (int j = 0; j < 24; ++j) {
        const float both = least + filter_least[j / 2 * 8 + lane % 4 * 2 + j % 2];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float sum = (i < 2 ? d0 : d1)[j / 2 * 4 + i % 2 * 2 + j % 2];
            if (!(fabsf(sum) >= both)) failed |= 1 << i;
        }
        asm volatile("" : "+r"(failed));  // or all 24 loads come first, and registers spill
    }
#pragma unroll 1
    for (int i = 0, y, col; i < 4; ++i)
        exact &= !(failed >> i & 1 && pixel_at(position(p0, i), y, col));
    return __all_sync(0xffffffffu, exact);
}

// The thread's four positions of 8 channels from `first` again, in plain float32.
__device__ __forceinline__ void convolve_plainly(const float* x, const float* weight,
                                                 const float* bias, float* out, int img,
                                                 int first, int p0) {
    float sums[4][8] = {};
    int y[4], col[4];
    bool ok[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) ok[i] = pixel_at(position(p0, i), y[i], col[i]);
#pragma unroll 3
    for (int tap = 0; tap < 363; ++tap) {
        const float* plane = x + (img * 3 + tap / 121) * (224 * 224);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const unsigned row = 4 * y[i] - 2 + tap / 11 % 11, at = 4 * col[i] - 2 + tap % 11;
            const float v = row < 224 && at < 224 ? plane[row * 224 + at] : 0.0f;
#pragma unroll
            for (int c = 0; c < 8; ++c) sums[i][c] += v * weight[(first + c) * 363 + tap];
        }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int c = 0; c < 8; ++c) {
            const int at = (img * 96 + first + c) * 3025 + 55 * y[i] + col[i];
            if (ok[i]) out[at] = sums[i][c] + bias[first + c];
        }
    }
}

// Copies floats lo to hi of out (both multiples of 4, with no wrap) from a channel's ring row.
__device__ __forceinline__ void bulk_out(unsigned long long gout, unsigned rowaddr, int lo, int hi,
                                         unsigned long long policy) {
    const unsigned long long gp = gout + 4ull * (unsigned)lo;
    const unsigned from = rowaddr + (unsigned)(lo & 255) * 4u;
    const unsigned bytes = (unsigned)(hi - lo) * 4u;
#if ST_CS
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [%0], [%1], %2, %3;"
                 ::"l"(gp), "r"(from), "r"(bytes), "l"(policy) : "memory");
#else
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                 ::"l"(gp), "r"(from), "r"(bytes) : "memory");
#endif
}

extern "C" __global__ void __launch_bounds__(512, 1)
conv_stream(const float* __restrict__ x, const float* __restrict__ weight,
            const float* __restrict__ bias, float* __restrict__ out) {
    extern __shared__ __align__(128) unsigned char smem[];
    const unsigned sbase = kt::shared_address(smem);
    const int tid = threadIdx.x;
    const int wg = __shfl_sync(0xffffffffu, tid >> 7, 0);
    const int warp = __shfl_sync(0xffffffffu, (tid >> 5) & 3, 0);
    const int t = tid & 127;
    const int lane = tid & 31;
    const int g = lane >> 2, q = lane & 3;
    const unsigned wbar = sbase + kBarOff;
    const unsigned fullbar = wbar + 8;
    const unsigned emptybar = wbar + 24;
    const unsigned gobar = wbar + 40;       // used once, to stagger the consumers
    const unsigned stagedbar = wbar + 48;   // [channel group]
    const unsigned drainedbar = wbar + 72;  // [channel group][consumer that stages next]
    const unsigned storedbar = wbar + 120;  // used once, when all the strip is in memory
    const int start = strip_start((int)blockIdx.x);
    const int stop = strip_start((int)blockIdx.x + 1);
    volatile float* invs = reinterpret_cast<volatile float*>(smem + kInvOff);

    if (tid == 0) {
        mbarrier(wbar).init(1);
#pragma unroll
        for (int i = 1; i < 15; ++i) mbarrier(wbar + 8 * i).init(i < 9 ? 128 : 32);
        mbarrier(storedbar).init(96);
        kt::fence_proxy_async();
        mbarrier(wbar).arrive_expect_tx(139392);
#pragma unroll 1
        for (int i = 0; i < 12; ++i) {
            const int part = (i + (int)blockIdx.x) % 12;
            kt::cp_async_bulk(smem + part * 11616, weight + part * 2904, 11616, mbarrier(wbar));
        }
    }
    __syncthreads();

    if (wg == 3) {
        // ================= producer =================
        Feed f;
        f.gx = (unsigned long long)__cvta_generic_to_global(x);
        unsigned long long ldpolicy = 0;
#if LD_HINT
        asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(ldpolicy));
#endif
        f.policy = ldpolicy;
        f.smem = smem;
        f.sbase = sbase;
        f.t = t;
        f.warp = warp;
        f.lane = lane;
        f.lastblk = stop + (int)((unsigned)(stop - 1) / 25u);
        int blk = start + (int)((unsigned)start / 25u);

        unsigned wa[24], wb[24];  // the two packed blocks, which swap roles at each step
        Range ra, rb;

        // ---- the first tile: both of its blocks fly at once ----
        {
            float4 v0[12], v1[12];
            const unsigned real0 = load_block(f, v0, blk);
            const unsigned real1 = load_block(f, v1, blk + 1);
#if PF_DIST > 0
#pragma unroll
            for (int i = 0; i < PF_DIST; ++i) prefetch_block(f, blk + 2 + i);
#endif
            ra = pack_block(v0, real0, wa);
            rb = pack_block(v1, real1, wb);
        }
        publish(f, wa, ra, wb, rb, 0);
        int it = 1;
        blk += 2;
#if W_FIRST
        bar_wait(wbar, 0);  // leave the path from L2 to the weights
#endif

        float4 va[12];
        unsigned reala = load_block(f, va, min(blk, f.lastblk));
        prefetch_block(f, blk + PF_DIST);
#if DEPTH == 2
        __syncwarp();
        kt::setmaxnreg_inc<184>();
        float4 vb[12];
        unsigned realb = load_block(f, vb, min(blk + 1, f.lastblk));
        prefetch_block(f, blk + 1 + PF_DIST);
#endif

#pragma unroll 1
        while (blk <= f.lastblk) {
            feed_step(f, va, reala, wb, rb, wa, ra, blk, it);
            ++blk;
            if (blk > f.lastblk) break;
#if DEPTH == 2
            feed_step(f, vb, realb, wa, ra, wb, rb, blk, it);
#else
            feed_step(f, va, reala, wa, ra, wb, rb, blk, it);
#endif
            ++blk;
        }
    } else {
        // ---- weights: rescale and repack as float16; a thread makes word q of 48 chunks ----
        {
            const int n = (tid >> 5) * 8 + g;
            const int ch = chan_of(n);
            const float bv = __ldg(bias + ch);
            const float* raw = reinterpret_cast<const float*>(smem) + ch * 363;
            const float* r0 = raw + list_offset(q);
            const float* r1 = raw + list_offset(4 + q);
            const float* ra = raw + list_offset(2 * q);
            const float* rb = raw + list_offset(2 * q + 1);
            const float* r3 = raw + (264 + (q & 1) * 11 + (q & 2));
            const float* r4 = raw + (33 + (q & 1) * 121 + (q & 2));
            bar_wait(wbar, 0);

            float wv[48][2];
#pragma unroll
            for (int tap = 0; tap < 9; ++tap) {
                const int dy = tap / 3, dx = tap % 3;
                const int o = dy * 44 + dx * 4;
                const bool rowok = dy < 2 || (q & 1) == 0;
                const bool colok = dx < 2 || q < 2;
                wv[4 * tap][0] = r0[o];
                wv[4 * tap][1] = r0[o + 1];
                wv[4 * tap + 1][0] = r1[o];
                wv[4 * tap + 1][1] = r1[o + 1];
                wv[4 * tap + 2][0] = ra[o + 2];
                wv[4 * tap + 2][1] = rb[o + 2];
                wv[4 * tap + 3][0] = rowok ? r3[o] : 0.0f;
                wv[4 * tap + 3][1] = (rowok && colok) ? r3[o + 1] : 0.0f;
                if (dy < 2) {
                    const int i = dx < 2 ? 36 + 2 * (2 * dy + dx) : 46 + dy;
                    wv[i][0] = r4[o];
                    wv[i][1] = colok ? r4[o + 1] : 0.0f;
                }
                if (dx < 2) {
                    const int i = dy < 2 ? 37 + 2 * (2 * dy + dx) : 44 + dx;
                    wv[i][0] = ra[o + 3];
                    wv[i][1] = rb[o + 3];
                }
            }
            Range range;
#pragma unroll
            for (int i = 0; i < 48; ++i) range.add(wv[i][0], wv[i][1]);
            unsigned top = range.top;
            top = max(top, __shfl_xor_sync(0xffffffffu, top, 1));
            top = max(top, __shfl_xor_sync(0xffffffffu, top, 2));
            const int ew = exponent_of(top);
            const float sw = scale_of(ew), invw = top ? inverse_of(ew) : 0.0f;
            const int lanes = __popc(__ballot_sync(0xffffffffu, range.is_faint(sw)) >> 4 * g & 15);
            // A filter of zeros gives exact results, however faint the image is.
            const float least = top ? lanes * kLeastSum : -INFINITY;
            if (q == 0) reinterpret_cast<float*>(smem + kFilterLeastOff)[n] = least;

            weights_sync();  // the raw weights are all in registers

            unsigned* dst = reinterpret_cast<unsigned*>(smem) + n * 4 + q;
#pragma unroll
            for (int i = 0; i < 48; ++i)
                dst[i * 384] = kt::pack<__half>(wv[i][0] * sw, wv[i][1] * sw);
            if (q == 0) reinterpret_cast<float2*>(smem + kParOff)[n] = make_float2(invw, bv);
        }
        kt::fence_proxy_async();
        weights_sync();

        if (wg == 2) {
            // ================= store warps: one channel for each lane =================
#if DEPTH == 2
            kt::setmaxnreg_dec<40>();
#endif
            if (warp < 3) {
                const float* myrow = reinterpret_cast<const float*>(smem + kRingOff) + t * 256;
                const unsigned rowaddr = sbase + kRingOff + t * 1024;
                const unsigned long long gout = (unsigned long long)__cvta_generic_to_global(out);
                unsigned long long policy = 0;
#if ST_CS
                asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#endif
                int seg0 = 0;  // first pixel of this strip's part of the current image

#pragma unroll 1
                for (int tile = start; tile < stop; ++tile) {
                    const int it = tile - start;
                    int img, jt;
                    tile_at(tile, img, jt);
                    const int pix0 = pixels_before(128 * jt);
                    const int pix1 = pixels_before(128 * jt + 128);
                    if (it == 0 || jt == 0) seg0 = pix0;
                    const bool last = tile + 1 == stop || jt == 24;
                    const int plane = (img * 96 + t) * 3025;

                    // Floats lo to hi of out leave now: normally one block of 128, or nothing.
                    const int lo = max(plane + seg0, (plane + pix0) & ~127);
                    const int hi = last ? plane + pix1 : ((plane + pix1) & ~127);
                    const int lo4 = (lo + 3) & ~3, hi4 = hi & ~3;
                    const int mid = min(hi4, (lo4 | 255) + 1);  // where the ring wraps

                    bar_wait(stagedbar + 8 * warp, (unsigned)(it & 1));

                    if (mid > lo4) bulk_out(gout, rowaddr, lo4, mid, policy);
                    __syncwarp();
                    if (last) {
                        if (hi4 > mid) bulk_out(gout, rowaddr, mid, hi4, policy);
                        __syncwarp();
                    }
                    kt::cp_async_bulk_commit_group();

                    if (pix0 - seg0 < 128) {
#pragma unroll
                        for (int k = 0; k < 3; ++k) {
                            const int i = lo + k;
                            if (i < lo4 && i < hi) out[i] = myrow[i & 255];
                        }
                    }
                    if (last) {
#pragma unroll
                        for (int k = 0; k < 3; ++k) {
                            const int i = hi4 + k;
                            if (i >= lo && i < hi) out[i] = myrow[i & 255];
                        }
                    }
                    __syncwarp();
                    kt::cp_async_bulk_wait_group_read<0>();
                    mbarrier(drainedbar + 16 * warp + 8 * ((it & 1) ^ 1)).arrive();
                }
                asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
                mbarrier(storedbar).arrive();
            }
        } else {
            // ================= consumers =================
#if DEPTH == 2
            kt::setmaxnreg_inc<144>();
#endif
            const unsigned aaddr = sbase + kAOff + wg * kABytes;
            const unsigned adesc = (aaddr >> 4) & 0x3FFFu;
            const unsigned bdesc = ((sbase >> 4) & 0x3FFFu) | (96u << 16);  // LBO = 1536 bytes
            unsigned parity = 0;
            volatile bool* redo = reinterpret_cast<bool*>(smem + kRedoOff) + warp;
            bool odd_filters = false;  // whether every tile's sums need checking
#pragma unroll
            for (int i = 0; i < 3; ++i) {
                const int n = lane + 32 * i;
                odd_filters |= reinterpret_cast<const float*>(smem + kFilterLeastOff)[n] > 0.0f;
                odd_filters |= !is_moderate(reinterpret_cast<const float2*>(smem + kParOff)[n].x);
            }
            odd_filters = __any_sync(0xffffffffu, odd_filters);
            if (wg == 1) bar_wait(gobar, 0);  // the first tile has the tensor cores to itself

#pragma unroll 1
            for (int tile = start + wg; tile < stop; tile += 2) {
                int img, jt;
                tile_at(tile, img, jt);

                // ---- matrix products ----
                float d0[48], d1[48];
#pragma unroll
                for (int i = 0; i < 48; ++i) {
                    d0[i] = 0.0f;
                    d1[i] = 0.0f;
                }
                bar_wait(fullbar + 8 * wg, parity);
                // The producer's stores, acquired above, become visible to wgmma.
                kt::fence_proxy_async();
                const float invx = invs[wg];
                if (jt != 24) {
                    tile_mma<true>(d0, d1, adesc, bdesc);
                } else {
                    tile_mma<false>(d0, d1, adesc, bdesc);
                }
                const float4 shares = reinterpret_cast<const float4*>(smem + kTileLeastOff)[wg];
                const float least = (shares.x + shares.y) + (shares.z + shares.w);
                mbarrier(emptybar + 8 * wg).arrive();
                if (tile == start) mbarrier(gobar).arrive();

                // ---- whether float16 may have lost too much ----
                bool exact = true;
                if (odd_filters || least > 0.0f || !is_moderate(invx))
                    exact = is_exact(d0, d1, smem, least, invx, 128 * jt + warp * 16 + g, lane);
                if (lane == 0) redo[4 * (tile - start)] = !exact;

                // ---- scale and bias, in place ----
                {
                    const float4* par = reinterpret_cast<const float4*>(smem + kParOff) + q;
#pragma unroll
                    for (int j = 0; j < 12; ++j) {
                        const float4 pr = par[j * 4];
#pragma unroll
                        for (int e = 0; e < 2; ++e) {
                            const float sc = (e ? pr.z : pr.x) * invx;
                            const float bv = e ? pr.w : pr.y;
                            d0[4 * j + e] = fmaf(d0[4 * j + e], sc, bv);
                            d1[4 * j + e] = fmaf(d1[4 * j + e], sc, bv);
                            d0[4 * j + 2 + e] = fmaf(d0[4 * j + 2 + e], sc, bv);
                            d1[4 * j + 2 + e] = fmaf(d1[4 * j + 2 + e], sc, bv);
                        }
                    }
                    kt::wgmma_fence_operands(d0, d1);
                }

                // ---- the thread's four positions ----
                int p0 = 128 * jt + warp * 16 + g;
                asm volatile("" : "+r"(p0));
                const int base = (img * 96 + q * 8) * 3025;
                unsigned a[4];
                bool ok[4];
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const int p = position(p0, i);
                    int y, col;
                    ok[i] = pixel_at(p, y, col);
                    a[i] = (unsigned)(base + p - 2 * y) * 4u;
                }

                // ---- stage, group by group (the very first tile's waits pass at once) ----
                unsigned char* ring = smem + kRingOff;
                const unsigned qoff = (unsigned)q * 8192u;
                const unsigned drained = drainedbar + 8 * wg;
                const unsigned dpar = parity ^ (unsigned)(wg ^ 1);
                stage_group<0>(d0, d1, ring, a, ok, qoff, drained, dpar, stagedbar);
                stage_group<1>(d0, d1, ring, a, ok, qoff, drained, dpar, stagedbar);
                stage_group<2>(d0, d1, ring, a, ok, qoff, drained, dpar, stagedbar);
                parity ^= 1;
            }

            // ---- the plain path comes last, where it takes no registers from the loop above ----
            __syncwarp();
#pragma unroll 1
            for (int tile = start + wg; tile < stop; tile += 2) {
                if (!redo[4 * (tile - start)]) continue;
                bar_wait(storedbar, 0);
                int img, jt;
                tile_at(tile, img, jt);
#pragma unroll 1
                for (int first = 8 * q; first < 96; first += 32)
                    convolve_plainly(x, weight, bias, out, img, first, 128 * jt + warp * 16 + g);
            }
        }
    }
}
