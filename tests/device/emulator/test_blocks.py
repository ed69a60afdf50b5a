"""Grids, barriers and shared memory."""

import numpy as np
import pytest

from kerneltui.plan.errors import KernelFault

SOURCE = r"""
#include <cuda_pipeline.h>

__global__ void places(int* out, int* order) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[block * blockDim.x * blockDim.y * blockDim.z + thread] = atomicAdd(order, 1);
}

__global__ void tree_sum(const int* __restrict__ x, int* __restrict__ out) {
  __shared__ int part[1024];
  part[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
  for (int half = blockDim.x / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x >= half) return;
    part[threadIdx.x] += part[threadIdx.x + half];
  }
  out[blockIdx.x] = part[0];
}

__global__ void votes(int* out, int stay) {
  if (threadIdx.x >= stay) return;
  int* mine = out + 5 * threadIdx.x;
  mine[0] = __syncthreads_count(threadIdx.x % 3 == 0);
  mine[1] = __syncthreads_and(threadIdx.x < stay);
  mine[2] = __syncthreads_and(threadIdx.x != 40);
  mine[3] = __syncthreads_or(threadIdx.x == 40);
  mine[4] = __syncthreads_or(0);
}

__global__ void missing_barrier(int* out) {
  __shared__ int value;
  if (threadIdx.x == 0) value = 7;
  out[threadIdx.x] = value;
}

__shared__ float at_file_scope[4];
template <class T> __device__ T* in_template() { static __shared__ T cells[4]; return cells; }

__global__ void unwritten(float* out) {
  extern __shared__ float dynamic[];
  __shared__ float local[4];
  float* arrays[] = {local, at_file_scope, in_template<float>(), dynamic};
  for (int i = 0; i < 4; ++i) {
    out[4 * blockIdx.x + i] = arrays[i][3];
    arrays[i][3] = 1.f;
  }
}

extern __shared__ __align__(16) unsigned char file_bytes[];
template <class T> __device__ void* typed() {
  extern __shared__ __align__(sizeof(T)) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}
template <int A, int B> struct Tile { float cells[A][B]; };

__global__ void spellings(unsigned long long* out) {
  __shared__ char odd;
  __shared__ alignas(256) float a[3], b[5];
  __shared__ __align__(512) char c[7];
  __shared__ Tile<2, 3> tile;
  __shared__ union { float f[4]; int i[4]; } both;
  __shared__ struct alignas(32) Wide { int i; } wide;
  __shared__ extern int rows[][8];
  extern __shared__ float first[], second[];
  auto inside = [] { return first; };
  const void* all[] = {a, c, b, &odd, &tile, &both, &wide,
                       file_bytes, typed<double>(), first, second, inside(), rows, rows[1]};
  for (int i = 0; i < 14; ++i) out[i] = (unsigned long long)all[i];
}

__global__ void write_dynamic(int at) {
  extern __shared__ int cells[];
  cells[at] = 1;
}

__global__ void write_static(int* out, int at) {
  __shared__ int cells[8];
  cells[at] = 1;
  __syncthreads();
  *out = cells[0];
}

__global__ void large_frame(int* out) {
  int cells[100000];
  for (int i = 0; i < 100000; ++i) cells[i] = i + threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = cells[out[threadIdx.x]];
}

__global__ void hand_over(int* flag, int* out) {
  if (threadIdx.x == 0) while (!atomicAdd(flag, 0)) {}
  if (threadIdx.x == 63) while (atomicCAS(flag + 1, 1, 2) != 1) {}
  if (threadIdx.x == 32) flag[0] = flag[1] = 1;
  out[threadIdx.x] = 1;
}

__global__ void staged(const float* x, float* out) {
  __shared__ float4 stage[2];
  __pipeline_memcpy_async(stage, x, 16);
  __pipeline_commit();
  __pipeline_memcpy_async(stage + 1, x + 4, 16, 8);
  __pipeline_commit();
  __pipeline_wait_prior(1);
  out[0] = stage[0].w, out[1] = stage[1].x;
  __pipeline_wait_prior(0);
  out[2] = stage[1].y, out[3] = stage[1].z;
}
"""


