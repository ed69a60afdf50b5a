"""What is rewritten for a package must mean what it meant to the judge."""

import importlib
import sys
import types
from pathlib import Path

import pytest
import torch

from kerneltui.export import package
from kerneltui.export.reference import main_module, reference_files
from kerneltui.export.runtime import guard, members, reference_spec
from kerneltui.problem.load import load_module
from kerneltui.problem.state import State
from kerneltui.records.errors import UserError
from kerneltui.records.problem import ProblemSource
from tests.export import exports

MAIN = """#!/usr/bin/env python
# coding: latin-1
import math, exported_parts.sizes
import exported_parts.sizes as direct
from exported_helper import (
    depth,
)
note = "é"; rows = 4; doubled = 2 * rows  # follows
if rows:
    mode = "sum"
area = (rows * depth, exported_parts.sizes.width, direct.width, math.pi)
def get_inputs():  # only what the problem uses is exported
    return [note, doubled, mode, area]
"""
FILES = {
    "1-main.py": MAIN,
    "exported_helper.py": "if 1: import exported_parts.sizes as s\ndepth = s.width",
    "exported_parts/sizes.py": "from exported_parts.base import unit\nwidth = 3 * unit",
    "exported_parts/base.py": "unit = 5",
}


def test_the_reference_is_a_package_with_the_judges_constants(tmp_path, monkeypatch):
    overrides = {"rows": "2e1", "mode": "mean", "depth": "math.floor(7.5)"}
    problem = ProblemSource(name="p", main="1-main.py", files=FILES, overrides=overrides)
    for name, text in reference_files(problem).items():
        (path := tmp_path / "rewritten" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (tmp_path / "rewritten" / "runtime").symlink_to(Path(package.__file__).parent / "runtime")
    monkeypatch.syspath_prepend(tmp_path)
    ours = importlib.import_module(f"rewritten.original.{main_module(problem)}")
    assert "exported_helper" not in sys.modules
    judges = load_module(problem, overrides)
    for name in ("note", "rows", "doubled", "mode", "area"):
        assert repr(getattr(ours, name)) == repr(getattr(judges, name))


def test_a_file_outside_the_problems_folder_is_refused():
    problem = ProblemSource(name="p", main="p.py", files={"p.py": "", "../../x.py": ""})
    with pytest.raises(UserError, match="outside its folder"):
        reference_files(problem)


def test_every_name_of_the_judges_leads_to_its_tensor():
    model, linear = torch.nn.Module(), torch.nn.Linear(2, 2)
    model.named = torch.nn.Sequential()
    model.named.add_module("first", linear)
    model.table = torch.nn.ModuleDict({"a-b": torch.nn.BatchNorm1d(2), "tied": linear})
    model.listed = torch.nn.ParameterList([torch.ones(1)])
    model.plain, model.nested = torch.ones(1), [[torch.ones(1)]]
    state = State(model)
    for name, first in {**{name: name for name in state.tensors}, **state.aliases}.items():
        assert members.follow(model, members.steps_of(name)) is state.tensors[first]


@pytest.mark.parametrize(
    ("layer", "matters"),
    [
        (lambda: torch.nn.Linear(4, 4), False),
        (lambda: torch.nn.InstanceNorm1d(3), False),
        (lambda: torch.nn.InstanceNorm1d(3, track_running_stats=True), True),
        (lambda: torch.nn.Dropout(0.0), False),
        (lambda: torch.nn.Dropout(0.1), True),
    ],
)
def test_eval_mode_is_required_only_where_it_matters(layer, matters):
    reference = types.SimpleNamespace(Model=layer, get_inputs=lambda: torch.randn(2, 3, 4))
    verified = reference_spec.read_reference(reference, eval_mode=True).model
    assert guard._layer_differs(layer().eval(), verified) is None
    assert bool(guard._layer_differs(layer().train(), verified)) is matters


def test_reading_the_reference_finds_side_effects_and_leaves_the_generators_alone(tmp_path):
    (tmp_path / "needs_data.py").write_text(
        "import torch\n"
        "class Model(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        self.last = x * 2\n"
        "        return self.last, x.sum().item()\n"
        "def get_inputs(): return [torch.randn(3)]\n"
    )
    before = torch.get_rng_state()
    spec = reference_spec.read_reference(exports.imported(tmp_path / "needs_data"), eval_mode=False)
    assert not spec.has_fixed_result
    assert spec.side_effects == ("self.last",)
    assert torch.equal(torch.get_rng_state(), before)
