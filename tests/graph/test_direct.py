"""A model that is one kernel, which `apply` launches itself."""

import copy
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

from kerneltui.device.opening import open_device
from kerneltui.graph import surveying
from kerneltui.graph.subject import from_file
from kerneltui.problem.source import read_problem
from tests.export.exports import on_a_card_too
from tests.graph.test_package import packaged

MODEL = """import torch
from torch import nn

rows = 8


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(16, 24).t())

    def forward(self, x):
        return (x @ self.weight.t()).tanh().view(-1, 4, 6).transpose(1, 2)


def get_inputs():
    return [torch.randn(rows, 16)]
"""
PLAIN = """/* plan
[[launch]]
kernel = "layer"
grid = ["x.shape[0]"]
block = [24]
args = ["x", "[self.weight]", "out"]
*/
__global__ void layer(const float* x, kerneltui::PointerTable<const float, 1> weight, float* out) {
  float sum = 0;
  for (int k = 0; k < 16; ++k) sum += x[blockIdx.x * 16 + k] * weight[0][k * 24 + threadIdx.x];
  out[blockIdx.x * 24 + threadIdx.x] = tanhf(sum);
}
"""
PACKING = PLAIN.replace('"[self.weight]"', '"[kept]"').replace(
    "[[launch]]",
    """[scratch]
kept = { dtype = "float32", shape = [384] }
[[launch]]
kernel = "pack"
once = true
grid = [1]
block = [384]
args = ["self.weight", "kept"]
[[launch]]""",
)
PACKING += (
    "__global__ void pack(const float* w, float* kept) { kept[threadIdx.x] = w[threadIdx.x]; }"
)


@pytest.fixture
def device():
    return "cpu"


@pytest.fixture
def applied(device, tmp_path, monkeypatch):
    """The model with the kernel, its original, and the calls of the kernel's operator."""

    def applied(kernel, dynamic=None):
        monkeypatch.setattr(surveying, "_times", lambda *_: {})
        (path := tmp_path / "model.py").write_text(MODEL)
        opened = open_device(device)
        source = read_problem(str(path), dynamic=dynamic)
        subject = from_file(source, opened.torch_device, train=False)
        survey, _, [whole] = surveying.survey(subject, opened)
        unique = f"{kernel}// {tmp_path.name}\n"  # or it would get an earlier test's operator
        fast = packaged(device, tmp_path, survey, [whole], {whole.name: unique}, dynamic)
        # Only a call through the operator asks this.
        cache = getattr(fast.regions, whole.name)._kernel._dispatched
        monkeypatch.setattr(cache, "find", dispatched := mock.Mock(wraps=cache.find))
        original = subject.model.requires_grad_(False)
        return fast, fast.apply(copy.deepcopy(original)), original, dispatched

    return applied


@on_a_card_too
def test_it_follows_its_weights_and_sizes_and_keeps_each_result(applied, device):
    fast, model, original, dispatched = applied(PLAIN, "rows=1..64")
    results = []
    for rows in (8, 8, 5, 64, 5, 1, 8):
        x = torch.randn(rows, 16, device=device)
        results.append((model(x), original(x)))
        original.weight.mul_(-0.9)
        model.load_state_dict(copy.deepcopy(original.state_dict()), assign=rows == 5)
    for ours, expected in results:
        assert_close(ours, expected, check_stride=True)
    assert [(line.places, line.causes) for line in fast.report()] == [(3, ())]
    assert not dispatched.called


@on_a_card_too
def test_an_input_that_the_kernel_cannot_read_as_it_is_gives_the_same(applied, device):
    _, model, original, dispatched = applied(PLAIN)
    memory = torch.randn(8 * 16 + 1, device=device)
    aligned, shifted = memory[:-1].view(8, 16), memory[1:].view(8, 16)
    for x, operator_calls in ((aligned, 0), (shifted, 1), (aligned, 1)):
        assert_close(model(x), original(x))
        assert dispatched.call_count == operator_calls
    assert_close(model(x := aligned.view(16, 8).t()), original(x))


def test_autograd_can_write_to_its_result(applied):
    _, model, original, dispatched = applied(PLAIN)
    x, scale = torch.randn(8, 16), torch.ones((), requires_grad=True)
    model(x).mul_(scale).sum().backward()
    assert_close(scale.grad, original(x).sum())
    assert not dispatched.called


def test_a_kernel_that_packs_still_has_its_weights_watched(applied):
    _, model, original, dispatched = applied(PACKING)
    for _ in range(2):
        assert_close(model(x := torch.randn(8, 16)), original(x))
        model.weight.data.copy_(original.weight.neg_())
    assert dispatched.call_count == 2
