"""What a capture leaves alone, and what it refuses."""

import copy
import random
import sys
from types import SimpleNamespace

import numpy
import pytest
import torch
from torch import nn

import kerneltui

X = torch.ones(3, 4).cumsum(1)
TABLE = torch.randn(4, 100)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("cache", torch.zeros(3, 4))
        self.steps, self.seen = 0, []

    def forward(self, x):
        self.steps += 1
        self.seen.append(len(x))
        self.cache[:] = x
        return self.norm(x.mul_(2)) + self.steps


def generators():
    return torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1].tolist()


def test_the_module_the_inputs_and_the_process_are_left_as_they_were(tmp_path):
    model, x = Stateful(), torch.randn(3, 4)
    weights, before = copy.deepcopy(model.state_dict()), (x.tolist(), generators(), list(sys.path))
    with torch.enable_grad():
        kerneltui.capture(model, x, path=tmp_path / "p.py")
        assert torch.is_grad_enabled()
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert (model.steps, model.seen, model.training) == (0, [], True)
    assert (x.tolist(), generators(), sys.path) == before


def test_nothing_is_overwritten_without_force(tmp_path):
    path = tmp_path / "p.py"
    path.write_text("mine")
    with pytest.raises(kerneltui.UserError, match="force"):
        kerneltui.capture(torch.relu, X, path=path)
    assert path.read_text() == "mine"
    kerneltui.capture(torch.relu, X, path=path, force=True)
    assert "torch.relu" in path.read_text()


def test_nor_is_a_file_in_the_place_of_the_tables(tmp_path):
    class Projection(nn.Module):
        def forward(self, x):
            return x @ TABLE

    (tmp_path / "p_tables.py").write_text("mine")
    with pytest.raises(kerneltui.UserError, match=r"p_tables\.py exists"):
        kerneltui.capture(Projection(), X, path=tmp_path / "p.py")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def hooked():
    layer = nn.Linear(4, 4)
    layer.register_forward_hook(lambda module, inputs, output: output * 1.001)
    return layer


def projected(x):
    return x @ TABLE


class Unregistered(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(4, 4)]

    def forward(self, x):
        return self.layers[0](x)


def counting(x):
    global calls
    calls = 1
    return x * 2


@pytest.mark.parametrize(
    ("make", "inputs", "cause"),
    [
        (lambda: nn.Sequential(nn.Dropout()), [X], r"Dropout \(0\) draws random.*eval mode"),
        (hooked, [X], "differs from it in output 0. it has a forward hook"),
        (lambda: lambda x: projected(x), [X], "reads the outer tensor TABLE"),
        (Unregistered, [X], "not in the state_dict"),
        (lambda: counting, [X], "assigns the outer variable calls"),
        (lambda: nn.Linear(5, 5), [X], "on the example inputs it raises RuntimeError"),
        (lambda: nn.Linear(4, 4), [X, X], "do not suit"),
        (lambda: nn.Linear, [X], "this is a class"),
        (lambda: nn.LazyLinear(4), [X], "weight has no shape yet"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)), [X], "parametrized"),
        (lambda: torch.relu, [X.to_sparse()], "dense tensors"),
        (lambda: torch.relu, [X.to("meta")], "meta device"),
        (lambda: lambda x, cache: x + cache.k, [X, SimpleNamespace(k=X)], "that holds tensors"),
        (lambda: lambda x, y: x + y.sum(), [X, X.numpy()], "NumPy array"),
        (lambda: abs, [3], "no example input is a tensor"),
        (lambda: lambda x: x.shape[0], [X], "returns no tensor"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(tmp_path, make, inputs, cause):
    with pytest.raises(kerneltui.UserError, match=cause):
        kerneltui.capture(make(), *inputs, path=tmp_path / "p.py")
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_on_a_card(tmp_path):
    model, x = Stateful().cuda().half(), torch.randn(3, 4).cuda().half()
    state = torch.cuda.get_rng_state()
    path = kerneltui.capture(model, x, path=tmp_path / "p.py")
    assert "dtype=torch.float16" in path.read_text()
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert not model.cache.any()
