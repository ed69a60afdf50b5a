"""The int4 GEMV beside a bfloat16 torch.matmul of its size. Run: python benchmarks/gemv_int4.py

The problem's own eager time includes unpacking the weights, so it flatters a kernel. This is the
fair mark: what the layer costs if it is never quantised. It needs a GPU.
"""

import asyncio
import statistics
from functools import partial

import torch

from kerneltui.device.opening import open_device
from kerneltui.judge.judge import Judge
from kerneltui.problem.source import read_problem
from kerneltui.records.measurement import Verdict
from kerneltui.records.paths import bundled_kernels

PROBLEM = "gemv_int4"
SAMPLES = 101


def matmul_us(in_features: int, out_features: int) -> dict[str, float]:
    """By the judge's clock, for each way that the weights can be stored."""
    device = open_device("cuda")
    random = partial(torch.randn, dtype=torch.bfloat16, device=device.torch_device)
    with device.exclusive():
        x = random(1, in_features)
        layouts = {
            "(out, in)": random(out_features, in_features).T,
            "(in, out)": random(in_features, out_features),
        }
        return {
            name: statistics.median(
                device.time(partial(torch.matmul, x, weight))[0] for _ in range(SAMPLES)
            )
            for name, weight in layouts.items()
        }


async def main() -> None:
    async with Judge(read_problem(PROBLEM), "cuda") as judge:
        setup = await judge.prepare()
        paths = sorted((bundled_kernels() / PROBLEM).glob("*.cu"))
        kernels = {path.name: await judge.measure(path.read_text()) for path in paths}
    tensors = setup.problem.tensors
    layouts = matmul_us(tensors["x"].shape[-1], tensors["out"].shape[-1])

    print(setup.card.label)
    for layout, time_us in layouts.items():
        print(f"bfloat16 matmul, weights {layout}: {time_us:.1f} µs")
    for name, measured in kernels.items():
        if measured.verdict is not Verdict.OK:
            raise SystemExit(f"{name}: {measured.verdict}: {measured.reason}")
        share = min(layouts.values()) / measured.time_us
        print(f"{name}: {measured.time_us:.1f} µs, {share:.0%} of the faster matmul")


if __name__ == "__main__":
    asyncio.run(main())
