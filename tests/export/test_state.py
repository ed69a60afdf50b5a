"""Tables and labels that the kernel may assume, and buffers that it must update."""

import copy
import dataclasses

import pytest
import torch
from torch.testing import assert_close

from kerneltui.export.package import export
from kerneltui.judge.judge import Judge
from kerneltui.plan.errors import PlanError
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.records.measurement import JUDGE_VERSION
from tests.export import exports
from tests.export.exports import held_alias, on_a_card_too
from tests.export.test_calls import compiled
from tests.export.test_fallback import one_warning

CHANGES = {
    "loaded": lambda model: model.load_state_dict({"mask": 1 - model.mask}, strict=False),
    "in place": lambda model: model.mask[3].zero_(),
    "through data": lambda model: model.mask.data.add_(1),
    "replaced": lambda model: setattr(model, "mask", 1 - model.mask),
}
eager_and_compiled = pytest.mark.parametrize(
    "wrap", [lambda f: f, compiled], ids=["eager", "compiled"]
)


def assert_alike(function, model, original):
    for _ in range(2):
        x = torch.randn_like(original.cache)
        assert_close(function(x), original(x))
        assert_close(model.state_dict(), original.state_dict())


@on_a_card_too
@eager_and_compiled
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_other_values_in_a_table_run_the_reference(load, device, change, wrap):
    package, model, original = load("stateful")
    function, built = wrap(model), model.mask.clone()
    assert_alike(function, model, original)
    for each in (model, original):
        change(each)
    with one_warning(package, "self.mask does not hold the values"):
        assert_alike(function, model, original)
    package._kernel.warned.clear()
    for each in (model, original):
        each.mask.copy_(built)
    assert_alike(function, model, original)


@on_a_card_too
@eager_and_compiled
def test_a_table_is_read_only_when_it_is_new(load, device, wrap, monkeypatch):
    package, model, original = load("stateful")
    other = copy.deepcopy(model)
    function, x = wrap(model), torch.randn(32, device=device)
    assert_alike(function, model, original)
    other(x)
    monkeypatch.setattr(package.runtime.tables, "checksum", None)
    assert_alike(function, model, original)
    other(x)


@on_a_card_too
@eager_and_compiled
def test_a_table_written_through_an_earlier_address_gives_no_wrong_number(load, device, wrap):
    package, model, original = load("stateful")
    function, alias = wrap(model), held_alias(model.mask)
    alias.copy_(original.mask)
    assert_alike(function, model, original)
    alias.copy_(original.mask)  # as a sync of all the weights does
    assert_alike(function, model, original)
    alias[-1] += 1
    assert function(torch.randn_like(model.cache)).isnan().all()
    with pytest.raises(RuntimeError, match=r"were NaN: self\.mask"):
        function(torch.randn_like(model.cache))
    original.load_state_dict(model.state_dict())
    original.mask.copy_(alias)
    with one_warning(package, "self.mask does not hold the values"):
        assert_alike(function, model, original)


def test_a_graph_holds_the_kernel_only_if_the_tables_are_frozen(load, monkeypatch):
    package, model, _ = load("stateful")
    driver, x = exports.driver_of(package), torch.randn(32)
    model(x)
    monkeypatch.setattr(driver, "current_stream", 5)
    monkeypatch.setattr(driver, "capturing", True)
    with driver.recording() as launched:
        with one_warning(package, "frozen_weights"):
            model(x)
        assert not launched
        with package.frozen_weights():
            model(x)
        assert len(launched) == 1


def test_buffers_are_declared_as_mutated_and_written_back(load):
    package, model, original = load("stateful")
    written = [a.name for a in package.op._schema.arguments if a.alias_info]
    assert written == ["self_cache", "self_calls"]
    model.cache = torch.zeros(32, 2)[:, 1]
    assert_alike(model, model, original)


def test_a_once_launch_cannot_take_a_checked_buffer(compiled_case):
    kernel, _ = compiled_case("stateful", "cpu")
    source = kernel.source.replace('args = ["x", ', "once = true\nargs = [")
    with pytest.raises(PlanError, match=r"self\.cache, a buffer that each call updates"):
        lower(parse_plan(source), {}, kernel.setup.problem, kernel.setup.card)


