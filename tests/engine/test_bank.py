import json
import os
import shutil
from pathlib import Path

import pytest

from kerneltui.engine.bank import storage
from kerneltui.engine.bank.entry import BankEntry, Signature
from kerneltui.engine.bank.matching import Match, entries_for, match, related_entry, seeds_for
from kerneltui.engine.bank.renaming import renamed
from kerneltui.engine.bank.storage import add_entry, read_bank, remove_entry
from kerneltui.judge.judge import Judge
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.sizes import allowed
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records.card import ASSUMED_GPU, EMULATOR
from kerneltui.records.errors import UserError
from kerneltui.records.paths import bundled_kernels, data_dir
from tests.engine.standins import A100, H100, INFO, kernel, new_session
from tests.problem.test_graph import problem


def traced(*args):
    return describe(problem(*args))


def entry_of(info, plan="", args='"x", "out"', **fields):
    source = kernel(plan=plan).replace('"x", "out"', args)
    fields = {"name": "mine", "author": "user", "source": source, **fields}
    return BankEntry(signature=Signature.of(info), **fields)


def args_for(info, entry):
    (found,) = entries_for(info, [entry])
    return parse_plan(found.source).launch[0].args


def test_the_stored_signatures_are_those_of_the_bundled_problems():
    """After changing a bundled problem, run this with UPDATE_SIGNATURES=1."""
    fresh = {
        path.parent.relative_to(bundled_kernels()).as_posix(): Signature.of(
            describe(read_problem(str(path)))
        ).model_dump(mode="json")
        for path in sorted(bundled_kernels().rglob("problem.py"))
    }
    if os.environ.get("UPDATE_SIGNATURES"):
        lines = (f"  {json.dumps(name)}: {json.dumps(it)}" for name, it in fresh.items())
        storage.BUNDLED_SIGNATURES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert json.loads(storage.BUNDLED_SIGNATURES.read_text()) == fresh


def test_a_bundled_kernel_is_unchanged_for_its_own_problem():
    for entry in read_bank().entries:
        assert match(entry, entry.signature) is Match.GRAPH
        assert renamed(entry, entry.signature) == entry


NORM = ("return F.layer_norm(rows, gain.shape, gain, x, 1e-3)", "x=96; gain=96; rows=5, 96")
CONV = (
    "return F.max_pool2d(F.conv2d(image, w, b, 2, 1).relu(), 2)",
    "b=32; w=32, 3, 5, 5; image=1, 3, 19, 19",
)
LOOP = (
    "return torch.stack([(x := (self.b(x) + self.a(row)).tanh()) for row in h])",
    "x=2, 64; h=4, 2, 64",
    "self.b, self.a = nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False)",
)
NET = "self.net = nn.Sequential(nn.Conv2d(3,96,11,4,2), nn.ReLU(), nn.MaxPool2d(3,2))"


@pytest.mark.parametrize(
    ("bundled", "mine"),
    [
        ("softmax", ("return F.softmax(data, dim=-1)", "data=64, 4096")),
        ("layernorm", ("return self.n(a)", "a=4, 8, 64", "self.n = nn.LayerNorm((8, 64), 1e-3)")),
        ("layernorm", NORM),
        ("conv_relu_pool", ("return self.net(data)", "data=2, 3, 224, 224", NET)),
        ("conv_relu_pool", CONV),
        ("rnn", LOOP),
    ],
)
def test_the_same_computation_gets_the_bundled_seeds_under_its_own_names(bundled, mine):
    info, bank = traced(*mine), read_bank()
    seeds = seeds_for(info, bank.entries)
    assert {seed.name.partition("/")[0] for seed in seeds} == {bundled}
    portable = [seed for seed in seeds if not parse_plan(seed.source).arch]
    assert all(allowed(parse_plan(seed.source), {}, info, ASSUMED_GPU) for seed in portable)
    assert (
        portable[0].source.partition("*/")[2]
        == bank.find(portable[0].name).source.partition("*/")[2]
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("name", "mine"),
    [
        ("layernorm/chunked_moments", NORM),
        ("conv_relu_pool/fused_patch", CONV),
        ("rnn/step_launches", LOOP),
    ],
)
async def test_a_renamed_kernel_is_right_at_other_widths_and_constants(name, mine, device):
    (seed,) = seeds_for(traced(*mine), [read_bank().find(name)])
    async with Judge(problem(*mine), device) as judge:
        measurement = await judge.measure(seed.source)
    assert measurement.verdict == "ok", measurement.reason


@pytest.mark.parametrize(
    "body", ["return x.softmax(0)", "return x @ y.T", "return x @ x", "return (x @ y).T"]
)
def test_the_same_operators_wired_otherwise_get_no_seed(body):
    assert not entries_for(traced(body, "x=8, 8; y=8, 8"), read_bank().entries)


def test_another_constant_matches_only_if_the_plan_reads_it_or_it_follows_a_size():
    ours = traced("return x * self.gain", "x=64", "self.gain = 3.5")
    theirs = traced("return v * 1.5", "v=32")
    assert not entries_for(theirs, [entry_of(ours)])
    assert args_for(theirs, entry_of(ours, args='"x", "self.gain"')) == ["v", "(1.5)"]
    scaled = entry_of(traced("return x / x.shape[0] ** 0.5", "x=64"))
    assert match(scaled, Signature.of(traced("return x / 10", "x=100"))) is Match.OUTLINE
    assert match(scaled, Signature.of(traced("return x / 7", "x=100"))) is Match.NONE


