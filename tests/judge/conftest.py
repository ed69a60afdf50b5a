import asyncio
import functools
import textwrap

import pytest

from kerneltui.judge.judge import Judge
from kerneltui.records.problem import ProblemSource, PythonSource


def module_text(name, forward, init):
    *steps, result = forward.split("; ")
    body = "".join(f"        {step}\n" for step in steps)
    return (
        "import torch\nfrom torch import nn\nimport torch.nn.functional as F\n"
        f"class {name}(nn.Module):\n"
        f"    def __init__(self):\n        super().__init__()\n        {init or 'pass'}\n"
        f"    def forward(self, x, y=None):\n{body}        return {result}\n"
    )


@pytest.fixture
def problem():
    """`forward` is statements and then a result, joined by semicolons."""

    def make(forward, inputs="torch.rand(16, 64)", init="", extra="", **fields):
        text = module_text("Model", forward, init) + f"def get_inputs():\n    return [{inputs}]\n"
        return ProblemSource(
            name="op", main="op.py", files={"op.py": text + textwrap.dedent(extra)}, **fields
        )

    return make


@pytest.fixture
def solution():
    def make(forward, init="", extra=""):
        text = module_text("ModelNew", forward, init) + textwrap.dedent(extra)
        return PythonSource(main="mine.py", files={"mine.py": text})

    return make


@pytest.fixture
def judged(in_process):
    """The setup, and then a measurement of each kernel or solution, on the emulator."""

    async def judge_all(problem, *candidates, precision=None, device="cpu"):
        async with Judge(problem, device, precision) as judge:
            results = [await judge.prepare()]
            for candidate in candidates:
                measure = judge.measure if isinstance(candidate, str) else judge.measure_solution
                results.append(await measure(candidate))
            return results

    return lambda *arguments, **options: asyncio.run(judge_all(*arguments, **options))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def judged_on_each(judged, request):
    """On the emulator and on a GPU. Tensors that name no device are made there."""
    import torch

    with torch.device(request.param):
        yield functools.partial(judged, device=request.param)
