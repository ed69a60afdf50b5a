import pytest
import torch

from tests.library.sources import C_TYPES, GPU, boxes, candidate, normal, poison


def attend(run, family, q, k, v, mask="{}", hooks="", then=""):
    batches, heads, queries, dim = q.shape
    inputs = {"q": q, "k": k, "v": v}
    operands = [
        f"[&](int b, int h, int row) {{ return {name} + b * {t.stride(0)} + h * {t.stride(1)}"
        f" + row * {dim}; }}"
        for name, t in inputs.items()
    ]
    maps, block, shared = {}, 128, "(128 + 128) * 256" if dim <= 128 else "(64 + 128) * 512"
    if family == "sm90":
        operands, block, shared = list(inputs), 384, "SHARED_MAX"
        maps = {name: boxes(tensor) for name, tensor in inputs.items()}
    body = f"""kt::{family}::Attention<{C_TYPES[q.dtype]}, {dim}>::run(
      {{{batches}, {heads}, {k.shape[1]}, {queries}, {k.shape[2]}}}, {dim**-0.5}f, {mask},
      {", ".join(operands)},
      [&](auto& tile) {{
        {then}
        tile.store(out + (tile.batch * {heads} + tile.head) * {queries * dim}, {dim});
      }}{hooks});"""
    out = poison(*q.shape, dtype=q.dtype)
    source = candidate(family, body, {**inputs, "out": out}, maps, 3, block, shared)
    return run(source, out, **inputs)


def scores_of(q, k):
    keys = k.double().repeat_interleave(q.shape[1] // k.shape[1], 1)
    return q.double() @ keys.mT / q.shape[-1] ** 0.5


def weighted(scores, v, offset=None, window=0):
    if offset is not None:
        behind = torch.arange(scores.shape[2])[:, None] + offset - torch.arange(scores.shape[3])
        scores = scores.masked_fill((behind < 0) | (behind >= (window or 1 << 30)), -torch.inf)
    values = v.double().repeat_interleave(scores.shape[1] // v.shape[1], 1)
    return scores.softmax(-1).nan_to_num() @ values


def assert_close(out, expected):
    torch.testing.assert_close(out.double(), expected, atol=0.015, rtol=0.01, equal_nan=True)


@pytest.mark.parametrize("family", ["sm80", "sm90"])
@pytest.mark.parametrize(
    ("dim", "queries", "keys", "offset", "window"),
    [
        (128, 256, 512, None, 0),
        (64, 197, 197, None, 0),
        (128, 700, 700, 0, 0),
        (64, 300, 1000, 700, 200),
        (80, 300, 100, -200, 0),  # the first rows see no key
        (256, 300, 300, 0, 0),
        (32, 1, 50, None, 0),
        (128, 300, 8300, 8000, 300),  # too many keys for L2, so strips go out in pairs
    ],
)
@GPU
def test_masks_and_head_sizes(run, family, dim, queries, keys, offset, window):
    q, k, v = normal(2, 4, queries, dim), normal(2, 2, keys, dim), normal(2, 2, keys, dim, seed=1)
    mask = "{}" if offset is None else f"kt::causal({offset}, {window})"
    assert_close(attend(run, family, q, k, v, mask), weighted(scores_of(q, k), v, offset, window))


@pytest.mark.parametrize(
    "family", ["sm80", pytest.param("sm80", marks=GPU), pytest.param("sm90", marks=GPU)]
)
def test_a_window_over_grouped_heads_keeps_a_nan(run, family):
    q, k = normal(1, 4, 140, 16, dtype=torch.float16), normal(1, 2, 210, 16, dtype=torch.float16)
    v = normal(1, 2, 210, 16, dtype=torch.float16, seed=1)
    expected = weighted(scores_of(q, k), v, 70, 100)
    q[0, 1, 5, 3] = expected[0, 1, 5] = torch.nan
    assert_close(attend(run, family, q, k, v, "kt::causal(70, 100)"), expected)


@pytest.mark.parametrize(
    ("family", "dim"),
    [("sm80", 32), *(pytest.param(f, d, marks=GPU) for f in ("sm80", "sm90") for d in (64, 192))],
)
def test_hooks_change_the_queries_the_scores_and_the_result(run, family, dim):
    q, k, v = normal(2, 2, 70, dim), normal(2, 1, 150, dim), normal(2, 1, 150, dim, seed=1)
    hooks = """,
      [](int batch, int head, int query, int key, float score) {
        return (key + batch) % 5 ? score - 0.125f * (head + 1) * abs(query - key) : -INFINITY;
      },
      [](auto& queries) {
        queries.map([&](int row, int col, float v) { return (row + col) % 3 ? v : -v; });
      }"""
    then = "tile.map([&](int row, int, float v) { return v + tile.lse[row] / 4; });"
    query, key, index = torch.arange(70)[:, None], torch.arange(150), torch.arange(2)
    scores = scores_of(torch.where((query + torch.arange(dim)) % 3 == 0, -q, q), k)
    scores -= 0.125 * (index[:, None, None] + 1) * (query - key).abs()
    scores.masked_fill_((key + index[:, None, None, None]) % 5 == 0, -torch.inf)
    expected = weighted(scores, v) + scores.logsumexp(-1, keepdim=True) / 4
    assert_close(attend(run, family, q, k, v, hooks=hooks, then=then), expected)
