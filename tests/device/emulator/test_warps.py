"""Shuffles, votes, reductions, and code that counts on a warp's lanes staying in step."""

import numpy as np
import pytest

from kerneltui.plan.errors import KernelFault

SOURCE = r"""
#define ALL 0xffffffffu
#define LANE (threadIdx.x % 32)

__global__ void shuffles(int* out, int by, int width) {
  int t = threadIdx.x, *mine = out + 4 * t;
  mine[0] = __shfl_sync(ALL, t, by, width);
  mine[1] = __shfl_up_sync(ALL, t, by, width);
  mine[2] = __shfl_down_sync(ALL, t, by, width);
  mine[3] = __shfl_xor_sync(ALL, t, by, width);
}

__global__ void wide_values(double* reals, long long* integers) {
  int t = threadIdx.y * blockDim.x + threadIdx.x;
  reals[t] = __shfl_xor_sync(ALL, reals[t], 31);
  integers[t] = __shfl_xor_sync(ALL, integers[t], 31);
}

__global__ void uneven_groups(int* out) {
  int v = threadIdx.x;
  if (LANE < 8) for (int d = 4; d; d /= 2) v += __shfl_xor_sync(0xffu, v, d);
  else v = __shfl_sync(~0xffu, v, 31);
  if (LANE < 2) v += __shfl_xor_sync(3u, v, 1);
  out[threadIdx.x] = v + __shfl_sync(ALL, v, 0);
}

__global__ void after_exits(float* out) {
  if (threadIdx.x >= 20) return;
  out[threadIdx.x] = __shfl_down_sync(ALL, float(threadIdx.x), 4);
}

__global__ void votes(unsigned* out) {
  unsigned* mine = out + 9 * threadIdx.x;
  int same;
  mine[0] = __ballot_sync(ALL, LANE % 4 == 1);
  mine[1] = __any_sync(ALL, threadIdx.x == 3);
  mine[2] = __all_sync(ALL, threadIdx.x != 3);
  mine[3] = __match_any_sync(ALL, LANE / 4);
  mine[4] = __match_all_sync(ALL, threadIdx.x == 3, &same);
  mine[5] = same;
  mine[6] = __uni_sync(ALL, threadIdx.x == 3);
  mine[7] = LANE % 2 ? __activemask() : 0;
  mine[8] = __activemask();
}

__global__ void reductions(const int* x, int* out) {
  int v = x[threadIdx.x], *mine = out + 8 * threadIdx.x;
  mine[0] = __reduce_add_sync(ALL, v);
  mine[1] = __reduce_min_sync(ALL, v);
  mine[2] = __reduce_max_sync(ALL, v);
  mine[3] = __reduce_min_sync(ALL, unsigned(v));
  mine[4] = __reduce_max_sync(ALL, unsigned(v));
  mine[5] = __reduce_and_sync(ALL, v | 0x50);
  mine[6] = __reduce_or_sync(ALL, v & 0x0ff0);
  mine[7] = __reduce_xor_sync(ALL, v);
}

__global__ void warp_barrier(int* out, int with) {
  __shared__ int cells[64];
  cells[threadIdx.x] = threadIdx.x;
  __syncwarp();
  out[threadIdx.x] = cells[threadIdx.x ^ with];
}

__global__ void half_at_barrier() {
  if (threadIdx.x < 16) __shfl_sync(ALL, 1, 0);
  __syncthreads();
}
__global__ void different_operations() {
  threadIdx.x < 16 ? __shfl_sync(ALL, 1, 0) : __any_sync(ALL, 1);
}
__global__ void outside_own_mask() { __syncwarp(0xffffu); }
"""

VOLATILE = r"""
__global__ void unrolled_last_warp(const float* x, float* out) {
  __shared__ float cells[64];
  int t = threadIdx.x;
  cells[t] = x[t];
  __syncthreads();
  if (t < 32) {
    volatile float* v = cells;
    v[t] += v[t + 32]; v[t] += v[t + 16]; v[t] += v[t + 8];
    v[t] += v[t + 4]; v[t] += v[t + 2]; v[t] += v[t + 1];
  }
  if (t == 0) *out = cells[0];
}

__global__ void relay(volatile int* turn, float4* copies) {
  while (*turn != threadIdx.x) {}
  copies[threadIdx.x + 1] = copies[threadIdx.x];
  *turn = threadIdx.x + 1;
}
"""


