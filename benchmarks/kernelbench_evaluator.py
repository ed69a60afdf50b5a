"""Exports bundled kernels, and has KernelBench's own checker and evaluator judge them.

Needs an H100 or H200, nvcc, and a checkout of KernelBench with its requirements installed:

python benchmarks/kernelbench_evaluator.py path/to/KernelBench
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from kerneltui.device.card_lock import CardLock

KERNELS = Path(__file__).parents[1] / "kernels"
TRIALS, TIMINGS = 5, 100  # as in KernelBench's scripts


class Case(NamedTuple):
    problem: Path
    kernel: Path
    precision: str


def cases(checkout):
    level = checkout / "KernelBench" / "level1"
    matmul = level / "1_Square_matrix_multiplication_.py"
    return {
        "matmul": Case(matmul, KERNELS / "matmul/wgmma_three_tf32.cu", "fp32"),
        "layernorm": Case(
            level / "40_LayerNorm.py", KERNELS / "layernorm/resident_slices.cu", "fp32"
        ),
        # Its weights are random, so this one shows that both sides draw the same.
        "mlp_norm": Case(
            KERNELS / "mlp_norm/problem.py", KERNELS / "mlp_norm/wgmma_fused.cu", "fp16"
        ),
    }


def exported(case, folder):
    command = ["export", case.problem, case.kernel, "--format", "kernelbench", "-o", folder]
    subprocess.run([sys.executable, "-m", "kerneltui", *command], check=True)
    return (folder / "model_new.py").read_text()


def is_accepted(name, case, solution, build_folder):
    from kernelbench import eval as evaluator
    from kernelbench.kernel_static_checker import validate_kernel_static

    is_valid, errors, warnings = validate_kernel_static(solution, "cuda", case.precision)
    start = time.perf_counter()
    evaluator.load_custom_model(solution, {}, str(build_folder))
    build_s = time.perf_counter() - start
    with CardLock(f"GPU-{torch.cuda.get_device_properties(0).uuid}").turn():
        result = evaluator.eval_kernel_against_ref(
            case.problem.read_text(),
            solution,
            num_correct_trials=TRIALS,
            num_perf_trials=TIMINGS,
            measure_performance=True,
            build_dir=str(build_folder),
            precision=evaluator.get_torch_dtype_from_string(case.precision),
        )
    print(f"{name}: static check {errors or 'ok'}, warnings {warnings or 'none'}")
    print(f"{name}: built in {build_s:.1f} s, correct: {result.correctness}, {result.metadata}")
    print(f"{name}: {result.runtime} ms, and the reference {result.ref_runtime} ms", flush=True)
    return is_valid and result.correctness


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*", help="matmul, layernorm or mlp_norm. Default: all.")
    arguments = parser.parse_args()
    if not (arguments.checkout / "src/kernelbench/eval.py").is_file():
        parser.error(f"{arguments.checkout} is not a checkout of KernelBench")
    sys.path.insert(0, str(arguments.checkout / "src"))
    known = cases(arguments.checkout)
    if unknown := set(arguments.names) - known.keys():
        parser.error(f"there is no case {min(unknown)}")
    names = arguments.names or list(known)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        solutions = pool.map(lambda name: exported(known[name], Path(folder, name)), names)
        accepted = [
            is_accepted(name, known[name], solution, Path(folder, "build"))
            for name, solution in zip(names, solutions, strict=True)
        ]
    print(f"KernelBench accepts {sum(accepted)} of {len(accepted)}.")
    return int(not all(accepted))


if __name__ == "__main__":
    sys.exit(main())
