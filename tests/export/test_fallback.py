"""Calls that the kernel was not verified for go to the reference, with one warning."""

import shutil
import warnings
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

from kerneltui.export.package import export
from tests.export import exports
from tests.export.exports import on_a_card_too
from tests.export.test_calls import SHAPE, compiled


class Marked(torch.Tensor):
    pass


@contextmanager
def one_warning(package, cause):
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    messages = [str(w.message) for w in caught if w.category is package.FallbackWarning]
    assert len(messages) == 1 and cause in messages[0], messages


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, x: model(x[:3]), "x is not torch.float32 of shape (10, 256)"),
        (lambda model, x: model(x.double()), "x is not torch.float32"),
        (lambda model, x: model(x, 3.0), "an argument is not 2.0"),
        (lambda model, x: torch.autocast(x.device.type)(model.forward)(x), "autocast"),
        (lambda model, x: torch.vmap(lambda one: model(one)["y"])(x[None]), "torch.func"),
        (lambda model, x: model(x.as_subclass(Marked)), "x is not a plain, dense tensor"),
    ],
    ids=["shape", "dtype", "number", "autocast", "vmap", "subclass"],
)
@on_a_card_too
def test_another_call(load, device, call, cause):
    package, model, original = load("scaled")
    x = torch.randn(SHAPE, device=device)
    model(x)  # so that there is a precedent
    with one_warning(package, cause):
        for _ in range(2):
            assert_close(call(model, x), call(original, x))
    assert_close(model(x), original(x))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda net: setattr(net[1], "negative_slope", 0.5), "net[1].negative_slope is not 0.25"),
        (lambda net: net.__setitem__(1, nn.Tanh()), "self.net[1] is not a LeakyReLU"),
        (lambda net: net.append(nn.Tanh()), "self.net has gained a submodule"),
        (lambda net: net[0].register_forward_hook(lambda *call: -call[2]), "has a hook"),
        (lambda net: setattr(net[1], "forward", torch.tanh), "self.net[1].forward"),
        (lambda net: setattr(net[0], "finish", torch.tanh), "self.net[0].finish is not"),
        (lambda net: setattr(net[0].config, "scale", 2), "scale in self.net[0].config is not 1"),
        (lambda net: net[0].table.update(shift=1), "shift in self.net[0].table is not 0"),
        (lambda net: net.double(), "self.net[0].weight is not torch.float32"),
    ],
    ids=[
        "attribute",
        "replaced",
        "added",
        "hook",
        "patched",
        "function",
        "config",
        "dict",
        "dtype",
    ],
)
def test_a_changed_model(load, device, change, cause):
    package, model, original = load("scaled")
    x = torch.randn(SHAPE, device=device)
    model(x)
    change(model.net)
    change(original.net)
    with one_warning(package, cause):
        assert_close(model(x), original(x))


def test_other_constructor_arguments(load, device):
    package, *_ = load("scaled")
    x = torch.randn(SHAPE, device=device)
    package.ModelNew(slope=0.25, width=256).to(device)(x)
    with one_warning(package, "built with other arguments"):
        package.ModelNew(256, slope=0.1).to(device)(x)
    with one_warning(package, "subclass"):
        type("Derived", (package.ModelNew,), {})(256).to(device)(x)


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_gradients_come_from_the_reference(load, device, is_compiled):
    package, model, original = load("scaled")
    x = torch.randn(SHAPE, device=device, requires_grad=True)

    def gradients(function, module):
        return torch.autograd.grad(function(x)["extras"][0], (x, *module.parameters()))

    model(x)
    function = compiled(model) if is_compiled else model
    with torch.enable_grad(), one_warning(package, "gradients are needed"):
        assert_close(gradients(function, model), gradients(original, original))


def test_forward_mode_tangents_are_not_dropped(load, device):
    package, model, original = load("scaled")
    model(torch.randn(SHAPE, device=device))
    with forward_ad.dual_level(), one_warning(package, "gradients are needed"):
        x = forward_ad.make_dual(*torch.randn(2, *SHAPE, device=device).unbind())
        assert_close(*(forward_ad.unpack_dual(m(x)["y"]).tangent for m in (model, original)))


def test_a_compiled_model_falls_back_and_returns(load, device):
    package, model, original = load("scaled")
    function, x = compiled(model), torch.randn(SHAPE, device=device)
    with one_warning(package, "x is not"):
        for rows in (10, 3, 4, 10):
            assert_close(function(x[:rows]), original(x[:rows]))


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_an_updated_input_that_is_also_read(load, device, is_compiled):
    package, model, original = load("residual")
    x = torch.randn(8, 128, device=device)
    model(x, x.clone())
    expected, function = x.clone(), compiled(model) if is_compiled else model
    with one_warning(package, "residual is updated in place, and shares its memory"):
        assert_close(function(x, x), original(expected, expected))


def test_running_statistics_and_the_mode(load, device):
    package, model, original = load("normalized")
    x = torch.randn(16, 32, device=device)
    with one_warning(package, "does not update self.norm."):
        assert_close(model(x), original(x))
    assert_close(model.state_dict(), original.state_dict())
    model.skip_buffer_updates = True
    with one_warning(package, "training is not True"):
        assert_close(model.eval()(x), original.eval()(x))


@pytest.fixture(scope="module")
def for_another_card(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports") / "elsewhere"
    export(exports.verified(exports.CASES / "residual" / "kernel.cu"), folder)
    return folder


@pytest.mark.parametrize(
    ("edited", "cause"),
    [
        (None, "Pretend H100"),
        ("kernels/pretend_h100_3sm/kernel.cu", "kernel.cu has changed"),
        ("original/problem.py", "original/problem.py has changed"),
    ],
)
@on_a_card_too
def test_another_card_or_an_edited_copy(for_another_card, device, tmp_path, edited, cause):
    folder = tmp_path / f"copy_{tmp_path.name}"
    shutil.copytree(for_another_card, folder)
    if edited:
        (folder / edited).write_text((folder / edited).read_text() + "\n")
    package = exports.imported(folder)
    x = torch.ones(8, 128, device=device)
    is_alike = device == "cuda" and torch.cuda.get_device_capability() == (9, 0)
    expected = warnings.catch_warnings(action="error")  # the same architecture runs the kernel
    with expected if is_alike and not edited else one_warning(package, cause):
        assert_close(package.ModelNew()(x, x.clone()), 2 * x)
