import json
import os

import pytest

from kerneltui.engine import bank
from kerneltui.engine.bank import BankEntry, Signature
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.sizes import allowed
from kerneltui.problem.describe import describe
from kerneltui.problem.source import bundled_names, read_problem
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.errors import UserError
from tests.engine.standins import INFO, kernel, new_session


def traced(tmp_path, init, forward, shape):
    file = tmp_path / "mine.py"
    file.write_text(
        "import torch\nfrom torch import nn\n"
        "class Model(nn.Module):\n"
        f"    def __init__(self):\n        super().__init__()\n        {init}\n"
        f"    def forward(self, data):\n        return {forward}\n"
        f"def get_inputs():\n    return [torch.randn{shape}]\n"
    )
    return describe(read_problem(str(file)))


def test_the_stored_signatures_are_those_of_the_bundled_problems():
    """After changing a bundled problem, run this with UPDATE_SIGNATURES=1."""
    fresh = {
        name: Signature.of(describe(read_problem(name))).model_dump(mode="json")
        for name in bundled_names()
    }
    if os.environ.get("UPDATE_SIGNATURES"):
        lines = (f"  {json.dumps(name)}: {json.dumps(it)}" for name, it in fresh.items())
        bank.BUNDLED_SIGNATURES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert json.loads(bank.BUNDLED_SIGNATURES.read_text()) == fresh


@pytest.mark.parametrize(
    ("problem", "init", "forward", "shape"),
    [
        ("softmax", "pass", "nn.functional.softmax(data, dim=-1)", (64, 4096)),
        ("layernorm", "self.norm = nn.LayerNorm((8, 64, 64))", "self.norm(data)", (4, 8, 64, 64)),
        (
            "conv_relu_pool",
            "self.net = nn.Sequential(nn.Conv2d(3,96,11,4,2), nn.ReLU(), nn.MaxPool2d(3,2))",
            "self.net(data)",
            (2, 3, 224, 224),
        ),
    ],
)
def test_the_same_computation_gets_the_bundled_seeds_under_its_own_names(
    tmp_path, problem, init, forward, shape
):
    info = traced(tmp_path, init, forward, shape)
    entries = [entry for entry in bank.bank_entries() if entry.computes(info)]
    assert {entry.name.partition("/")[0] for entry in entries} == {problem}
    source = entries[0].source_for(info)
    assert allowed(parse_plan(source), {}, info, ASSUMED_GPU)
    assert source.partition("*/")[2] == entries[0].source.partition("*/")[2]


def test_a_related_problem_gets_an_example_and_no_seed(tmp_path):
    info = traced(tmp_path, "self.fc = nn.Linear(64, 64)", "self.fc(data).tanh()", (8, 64))
    assert not any(entry.computes(info) for entry in bank.bank_entries())
    assert bank.related_entry(info).name.startswith("matmul/")
    assert bank.related_entry(INFO) is None


def test_entries_are_added_replaced_and_removed():
    for time_us in (2, 1):
        entry = BankEntry(
            name="mine", source=kernel(time_us), signature=Signature.of(INFO), author="user"
        )
        bank.add_entry(entry, replace=True)
    bank.add_entry(entry)  # the same kernel again loses nothing
    with pytest.raises(UserError, match=r"another kernel named mine.*--force"):
        bank.add_entry(entry.model_copy(update={"source": kernel(3)}))
    assert [e.source for e in bank.bank_entries() if e.computes(INFO)] == [kernel(1)]
    bank.remove_entry("mine")
    with pytest.raises(UserError, match="no kernel named mine"):
        bank.remove_entry("mine")
    with pytest.raises(UserError, match="ships with kerneltui"):
        bank.remove_entry(bank.bank_entries()[0].name)


def test_with_no_model_and_no_seed_there_is_no_session(folder):
    with pytest.raises(UserError, match="--seed-file"):
        new_session(folder, models=("none",))
    assert not folder.exists()
