"""The pieces under the main loops."""

import pytest
import torch
from torch.nn import functional

from tests.library.sources import C_TYPES, GPU, candidate, normal, poison, whole

BOTH = pytest.mark.parametrize("where", ["emulated", pytest.param("gpu", marks=GPU)])
FLOAT, E4M3, E5M2 = torch.float32, torch.float8_e4m3fn, torch.float8_e5m2


def launched(run, header, body, out, launch=None, **inputs):
    source = candidate(header, body, {**inputs, "out": out}, **launch or {})
    return run(source, out, **inputs)


@BOTH
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, FLOAT])
def test_vectors_and_activations(run, where, dtype):
    x = 4 * normal(256, dtype=dtype)
    x[:3] = torch.tensor([torch.nan, 200, -200])
    body = """const int i = 8 * threadIdx.x;
      auto v = kt::load<8>(x + i);
      kt::store(out + i, kt::relu(v));
      kt::store(out + 256 + i, kt::silu(v) + kt::sigmoid(-v));
      kt::store(out + 512 + i, kt::gelu(v));
      kt::store(out + 768 + i, kt::gelu_tanh(v));
      v *= 0.5f;
      kt::store(out + 1024 + i, kt::map(kt::min_nan, 1.f - v / 4.f, 1.f));"""
    out, wide = launched(run, "vec", body, poison(5, 256, dtype=dtype), x=x), x.double()
    expected = [
        wide.relu(),
        functional.silu(wide) + (-wide).sigmoid(),
        functional.gelu(wide),
        functional.gelu(wide, approximate="tanh"),
        (1 - wide / 8).clamp(max=1),
    ]
    torch.testing.assert_close(out, torch.stack(expected).to(dtype), equal_nan=True)


@BOTH
def test_reductions(run, where):
    x = whole(2, 96, 4, dtype=FLOAT) * whole(2, 96, 4, dtype=FLOAT, seed=1) - 9
    x[1, 70, 2] = torch.nan
    body = """const int i = blockIdx.x * 96 + threadIdx.x;
      const auto v = kt::load<4>(x + 4 * i);
      const float sum = kt::vec_sum(v), top = kt::vec_max(v);
      out[i] = kt::block_sum(sum), out[192 + i] = kt::block_max(top);
      out[384 + i] = kt::block_sum(2 * sum), out[576 + i] = kt::warp_sum(sum);
      out[768 + i] = kt::warp_max<8>(top), out[960 + i] = kt::quad_sum(sum);"""
    out = launched(run, "vec", body, poison(6, 192, dtype=FLOAT), {"grid": 2, "block": 96}, x=x)

    def over(threads, reduce):
        return reduce(x.view(-1, 4 * threads), 1).repeat_interleave(threads)

    sums = [over(threads, torch.sum) for threads in (96, 32, 4)]
    tops = [over(threads, torch.amax) for threads in (96, 8)]
    expected = torch.stack([sums[0], tops[0], 2 * sums[0], sums[1], tops[1], sums[2]])
    torch.testing.assert_close(out, expected, equal_nan=True)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (torch.bfloat16, torch.bfloat16),
        *(pytest.param(each, each, marks=GPU) for each in (torch.bfloat16, torch.float16, FLOAT)),
        pytest.param(torch.int8, torch.uint8, marks=GPU),
        pytest.param(E4M3, E5M2, marks=GPU),
    ],
)
def test_cp_async_ldmatrix_and_mma_sync(run, left, right):
    a, b = whole(16, 32 // left.itemsize, dtype=left), whole(8, 32 // left.itemsize, dtype=right)
    body = f"""__shared__ uint4 rows[64];
      const int lane = threadIdx.x;
      kt::cp_async(rows + lane, (const uint4*)a + lane);
      kt::cp_async<8>((uint2*)(rows + 32) + lane, (const uint2*)b + lane);
      kt::cp_async_commit_group(), kt::cp_async_wait_group<0>(), __syncwarp();
      uint32_t x[4], y[4];
      kt::ldmatrix_x4(x, rows + lane % 16 * 2 + lane / 16);
      kt::ldmatrix_x4(y, rows + 32 + lane % 8 * 2 + lane / 8 % 2);
      {"int" if left is torch.int8 else "float"} d[4] = {{1, 1, 1, 1}};
      kt::mma_sync<{C_TYPES[left]}, {C_TYPES[right]}>(d, x, y);
      for (int i = 0; i < 4; ++i) out[i / 2 * 64 + 2 * lane + i % 2] = d[i];"""
    launch = {"arch": "sm_89" if left is E4M3 else "sm_80"}
    out = launched(run, "vec", body, poison(16, 8, dtype=FLOAT), launch, a=a, b=b)
    assert torch.equal(out, a.float() @ b.float().T + 1)


@GPU
@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5])
def test_tma_copies_a_box_in_torchs_order(run, rank):
    x = normal(*(5, 4, 6, 7, 64)[-rank:], dtype=FLOAT)
    box, at = (2, 2, 3, 4, 16)[-rank:], (3, 1, 2, 0, 32)[-rank:]
    place = ", ".join(map(str, at))
    body = f"""__shared__ __align__(128) float tile[{torch.Size(box).numel()}];
      __shared__ kt::Mbarrier full;
      kt::prefetch_tensormap(x), full.init(1), kt::fence_proxy_async();
      full.arrive_expect_tx(sizeof(tile));
      kt::tma_load(tile, x, full, {place});
      full.wait(0);
      kt::tma_store(out, tile, {place});
      kt::cp_async_bulk_commit_group(), kt::cp_async_bulk_wait_group_read<0>();"""
    maps = dict.fromkeys(("x", "out"), f"box = {list(box)}")
    launch = {"maps": maps, "block": 1, "kind": "CUtensorMap"}
    out, expected = launched(run, "tma", body, torch.zeros_like(x), launch, x=x), 0 * x
    inside = tuple(slice(start, start + side) for start, side in zip(at, box, strict=True))
    expected[inside] = x[inside]
    assert torch.equal(out, expected)


