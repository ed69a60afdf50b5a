import json
import re
import subprocess
import sys

import pytest
import torch
import typer
from typer.testing import CliRunner

from kerneltui.capturing import timeline
from kerneltui.cli import capturing
from kerneltui.judge import worker_client
from kerneltui.records.errors import UserError

NET = """
import torch
from torch import nn

rows, width, wide = 12, 16, 48

class Gate(nn.Module):
    def forward(self, x, *, gain):
        return x * x.sigmoid() * gain

class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.gate = nn.Linear(width, wide), nn.Linear(wide, width), Gate()

    def forward(self, x):
        return self.down(self.gate(self.up(self.gate(x, gain=1.0)), gain=0.5))

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.spare = nn.Sequential(Layer(), Layer()), nn.Tanh()

    def forward(self, x):
        return self.layers(x)

def get_inputs():
    return [torch.randn(rows, width)]
"""


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(NET)
    return tmp_path


@pytest.fixture
def command(net, in_process, monkeypatch):
    monkeypatch.setattr("kerneltui.app.capture.ForkServer", worker_client.ForkServer)
    app = typer.Typer()
    capturing.register(app)

    def command(*arguments, device="cpu"):
        words = ["net.py", "--device", device, *arguments]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    return command


def test_submodules_are_listed_by_time_with_the_layers_of_a_stack_together(command, monkeypatch):
    ticks = iter(range(1000))  # a second passes between any two marks
    monkeypatch.setattr(timeline, "perf_counter", lambda: next(ticks))
    found = json.loads(command("--json"))
    assert (found["on_gpu"], found["time_us"], found["own_us"]) == (False, 23e6, 2e6)
    assert [(p["name"], p["calls"], p["time_us"], p["own_us"]) for p in found["submodules"]] == [
        ("layers", 1, 21e6, 3e6),
        ("layers.0", 2, 18e6, 10e6),
        ("layers.0.gate", 4, 4e6, 4e6),
        ("layers.0.up", 2, 2e6, 2e6),
        ("layers.0.down", 2, 2e6, 2e6),
    ]
    gate = found["submodules"][2]
    assert gate["names"] == ["layers.0.gate", "layers.1.gate"]
    assert [s["inputs"] for s in gate["shapes"]] == [["float32[12, 16]"], ["float32[12, 48]"]]


def test_cpu_times_are_labelled(command):
    text = command()
    assert "These are CPU times" in text
    assert re.search(r"^CPU time +share", text, re.M)
    assert re.search(r"--shapes 2 +float32\[12, 48\]", text)


def test_a_submodule_is_written_with_what_it_receives(command, net, load):
    text = command("layers.1.gate", "--set", "rows=7")
    assert "also called with float32[7, 16]: --shapes 1" in text
    assert re.search(r"The example inputs \(1.3 kB\) are in \S+\.pt", text)
    largest = load(net / "net_layers_1_gate.py")
    assert (largest.rows, largest.wide, largest.gain) == (7, 48, 0.5)
    assert largest.Model()(torch.ones(1), gain=2).item() == pytest.approx(1.4621, abs=1e-4)

    told = json.loads(
        command("layers[1].gate", "--shapes", "1", "-o", "first.py", "--json", "--no-save-inputs")
    )
    assert told["saved_inputs"] is None
    assert (told["files"], told["inputs"]) == (["first.py"], ["float32[12, 16]"])
    assert load(net / "first.py").gain == 1.0


def test_a_submodule_keeps_the_autocast_that_the_model_calls_it_under(command, net, load):
    mixed = "with torch.autocast('cuda', torch.bfloat16): return self.layers(x)"
    (net / "net.py").write_text(NET.replace("return self.layers(x)", mixed))
    command("layers.0.up", "-o", "up.py")
    up = load(net / "up.py")
    assert up.Model()(*up.get_inputs()).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["layers.0.gat"], "Did you mean layers.0.gate"),
        (["spare"], "never calls spare"),
        (["layers.0.gate", "--shapes", "3"], r"2: float32\[12, 48\]"),
        (["layers.0", "-o", "net.py"], "net.py exists"),
        (["layers.0", "-o", "layer.cu"], "Python file"),
        (["-o", "layer.py"], "capture PROBLEM SUBMODULE"),
        (["--set", "width=-1"], r"net\.py, line"),
    ],
)
def test_bad_usage(command, net, arguments, cause):
    with pytest.raises(UserError, match=cause):
        command(*arguments)
    assert [path.read_text() for path in net.iterdir()] == [NET]


def test_the_command_itself_loads_no_torch(net):
    code = (
        "import sys; from kerneltui.cli.main import app;"
        "app(['capture', 'net.py', '--json'], standalone_mode=False);"
        "assert 'torch' not in sys.modules"
    )
    found = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert found["submodules"][0]["name"] == "layers"


@pytest.mark.gpu
def test_gpu_times_leave_out_the_hosts(command, net):
    dawdling = "__import__('time').sleep(0.001); return x * x.sigmoid()"
    (net / "net.py").write_text(NET.replace("return x * x.sigmoid()", dawdling))
    found = json.loads(command("--json", device="cuda"))
    [gate] = [part for part in found["submodules"] if part["type"] == "Gate"]
    assert found["on_gpu"]
    assert 0 < gate["time_us"] < 1000 * gate["calls"]