def test_an_older_verdict_guards_what_the_kernel_is_not_given(compiled_case, tmp_path):
    kernel, built = compiled_case("stateful", "cpu")
    text = kernel.problem.text.replace(
        "__init__()\n", "__init__()\n        self.spare = nn.Parameter(torch.randn(4))\n"
    )
    spare = kernel.setup.problem.parameters[0].model_copy(
        update={"name": "self.spare", "shape": (4,)}
    )
    parameters = (*kernel.setup.problem.parameters, spare)
    info = kernel.setup.problem.model_copy(update={"parameters": parameters})
    kernel = dataclasses.replace(
        kernel,
        problem=kernel.problem.model_copy(update={"files": {"problem.py": text}}),
        setup=kernel.setup.model_copy(update={"problem": info}),
        measurement=kernel.measurement.model_copy(update={"judge_version": 3, "assumed": ()}),
    )
    assert "older judge" in " ".join(export(kernel, tmp_path / "older"))
    package = exports.imported(tmp_path / "older")
    exports.emulate(package, built, tmp_path / "older.so")
    model, x = package.ModelNew().requires_grad_(False), torch.randn(32)
    with exports.driver_of(package).recording() as launched:
        model(x)  # `spare` is random, so even the older judge varied it
        model.mask.fill_(1)
        with one_warning(package, "self.mask does not hold"):
            model(x)
    assert len(launched) == 1


def test_the_readme_states_the_memory_and_the_flag(compiled_case, tmp_path):
    kernel, _ = compiled_case("stateful", "cpu")
    memory = {"scratch_bytes": 0, "packed_bytes": 33_554_432}
    kernel = dataclasses.replace(
        kernel,
        problem=kernel.problem.model_copy(update={"ignore_nan": True}),
        measurement=kernel.measurement.model_copy(update=memory),
    )
    caveats = " ".join(export(kernel, tmp_path / "stated"))
    readme = (tmp_path / "stated" / "README.md").read_text()
    assert "0 B of scratch, 33.6 MB of packed weights" in readme
    assert "-o stated --precision fp32 --ignore-nan" in readme
    assert "--ignore-nan" in caveats and "self.mask" in caveats
    assert "skip_buffer_updates" not in caveats


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_torchs_own_graphs_follow_a_table(load, device):
    package, model, original = load("stateful")
    function = compiled(model, "inductor", mode="reduce-overhead")
    for _ in range(2):
        assert_alike(function, model, original)
    for each in (model, original):
        each.mask.data.add_(1)
    with one_warning(package, "self.mask"):
        assert_alike(function, model, original)


async def test_what_the_judge_finds_assumed_is_what_these_tests_guard(compiled_case, in_process):
    kernel, _ = compiled_case("stateful", "cpu")
    async with Judge(kernel.problem, "cpu") as judge:
        measurement = await judge.measure(kernel.source)
    assert (measurement.verdict, measurement.assumed) == ("ok", kernel.measurement.assumed)


def scores_and_labels(device):
    torch.manual_seed(0)
    return torch.randn(32, 8).to(device), torch.randint(8, (32,)).to(device)


@on_a_card_too
@eager_and_compiled
def test_an_ignored_label_runs_the_reference(load, device, wrap):
    package, model, original = load("loss")
    function, (scores, labels) = wrap(model), scores_and_labels(device)
    for _ in range(2):
        assert_close(function(scores, labels), original(scores, labels))
    held_alias(labels)[-1] = -100
    with one_warning(package, "labels holds a label of -100"):
        assert_close(function(scores, labels), original(scores, labels))


def test_a_capture_of_labels_gets_the_reference_even_when_frozen(load, monkeypatch):
    package, model, _ = load("loss")
    driver, inputs = exports.driver_of(package), scores_and_labels("cpu")
    model(*inputs)
    monkeypatch.setattr(driver, "current_stream", 5)
    monkeypatch.setattr(driver, "capturing", True)
    with driver.recording() as launched, package.frozen_weights(), one_warning(package, "replay"):
        model(*inputs)
    assert not launched


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_replay_ignores_a_later_label(load, device):
    package, model, original = load("loss")
    (scores, labels), graph = scores_and_labels(device), torch.cuda.CUDAGraph()
    assert_close(model(scores, labels), original(scores, labels))
    with one_warning(package, "replay"), torch.cuda.graph(graph):
        losses = model(scores, labels)
    labels[::3] = -100
    graph.replay()
    assert_close(losses, original(scores, labels))


@pytest.mark.parametrize(("judge_version", "is_guarded"), [(3, True), (JUDGE_VERSION, False)])
def test_an_older_judge_never_tried_the_label(compiled_case, tmp_path, judge_version, is_guarded):
    kernel, _ = compiled_case("loss", "cpu")
    stamp = {"judge_version": judge_version, "assumed_labels": ()}
    kernel = dataclasses.replace(kernel, measurement=kernel.measurement.model_copy(update=stamp))
    assert ("-100" in " ".join(export(kernel, tmp_path / "older_loss"))) == is_guarded
    (plan,) = tmp_path.glob("older_loss/kernels/*/plan.py")
    assert ("assumed_labels" in plan.read_text()) == is_guarded
