"""The bundled paged attention: its reference, its floor, and its export."""

import importlib
import unittest

import pytest
import torch

from kerneltui.judge.judge import Judge
from kerneltui.problem.load import load_module
from kerneltui.problem.source import read_problem
from kerneltui.records.paths import bundled_kernels
from tests.export import exports

KERNEL = bundled_kernels() / "paged_attention" / "mma_even_shares.cu"


def loaded(**sizes):
    problem = read_problem("paged_attention", [f"{name}={n}" for name, n in sizes.items()])
    return load_module(problem, problem.overrides)


def one_sequence_at_a_time(q, k_cache, v_cache, block_table, lengths):
    rows = []
    for query, pages, length in zip(q.double(), block_table, lengths, strict=True):
        k, v = (cache[pages].flatten(0, 1)[:length].double() for cache in (k_cache, v_cache))
        scores = torch.einsum("hgd,thd->hgt", query.view(8, 4, 128), k) / 128**0.5
        rows.append(torch.einsum("hgt,thd->hgd", scores.softmax(-1), v).flatten(0, 1))
    return torch.stack(rows)


def with_stale_slots(inputs, lengths):
    q, k_cache, v_cache, block_table, _ = inputs
    lengths = torch.tensor(lengths, dtype=torch.int32)
    stale = (torch.arange(block_table.shape[1] * 16) >= lengths[:, None]).view(-1, 16)
    for cache in (k_cache, v_cache):
        pages = block_table.flatten()
        cache[pages] = cache[pages].masked_fill(stale[..., None, None], torch.nan)
    return q, k_cache, v_cache, block_table, lengths


def test_the_reference_attends_to_each_sequences_own_tokens():
    torch.manual_seed(0)
    problem = loaded(batch=4, context=40, pool=14)
    inputs = with_stale_slots(problem.get_inputs(), [17, 0, 48, 1])
    wide = [t.double() if t.is_floating_point() else t for t in inputs]
    expected = one_sequence_at_a_time(*inputs)
    assert not expected[1].any()
    torch.testing.assert_close(problem.Model()(*wide), expected)
    torch.testing.assert_close(problem.get_exact_output(problem.Model(), *wide), expected)


async def test_the_floor_counts_only_the_tokens_in_use(in_process):
    problem = read_problem("paged_attention", ["batch=3", "context=40", "pool=20"])
    async with Judge(problem, device="cpu") as judge:
        info = (await judge.prepare()).problem
    rest = sum(t.nbytes for name, t in info.tensors.items() if "cache" not in name)
    assert info.bytes == (40 + 31 + 21) * 2 * (2 * 64 * 2) + rest


@pytest.mark.gpu
def test_its_export_serves_every_range(tmp_path):
    """The judge checks the kernel itself in test_results."""
    torch.manual_seed(0)
    package = exports.exported(
        exports.verified(KERNEL, exports.real_card(), precision=exports.Precision.BF16),
        tmp_path / "paged",
    )
    own, result = importlib.import_module("paged.test_kernel"), unittest.TestResult()
    assert {(1, 1), (1, 8192), (128, 1), (128, 8192)} <= {
        (point["batch"], point["context"]) for points in own.POINTS.values() for point in points
    }
    unittest.defaultTestLoader.loadTestsFromModule(own).run(result)
    assert result.testsRun and result.wasSuccessful(), result.errors + result.failures

    lengths = [8192, 0, 0, 1, 17, *[0] * 60, 4099, 16, 0]
    with torch.device("cuda"), torch.no_grad():
        problem = loaded(batch=len(lengths), context=8192, pool=40000)
        inputs = with_stale_slots(problem.get_inputs(), lengths)
        got = package.ModelNew()(*inputs).double()
        torch.testing.assert_close(got, one_sequence_at_a_time(*inputs), rtol=1e-2, atol=1e-2)
    torch.cuda.empty_cache()
