"""Verifying a whole model's training step."""

import dataclasses

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import kerneltui
from kerneltui.device.opening import open_device
from kerneltui.graph import accuracy, cutting
from kerneltui.graph.runtime import applying
from kerneltui.graph.runtime.applying import Applier
from kerneltui.graph.subject import from_live
from kerneltui.graph.verifying import verify
from tests.graph.models import Cut, language_model

pytestmark = pytest.mark.usefixtures("no_code_generation")


class Block(nn.Sequential):
    def __init__(self, dropout=0.0):
        layers = nn.LayerNorm(8), nn.Linear(8, 32), nn.GELU(), nn.Dropout(dropout)
        super().__init__(*layers, nn.Linear(32, 8))


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(2))

    def forward(self, x):
        for block in self.blocks:
            x = x + checkpoint(block, x, use_reentrant=False)
        return x


def training(model):
    return from_live(model, [torch.randn(64, 8)], lambda m, x: m(x).square().mean(), train=True)


def verified(subject, change=None):
    """`change` edits the outputs of the first region."""
    applier = Cut(subject).applier()
    if change:
        first, *others = applier.kernels
        changed = dataclasses.replace(first, call=lambda given: change(given, first.call(given)))
        applier = Applier([changed, *others], applier.entries)
    names = {kernel.name: 1 for kernel in applier.kernels}
    return verify(subject, applier, names, open_device("cpu").card, print)


def test_with_dropout_right_kernels_stay_and_a_wrong_one_goes(monkeypatch):
    monkeypatch.setattr(accuracy, "STEPS", 10)
    torch.manual_seed(0)
    subject = training(Block(dropout=0.3))
    before = [weight.clone() for weight in subject.model.parameters()]
    result = verified(subject, lambda given, outputs: [1.001 * each for each in outputs])
    assert result.own_error < 1e-6 and result.drifts[0] < 1e-6
    wrong, *right = result.kernels
    assert "the model's error is" in wrong.cause and right == result.kept and right
    assert all(map(torch.equal, before, subject.model.parameters()))


def test_a_kernel_that_does_not_follow_the_weights_is_found_by_training(monkeypatch):
    monkeypatch.setattr(accuracy, "STEPS", 10)
    torch.manual_seed(0)
    subject = training(nn.Sequential(nn.Linear(8, 8, bias=False), nn.Tanh()))
    stale = subject.model[0].weight.detach().clone()

    @torch.library.custom_op("test_training::stale", mutates_args=())
    def with_stale_weight(x: torch.Tensor) -> torch.Tensor:
        return (x @ stale.T).tanh()

    with_stale_weight.register_fake(torch.empty_like)
    result = verified(subject, lambda given, _: [with_stale_weight(max(given, key=len))])
    assert "the loss strays by" in result.kernels[0].cause


def saved_bytes(subject, apply=lambda model: None):
    saved = []
    torch.compiler.reset()
    with subject.undisturbed():
        apply(subject.model)
        hooks = (lambda tensor: saved.append(tensor) or tensor), lambda tensor: tensor
        subject.call(inputs := subject.cases[0].draw(0))
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            subject.call(inputs)
    weights = {weight.data_ptr() for weight in subject.model.parameters()}
    storages = {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in saved}
    return sum(count for start, count in storages.items() if start not in weights)


def test_checkpointed_layers_save_no_more_than_in_eager_torch():
    subject = training(Checkpointed())
    for splits in (0, 2):
        applier = Cut(subject, splits).applier()
        assert 0 < saved_bytes(subject, applier.apply) <= saved_bytes(subject)
        assert all(line.places for line in applier.report())


def llama_step(layers, dtype=torch.bfloat16, family="Llama"):
    model = language_model(family, num_hidden_layers=layers, head_dim=8).to(dtype)
    ids = torch.randint(50, (2, 16))
    return from_live(model.train(), [ids], lambda m, x: m(x, labels=x, use_cache=False).loss, True)


def test_kernels_save_no_more_than_torch_compile(monkeypatch):
    subject = llama_step(layers=2)
    applier, compiled = Cut(subject).applier(), saved_bytes(subject, nn.Module.compile)
    assert saved_bytes(subject, applier.apply) <= compiled < saved_bytes(subject)
    assert all(line.places for line in applier.report())
    without_kernels = saved_bytes(subject, applier.only(()).apply)
    monkeypatch.setattr(applying, "recompute_cheap_values", lambda graph: None)
    assert saved_bytes(subject, applier.only(()).apply) == without_kernels


