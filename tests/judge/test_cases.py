"""Small kernels with known verdicts, most modelled on bugs that other checkers let through."""

import csv
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from kerneltui.plan.source import read_candidate
from kerneltui.problem.source import read_problem
from kerneltui.records.measurement import Precision

FOLDERS = {}  # by problem
GROUPS = defaultdict(dict)  # (problem, flags) -> file -> verdict
for listing in sorted(Path(__file__).parent.glob("*/expected.tsv")):
    with listing.open(newline="") as table:
        for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE):
            FOLDERS[row["problem"]] = listing.parent / row["problem"]
            GROUPS[row["problem"], row["flags"]][row["candidate"]] = row["verdict"]
NEEDS_REAL_WORKERS = ("relu", "")  # it has a crash and a hang

REASONS = {
    "relu/drops_tail.cu": ["out[6, 998]", "never written"],
    "relu/writes_past_end.cu": ["past the end of out", "elements 7007 to"],
    "relu/changes_input.cu": ["changed x["],
    "relu/identity.cu": ["'normal'", "expected 0", "bound is 1.0e-05"],
    "relu/typo.cu": ["line 1"],
    "relu/misplaced_key.cu": ["line 7", "zero"],
    "relu/block_too_large.cu": ["1024"],
    "matmul/split_k_not_zeroed.cu": ["'as given'"],
    "layernorm/mean_of_squares.cu": ["'normal + 1000'"],
    "causal_mask/large_negative.cu": ["expected -inf"],
    "residual/forgets_update.cu": ["residual[", "in place"],
    "always_zero/zeros.cu": ["constant"],
    "maxpool_nan/swallows_nan.cu": ["the NaN in x[", "max.NaN.f32", "--ignore-nan"],
    "matmul_units/scaled_halves.cu": ["'mixed units'"],
    "decode_cache_tail/multiplies_tail.cu": ["NaN in what the reference does not read"],
    "scale_and_cache/no_cache_store.cu": ["self.cache[", "in place"],
    "dropout/relu.cu": ["Dropout", "--eval"],
}


def assert_as_expected(problem, flags, results):
    expected = GROUPS[problem, flags]
    verdicts = dict(zip(expected, (verdict for verdict, _ in results), strict=True))
    assert verdicts == expected, results
    for name, (verdict, reason) in zip(expected, results, strict=True):
        assert "root:" not in reason
        for words in REASONS.get(f"{problem}/{name}", []) if verdict != "ok" else []:
            assert words in reason


@pytest.mark.parametrize(("problem", "flags"), [key for key in GROUPS if key != NEEDS_REAL_WORKERS])
def test_on_the_emulator(judged, problem, flags):
    source = read_problem(str(FOLDERS[problem]), eval_mode=flags == "--eval")
    kernels = [read_candidate(FOLDERS[problem] / name) for name in GROUPS[problem, flags]]
    precision = Precision(flags.split()[1]) if "--precision" in flags else None
    _, *results = judged(source, *kernels, precision=precision)
    assert_as_expected(problem, flags, [(result.verdict, result.reason) for result in results])


@pytest.mark.parametrize(
    ("problem", "flags", "device"),
    [
        (*NEEDS_REAL_WORKERS, "cpu"),
        *(pytest.param(*key, "cuda", marks=pytest.mark.gpu) for key in GROUPS),
    ],
)
def test_through_the_command(problem, flags, device):
    expected = GROUPS[problem, flags]
    files = [FOLDERS[problem] / name for name in ("problem.py", *expected)]
    options = [*flags.split(), "--json", f"--device={device}", "--compile=off", "--timeout=3"]
    command = [sys.executable, "-m", "kerneltui", "check", *files, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["candidate"] for line in lines] == [str(file) for file in files[1:]], done.stderr
    assert_as_expected(problem, flags, [(line["verdict"], line["reason"]) for line in lines])
    assert done.returncode == (0 if set(expected.values()) == {"ok"} else 1)
    assert all(line["device"].startswith(device) for line in lines)
    assert all((line["speedup"] is not None) == (line["verdict"] == "ok") for line in lines)
