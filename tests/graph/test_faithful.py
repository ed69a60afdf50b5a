"""What could be mistaken for something else when it is read, printed or verified."""

import copy
import functools
import math
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from kerneltui.graph import operators, verifying
from kerneltui.graph.runtime.applying import Applier, Report
from kerneltui.graph.subject import Case, Subject, from_live
from kerneltui.graph.verifying import verify
from kerneltui.records.card import ASSUMED_GPU, EMULATOR
from kerneltui.records.model import Run
from tests.graph.models import Cut

attend = F.scaled_dot_product_attention


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def biased(q, bias):
    causal = torch.ones(8, 8, dtype=torch.bool).tril()
    return attend(q, q, q, torch.where(causal, bias.masked_fill(bias > 1, 0.0), -math.inf))


def padded_in_half(q, bias):
    keep = (bias > 0).index_fill(0, torch.tensor(0), False)
    mask = torch.where(keep, torch.zeros((), dtype=torch.half), torch.finfo(torch.half).min)
    return attend(q.half(), q.half(), q.half(), mask)


FUNCTIONS = {
    "a router": lambda q, w: F.linear(q.view(-1, 8), w).softmax(dim=1),
    "a bias under a causal mask": biased,
    "a row that is masked by the lowest number": padded_in_half,
    "a scale of zero": lambda q, w: attend(q, q, q, scale=0.0),
    "a power of a number": lambda q, w: 10000 ** (q / 4) * w,
}


def assert_same(model, cut, *inputs):
    applied = cut.applier().apply(copy.deepcopy(model))
    with torch.no_grad():
        torch.testing.assert_close(applied(*inputs), model(*inputs))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_its_region_computes_what_it_does(name, no_code_generation):
    torch.manual_seed(0)
    model, inputs = Function(FUNCTIONS[name]), [torch.randn(1, 2, 8, 8), torch.randn(8, 8)]
    cut = Cut(from_live(model, inputs, None, train=False))
    assert_same(model, cut, *inputs)
    assert cut.calls


@pytest.mark.parametrize("batch", [1, 3])
def test_rotary_angles_are_one_region_however_they_are_multiplied(batch, no_code_generation):
    def as_matrices(places, rates):
        return (rates[None, :, None].expand(batch, -1, 1) @ places[:, None]).transpose(1, 2).cos()

    model, inputs = Function(as_matrices), [torch.randn(batch, 5), torch.randn(4)]
    broadcast = Function(lambda places, rates: (places[..., None] * rates).cos())
    cut = Cut(from_live(broadcast, inputs, None, train=False))
    assert_same(model, cut, *inputs)
    assert cut.calls


@pytest.mark.parametrize(
    ("time_us", "kept", "most_trials"),
    [
        (lambda names: 100 - 9 * ("a" in names) + 2 * len(names), {"a": 7}, 6),
        (lambda names: 100 - 9 * bool(names & {"a", "b"}) + len(names), {"b": 8}, 14),
        (lambda names: 100 - 5 * len(names - {"d"}), dict.fromkeys("abc", 5), 5),
    ],
    ids=["three are slower", "either of two will do", "one does nothing"],
)
def test_kernels_that_do_not_pay_are_dropped_together_where_that_is_faster(
    time_us, kept, most_trials
):
    @functools.cache
    def trial(names):
        return verifying._Trial(Run(time_us=time_us(names)), 0, Report())

    training = SimpleNamespace(fault=lambda names: "")
    found, causes, saved_us = verifying._sifted(frozenset("abcd"), trial, 1, ASSUMED_GPU, training)
    assert (found, causes.keys()) == (kept.keys(), {*"abcd"} - kept.keys())
    assert {name: saved_us[name] for name in found} == kept
    assert trial.cache_info().currsize <= most_trials


