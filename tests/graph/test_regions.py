"""Each region's problem file, put back in its place, gives the model's own results."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from kerneltui.graph.runtime.applying import compile_in_place
from kerneltui.graph.subject import Case, Subject, from_live
from kerneltui.records.sizes import Dynamic, Point, Range
from tests.graph.models import WIDTHS, Cut, convolutional, language_model

pytestmark = pytest.mark.usefixtures("no_code_generation")


def tokens(*shape):
    return torch.randint(1, 50, shape, generator=torch.Generator().manual_seed(1))


def generate(**options):
    def run(model, ids):
        made = model.generate(
            ids, max_new_tokens=5, output_logits=True, return_dict_in_generate=True, **options
        )
        return made.sequences, made.logits

    return run


def padded(model, ids):
    mask = torch.ones_like(ids)
    mask[0, -3:] = 0
    return model(ids, attention_mask=mask).last_hidden_state


def in_autocast(model, x):
    with torch.autocast("cpu", torch.bfloat16):
        return model(x)


def logits(model, ids):
    return model(ids, use_cache=False).logits


def vision_transformer():
    config = transformers.ViTConfig(**WIDTHS, image_size=16, patch_size=4)
    return transformers.ViTForImageClassification(config).eval()


def pictures():
    return torch.randn(2, 3, 16, 16)


CASES = {
    "a static cache": lambda: (
        language_model(),
        tokens(1, 6),
        generate(cache_implementation="static"),
    ),
    "a dynamic cache": lambda: (language_model(), tokens(2, 6), generate()),
    "a sliding window": lambda: (
        language_model("Gemma2", head_dim=8, sliding_window=8, pad_token_id=0),
        tokens(2, 6),
        generate(),
    ),
    "a padded batch": lambda: (
        transformers.BertModel(transformers.BertConfig(**WIDTHS)).eval(),
        tokens(2, 9),
        padded,
    ),
    "experts": lambda: (
        language_model("Mixtral", num_local_experts=4, num_hidden_layers=1).bfloat16(),
        tokens(1, 8),
        logits,
    ),
    "patches": lambda: (vision_transformer(), pictures(), lambda model, x: model(x).logits),
    "channels last": lambda: (
        convolutional().to(memory_format=torch.channels_last),
        pictures().to(memory_format=torch.channels_last),
        None,
    ),
    "autocast": lambda: (convolutional(), pictures(), in_autocast),
}


def assert_gives_the_same(subject, cut, inputs=None):
    inputs = inputs or subject.cases[0].draw(1)
    with subject.undisturbed():
        expected = subject.call(inputs), [p.grad for p in subject.model.parameters()]
    applier = cut.applier()
    torch.compiler.reset()
    with subject.undisturbed():
        applier.apply(subject.model)
        got = subject.call(inputs), [p.grad for p in subject.model.parameters()]
    torch.testing.assert_close(got, expected)
    return applier.report()


@pytest.mark.parametrize("name", CASES)
def test_a_model_is_the_same_with_its_regions_whole_and_split(name):
    model, given, run = CASES[name]()
    subject = from_live(model, [given], run, train=False)
    cut = Cut(subject)
    assert len(cut.found) == len(cut.cutter.find(cut.cutter.usual_spans()))
    for _ in range(2):
        assert all(line.places for line in assert_gives_the_same(subject, cut))
        assert len(cut.calls) == round(sum(found.repeats for found in cut.found))
        cut.split()
        cut.split()


@pytest.mark.parametrize("name", ["experts", "channels last"])
def test_nothing_of_these_stays_with_torch(name):
    model, given, run = CASES[name]()
    assert not Cut(from_live(model, [given], run, train=False)).cutter.left_to_torch()


def test_a_static_cache_keeps_the_mark_that_cuda_graphs_need():
    model = language_model(num_hidden_layers=1)
    compile_in_place(model, lambda module, inputs, **_: module.forward, None)
    config = transformers.CompileConfig()
    config._compile_all_devices = True
    cache = transformers.StaticCache(model.config, max_cache_len=12)
    model.generate(tokens(1, 6), max_new_tokens=2, past_key_values=cache, compile_config=config)
    assert cache.layers[0].keys._dynamo_static_input_type


def test_training_has_regions_in_both_passes_and_keeps_its_gradients():
    model = language_model().train()
    subject = from_live(model, [tokens(2, 7)], lambda m, x: m(x, labels=x).loss, train=True)
    cut = Cut(subject)
    assert any(cut.cutter.name(found).endswith("-backward") for found in cut.found)
    assert all(line.places for line in assert_gives_the_same(subject, cut))


def test_layers_are_a_loop_and_the_attention_says_what_it_is():
    [text] = Cut(from_live(language_model(), [tokens(1, 6)], logits, train=False)).texts()
    assert text.count("F.scaled_dot_product_attention(") == 1
    assert "is_causal=True, enable_gqa=True" in text
    assert "for i, layer in enumerate(self.layers):" in text
    assert "query_states = F.linear(input_layernorm, self.q_proj)" in text


def test_a_mask_that_hides_nothing_is_left_out():
    model = transformers.BertModel(transformers.BertConfig(**WIDTHS)).eval()
    [text] = Cut(from_live(model, [tokens(2, 9)], None, train=False)).texts()
    assert "scaled_dot_product_attention(" in text and "attn_mask" not in text


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("case", ["a padded batch", "no mask", "causal"])
def test_an_attention_that_torch_cannot_fuse_is_the_same_region(case, dtype):
    bert = transformers.BertModel(transformers.BertConfig(**WIDTHS))
    model = (language_model() if case == "causal" else bert).eval().to(dtype)
    run = {"a padded batch": padded, "no mask": None, "causal": logits}[case]
    subject = from_live(model, [tokens(2, 9)], run, train=False)
    fused = Cut(subject)
    with sdpa_kernel(SDPBackend.MATH):
        assert "softmax" not in Cut(subject).texts()[0]
        assert all(line.places for line in assert_gives_the_same(subject, fused))


def test_a_window_is_not_taken_for_a_causal_mask_while_the_text_is_shorter():
    model = language_model("Mistral", sliding_window=8)
    cases = [Case({"tokens": n}, 1, lambda seed, n=n: [tokens(1, n)]) for n in (7, 6, 5)]
    dynamic = Dynamic(ranges=(Range(name="tokens", low=2, high=16),), timed=(Point((7,)),))
    cut = Cut(Subject(model, cases, logits, dynamic=dynamic))
    assert any("DYNAMIC" in text for text in cut.texts())
    assert not any("DYNAMIC" in text and "is_causal" in text for text in cut.texts())


def test_one_region_serves_a_range_and_torch_runs_outside_it():
    def case(batch, length):
        return Case({"batch": batch, "tokens": length}, 1, lambda seed: [tokens(batch, length)])

    ranges = (Range(name="batch", low=1, high=4), Range(name="tokens", low=1, high=16))
    dynamic = Dynamic(ranges=ranges, timed=(Point((4, 16)),))
    cases = [case(4, 16), case(3, 9), case(2, 5)]
    subject = Subject(language_model(), cases, logits, dynamic=dynamic)
    cut = Cut(subject)
    assert 'DYNAMIC = ["batch=1..4", "tokens=1..16"]' in cut.texts()[0]
    assert assert_gives_the_same(subject, cut, [tokens(1, 11)])[0].places == 1
    [outside] = assert_gives_the_same(subject, cut, [tokens(2, 17)])
    assert (outside.places, outside.causes) == (0, ("tokens is 17, outside 1..16",))


class Mixed(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, x):
        x = nn.functional.dropout(self.first(x).relu(), 0.5)
        torch._dynamo.graph_break()
        return self.second(x).tanh()


def test_what_stays_with_torch_is_listed_with_its_cause():
    cut = Cut(from_live(Mixed(), [torch.randn(4, 8)], None, train=False))
    assert any("random numbers" in cause for cause in cut.cutter.left_to_torch())
    assert any("graph_break" in cause for cause in cut.recording.untraced)


def test_a_package_for_another_model_says_why_and_warns():
    def layer(width):
        return nn.Sequential(nn.Linear(width, width), nn.GELU())

    applier = Cut(from_live(layer(8), [torch.randn(4, 8)], None, train=False)).applier(patience=1)
    assert "no applied model has run yet" in str(applier.report())
    wider = applier.apply(layer(16))
    with torch.no_grad(), pytest.warns(UserWarning, match="a length is 16, and it was made for 8"):
        wider(torch.randn(4, 16))


def test_gradients_are_right_though_the_kernels_were_made_for_inference():
    model, x = convolutional(), pictures()
    cut = Cut(from_live(model, [x], None, train=False), splits=1)
    assert_gives_the_same(from_live(model, [x], None, train=True), cut)
