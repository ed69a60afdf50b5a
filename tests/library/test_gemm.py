from dataclasses import dataclass

import pytest
import torch
from torch.nn import functional

from tests.library.sources import C_TYPES, GPU, boxes, candidate, normal, poison, whole


@dataclass(frozen=True)
class Loop:
    """One way to run a Gemm."""

    family: str
    tile: tuple
    mapped: str = ""  # the operands that come by TMA
    shared: str = "SHARED_MAX"
    arch: str | None = None

    @property
    def cluster(self):
        return self.tile[2] if len(self.tile) > 2 else 1

    def __call__(self, run, call, out, **inputs):
        """In `call`, the operands a, b and b2 are written A, B and B2."""
        lines, maps = [], {}
        for name in (name for name in ("a", "b", "b2") if name in inputs):
            tensor, operand = inputs[name], name
            if name[0] in self.mapped:
                maps[name] = boxes(tensor)
            else:
                batch_stride = tensor.stride(0) if tensor.dim() == 3 else 0
                operand = f"kt::matrix({name}, {tensor.shape[-1]}, {batch_stride})"
            lines.append(f"const auto& {name.upper()} = {operand};")
        arguments = ", ".join(map(str, (C_TYPES[inputs["b"].dtype], *self.tile)))
        lines.append(f"kt::{self.family}::Gemm<{arguments}>::run({call});")
        block = 384 if self.family == "sm90" else 256
        tensors, launch = {**inputs, "out": out}, (2 * self.cluster, block, self.shared)
        body = "\n".join(lines)
        source = candidate(self.family, body, tensors, maps, *launch, self.cluster, self.arch)
        return run(source, out, **inputs)


MMA = Loop("sm80", (128, 128))
WGMMA = Loop("sm90", (128, 256, 2), "ab")
PINGPONG = Loop("sm90", (128, 128, 1, 1), "ab")


def on(*loops, emulated=(MMA,)):
    cases = [pytest.param(loop, id=f"emulated-{loop.tile}") for loop in emulated]
    cases += [
        pytest.param(each, marks=GPU, id=f"{each.family}-{each.tile}-{each.mapped}")
        for each in loops
    ]
    return pytest.mark.parametrize("loop", cases)


def storing(stride):
    return f"[&](auto& tile) {{ tile.store(out, {stride}); }}"


def product(a, b):
    return a.double() @ b.double().mT


@on(
    Loop("sm80", (256, 128)),
    Loop("sm80", (256, 128), shared="98304"),
    Loop("sm80", (128, 256), shared="147456"),
    Loop("sm80", (128, 64)),
    WGMMA,
    PINGPONG,
    Loop("sm90", (128, 256), "ab", "SHARED_MAX // 2"),
    Loop("sm90", (256, 128, 2), "ab"),
    Loop("sm90", (256, 192, 2), "ab"),
    Loop("sm90", (128, 64, 2), "ab"),
    Loop("sm90", (64, 256, 2, 1), "ab"),
    Loop("sm90", (128, 192, 1, 1), "ab"),
    Loop("sm90", (128, 256, 2), "b"),
    Loop("sm90", (128, 128, 2, 1), "a"),
    Loop("sm90", (128, 128)),
    emulated=(Loop("sm80", (256, 64), shared="81920"), Loop("sm80", (128, 64), shared="73728")),
)
def test_every_tile_is_exact_on_ragged_edges(run, loop, request):
    m, n, k = (1100, 584, 712) if request.node.get_closest_marker("gpu") else (270, 72, 200)
    a, b = whole(m, k), whole(n, k)
    out = loop(run, f"{{{m}, {n}, {k}}}, A, B, {storing(n)}", poison(m, n), a=a, b=b)
    assert torch.equal(out, product(a, b).bfloat16())


@on(MMA, WGMMA, PINGPONG, Loop("sm90", (128, 128)))
@pytest.mark.parametrize("flipped", ["a", "b"])
def test_transposed_operands_in_batches(run, loop, flipped):
    a, b = whole(3, 136, 72, dtype=torch.float16), whole(3, 80, 72, dtype=torch.float16)
    stored = {"a": a, "b": b} | {flipped: {"a": a, "b": b}[flipped].mT.contiguous()}
    operands = "A, B".replace(flipped.upper(), f"kt::transposed({flipped.upper()})")
    epilogue = "[&](auto& tile) { tile.store(out + tile.batch * 136 * 80, 80); }"
    call = f"{{136, 80, 72, 3}}, {operands}, {epilogue}"
    out = loop(run, call, poison(3, 136, 80, dtype=torch.float16), **stored)
    assert torch.equal(out, product(a, b).half())


@on(MMA, WGMMA)
def test_tf32_and_an_odd_width(run, loop):
    a, b = whole(70, 100, dtype=torch.float32), whole(37, 100, dtype=torch.float32)
    out = poison(70, 37, dtype=torch.float32)
    out = loop(run, f"{{70, 37, 100}}, A, B, {storing(37)}", out, a=a, b=b)
    assert torch.equal(out, product(a, b).float())


