"""The wall time of `check` after an edit. Run: python benchmarks/inner_loop.py [PROBLEM KERNEL]

It uses a GPU if there is one, and the emulator otherwise. Further flags go to `check`.
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kerneltui.judge import warm

ROOT = Path(__file__).resolve().parent.parent
RELU = ROOT / "tests" / "judge" / "cases" / "relu"
EDITS = 5


def check(label: str, problem: str, kernel: Path, *flags: str) -> float:
    command = [sys.executable, "-m", "kerneltui", "check", problem, str(kernel), "--json", *flags]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    result = json.loads(done.stdout or sys.exit(done.stderr))
    times = {name: round(time_us, 2) for name, time_us in result["baselines_us"].items()}
    print(f"{label}: {seconds:.2f} s, {result['verdict']} on {result['device']}, torch {times}")
    return seconds


def used_mib() -> str:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader", "--id=0"]
    try:
        return subprocess.run(query, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return "no GPU"


def main(folder: Path, arguments: list[str]) -> None:
    flags = [argument for argument in arguments if argument.startswith("-")]
    named = [argument for argument in arguments if argument not in flags]
    problem, original = named or (str(RELU), RELU / "plain.cu")
    source, kernel = Path(original).read_text(), folder / "kernel.cu"

    def edited(label: str) -> float:
        kernel.write_text(f"{source}\n__device__ int edit_{time.time_ns()};")
        return check(label, problem, kernel, *flags)

    compileall.compile_dir(ROOT / "kerneltui", quiet=1)  # as in an installed package
    first = edited("first")
    median = statistics.median(edited("edited") for _ in range(EDITS))
    print(f"median after an edit: {median:.2f} s (target 2), {median / first:.0%} of the first")
    print(f"GPU memory in use while it sleeps: {used_mib()}")
    if not named:
        check("a crash", problem, RELU / "wild_address.cu", *flags)
        edited("after the crash")
    warm.stop()
    print(f"GPU memory in use after a stop: {used_mib()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KERNELTUI_CACHE_DIR"] = f"{scratch}/cache"
        os.environ.pop("KERNELTUI_WARM_SECONDS", None)
        try:
            main(Path(scratch), sys.argv[1:])
        finally:
            warm.stop()