@GPU
def test_a_pipeline_feeds_a_cluster_whose_blocks_read_each_other(run):
    x, y = whole(10, 64, dtype=FLOAT), whole(2, 10, 64, dtype=FLOAT)
    body = """__shared__ __align__(128) float both[3][64], own[3][64], sums[64];
      __shared__ kt::Pipeline<3> ring;
      const int rank = kt::cluster_ctarank(), thread = threadIdx.x;
      if (thread == 0) ring.init(2 * kt::cluster_nctarank());
      kt::cluster_sync();
      float sum = 0;
      for (int n = 0; n < 10; ++n) {
        if (thread == 64) {
          kt::Mbarrier& full = ring.acquire(n, 512);
          kt::tma_load_multicast<2>(both[n % 3] + 32 * rank, x, full, n, 32 * rank);
          kt::cp_async_bulk(own[n % 3], y + (rank * 10 + n) * 64, 256, full);
        } else if (thread < 64) {
          ring.wait(n);
          sum += both[n % 3][thread] * own[n % 3][thread];
          ring.release<2>(n);
        }
      }
      if (thread < 64) sums[thread] = sum;
      __syncwarp(), kt::cluster_sync();
      if (thread < 64) out[rank * 64 + thread] = kt::mapa(sums, 1 - rank)[thread];
      __syncwarp(), kt::cluster_sync();"""
    launch = {"maps": {"x": "box = [1, 32]"}, "grid": 2, "block": 96, "cluster": 2}
    out = poison(2, 64, dtype=FLOAT)
    out = launched(run, "tma", body, out, launch | {"kind": "CUtensorMap"}, x=x, y=y)
    assert torch.equal(out, (x * y).sum(1).flip(0))


