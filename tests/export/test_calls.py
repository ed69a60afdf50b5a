"""Calls that the kernel serves. Without a card, the emulator stands in for one."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from tests.export.exports import on_a_card_too

SHAPE = (10, 256)


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def in_a_new_thread(model, *inputs):
    with ThreadPoolExecutor() as pool:
        return pool.submit(torch.no_grad()(model.__call__), *inputs).result()


@on_a_card_too
def test_it_matches_the_original_on_every_call(load, device):
    _, model, original = load("scaled")
    assert list(model.state_dict()) == list(original.state_dict())
    for _ in range(3):
        x = torch.randn(SHAPE, device=device)
        assert_close(model(x), original(x))
        original.net[0].weight.normal_()
        model.load_state_dict(original.state_dict())


def test_keywords_modes_and_copies_keep_to_the_kernel(load, device):
    _, model, original = load("scaled")
    x = torch.randn(SHAPE, device=device)
    assert_close(model(gain=2.0, x=x), original(x))
    assert_close(copy.deepcopy(model).eval()(x), original(x))
    assert_close(pickle.loads(pickle.dumps(model))(x), original(x))
    with torch.inference_mode():
        assert_close(model(x.clone()), original(x))


def test_it_runs_in_a_new_thread(load, device):
    _, model, original = load("scaled")
    x = torch.randn(SHAPE, device=device)
    assert_close(in_a_new_thread(model, x), original(x))


@on_a_card_too
def test_strided_and_misaligned_inputs_are_copied(load, device):
    _, model, original = load("scaled")
    strided = torch.randn(SHAPE[::-1], device=device).T
    misaligned = torch.randn(2561, device=device)[1:].view(SHAPE)
    for x in (strided, misaligned):
        assert_close(model(x), original(x))


@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_an_update_in_place_reaches_the_caller(load, device, step, is_compiled):
    _, model, original = load("residual")
    x, whole = torch.randn(8, 128, device=device), torch.randn(8, 128 * step, device=device)
    expected, version = whole.clone(), whole._version
    function = compiled(model) if is_compiled else model
    assert_close(function(x, whole[:, ::step]), original(x, expected[:, ::step]))
    assert_close(whole, expected)
    assert whole._version > version


def test_it_compiles_into_one_graph_with_the_operator(load, device):
    package, model, original = load("scaled")
    x = torch.randn(SHAPE, device=device)
    assert_close(compiled(model)(x), original(x))
    assert_close(compiled(model, dynamic=True)(x=x), original(x))
    # Strict export trips over a fault in torch 2.11's own tracer.
    for strict in (False, True) if torch.__version__ >= "2.13" else (False,):
        graph = torch.export.export(model, (x,), strict=strict).graph
        assert [node.target for node in graph.nodes].count(package.op) == 1


@on_a_card_too
@pytest.mark.parametrize("kind", [TorchDispatchMode, TorchFunctionMode])
def test_a_mode_sees_the_operator(load, device, kind):
    package, model, _ = load("residual")
    seen, inputs = [], [torch.randn(8, 128, device=device) for _ in range(2)]

    def note(self, function, types, args=(), kwargs=None):
        seen.append(function)
        return function(*args, **(kwargs or {}))

    model(*inputs)
    hook = "__torch_dispatch__" if kind is TorchDispatchMode else "__torch_function__"
    with type("Watcher", (kind,), {hook: note})():
        model(*inputs)
    assert package.op in seen


@on_a_card_too
def test_a_call_like_an_earlier_one_is_not_checked_again(load, device, monkeypatch):
    package, model, original = load("scaled")
    model(torch.randn(SHAPE, device=device))
    monkeypatch.setattr(package._kernel, "mismatch", None)
    x = torch.randn(SHAPE, device=device)
    assert_close(model(x), original(x))


def test_torch_accepts_the_schemas_and_the_fakes(load, device):
    package, model, _ = load("scaled")
    weights = [parameter.detach() for parameter in model.parameters()]
    checks = ("test_schema", "test_faketensor")
    x = torch.randn(SHAPE, device=device)
    torch.library.opcheck(package.op, (x, *weights), test_utils=checks)
    pair = tuple(torch.randn(8, 128, device=device) for _ in range(2))
    torch.library.opcheck(load("residual")[0].op, pair, test_utils=checks)


def test_the_bare_operator_refuses_what_it_cannot_do(load, device):
    package, model, _ = load("scaled")
    x = torch.randn(SHAPE, device=device)
    with pytest.raises(ValueError, match=r"x is not torch.float32 of shape \(10, 256\)"):
        package.op(x[:5], *model.parameters())
    with torch.enable_grad(), pytest.raises(ValueError, match="gradients are needed"):
        package.op(x, *model.parameters())


def test_buffers_can_be_left_as_they_are(load, device):
    _, model, original = load("normalized")
    model.skip_buffer_updates = True
    x = torch.randn(16, 32, device=device)
    assert_close(model(x), original(x))
    assert not model.norm.running_mean.any()


def test_inductor_compiles_it_after_a_long_chain_of_opaque_operators(load):
    @torch.library.custom_op("tests::swapped", mutates_args=())
    def swapped(left: torch.Tensor, right: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return right.clone(), left.clone()

    swapped.register_fake(lambda left, right: (torch.empty_like(right), torch.empty_like(left)))

    def deep(left, right):
        for _ in range(40):
            left, right = swapped(left, right)
        return model(left)

    _, model, original = load("scaled")
    x = torch.randn(SHAPE)
    assert_close(compiled(deep, "inductor")(x, -x), original(x))
