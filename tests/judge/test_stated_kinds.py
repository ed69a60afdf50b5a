"""The kinds of input that a problem adds, or puts in place of the built-in ones."""

import json

import pytest
import torch

from kerneltui.problem import captured
from kerneltui.records.errors import UserError
from kerneltui.records.sizes import Dynamic

STATED = """
def get_input_kinds():
    return {"small": lambda: [torch.rand(16, 64) / 9], "normal * 1e-3": None}
"""
REPLACED = "REPLACE_INPUT_KINDS = True\n"
SECRET = 12345.678


def test_stated_kinds_add_to_the_built_in_ones(judged, problem, solution):
    _, result = judged(problem("x.clamp(max=5)", extra=STATED), solution("x.clone()"))
    assert result.verdict == "wrong"
    assert [trial.kind for trial in result.trials][:3] == ["as given", "small", "normal * 1e-3"]


def test_a_problem_can_replace_them(judged, problem, solution):
    _, result = judged(problem("x.clamp(max=5)", extra=REPLACED + STATED), solution("x.clone()"))
    assert result.verdict == "ok", result.reason
    assert "normal" not in [trial.kind for trial in result.trials]


def test_too_few_usable_kinds_give_no_verdict(judged, problem, solution):
    useless = "def get_input_kinds(): return {'nan': lambda: [torch.full((16, 64), torch.nan)]}"
    _, result = judged(problem("x.relu()", extra=REPLACED + useless), solution("x.clone()"))
    assert result.verdict == "bad_problem"
    assert "only 1 of the kinds" in result.reason and "'nan', the reference" in result.reason


def test_each_output_needs_its_own_usable_kinds(judged, problem, solution):
    noisy = problem("x * 2, (x.cos() + 1e13) - 1e13")
    _, result = judged(noisy, solution("x * 2, x * 0"))
    assert result.verdict == "bad_problem" and "could check out[1]" in result.reason


def test_an_unknown_kind_is_refused_with_the_known_ones(judged, problem):
    with pytest.raises(UserError, match=r"'stripe' must map.*stripes"):
        judged(problem("x.relu()", extra="def get_input_kinds(): return {'stripe': None}"))


def with_captured(problem, rows, **fields):
    real = torch.rand(rows, 64).fill_diagonal_(SECRET)
    extra = f"rows = 16\nCAPTURED_INPUTS = {captured.save({'x': real})!r}"
    return problem("x * 2", "torch.rand(rows, 64)", extra=extra, **fields)


@pytest.mark.parametrize("dynamic", [None, Dynamic(name="rows", low=1, high=999, timed=(999,))])
def test_captured_inputs_are_tried_and_never_shown(judged, problem, solution, dynamic):
    source = with_captured(problem, 16 if dynamic is None else 123, dynamic=dynamic)
    faults = (f"torch.where(x == {SECRET}, x, x * 2)", f"r = x * 2; x[x == {SECRET}] = 0; r")
    setup, *results = judged(source, *map(solution, faults))
    for result in results:
        assert result.verdict == "wrong" and "'captured inputs'" in result.reason
        shown = json.dumps([setup.notes, result.reason])
        assert "12345" not in shown and "24691" not in shown


def test_captured_inputs_that_are_elsewhere_or_do_not_fit_are_noted(judged, problem, solution):
    absent = problem("x * 2", extra=f"CAPTURED_INPUTS = {'0' * 32!r}")
    for source, words in ((absent, "not on this machine"), (with_captured(problem, 3), "shapes")):
        setup, result = judged(source, solution("x + x"))
        assert result.verdict == "ok" and words in setup.notes[-1]
