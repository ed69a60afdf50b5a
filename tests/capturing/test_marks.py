"""get_inputs() keeps the ignored labels, padding and infinities of the examples, at any size."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kerneltui
from kerneltui.problem.describe import describe
from kerneltui.problem.instance import CPU, Problem
from kerneltui.problem.source import read_problem

LENGTHS = torch.tensor([40, 22, 31, 13, 27, 35])
AT = torch.arange(40)
KEPT = LENGTHS[:, None] > AT
LEAST = torch.finfo(torch.float32).min


@pytest.fixture
def draws(tmp_path):
    """Captures a call, and gives ten draws of its inputs under `--set`."""
    torch.manual_seed(0)
    path = tmp_path / "p.py"

    def capture(function, *inputs):
        kerneltui.capture(function, *inputs, path=path)

        def draws(*overrides):
            problem = Problem(read_problem(str(path), overrides), CPU)
            return [problem.make(problem.module.get_inputs, seed) for seed in range(10)]

        draws.path = path
        return draws

    return capture


def share(masks):
    return torch.stack(list(masks)).float().mean().item()


def is_tail(mask):
    return bool((mask.int().diff() >= 0).all())


def loss(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


@pytest.mark.parametrize("overrides", [[], ["tokens=200", "batch=3"]])
def test_labels_skip_a_prompt_and_share_the_padding_of_the_ids(draws, overrides):
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(90, 90)

        def forward(self, ids, labels, mask):
            return loss(self.embed(ids) * mask[..., None], labels)

    ids = torch.randint(80, (6, 40)).masked_fill(~KEPT, 89)
    labels = ids.masked_fill(~KEPT | (torch.tensor([8, 5, 11, 6, 9, 7])[:, None] > AT), -100)
    drawn = draws(Head(), ids, labels, KEPT.long())(*overrides)
    for ids, labels, mask in drawn:
        assert is_tail(mask == 0)
        assert (ids[mask == 0] == 89).all()
        assert (labels[mask == 0] == -100).all()
        assert (labels >= 0).any(-1).all()
    assert share(labels[:, 0] == -100 for _, labels, _ in drawn) > 0.9
    assert share(mask == 0 for *_, mask in drawn) == pytest.approx(0.3, abs=0.15)
    assert share(labels == -100 for _, labels, _ in drawn) == pytest.approx(0.49, abs=0.15)


@pytest.mark.parametrize("ignored", [-100, -1, 255])
def test_scattered_labels_keep_their_share(draws, ignored):
    labels = torch.randint(7, (400,)).masked_fill(torch.rand(400) < 0.85, ignored)
    drawn = draws(
        lambda x, y: F.cross_entropy(x, y, ignore_index=ignored), torch.randn(400, 7), labels
    )
    assert share(y == ignored for _, y in drawn()) == pytest.approx(0.85, abs=0.06)
    assert all(0 <= y.item() < 7 for _, y in drawn("rows=1"))  # or the mean would be NaN


def test_unused_slots_stay_and_the_others_stay_distinct(draws):
    def store(cache, slots, rows):
        return cache.index_copy(0, slots[slots >= 0], rows[slots >= 0])

    slots = torch.randperm(64)[:20].masked_fill(torch.arange(20) >= 15, -1)
    drawn = draws(store, torch.randn(64, 3), slots, torch.randn(20, 3))
    for _, slots, _ in drawn("rows=30"):
        used = slots[slots >= 0]
        assert is_tail(slots == -1)
        assert 10 < len(used) == len(used.unique()) < 20
        assert used.max() < 30


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float16])
def test_left_padding(draws, dtype):
    drawn = draws(lambda mask: mask.float() * 2, KEPT.flip(-1).to(dtype))()
    assert all(m.dtype == dtype and is_tail(m) and m[:, -1].all() and not m.all() for [m] in drawn)
    assert len({m.sum().item() for [m] in drawn}) > 3


@pytest.mark.parametrize("value", [LEAST, -torch.inf, -1e9])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_causal_mask_with_padding(draws, side, value):
    def attend(q, bias):
        return (q @ q.mT + bias).clamp(min=-1e30).softmax(-1)

    kept = (KEPT if side == "right" else KEPT.flip(-1))[:, None] & (AT[:, None] >= AT)
    drawn = draws(attend, torch.randn(6, 40, 8), torch.where(kept, 0, value))
    for _, bias in drawn("tokens=17"):
        padding = bias[:, -1] == value
        assert is_tail(padding if side == "right" else ~padding)
        assert padding.any()
        assert torch.equal(
            bias, torch.where(padding[:, None] | (AT[:17, None] < AT[:17]), value, 0)
        )


def test_a_sliding_window_on_a_bias(draws):
    masked = (AT[:, None] < AT) | (AT[:, None] - 9 >= AT)
    example = torch.randn(3, 40, 40).masked_fill(masked, -torch.inf)
    for [bias] in draws(lambda x: x.softmax(-1), example)():
        assert torch.equal(bias.isinf(), example.isinf())
        assert 0.8 < bias[bias.isfinite()].std() < 1.2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_filtered_logits_keep_some_entry_in_each_row(draws, dtype):
    logits = torch.randn(8, 500) * 4
    logits = logits.masked_fill(logits < logits.topk(20).values[:, -1:], -torch.inf).to(dtype)
    drawn = draws(lambda x: x.softmax(-1), logits)
    assert share(x.isinf() for [x] in drawn()) == pytest.approx(0.96, abs=0.02)
    assert all(x.isfinite().any(-1).all() for [x] in drawn("features=3"))


def test_a_padded_vocabulary_is_masked_alike_in_each_row(draws):
    logits = torch.randn(8, 500).masked_fill(torch.arange(500) >= 450, LEAST)
    for [x] in draws(lambda x: x.softmax(-1), logits)():
        assert is_tail(x == LEAST)
        assert ((x == LEAST) == (x[0] == LEAST)).all()
        assert 20 < (x[0] == LEAST).sum() < 80
        assert x[x > LEAST].abs().max() < 6


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e4m3fn])
def test_zero_rows(draws, dtype):
    x = torch.randn(60, 16).index_fill(0, torch.tensor([7, 30, 41]), 0).to(dtype)
    drawn = [x.float() for [x] in draws(lambda x: F.normalize(x.float()), x)()]
    assert all((x == 0).all(-1).any() for x in drawn)
    assert share(x == 0 for x in drawn) == pytest.approx(0.05, abs=0.03)


def test_plain_data_gets_a_plain_draw(draws):
    inputs = torch.randn(50, 64).relu(), torch.randint(16, (300, 64)), torch.randn(9, 999).half()
    text = draws(lambda x, y, z: (x * 2, y * 2, z * 2), *inputs).path.read_text()
    assert "masked_fill" not in text


def test_empty_sequences_and_their_total(draws):
    def means(x, starts, counts):
        return x.cumsum(0)[(starts - 1).clamp(min=0)], counts * 2

    counts = torch.tensor([9, 0, 14, 3, 0, 11, 13])
    drawn = draws(means, torch.randn(50, 4), F.pad(counts.cumsum(0), (1, 0)).int(), counts)
    for _, starts, counts in drawn("rows=333"):
        assert (starts[0], starts[-1], counts.sum(), starts.dtype) == (0, 333, 333, torch.int32)
        assert starts.diff().min() == counts.min() == 0


def decode(cache, lengths):
    used = torch.arange(cache.shape[2]) < lengths[:, None]
    return cache.where(used[:, None, :, None], 0).sum(2)


@pytest.mark.parametrize("has_stale_values", [False, True])
def test_a_cache_has_nan_just_where_its_lengths_end(draws, has_stale_values):
    lengths = torch.tensor([33, 0, 12, 25, 7])
    unused = (lengths[:, None] + 4 * has_stale_values <= AT)[:, None, :, None]
    drawn = draws(decode, torch.randn(5, 2, 40, 8).masked_fill(unused, torch.nan), lengths)
    for cache, lengths in drawn("cache_dim2=11", "batch=9"):
        assert 0 == lengths.min() < lengths.max() <= 11
        assert cache[:, 0, :, 0].isnan()[lengths[:, None] + has_stale_values <= AT[:11]].all()
        assert decode(cache, lengths).isfinite().all()
    info = describe(read_problem(str(drawn.path), dynamic="cache_dim2=1..64"))
    assert info.inputs[0].shape == (5, 2, 64, 8)


def test_a_paged_cache_has_nan_in_each_slot_that_no_sequence_reaches(draws):
    def paged(pool, table, lengths):
        rows = pool[table.clamp(min=0)].flatten(1, 2)
        return rows.where((torch.arange(rows.shape[1]) < lengths[:, None])[..., None], 0).sum(1)

    lengths = torch.tensor([19, 6, 9])
    table = torch.randperm(30)[:15].view(3, 5).masked_fill(AT[:5] * 4 >= lengths[:, None], -1)
    pool = torch.full((30, 4, 7), torch.nan)
    for row, length in zip(table, lengths, strict=True):
        pool[row[AT[:length] // 4], AT[:length] % 4] = torch.randn(length, 7)
    drawn = draws(paged, pool, table, lengths)
    for pool, table, lengths in drawn("tokens=6"):
        assert torch.equal(table == -1, AT[:5] * 6 >= lengths[:, None])
        assert pool[..., 0].isfinite().sum() == lengths.sum()
        assert paged(pool, table, lengths).isfinite().all()


def test_nan_that_follows_no_input_is_left_out_rather_than_spoil_the_result(draws):
    cache = torch.randn(40, 8).masked_fill(AT[:, None] >= 20, torch.nan)
    with pytest.warns(UserWarning, match="leaves out the NaNs of cache"):
        drawn = draws(lambda cache: cache[:20].sum(0), cache)
    assert all(cache.isfinite().all() for [cache] in drawn())
