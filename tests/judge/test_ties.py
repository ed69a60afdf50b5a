"""Where torch's own choice is arbitrary, a kernel may make another."""

import pytest

WHOLE = "torch.randint(20, (32, 63))"
STABLE = "v, i = x.sort(dim=1, descending=True, stable=True); v[:, :5], i[:, :5]"
REPEATS = "v = x.topk(5)[0]; v, (x[:, None] == v[..., None]).byte().argmax(-1)"
BACKWARDS = "62 - x.flip(1).argsort(dim=1, stable=True)"


@pytest.mark.parametrize(
    ("forward", "inputs", "right", "wrong"),
    [
        ("x.topk(5)", WHOLE, STABLE, REPEATS),
        ("x.topk(5)", "torch.rand(32, 512).half()", STABLE, REPEATS),
        ("x.argsort(1)", WHOLE, BACKWARDS, "(x // 2).argsort(1)"),
        (
            "x.argsort(dim=1, stable=True)",
            WHOLE,
            "(x * 64 + torch.arange(63)).argsort()",
            BACKWARDS,
        ),
        (
            "x.topk(5, sorted=False)",
            "torch.rand(16, 64)",
            "v, i = x.topk(5); v.flip(1), i.flip(1)",
            "v, i = x.topk(5); v.flip(1), i",
        ),
        (
            "x.median(0)",
            WHOLE,
            "v = x.median(0)[0]; v, (x == v).byte().argmax(0)",
            "v = x.median(0)[0]; v, (x >= v).byte().argmax(0)",
        ),
        (
            "x / 3 > y",
            "*(lambda a: (a, a / 3))(torch.rand(999))",
            "x * (1 / 3 + 1e-7) > y",
            "x / 3 > y + 0.1",
        ),
    ],
    ids=["whole numbers", "float16", "unstable", "stable", "unsorted", "median", "two inputs"],
)
def test_any_tied_pick_is_right_and_no_other(
    judged, problem, solution, forward, inputs, right, wrong
):
    _, *results = judged(problem(forward, inputs), solution(right), solution(wrong))
    assert [r.verdict for r in results] == ["ok", "wrong"], [r.reason for r in results]