@pytest.mark.parametrize(("by", "width"), [(1, 32), (5, 32), (16, 32), (3, 8), (9, 8), (1, 1)])
def test_shuffles_keep_to_their_segment(run, by, width, reverse):
    out = np.zeros((64, 4), np.int32)
    run("shuffles", out, by, width, block=64, reverse=reverse)
    for t, got in enumerate(out.tolist()):
        start, end = t // width * width, (t // width + 1) * width
        assert got == [
            start + by % width,
            t - by if t - by >= start else t,
            t + by if t + by < end else t,
            t ^ by if t ^ by < end else t,
        ]


def test_warps_follow_the_flat_thread_rank_and_carry_64_bits(run):
    reals, integers = np.arange(64) / 7, np.arange(64) * 2**40 + 1
    flipped = [array[np.arange(64) ^ 31] for array in (reals, integers)]
    run("wide_values", reals, integers, block=(8, 8))
    np.testing.assert_array_equal(reals, flipped[0])
    np.testing.assert_array_equal(integers, flipped[1])


def test_lanes_with_different_masks_exchange_apart(run, reverse):
    out = np.zeros(32, np.int32)
    run("uneven_groups", out, reverse=reverse)
    assert out.tolist() == [56 + 56] * 2 + [28 + 56] * 6 + [31 + 56] * 24


def test_a_lane_that_has_exited_gives_poison(run):
    out = np.zeros(20, np.float32)
    run("after_exits", out)
    np.testing.assert_array_equal(out, [*range(4, 20), *[np.nan] * 4])


def test_votes_in_a_full_and_a_partial_warp(run, reverse):
    out = np.zeros((40, 9), np.uint32)
    run("votes", out, block=40, reverse=reverse)
    for t, got in enumerate(out.tolist()):
        first = t < 32
        live = 0xFFFFFFFF if first else 0xFF
        assert got[:4] == [0x22222222 & live, first, not first, 0xF << t % 32 // 4 * 4]
        assert got[4:7] == [0 if first else 0xFFFFFFFF, not first, not first]
        assert got[7:] == [t % 2 * 0xAAAAAAAA & live, live]


def test_reductions(run):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, 32).astype(np.int32)
    out, bits = np.zeros((32, 8), np.int32), x.view(np.uint32)
    run("reductions", x, out)
    ordered = [x.sum(), x.min(), x.max(), bits.min(), bits.max()]
    bitwise = [np.bitwise_and.reduce(x | 0x50), np.bitwise_or.reduce(x & 0xFF0)]
    expected = np.array([*ordered, *bitwise, np.bitwise_xor.reduce(x)], np.int64).astype(np.int32)
    assert (out == expected).all()


def test_syncwarp_orders_a_warp_and_no_more(run, reverse):
    out, threads = np.zeros(64, np.int32), np.arange(64)
    run("warp_barrier", out, 31, block=64, reverse=reverse)
    assert (out == threads ^ 31).all()
    run("warp_barrier", out, 32, block=64, reverse=reverse)
    assert (out == threads ^ 32).sum() == 32


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        ("half_at_barrier", "deadlock.*lanes 0xffff0000, which wait at __syncthreads"),
        ("different_operations", "deadlock.*another kind or mask"),
        ("outside_own_mask", "leaves out the calling lane"),
    ],
)
def test_a_misused_mask_is_a_fault_and_the_module_still_works(run, kernel, reason, reverse):
    with pytest.raises(KernelFault, match=reason):
        run(kernel, block=64, reverse=reverse)
    out = np.zeros(64, np.int32)
    run("warp_barrier", out, 1, block=64)
    assert (out == np.arange(64) ^ 1).all()


@pytest.fixture(scope="module")
def run_volatile(emulate):
    return emulate(VOLATILE)


def test_volatile_accesses_keep_a_warp_in_step(run_volatile, reverse):
    x, out = np.arange(64, dtype=np.float32) ** 2, np.zeros(1, np.float32)
    run_volatile("unrolled_last_warp", x, out, block=64, reverse=reverse)
    assert out[0] == x.sum()


def test_a_thread_that_polls_a_volatile_lets_the_writer_run(run_volatile, reverse):
    turn, copies = np.zeros(1, np.int32), np.zeros((71, 4), np.float32)
    copies[0] = 5
    run_volatile("relay", turn, copies, block=70, reverse=reverse)
    assert (copies == 5).all()
