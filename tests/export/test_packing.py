"""Weights are packed once, and again whenever they have changed."""

import copy
import gc
from unittest import mock

import pytest
import torch
import torch._inductor.inductor_prims
from torch import nn
from torch.testing import assert_close

from tests.export import exports
from tests.export.exports import held_alias, on_a_card_too
from tests.export.test_calls import compiled


def reference_of(package, model, x):
    return package.reference.Model.forward(model, x)


def packings(package, *calls):
    with exports.driver_of(package).recording() as launched:
        for call in calls:
            call()
    return [launch.kernel for launch in launched].count("transpose") // 3


def fused_step(model):
    weight = model.net[2].weight
    weight.grad = torch.ones_like(weight)
    torch.optim.SGD([weight], lr=0.1, fused=True).step()


def in_inference_mode(model):
    with torch.inference_mode():
        model.net[0].weight.mul_(2)


def others(model):
    return {name: torch.randn_like(value) / 6 for name, value in model.state_dict().items()}


CHANGES = {
    "in place": lambda model: model.net[4].weight.neg_(),
    "through a view": lambda model: model.net[0].weight.detach()[3].zero_(),
    "through data": lambda model: model.net[0].weight.data.add_(1),
    "copied to data": lambda model: model.net[4].weight.data.copy_(model.net[0].weight),
    "through DLPack": lambda model: torch.from_dlpack(model.net[2].weight.detach()).neg_(),
    "in inference mode": in_inference_mode,
    "loaded": lambda model: model.load_state_dict(others(model)),
    "assigned": lambda model: model.load_state_dict(others(model), assign=True),
    "replaced": lambda model: setattr(model.net[2], "weight", nn.Parameter(-model.net[2].weight)),
    "swapped data": lambda model: setattr(model.net[2].weight, "data", -model.net[2].weight),
    "transposed data": lambda model: setattr(model.net[2].weight, "data", model.net[2].weight.T),
    "converted and back": lambda model: model.bfloat16().float(),
    "fused optimizer": fused_step,
}


@on_a_card_too
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_is_noticed(load, device, change):
    package, model, _ = load("layered")
    x = torch.randn(6, 32, device=device)
    before = model(x)
    change(model)
    assert_close(model(x), reference_of(package, model, x))
    assert not torch.allclose(model(x), before, atol=1e-5)


def test_weights_that_change_between_inference_mode_and_out_of_it(load):
    package, model, _ = load("layered")
    x, weight = torch.randn(6, 32), model.net[0].weight
    for mode in (True, False, True):
        model(x)
        with torch.inference_mode(mode):
            weight.data = -weight.data
        assert_close(model(x), reference_of(package, model, x))


def test_each_model_packs_once_for_all_sizes(load):
    package, first, _ = load("layered")
    second, x = package.ModelNew(), torch.randn(9, 32)
    calls = [lambda m=m, n=n: m(x[:n]) for n in (9, 2, 9) for m in (first, second)]
    assert packings(package, *calls) == 2
    first.net[0].bias.zero_()  # which is not packed
    assert packings(package, *calls) == 0
    for model in (first, second, copy.deepcopy(first)):
        assert_close(model(x), reference_of(package, model, x))


def test_views_that_are_made_anew_at_each_call_pack_once(load):
    package, model, _ = load("layered")
    x, weights = torch.randn(6, 32), dict(model.named_parameters())

    def call():
        view = torch.ops.inductor._reinterpret_tensor
        views = {name: view(w.detach(), w.shape, w.stride()) for name, w in weights.items()}
        return torch.func.functional_call(model, views, x)

    assert packings(package, call, call, call) == 1
    weights["net.0.weight"].neg_()
    assert_close(call(), reference_of(package, model, x))
    assert packings(package, package.repack) == 1


def test_a_compiled_model_notices_too(load):
    package, model, _ = load("layered")
    function, x = compiled(model), torch.randn(6, 32)
    assert packings(package, lambda: function(x), lambda: function(x)) == 1
    model.net[0].weight.neg_()
    assert_close(function(x), reference_of(package, model, x))


@on_a_card_too
@pytest.mark.parametrize("is_strided", [False, True], ids=["plain", "strided"])
@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", ["weight", "bias"])
def test_a_write_through_an_earlier_address_is_noticed(load, device, name, wrap, is_strided):
    package, model, _ = load("layered")
    tensor = getattr(model.net[4], name)
    if is_strided:  # the kernel then reads a copy, of the bias too
        tensor.data = torch.stack([tensor, tensor], -1)[..., 1]
    function, x, alias = wrap(model), torch.randn(6, 32, device=device), held_alias(tensor)
    for index in (..., -1, (0,) * alias.dim()):
        before = function(x)
        alias[index] -= 0.5
        assert_close(function(x), reference_of(package, model, x))
        assert not torch.allclose(function(x), before, atol=1e-5)


def test_a_write_through_an_earlier_address_packs_once(load):
    package, model, _ = load("layered")
    x, alias = torch.randn(6, 32), held_alias(model.net[0].weight)
    calls = [lambda: model(x)] * 3
    assert packings(package, *calls, alias.neg_, *calls) == 2


