"""The header library's GEMM against its targets. Run: python benchmarks/library_gemm.py

`library/gemm.cu` must be under 40 lines, compile in under 2 s, and reach 97% of cuBLAS. The last
needs an H100 or an H200.
"""

import asyncio
import time
from pathlib import Path

from kerneltui.compile.nvrtc import compile_source
from kerneltui.judge.judge import Judge
from kerneltui.problem.source import read_problem
from kerneltui.records.measurement import Verdict

FOLDER = Path(__file__).with_name("library")
SIZES = (4096, 8192)


async def main() -> None:
    source = (FOLDER / "gemm.cu").read_text()
    start = time.perf_counter()
    compile_source(source, dict.fromkeys("MNK", SIZES[0]), ["gemm"], "sm_90a")
    seconds, lines = time.perf_counter() - start, source.count("\n")
    print(f"{lines} lines, compiled in {seconds:.2f} s", flush=True)
    met = [lines < 40, seconds < 2]
    for size in SIZES:
        async with Judge(read_problem(str(FOLDER), [f"size={size}"]), "cuda") as judge:
            setup = await judge.prepare()
            measured = await judge.measure(source)
        if measured.verdict is not Verdict.OK:
            raise SystemExit(f"{measured.verdict}: {measured.reason}")
        speed = f"{measured.time_us:.1f} µs, {measured.speedup:.1%} of cuBLAS"
        print(f"{size}³ on {setup.card.label}: {speed}", flush=True)
        met.append(measured.speedup >= 0.97)
    if not all(met):
        raise SystemExit("A target is missed.")


if __name__ == "__main__":
    asyncio.run(main())