def test_every_layer_of_a_large_model_has_the_same_six_regions(monkeypatch):
    monkeypatch.setattr(cutting, "_LAUNCH_BOUND_US", 0)
    cut = Cut(subject := llama_step(layers=3, dtype=torch.float32))
    repeats = sorted(found.repeats for found in cut.found)
    assert repeats == [1] * 4 + [3] * 6  # and each pass of the embedding and of the loss
    inputs, gradients = subject.cases[0].draw(0), []
    for apply in (lambda model: None, cut.applier().apply):
        apply(subject.model)
        subject.call(inputs)
        gradients.append([weight.grad for weight in subject.model.parameters()])
    torch.testing.assert_close(*gradients)
    assert len(cut.calls) == sum(repeats)


def test_a_residual_sum_is_not_computed_again_from_earlier_layers(monkeypatch):
    monkeypatch.setattr(cutting, "_LAUNCH_BOUND_US", 0)
    cut = Cut(llama_step(layers=3, dtype=torch.float32, family="Gemma2"))
    assert (
        sum(found.repeats == 1 and found.pattern.outputs[0].is_backward for found in cut.found) == 2
    )


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.past, self.scale = nn.Buffer(torch.randn(64, 8).half()), nn.Parameter(torch.ones(8))

    def forward(self, x):
        result = self.past.float() * (x * self.scale)
        self.past.add_(1)
        return result


def test_nothing_is_computed_again_from_a_buffer_that_has_changed_since():
    subject = training(Averaging())
    inputs, gradients = subject.cases[0].draw(0), []
    for apply in (lambda model: None, Cut(subject).applier().apply):
        with subject.undisturbed():
            apply(subject.model)
            subject.call(inputs)
            gradients.append(subject.model.scale.grad)
    torch.testing.assert_close(*gradients)


def test_a_backward_regions_saved_tensors_come_from_its_forward_pass():
    model, ids = language_model(num_hidden_layers=1).train(), torch.randint(50, (2, 7))
    cut = Cut(from_live(model, [ids], lambda m, x: m(x, labels=x).loss, train=True))
    [text] = [text for text in cut.texts() if "nll_loss_backward" in text]
    exec(text, problem := {})
    for draw in (problem["get_inputs"], *problem["get_input_kinds"]().values()):
        sums = [t.exp().sum(-1) for t in draw() if t.shape[-1:] == (50,)]
        assert any(torch.allclose(each, torch.ones_like(each)) for each in sums)
    assert all(len(t.unique()) > 1 for t in problem["get_inputs"]() if t.dim())  # a norm's ones too


def test_both_passes_of_a_mixture_of_experts_can_be_judged(tmp_path, in_process):
    model = language_model("Mixtral", num_hidden_layers=1, num_local_experts=4).bfloat16().train()
    cut = Cut(from_live(model, [torch.randint(50, (2, 8))], lambda m, x: m(x, labels=x).loss, True))
    texts = [text for text in cut.texts() if "_grouped_mm" in text]
    assert {"grad_" in text for text in texts} == {False, True}
    for text in texts:
        (problem := tmp_path / "problem.py").write_text(text)
        (same := tmp_path / "same.py").write_text(f"{text}\nModelNew = Model\n")
        [result] = kerneltui.check(problem, same, device="cpu")
        assert result.verdict == "ok", result.reason


def test_a_layer_norm_in_16_bits_can_be_judged_without_a_gpu(tmp_path, in_process):
    cut = Cut(from_live(Block().bfloat16(), [torch.randn(64, 8).bfloat16()], None, train=True))
    texts = [text for text in cut.texts() if "native_layer_norm" in text]
    assert {"native_layer_norm_backward" in text for text in texts} == {False, True}
    for text in texts:
        (problem := tmp_path / "problem.py").write_text(text)
        (same := tmp_path / "same.py").write_text(f"{text}\nModelNew = Model\n")
        [result] = kerneltui.check(problem, same, device="cpu")
        assert result.verdict == "ok", result.reason


def test_a_loss_is_judged_beside_the_far_larger_gradient_of_its_logits(tmp_path, in_process):
    model = language_model(num_hidden_layers=1, vocab_size=512).bfloat16().train()
    ids = torch.randint(512, (8, 64))
    cut = Cut(from_live(model, [ids], lambda m, x: m(x, labels=x).loss, True))
    [text] = [text for text in cut.texts() if "nll_loss_backward" in text]
    halved = text.replace("nll_loss_backward(gradient,", "nll_loss_backward(gradient / 2,")
    files = [tmp_path / f"{name}.py" for name in ("problem", "same", "halved")]
    for file, each in zip(files, (text, text, halved), strict=True):
        file.write_text(f"{each}\nModelNew = Model\n")
    same, wrong = kerneltui.check(*files, device="cpu")
    assert same.verdict == "ok", same.reason
    assert "'gradient alone'" in wrong.reason