@pytest.mark.parametrize(("graphs_us", "mode"), [(79.5, "default"), (77, "reduce-overhead")])
def test_kernels_get_cuda_graphs_only_for_a_clear_gain_and_the_baseline_for_any(
    graphs_us, mode, monkeypatch
):
    def tried(subject, whole, names, mode, accuracy):
        times = (80, graphs_us) if names else (100, 99.5)
        return verifying._Trial(Run(time_us=times[mode != "default"]), 0, Report())

    monkeypatch.setattr(verifying, "_tried", tried)
    subject = from_live(nn.Linear(4, 4), [torch.randn(2, 4)], None, train=False)
    found = verify(subject, Applier([], subject.entries()), {"a": 1}, ASSUMED_GPU, print)
    assert (found.mode, found.compiled_mode) == (mode, "reduce-overhead")
    assert (found.compiled.time_us, len(found.kept)) == (99.5, 1)


def test_a_band_that_fills_the_shortest_triangle_stays_a_mask(no_code_generation):
    def banded(q):
        places = torch.arange(q.shape[2])
        distance = places[:, None] - places
        return attend(q, q, q, (distance >= 0) & (distance <= 1))

    cases = [Case({}, 1, lambda _, n=n: [torch.randn(1, 3, n, 8)]) for n in (7, 2, 5)]
    assert not any("is_causal" in text for text in Cut(Subject(Function(banded), cases)).texts())


def test_a_mask_that_is_causal_only_at_small_sizes_stays_a_mask(no_code_generation):
    def with_a_prefix(q):
        places = torch.arange(q.shape[2])
        return attend(q, q, q, (places <= places[:, None]) | (places < q.shape[2] // 4))

    model = Function(with_a_prefix)
    cases = [Case({}, 1, lambda _, n=n: [torch.randn(1, 2, n, 8)]) for n in (7, 6, 5)]
    cut = Cut(Subject(model, cases))
    assert not any("DYNAMIC" in text and "is_causal" in text for text in cut.texts())


class Adding(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x, table):
        return self.layer(x) + table


class SharedTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Adding() for _ in range(2))

    def forward(self, x, y):
        table = y.exp()
        table = table.T
        x = x * table
        for layer in self.layers:
            x = layer(x, table)
        return x


def test_a_value_that_all_layers_share_keeps_its_variable(no_code_generation):
    model, inputs = SharedTable(), [torch.randn(4, 4), torch.randn(4, 4)]
    assert_same(model, Cut(from_live(model, inputs, None, train=False)), *inputs)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.zeros(4, 6))
        self.scale = nn.Parameter(torch.tensor(4.605171))

    def forward(self, x):
        self.total.add_(x * self.scale)
        return self.total.clone()


def test_a_returned_copy_of_the_state_is_not_changed_by_the_next_call():
    x = torch.ones(4, 6)
    cut = Cut(from_live(Counting(), [x], None, train=False))
    assert "4.6" not in cut.texts()[0]
    original, applied = Counting(), cut.applier().apply(Counting())
    with torch.no_grad():
        torch.testing.assert_close(*([model(x) for _ in range(3)] for model in (applied, original)))


@dataclass
class Result:
    values: torch.Tensor


class Layered(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.layer, self.ending = nn.Linear(6, 6), ending

    def forward(self, x):
        return self.ending(self.layer(x.float()))


@pytest.mark.parametrize(
    "build",
    [Counting, lambda: Layered(Result), lambda: Layered(lambda y: y.argmax(-1))],
    ids=["state", "dataclass", "whole numbers"],
)
def test_verification_keeps_an_exact_kernel_and_drops_a_wrong_one(build, no_code_generation):
    def fill(inputs, outputs, sizes):
        for output in outputs:
            output.fill_(3)

    torch.manual_seed(0)
    subject = from_live(build(), [torch.randn(4, 6)], None, train=False)
    exact = Cut(subject).applier()
    wrong = Applier([operators.as_kernel("0", exact.kernels[0].pattern, fill)], exact.entries)
    results = [verify(subject, each, {"0": 1}, EMULATOR, print) for each in (exact, wrong)]
    assert [len(result.kept) for result in results] == [1, 0]
    assert results[0].own_error < 1e-6
