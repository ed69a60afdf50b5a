"""A captured layer's export, in the place of each layer of a stack."""

import copy
import warnings
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import kerneltui
from kerneltui.export.recompiling import compiled_again
from tests.export import exports
from tests.export.test_calls import compiled
from tests.export.test_fallback import one_warning

KERNEL = """/* plan
[[launch]]
kernel = "scale"
grid = [1]
block = [32]
args = ["x", "self.inner.weight", "self.config.gain", "out"]
*/
__global__ void scale(const float* x, const float* weight, float gain, float* y) {
  y[threadIdx.x] = x[threadIdx.x] * weight[threadIdx.x] * gain;
}
"""


class Inner(nn.Module):
    def __init__(self, layer_idx):
        super().__init__()
        self.layer_idx, self.weight = layer_idx, nn.Parameter(torch.randn(32))

    def forward(self, x, cache):
        if cache is not None:
            cache[self.layer_idx] = x
        return x * self.weight


class Layer(nn.Module):
    def __init__(self, layer_idx):
        super().__init__()
        self.config, self.inner = SimpleNamespace(gain=2.0, unread="kept"), Inner(layer_idx)

    def forward(self, x, cache=None):
        return self.inner(x, cache) * self.config.gain


class Negated(Layer):
    def forward(self, x, cache=None):
        return -super().forward(x, cache)


ACTIVATION, SHIFT = nn.LeakyReLU(0.5), torch.ones(32)


class WithGlobals(Layer):
    """Hugging Face's attention layers call a module that is a global of their file."""

    def forward(self, x):
        return ACTIVATION(self.inner(x, None) * self.config.gain + SHIFT)


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captured")
    kerneltui.capture(Layer(0), torch.randn(32), path=folder / "problem.py")
    (folder / "kernel.cu").write_text(KERNEL)
    kernel = exports.verified(folder / "kernel.cu")
    package = exports.exported(kernel, folder / "fast_layer")
    exports.emulate(package, compiled_again(kernel), folder / "emulated.so")
    return package


@pytest.fixture
def package(captured):
    captured._kernel.warned.clear()
    with (
        warnings.catch_warnings(action="error", category=captured.FallbackWarning),
        torch.no_grad(),
    ):
        yield captured


def test_each_layer_runs_the_kernel_and_keeps_its_own_cache(package):
    layers, x, cache = [Layer(n).eval() for n in range(3)], torch.randn(32), {}
    swapped = [package.ModelNew.from_module(layer) for layer in layers]
    for fast, layer in zip(swapped, layers, strict=True):
        assert fast.inner.weight is layer.inner.weight
        assert fast.config.unread == "kept" and not fast.inner.training
        assert_close(fast(x), layer(x))
    assert_close(compiled(swapped[2])(x), layers[2](x))
    with one_warning(package, "not nested"):
        for fast in swapped:
            fast(x, cache := dict(cache) or {"first": 0})
    assert list(cache) == ["first", 0, 1, 2]


def test_a_layer_may_use_global_modules_and_tensors(tmp_path, monkeypatch):
    layer, x = WithGlobals(1).eval(), torch.randn(32)
    kerneltui.capture(WithGlobals(0).eval(), x, path=tmp_path / "problem.py")
    (tmp_path / "kernel.cu").write_text(KERNEL)
    package = exports.exported(exports.verified(tmp_path / "kernel.cu"), tmp_path / "fast_globals")
    fast = package.ModelNew.from_module(layer)
    assert fast.SHIFT is SHIFT
    assert not any(module.training for module in fast.modules())
    assert_close(package.reference.Model.forward(fast, x), layer(x))
    monkeypatch.setattr(ACTIVATION, "negative_slope", 0.25)
    with pytest.raises(ValueError, match=r"negative_slope is not 0\.5"):
        package.ModelNew.from_module(layer)


def test_load_state_dict_is_right_or_refuses(package):
    layer, fast, x, cache = Layer(2), package.ModelNew(), torch.randn(32), [None] * 3
    fast.load_state_dict(layer.state_dict())
    assert_close(copy.deepcopy(fast)(x), layer(x))
    with one_warning(package, "not nested"):
        with pytest.raises(ValueError, match=r"needs layer_idx.*from_module"):
            fast(x, cache)
        fast.inner.layer_idx = 2
        fast(x, cache)
    assert [entry is x for entry in cache] == [False, False, True]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda layer: layer.double(), "self.inner.weight is not torch.float32"),
        (lambda layer: setattr(layer.config, "gain", 3.0), "gain in self.config is not 2.0"),
        (lambda layer: layer.add_module("norm", nn.Tanh()), "the problem has no self.norm"),
        (lambda layer: setattr(layer, "inner", nn.PReLU(32)), "self.inner is not a Inner"),
        (lambda layer: layer.inner.register_forward_hook(print), "has a hook"),
        (lambda layer: setattr(layer, "__class__", Negated), "gives another result"),
    ],
    ids=["dtype", "config", "more", "class", "hook", "code"],
)
def test_a_mismatch_is_refused(package, change, cause):
    change(layer := Layer(1))
    with pytest.raises(ValueError, match=cause):
        package.ModelNew.from_module(layer)


@exports.on_a_card_too
@pytest.mark.parametrize("case", ["stateful", "layered"])
def test_state_is_shared_and_left_as_it_was(load, device, case):
    package, _, original = load(case)
    original.__class__ = type("Users", (type(original),), {})  # so that the two are compared
    expected, generator = copy.deepcopy(original), torch.get_rng_state()
    model = package.ModelNew.from_module(original)
    assert torch.get_rng_state().equal(generator)
    x = package.reference.get_inputs()[0].to(device)
    assert_close(model(x), expected(x))
    assert_close(original.state_dict(), expected.state_dict())
