"""Attention in training as regions, and the attention that stays with torch."""

import copy
import operator
import runpy

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

import kerneltui
from kerneltui.graph import attention_code
from kerneltui.graph.runtime import attention, torch_attention
from kerneltui.graph.runtime.applying import Applier
from kerneltui.graph.runtime.nodes import OPAQUE
from kerneltui.graph.runtime.passes import differentiable
from kerneltui.graph.runtime.private import named_arguments
from kerneltui.graph.runtime.reading import read
from kerneltui.graph.subject import from_live
from kerneltui.records.choices import Save
from tests.export.exports import on_a_card_too
from tests.graph.models import Cut
from tests.graph.test_faithful import Function
from tests.graph.test_pair import as_its_reference, surveyed

aten = torch.ops.aten

GROUPED = """import torch
import torch.nn.functional as F
from torch import nn

tokens, dtype = 24, torch.float32


class Model(nn.Module):
    def forward(self, query, key, value):
        return F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


def get_inputs():
    return [torch.randn(2, heads, tokens, 16, dtype=dtype) for heads in (4, 2, 2)]
"""


def copied(heads):
    batch, groups, length, width = heads.shape
    return heads[:, :, None].expand(batch, groups, 2, length, width).flatten(1, 2)


def as_transformers_traces_it(query, key, value, dropout=0.0):
    places = torch.arange(query.shape[2])
    mask = places <= places[:, None]
    return F.scaled_dot_product_attention(query, copied(key), copied(value), mask, dropout)


def operands(length=8):
    torch.manual_seed(0)
    return [torch.randn(2, heads, length, 16, requires_grad=True) for heads in (4, 2, 2)]


def result_and_gradients(model, inputs):
    result = model(*inputs)
    leaves = [each for each in inputs if each.requires_grad]
    return result, torch.autograd.grad(result, leaves, result.detach().cos())


def attention_calls(model, inputs):
    with torch.profiler.profile(record_shapes=True) as profile:
        result_and_gradients(model, inputs)
    return [event for event in profile.events() if "attention_for_cpu" in event.name]


@pytest.mark.parametrize("frozen", [None, 0, 1])
@pytest.mark.parametrize("dynamic", [False, True])
def test_torchs_attention_loses_its_causal_mask_and_its_copies(frozen, dynamic):
    model = Function(as_transformers_traces_it)
    applied = Applier([], []).apply(copy.deepcopy(model), dynamic=dynamic or None)
    for length in (8, 5)[: 1 + dynamic]:
        inputs = [t.detach().requires_grad_(n != frozen) for n, t in enumerate(operands(length))]
        torch.testing.assert_close(*(result_and_gradients(m, inputs) for m in (applied, model)))
    forward, backward = attention_calls(applied, inputs)
    assert [length, length] not in forward.input_shapes + backward.input_shapes
    assert dynamic or forward.input_shapes[1] == backward.input_shapes[2] == [2, 2, length, 16]


def test_copies_that_have_another_reader_are_still_added_up(no_code_generation):
    def with_a_penalty(query, key, value):
        key = copied(key)
        return F.scaled_dot_product_attention(query, key, copied(value)) + key.sin()

    model, inputs = Function(with_a_penalty), operands()
    applied = Applier([], []).apply(copy.deepcopy(model))
    torch.testing.assert_close(*(result_and_gradients(m, inputs) for m in (applied, model)))


def padded(query, key, value, keep):
    return F.scaled_dot_product_attention(query, copied(key), copied(value), keep, scale=0.3)


@pytest.mark.parametrize("kept", [("0", "1"), ("0",), ("1",)], ids=["both", "forward", "backward"])
@pytest.mark.parametrize("is_padded", [False, True])
def test_either_pass_can_have_a_kernel_beside_torchs_other(kept, is_padded, no_code_generation):
    model, inputs = Function(padded if is_padded else as_transformers_traces_it), operands()
    if is_padded:
        inputs.append(torch.rand(2, 1, 8, 8) < 0.6)
        inputs[-1][0, :, 3] = False
    cut = Cut(from_live(model, inputs, None, train=True))
    cut.found = [found for found in cut.found if "attention" in cut.cutter.name(found)]
    assert [*map(cut.cutter.name, cut.found)] == ["attention", "attention-backward"]
    applied = cut.applier().only(kept).apply(copy.deepcopy(model))
    torch.testing.assert_close(*(result_and_gradients(m, inputs) for m in (applied, model)))
    assert len(cut.calls) == len(kept) == 2 - len(attention_calls(applied, inputs))


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["CUDNN", "FLASH", "EFFICIENT"])
def test_on_a_gpu_each_backend_works_beside_a_kernel_for_either_pass(backend):
    def attend(query, key, value):
        places = torch.arange(query.shape[2], device=query.device)
        mask = None if backend == "FLASH" else places <= places[:, None]
        return F.scaled_dot_product_attention(query, copied(key), copied(value), mask)

    model = Function(attend)
    inputs = [each.detach().cuda().half().requires_grad_() for each in operands(128)]
    with sdpa_kernel(getattr(SDPBackend, f"{backend}_ATTENTION")):
        cut = Cut(from_live(model, inputs, None, train=True))
        cut.found = [found for found in cut.found if "attention" in cut.cutter.name(found)]
        for kept in ((), ("0",), ("1",), ("0", "1")):
            torch.compiler.reset()
            applied = cut.applier().only(kept).apply(copy.deepcopy(model))
            found = [result_and_gradients(each, inputs) for each in (applied, model)]
            torch.testing.assert_close(*found, rtol=1e-2, atol=1e-2)
            assert len(cut.calls) == len(kept)