def test_frozen_weights_are_not_checked_on_the_card(load):
    package, model, _ = load("layered")
    x, alias = torch.randn(6, 32), held_alias(model.net[0].weight)
    with package.frozen_weights():
        before = model(x)
        alias.neg_()
        assert_close(model(x), before)
    assert_close(model(x), reference_of(package, model, x))


def test_a_card_that_cannot_start_the_packing_packs_at_each_call(load, monkeypatch):
    package, model, _ = load("layered")
    driver, x, alias = (
        exports.driver_of(package),
        torch.randn(6, 32),
        held_alias(model.net[0].weight),
    )
    model(x)
    packer = exports.program_of(package, x.device)._packer
    monkeypatch.setattr(packer, "_card_can_pack", True)
    monkeypatch.setattr(driver, "cuGetErrorName", lambda *_: 0, raising=False)
    refusal = package.runtime.driver.DriverError("cuGraphInstantiateWithFlags", 801)
    monkeypatch.setattr(driver, "graph", mock.Mock(side_effect=refusal))
    with pytest.warns(package.RepackWarning, match="cannot start the packing"):
        for _ in range(2):
            alias.neg_()
            assert_close(model(x), reference_of(package, model, x))


@on_a_card_too
@pytest.mark.parametrize(
    "backend", [None, "aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)]
)
def test_reading_the_weights_packs_nothing(load, device, backend):
    package, model, _ = load("layered")
    function, x = compiled(model, backend) if backend else model, torch.randn(6, 32, device=device)
    function(x)
    table = exports.program_of(package, x.device)._packer._packed
    before = [packed.tensors for packed in table.values()][-1]
    for _ in range(2):
        assert_close(function(x), reference_of(package, model, x))
        copy.deepcopy(model.state_dict())
    assert [packed.tensors for packed in table.values()][-1] is before
    model.net[0].weight.data.neg_()
    assert_close(function(x), reference_of(package, model, x))


def test_two_exports_of_one_weight_both_notice(load, compiled_case, tmp_path):
    package, model, _ = load("layered")
    kernel, built = compiled_case("layered", "cpu")
    other = exports.exported(kernel, tmp_path / "second_export")
    exports.emulate(other, built, tmp_path / "second.so")
    twin, x = other.ModelNew(), torch.randn(6, 32)
    twin.net = model.net
    for _ in range(2):
        for each in (model, twin):
            assert_close(each(x), reference_of(package, model, x))
        model.net[0].weight.data.neg_()


def test_weights_made_in_inference_mode_are_watched_too(load):
    package, *_ = load("layered")
    with torch.inference_mode():
        model, x = package.ModelNew(), torch.randn(6, 32)
        assert packings(package, lambda: model(x), lambda: model(x)) == 1
        model.net[0].weight.neg_()
        assert_close(model(x), reference_of(package, model, x))


def test_weights_that_cannot_be_watched_are_packed_at_each_call_unless_frozen(load):
    package, model, _ = load("layered")
    x, weight = torch.randn(6, 32), model.net[0].weight
    weight.data = torch.from_numpy(weight.detach().numpy().copy())
    with pytest.warns(package.RepackWarning, match="on every call"):
        assert packings(package, *[lambda: model(x)] * 16) == 16
    with package.frozen_weights():
        assert packings(package, lambda: model(x)) == 0


def test_the_packed_copy_goes_with_its_weights(load):
    package, model, _ = load("layered")
    x = torch.randn(6, 32)
    gc.collect()
    model(x)
    table = exports.program_of(package, x.device)._packer._packed
    held = len(table)
    model.double()
    assert len(table) == held - 1
    model.float()(x)
    assert len(table) == held
    del model
    assert len(table) == held - 1


def test_another_stream_waits_for_the_packing_once(load, monkeypatch):
    package, model, _ = load("layered")
    driver, x = exports.driver_of(package), torch.randn(6, 32)
    monkeypatch.setattr(driver, "borrowed", [])
    with driver.recording() as launched:
        for stream in (5, 6, 6, 5):
            monkeypatch.setattr(driver, "current_stream", stream)
            model(x)
    assert driver.borrowed == [(6, (5, 3))]  # stream 5's mark, after three launches
    assert [launch.stream for launch in launched] == [5] * 6 + [6] * 6 + [5] * 3


def test_a_graph_holds_the_packing_unless_the_weights_are_frozen(load, monkeypatch):
    package, model, _ = load("layered")
    driver, x = exports.driver_of(package), torch.randn(6, 32)
    monkeypatch.setattr(driver, "current_stream", 5)
    monkeypatch.setattr(driver, "capturing", True)
    with pytest.warns(package.RepackWarning, match="each replay"), package.frozen_weights():
        assert packings(package, lambda: model(x)) == 1  # nothing has been packed yet
    driver.capturing = False
    assert packings(package, lambda: model(x)) == 1  # and a capture runs nothing
    driver.capturing = True
    assert packings(package, lambda: model(x)) == 1
    with package.frozen_weights(), driver.recording() as captured:
        model(x)
    driver.capturing = False
    model.net[0].weight.neg_()
    with driver.recording() as repacked:
        model(x)
    assert [launch.kernel for launch in captured] == ["layer"] * 3
    assert repacked[0].arguments[1] == captured[0].arguments[1]  # where the graph reads them