def test_every_thread_runs_once_and_reverse_is_the_opposite_order(run, reverse):
    out, order = np.full(24 * 105, -1, np.int32), np.zeros(1, np.int32)
    run("places", out, order, grid=(2, 3, 4), block=(7, 5, 3), reverse=reverse)
    assert out.tolist() == sorted(range(out.size), reverse=reverse)


def test_an_empty_grid_runs_nothing(run):
    order = np.zeros(1, np.int32)
    run("places", np.zeros(32, np.int32), order, grid=(3, 0))
    assert order[0] == 0


@pytest.mark.parametrize("block", [2, 64, 1024])
def test_barriers_go_on_without_threads_that_have_exited(run, block, reverse):
    x, out = np.arange(3 * block, dtype=np.int32) ** 2 % 101, np.zeros(3, np.int32)
    run("tree_sum", x, out, grid=3, block=block, reverse=reverse)
    assert out.tolist() == x.reshape(3, -1).sum(1).tolist()


def test_barrier_votes(run, reverse):
    out = np.zeros((70, 5), np.int32)
    run("votes", out, 70, block=100, reverse=reverse)
    assert out.tolist() == [[24, 1, 0, 1, 0]] * 70


def test_one_of_the_orders_exposes_a_missing_barrier(run):
    forward, backward = np.zeros((2, 64), np.int32)
    run("missing_barrier", forward, block=64)
    run("missing_barrier", backward, block=64, reverse=True)
    assert (forward == 7).all()
    assert (backward[1:] != 7).all()


def test_shared_memory_is_poisoned_for_each_block(run, reverse):
    out = np.zeros((3, 4), np.float32)
    run("unwritten", out, grid=3, block=1, shared=16, reverse=reverse)
    assert (out > 1e36).all() if reverse else np.isnan(out).all()


def test_the_ways_to_declare_shared_memory(run):
    out = np.zeros(14, np.uint64)
    run("spellings", out, block=1, shared=64)
    static, dynamic, second_row = out[:7].tolist(), out[7:13].tolist(), int(out[13])
    assert len(set(static)) == 7
    assert [static[0] % 256, static[1] % 512] == [0, 0]
    assert all(address % 16 == 0 for address in static + dynamic)
    assert set(dynamic) == {second_row - 32}


def test_a_write_past_dynamic_shared_memory_is_a_fault(run, reverse):
    run("write_dynamic", 50_000 - 1, shared=200_000, reverse=reverse)
    with pytest.raises(KernelFault, match=r"is 64 bytes.* as far as 68"):
        run("write_dynamic", 16, shared=64, reverse=reverse)


@pytest.mark.parametrize("at", [4000, -4000])
def test_a_write_far_outside_static_shared_memory_is_a_fault(run, at):
    with pytest.raises(KernelFault, match="outside the bounds of a __shared__ array"):
        run("write_static", np.zeros(1, np.int32), at)


def test_each_thread_has_room_for_large_local_arrays(run):
    out = np.full(8, 99_999, np.int32)
    run("large_frame", out, block=8)
    assert out.tolist() == list(range(99_999, 100_007))


def test_a_thread_that_polls_with_atomics_lets_the_writer_run(run, reverse):
    flags, out = np.zeros(2, np.int32), np.zeros(64, np.int32)
    run("hand_over", flags, out, block=64, reverse=reverse)
    assert out.all()
    assert flags.tolist() == [1, 2]


def test_an_asynchronous_copy_lands_only_when_it_is_waited_for(run):
    out = np.ones(4, np.float32)
    run("staged", np.arange(8, dtype=np.float32), out, block=1)
    np.testing.assert_array_equal(out, [3, np.nan, 5, 0])
