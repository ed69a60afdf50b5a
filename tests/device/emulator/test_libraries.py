"""cooperative_groups, and the parts of std and cuda::std that have stand-ins."""

import numpy as np

SOURCE = r"""
#include <algorithm>
#include <cmath>
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_fp16.h>
#include <cuda/std/array>
#include <cuda/std/limits>
#include <limits>
#include <type_traits>
#include <utility>
namespace cg = cooperative_groups;

__device__ int group_sum(cg::thread_group group, int* cells, int value) {
  int rank = group.thread_rank();
  for (int step = group.size() / 2; step; step /= 2) {
    cells[rank] = value;
    group.sync();
    if (rank < step) value += cells[rank + step];
    cg::sync(group);
  }
  return value;
}

__global__ void sums(const int* x, int* out) {
  __shared__ int staged[64], cells[64];
  cg::thread_block block = cg::this_thread_block();
  cg::memcpy_async(block, staged, x + 64 * block.group_index().x, sizeof staged);
  cg::wait(block);
  int t = block.thread_rank(), *mine = out + 2 * cg::this_grid().thread_rank();
  mine[0] = group_sum(block, cells, staged[63 - t]);
  mine[1] = group_sum(cg::tiled_partition(block, 16), cells + t / 16 * 16, staged[t]);
}

struct Best { float value; int at, unused; };

__global__ void tiles(int* out) {
  cg::thread_block_tile<32> warp = cg::tiled_partition<32>(cg::this_thread_block());
  auto tile = cg::tiled_partition<8>(warp);
  int t = threadIdx.x;
  out += 11 * t;
  *out++ = 100 * warp.meta_group_rank() + 10 * tile.meta_group_rank() + tile.thread_rank();
  *out++ = 10 * warp.meta_group_size() + tile.meta_group_size();
  *out++ = tile.shfl(t, 2);
  *out++ = tile.shfl_down(t, 3);
  *out++ = tile.shfl_up(t, 3);
  *out++ = tile.ballot(t % 2);
  *out++ = cg::reduce(tile, t, cg::plus<int>());
  *out++ = cg::reduce(warp, float(t), cg::greater<float>());
  auto lesser = [](Best a, Best b) { return a.value < b.value ? a : b; };
  *out++ = cg::reduce(warp, Best{fabsf(t % 32 - 9.f), t}, lesser).at;
  *out++ = cg::inclusive_scan(tile, 1);
  *out++ = cg::exclusive_scan(warp, 2);
}

__global__ void coalesced(int* out) {
  if (threadIdx.x % 3) return;
  cg::coalesced_group active = cg::coalesced_threads();
  out += threadIdx.x;
  out[0] = active.thread_rank();
  out[1] = cg::reduce(active, int(threadIdx.x), cg::plus<int>());
  out[2] = cg::binary_partition(active, threadIdx.x < 10).size();
}

static_assert(std::is_same<std::conditional_t<false, int, float>, float>::value);
static_assert(std::is_same_v<std::decay_t<const int&>, int> && cuda::std::is_integral_v<uint8_t>);
static_assert(std::is_floating_point<const double>::value && !std::is_signed_v<unsigned>);
static_assert(std::numeric_limits<int8_t>::min() == -128);
static_assert(std::numeric_limits<uint64_t>::max() == ~0ull);
static_assert(std::numeric_limits<float>::lowest() == -FLT_MAX);

template <size_t... I> __device__ int total(std::index_sequence<I...>) { return (I + ...); }

__global__ void standard(float* out) {
  cuda::std::array<float, 2> cells = {1.f, 2.f};
  cuda::std::swap(cells[0], cells[1]);
  auto [low, high] = std::make_pair(-1.f, 1.f);
  for (int at : {0, 1}) *out++ = cells[at];
  *out++ = -cuda::std::numeric_limits<float>::infinity();
  *out++ = std::numeric_limits<float>::epsilon();
  *out++ = std::clamp(std::max(std::exp(2.f), 0.f), low, high);
  using Half = cuda::std::numeric_limits<half>;
  for (half h : {Half::lowest(), Half::min(), Half::epsilon(), Half::infinity()}) *out++ = h;
  *out++ = total(std::make_index_sequence<5>());
}
"""


def test_block_and_dynamic_tile_groups(run, reverse):
    x, out = np.arange(128, dtype=np.int32) ** 2, np.zeros((128, 2), np.int32)
    run("sums", x, out, grid=2, block=(16, 4), reverse=reverse)
    assert out[::64, 0].tolist() == x.reshape(-1, 64).sum(1).tolist()
    assert out[::16, 1].tolist() == x.reshape(-1, 16).sum(1).tolist()


def test_tiles(run, reverse):
    out = np.zeros((64, 11), np.int32)
    run("tiles", out, block=64, reverse=reverse)
    for t, got in enumerate(out.tolist()):
        rank, tile, warp = t % 8, t // 8 * 8, t // 32 * 32
        assert got[:2] == [100 * (t // 32) + 10 * (t % 32 // 8) + rank, 24]
        assert got[2:6] == [tile + 2, t + 3 * (rank < 5), t - 3 * (rank >= 3), 0b10101010]
        assert got[6:] == [8 * tile + 28, warp + 31, warp + 9, rank + 1, 2 * (t % 32)]


def test_coalesced_groups(run, reverse):
    out = np.zeros((11, 3), np.int32)
    run("coalesced", out, reverse=reverse)
    assert out.tolist() == [[rank, 165, 4 if rank < 4 else 7] for rank in range(11)]


def test_standard_library(run):
    out = np.zeros(10, np.float32)
    run("standard", out, block=1)
    assert out.tolist() == [2, 1, -np.inf, 2**-23, 1, -65504, 2**-14, 2**-10, np.inf, 10]