@on(Loop("sm80", (128, 128), arch="sm_89"), WGMMA, emulated=())
def test_fp8(run, loop):
    a, b = whole(70, 272, dtype=torch.float8_e4m3fn), whole(42, 272, dtype=torch.float8_e4m3fn)
    out = loop(run, f"{{70, 42, 272}}, A, B, {storing(42)}", poison(70, 42), a=a, b=b)
    assert torch.equal(out, product(a, b).bfloat16())


@on(MMA, WGMMA, PINGPONG)
def test_split_k_with_an_empty_split(run, loop):
    a, b = whole(50, 264), whole(40, 264)
    adding = "tile.each([&](int row, int col, float v) { atomicAdd(out + row * 40 + col, v); });"
    call = f"{{50, 40, 264, 1, 4}}, A, B, [&](auto& tile) {{ {adding} }}"
    assert torch.equal(loop(run, call, torch.zeros(50, 40), a=a, b=b), product(a, b).float())


@on(MMA, WGMMA, PINGPONG)
def test_a_gate_a_residual_and_two_results(run, loop):
    a, b, b2, rest = normal(140, 64), normal(200, 64), normal(200, 64, seed=1), normal(140, 200)
    call = """{140, 200, 64}, A,
      kt::gated(B, B2, [](int, int, float g, float u) { return kt::silu(g) * u; }),
      [&](auto& tile) {
        tile.store(out, 200);
        tile.map([&](int row, int col, kt::Vec<2> v) {
          return v + kt::load<2>(rest + row * 200 + col);
        });
        tile.store(out + 140 * 200, 200);
      }"""
    out = loop(run, call, poison(2, 140, 200), a=a, b=b, b2=b2, rest=rest)
    gated = functional.silu(product(a, b)) * product(a, b2)
    torch.testing.assert_close(out, torch.stack([gated, gated + rest]).bfloat16())


@on(MMA, WGMMA, PINGPONG)
def test_rows_are_reduced_and_pairs_rotated(run, loop):
    a, b = normal(150, 32), normal(96, 32)
    call = """{150, 96, 32}, A, B, [&](auto& tile) {
      tile.template map_pairs<16>([](int row, int, float& v, float& w) {
        const float old = v;
        v = w + row % 3, w = -old;
      });
      const auto top = tile.row_max([](int, int, float v) { return v; });
      const auto sum = tile.row_sum([&](int row, int, float v) { return expf(v - top[row]); });
      tile.map([&](int row, int, float v) { return expf(v - top[row]) / sum[row]; });
      tile.store(out, 98);
      tile.each_row([&](int row) { out[row * 98 + 96] = top[row], out[row * 98 + 97] = 0; });
    }"""
    out = loop(run, call, poison(150, 98, dtype=torch.float32), a=a, b=b)
    v, w = product(a, b).view(150, 3, 2, 16).unbind(2)
    rotated = torch.stack([w + torch.arange(150)[:, None, None] % 3, -v], 2).view(150, 96)
    expected = [rotated.softmax(1), rotated.amax(1, keepdim=True), torch.zeros(150, 1)]
    torch.testing.assert_close(out, torch.cat(expected, 1).float(), atol=1e-4, rtol=1e-4)


@on(MMA, Loop("sm90", (128, 256, 2), "b"), Loop("sm90", (128, 128, 1, 1), "b"))
def test_a_prologue_computes_an_operand(run, loop):
    x, scale, b = whole(140, 136), whole(136), whole(48, 136)
    prologue = (
        "[&](int row, int k) { return kt::load<8>(x + row * 136 + k) * kt::load<8>(scale + k); }"
    )
    call = f"{{140, 48, 136}}, {prologue}, B, {storing(48)}"
    out = loop(run, call, poison(140, 48), x=x, scale=scale, b=b)
    assert torch.equal(out, product(x * scale, b).bfloat16())


@on(MMA, Loop("sm90", (128, 256), "b"), Loop("sm90", (128, 128, 1, 1), "b"))
def test_jobs_gather_the_rows_of_each_group(run, loop):
    x, b = whole(200, 72), whole(3, 40, 72)
    ends = torch.tensor([0, 140, 140, 200], dtype=torch.int32)
    call = f"""6, [&](int index) {{
        const int group = index / 2;
        return kt::Job{{ends[group] + index % 2 * 128, 0, ends[group + 1], 40, 0, 72, group}};
      }},
      [&](int row, int k) {{ return row % 7 ? x + (199 - row) * 72 + k : nullptr; }},
      B, {storing(40)}"""
    out = loop(run, call, poison(200, 40), x=x, ends=ends, b=b)
    rows = x.flip(0) * (torch.arange(200)[:, None] % 7 != 0)
    expected = torch.cat([product(rows[:140], b[0]), product(rows[140:], b[2])])
    assert torch.equal(out, expected.bfloat16())