@GPU
def test_stmatrix_undoes_ldmatrix_and_the_conversions_round(run):
    x = normal(32, 4, dtype=FLOAT)
    body = """__shared__ uint4 rows[2][32];
      const int lane = threadIdx.x;
      const auto v = kt::load<4>(x + 4 * lane);
      rows[0][lane] = {kt::cvt_rn_tf32(v[0]), kt::cvt_rna_tf32(v[1]),
                       kt::pack_relu<kt::bf16>(0, v[2]), kt::pack<kt::bf16>(0, v[3])};
      kt::bar_sync(1, 32);
      uint32_t words[4];
      kt::ldmatrix_x4(words, rows[0] + lane), kt::stmatrix_x4(rows[1] + lane, words);
      __syncwarp();
      ((uint4*)out)[lane] = rows[1][lane];"""
    out = launched(run, "tma", body, poison(32, 4, dtype=FLOAT), x=x)
    rounded = [x[:, 0].half(), x[:, 1].half(), x[:, 2].relu().bfloat16(), x[:, 3].bfloat16()]
    assert torch.equal(out, torch.stack([each.float() for each in rounded], 1))


@GPU
@pytest.mark.parametrize(
    ("left", "right", "swizzle"),
    [
        (torch.bfloat16, torch.bfloat16, 128),
        (torch.float16, torch.float16, 64),
        (FLOAT, FLOAT, 32),
        (E4M3, E5M2, 128),
        (torch.int8, torch.uint8, 128),
    ],
)
def test_wgmma_of_every_width_from_shared_memory_and_registers(run, left, right, swizzle):
    depth, is_whole = swizzle // left.itemsize, left is torch.int8
    a, b = whole(64, depth, dtype=left), whole(256, depth, dtype=right)
    widths = [n for n in range(8, 257, 8) if not is_whole or n < 32 or n % 16 == 0]
    product = f"kt::wgmma<{C_TYPES[left]}, false, false, {C_TYPES[right]}>"
    body = f"""__shared__ __align__(1024) uint4 left[64][{swizzle // 16}];
      __shared__ __align__(1024) uint4 right[256][{swizzle // 16}];
      __shared__ kt::Mbarrier full;
      if (threadIdx.x == 0) {{
        full.init(1), full.arrive_expect_tx(sizeof(left) + sizeof(right));
        kt::tma_load(left, a, full, 0, 0), kt::tma_load(right, b, full, 0, 0);
      }}
      __syncthreads(), full.wait(0);
      const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, row = 16 * warp + lane % 16;
      uint32_t first[4];
      kt::ldmatrix_x4(first, &left[row][lane / 16 ^ row % 8 / {128 // swizzle}]);
      const uint64_t x = kt::wgmma_descriptor<{swizzle}>(left);
      const uint64_t y = kt::wgmma_descriptor<{swizzle}>(right);
      auto multiply = [&](auto& d) {{
        kt::wgmma_fence();
        {product}(d, first, y, false);
        for (int k = 0; k < {swizzle // 32}; ++k) {product}(d, x + 2 * k, y + 2 * k);
        kt::wgmma_commit_group(), kt::wgmma_wait_group<0>(d);
        float* to = out + (64 * blockIdx.x + 16 * warp + lane / 4) * 256 + lane % 4 * 2;
#pragma unroll
        for (int i = 0; i < sizeof(d) / 4; ++i) to[i / 2 % 2 * 2048 + i / 4 * 8 + i % 2] = d[i];
      }};"""
    for block, width in enumerate(widths):
        sums = f"{'int' if is_whole else 'float'} d[{width // 2}] = {{}};"
        body += f"\nif (blockIdx.x == {block}) {{ {sums} multiply(d); }}"
    maps = {n: f"box = {list(t.shape)}, swizzle = {swizzle}" for n, t in (("a", a), ("b", b))}
    launch = {"maps": maps, "grid": len(widths), "block": 128, "kind": "CUtensorMap"}
    out = launched(run, "wgmma", body, torch.zeros(len(widths), 64, 256), launch, a=a, b=b)
    a, b, step = a.float(), b.float(), 32 // left.itemsize
    expected = a @ b.T + a[:, :step] @ b[:, :step].T
    assert torch.equal(out, expected * (torch.arange(256) < torch.tensor(widths)[:, None, None]))