def test_a_mask_that_is_trained_keeps_attention_with_torch():
    def traced(query, bias):
        result = aten._scaled_dot_product_efficient_attention(query, query, query, bias, True)[0]
        return torch.autograd.grad(result, bias, result)

    shapes = (1, 2, 32, 16), (1, 2, 32, 32)
    graph = traced_graph(traced, *(torch.zeros(shape, requires_grad=True) for shape in shapes))
    causes = {node.cause for node in read(graph) if node.op == OPAQUE}
    assert causes == {"attention's mask needs a gradient"}


def traced_graph(function, *inputs):
    """A GPU's operators run here on shapes alone."""
    from torch._inductor.decomposition import select_decomp_table

    return make_fx(function, select_decomp_table(), tracing_mode="fake")(*inputs).graph


@pytest.fixture
def as_in_a_compile():
    """Elsewhere torch never removes an operator that can draw random numbers."""
    with torch._guards.tracing(torch._guards.TracingContext(None)):
        yield


def on_a_gpus_backend(backend, query, key, value, grad):
    places = torch.arange(query.shape[2])
    hidden = attention.masked_score(backend)
    bias = torch.where(places <= places[:, None], 0.0, hidden).expand(2, 4, -1, -1)
    options = () if backend == "flash" else (bias, True)
    operator = getattr(aten, f"_scaled_dot_product_{backend}_attention")
    result = operator(query, copied(key), copied(value), *options)[0]
    return result, torch.autograd.grad(result, (query, key, value), grad)


@pytest.mark.parametrize("backend", ["cudnn", "efficient", "flash"])
def test_each_of_a_gpus_backends_is_simplified_read_and_called(backend, as_in_a_compile):
    inputs = [*operands(32), torch.zeros(2, 4, 32, 16)]
    graph = traced_graph(lambda *given: on_a_gpus_backend(backend, *given), *inputs)
    torch_attention.simplify_attention(graph)
    graph.lint()
    passes = [node for node in read(graph) if node.op.startswith("attention")]
    assert [node.op for node in passes] == [attention.FORWARD, attention.BACKWARD]
    for node in passes:
        assert node.args["bias"] is None and node.args["is_causal"] == (backend != "flash")
        assert node.args["key"].shape[1] == (4 if backend == "efficient" else 2)
    assert passes[1].args["logsumexp"].shape == (2, 4, 32)

    exec(attention_code.fused_attention(passes), fused := {"torch": torch})
    with FakeTensorMode():
        given = [torch.empty(passes[0].args[name].shape) for name in ("query", "key", "value")]
        out, rows = fused["attention_forward"](*given)
        gradients = fused["attention_backward"](out, *given, out, rows)
    assert [each.shape for each in gradients] == [each.shape for each in given]

    forward, backward = (node.fx for node in passes)
    for place in (0, 1):  # as a kernel would
        item = attention.results_of(forward)[place]
        item.replace_all_uses_with(named_arguments(forward)["query"])
    torch_attention.drop_replaced_attention(graph)
    assert forward not in graph.nodes
    assert named_arguments(backward)["philox_seed"].target is not operator.getitem


@pytest.mark.parametrize(
    ("save", "dynamic"), [(Save.PRODUCTS, None), (Save.INPUTS, None), (Save.ALL, "tokens=1..40")]
)
def test_a_pair_of_attention_problems_gives_autograds_gradients(tmp_path, save, dynamic):
    _, survey, regions = surveyed(tmp_path, GROUPED, save, dynamic)
    assert dynamic or survey.pair.saved_bytes == (save is Save.PRODUCTS) * 4 * 2 * 4 * 24
    call = differentiable(*map(as_its_reference, regions), survey.pair.model_dump())
    model = runpy.run_path(str(tmp_path / "op.py"))["Model"]()
    inputs = operands(7 if dynamic else 24)
    torch.testing.assert_close(
        result_and_gradients(lambda *given: call(given)[0], inputs),
        result_and_gradients(model, inputs),
    )


MISTAKES = {
    "forward": [
        ("logsumexp[..., None]).exp()", "logsumexp[..., None].bfloat16()).exp()"),
        ("query), logsumexp\n", "query), logsumexp.bfloat16().float()\n"),
        (".triu(1)", ".triu(2)"),
    ],
    "backward": [
        ("(grad_chances - mean)", "(grad_chances - 1.1 * mean)"),
        ("logsumexp[..., None]).exp()\n", "logsumexp[..., None].bfloat16()).exp()\n"),
        (".sum(2) * scale", "[:, :, 0] * 2 * scale"),
    ],
}


@on_a_card_too
def test_the_judge_accepts_torchs_fused_attention_and_no_mistake(tmp_path, in_process, device):
    *_, regions = surveyed(tmp_path, GROUPED.replace("float32", "bfloat16"), device=device)
    product = 2 * 2 * 4 * 24 * 24 * 16
    assert [region.info.flops for region in regions] == [2 * product // 2, 5 * product // 2]
    for region in regions:
        texts = [region.problem.text, region.baseline.text]
        for old, new in MISTAKES[region.name]:
            assert old in texts[0]
            texts.append(f"{texts[0].replace(old, new)}\nModelNew = Model\n")
        files = [tmp_path / f"{region.name}_{number}.py" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text)
        fused, *mistaken = kerneltui.check(*files, device=device)
        assert fused.verdict == "ok", fused.reason
        assert [result.verdict for result in mistaken] == ["wrong"] * len(mistaken)
