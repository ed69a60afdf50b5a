import json
import subprocess
import sys
from pathlib import Path

import pytest

RELU = Path(__file__).parent.parent / "judge" / "cases" / "relu"


def kerneltui(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "kerneltui", *arguments], capture_output=True, text=True
    )


def test_describe_gives_shapes_bytes_and_flops():
    described = json.loads(
        kerneltui("describe", "conv2d", "--set", "batch_size=2", "--json").stdout
    )
    assert described["inputs"] == [{"name": "x", "shape": [2, 3, 224, 224], "dtype": "float32"}]
    assert described["outputs"] == [{"name": "out", "shape": [2, 96, 55, 55], "dtype": "float32"}]
    assert described["flops"] == 2 * (2 * 96 * 55 * 55) * (3 * 11 * 11)
    assert described["bytes"] == 4 * (2 * 3 * 224 * 224 + 96 * 364 + 2 * 96 * 55 * 55)


def test_check_prints_each_verdict_and_keeps_a_defined_value_while_tuning():
    files = [RELU / "tunable.cu", RELU / "identity.cu"]
    flags = ["--device=cpu", "--define=THREADS=64", "--tune", "--tune-seconds=1", "--sanitize"]
    done = kerneltui("check", RELU / "problem.py", *files, *flags)
    assert done.returncode == 1
    assert f"ok            {files[0]} THREADS=64" in done.stdout
    assert f"wrong         {files[1]}" in done.stdout
    assert "emulated" in done.stdout
    assert "not sanitized" in done.stdout


def test_check_says_why_tuning_changed_nothing():
    files = [RELU / "tunable.cu", RELU / "plain.cu"]
    flags = ["--device=cpu", "--tune", "--tune-seconds=1e-9"]  # too short for a single probe
    done = kerneltui("check", RELU / "problem.py", *files, *flags)
    tunable, plain = done.stdout.split(f"ok            {files[1]}")
    assert "nothing that was tried beat its defaults" in tunable and "not tuned" not in tunable
    assert "not tuned: it has no [tune] macro" in plain


def test_bench_measures_the_bundled_kernels():
    done = kerneltui("bench", "layernorm", "--device=cpu", "--json")
    (result,) = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, result["device"]) == (0, "cpu (emulated)")
    assert result["kernels"][0]["verdict"] == "ok"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["describe", "nowhere.py"], "No file nowhere.py"),
        (["check", "softmax", "nowhere.cu"], "no file nowhere.cu"),
        (["check", "softmax", RELU], "directory"),
        (["check", "softmax", RELU / "plain.cu", "--define", "THREADS=64"], "no file has THREADS"),
        (["check", "softmax", RELU / "tunable.cu", "--define", "THREADS=many"], "must be a number"),
        (["check", "softmax", RELU / "plain.cu", "--device", "tpu"], "not a device"),
        (["bench", "softmx"], "not bundled"),
    ],
    ids=range(7),
)
def test_bad_usage_exits_2_with_one_line(arguments, cause):
    done = kerneltui(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