def test_a_plan_over_all_layers_follows_another_depth_and_other_names():
    def stack(name, part, depth):
        layer = f"nn.ModuleDict({{'{part}': nn.Linear(8, 8, bias=False)}})"
        body = f"[(x := layer.{part}(x).relu()) for layer in self.{name}]; return x"
        return traced(
            body, "x=2, 8", f"self.{name} = nn.ModuleList({layer} for _ in range({depth}))"
        )

    ours, theirs = stack("layers", "q", 2), stack("blocks", "up", 5)
    args = '"self.layers[:].q.weight", "self.layers[t - 1].q.weight.shape[0]"'
    assert args_for(theirs, entry_of(ours, args=args)) == [
        "self.blocks[:].up.weight",
        "self.blocks[t - 1].up.weight.shape[0]",
    ]
    assert not entries_for(theirs, [entry_of(ours, args='"self.layers[1].q.weight"')])


@pytest.mark.parametrize("ids", ["input_ids", "tokens"])
def test_a_bundled_decode_step_follows_another_depth(ids, tmp_path):
    entry = read_bank().find("models/llama_decode/step/persistent_step")
    text = (bundled_kernels() / "models/llama_decode/step/problem.py").read_text()
    (tmp_path / "step.py").write_text(text.replace("(16)", "(2)").replace("input_ids", ids))
    expected = [name.replace("input_ids", ids) for name in parse_plan(entry.source).launch[0].args]
    assert args_for(describe(read_problem(str(tmp_path / "step.py"))), entry) == expected


def test_a_plan_gives_way_to_inputs_with_its_own_names():
    plan = '[tune]\nK = [1, 2]\n[scratch.sums]\ndtype = "float32"\nshape = ["K"]'
    ours = entry_of(traced("return x - y", "x=8; y=8"), plan, '"x", "y", "sums"', tuned={"K": 2})
    info = traced("return K - sums", "sums=8; K=8")
    (found,) = entries_for(info, [ours])
    assert parse_plan(found.source).launch[0].args == ["K", "sums", "sums_"]
    assert found.tuned == {"K_": 2}
    assert allowed(parse_plan(found.source), found.tuned, info, ASSUMED_GPU)


def test_an_entry_of_the_first_release_still_seeds_by_its_operators():
    shutil.copytree(Path(__file__).with_name("released") / "bank", data_dir() / "bank")
    info = traced("self.kept.copy_(v); return 2 * v", "v=256", "self.kept = torch.zeros(256)")
    (seed,) = seeds_for(info, read_bank().entries)
    assert seed.name == "cached/best-b93ece" and not seed.signature.graph
    assert parse_plan(seed.source).launch[0].args == ["v", "out"]


def test_the_few_winners_that_seed_are_the_newest_that_fit_from_each_gpu():
    def winner(name, device, plan=""):
        fields = {"name": name, "session": name, "device": device}
        return entry_of(INFO, f"{plan}\n# {name}", **fields)

    winners = [winner("a", "A100"), *(winner(f"h{n}", "H100") for n in range(5))]
    winners.append(winner("misfit", "T4", 'requires = ["x.numel() == 7"]'))
    assert [seed.name for seed in seeds_for(INFO, winners)] == ["a", "h2", "h3", "h4"]


def test_a_related_problem_gets_an_example_for_its_gpu_and_no_seed():
    info, entries = traced("return (x @ w).tanh()", "x=8, 64; w=64, 64"), read_bank().entries
    assert not seeds_for(info, entries)
    examples = [related_entry(info, card, entries) for card in (H100, A100, EMULATOR)]
    assert all(example.name.startswith("matmul/") for example in examples)
    assert [parse_plan(example.source).arch for example in examples] == ["sm_90a", "sm_80", None]
    assert related_entry(INFO, H100, entries) is None
    others = [entry.model_copy(update={"taken_from": "x"}) for entry in entries]
    assert related_entry(info, H100, others) is None


def test_entries_are_added_replaced_and_removed():
    for time_us in (2, 1):
        add_entry(entry := entry_of(INFO, source=kernel(time_us)), replace=True)
    add_entry(entry)  # the same kernel again loses nothing
    with pytest.raises(UserError, match=r"another kernel named mine.*--force"):
        add_entry(entry.model_copy(update={"source": kernel(3)}))
    assert read_bank().find("mine").source == kernel(1)
    remove_entry(read_bank(), "mine")
    with pytest.raises(UserError, match="no kernel named mine"):
        remove_entry(read_bank(), "mine")
    with pytest.raises(UserError, match="ships with kerneltui"):
        remove_entry(read_bank(), read_bank().entries[0].name)


def test_with_no_model_and_no_seed_there_is_no_session(folder):
    with pytest.raises(UserError, match="--seed-file"):
        new_session(folder, models=("none",))
    assert not folder.exists()
