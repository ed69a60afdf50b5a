"""torch ignores a label of -100 even where the problem has none. A kernel is asked if it does."""

import asyncio
from pathlib import Path

import pytest

from kerneltui.judge.judge import Judge
from kerneltui.problem.source import read_problem

HERE = Path(__file__).parent
PLAIN = HERE / "cases" / "cross_entropy"
RIGHT, COUNTS, INDEXES = (
    (HERE / "edges" / "xent_ignore" / f"{name}.cu").read_text()
    for name in ("right", "counts_ignored", "no_ignore")
)
SKIP = "if (labels[r] == -100) continue;"
TRAPS = RIGHT.replace(SKIP, "if (labels[r] < 0) __trap();")
TAKES_CLASS_0 = RIGHT.replace(SKIP, "").replace("x[labels[r]]", "x[labels[r] < 0 ? 0 : labels[r]]")
TOKENS = "torch.randn(32, 16), torch.randint(16, (32,))"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_kernel_that_does_not_ignore_it_is_ok_and_marked(device):
    async def measure_all():
        async with Judge(read_problem(str(PLAIN)), device) as judge:
            return [await judge.measure(k) for k in (COUNTS, TAKES_CLASS_0, INDEXES, TRAPS, RIGHT)]

    *marked, right = asyncio.run(measure_all())
    for result in marked:
        assert (result.verdict, result.assumed_labels) == ("ok", ("labels",)), result.reason
        assert "does not ignore -100 in labels" in " ".join(result.warnings)
    assert (right.verdict, right.assumed_labels) == ("ok", ()), right.reason
    assert "-100" not in " ".join(right.warnings)


@pytest.mark.parametrize(
    ("forward", "ignores"),
    [
        ("F.nll_loss(x.log_softmax(1), y)", True),
        ("-x.log_softmax(1).gather(1, y.clamp(min=0)[:, None]).mean()", False),
        ("-x.log_softmax(1).gather(1, y[:, None]).mean()", False),
    ],
    ids=["right", "takes class 0", "raises"],
)
def test_a_python_solution_is_asked_too(judged, problem, solution, forward, ignores):
    _, result = judged(problem("F.cross_entropy(x, y)", TOKENS), solution(forward))
    assert (result.verdict, result.assumed_labels) == ("ok", () if ignores else ("y",))
    assert ("does not ignore -100 in y" in " ".join(result.warnings)) != ignores


@pytest.mark.parametrize(
    ("forward", "probed"),
    [
        ("F.cross_entropy(x[:-1], y[1:], reduction='none')", ["y"]),
        ("F.cross_entropy(x, y.roll(1).masked_fill(torch.arange(32) < 3, -100))", ["y"]),
        ("torch.ops.aten.nll_loss_backward(x[:, 0], x, y, None, 0, -100, x[0, 0])", ["y"]),
        ("F.cross_entropy(x, y, ignore_index=-100)", []),  # the kinds have it
        ("F.cross_entropy(F.embedding(y, x), y)", []),
        ("F.cross_entropy(x, x.argmax(1)) + y", []),
    ],
    ids=["shifted", "masked", "backward", "named", "ids too", "no input"],
)
async def test_which_inputs_are_probed(in_process, problem, forward, probed):
    async with Judge(problem(forward, TOKENS), "cpu") as judge:
        assert not (await judge.prepare()).fault
        assert judge._findings.labels == probed
