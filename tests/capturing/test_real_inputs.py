"""The example tensors are saved for the judge, and their values go nowhere else."""

import re

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import kerneltui
from kerneltui.capturing import pipeline
from kerneltui.cli.main import app
from kerneltui.export.package import export
from kerneltui.problem import captured
from kerneltui.records.paths import data_dir
from tests.engine.standins import answer
from tests.export.exports import verified

X = torch.tensor([[73125.25, -41857, 92675, 55359], [-68725, 34275, 87951, -26425]])
KERNEL = """/* plan
[[launch]]
kernel = "twice"
grid = [1]
block = ["x.numel()"]
args = ["x", "out"]
*/
__global__ void twice(const float* x, float* out) { out[threadIdx.x] = 2 * x[threadIdx.x]; }
"""


def saved(path):
    return captured.load(re.search(r'^CAPTURED_INPUTS = "(\w+)"$', path.read_text(), re.M)[1])


def shown_in(data, tensor):
    """Its values that are there as text, to three digits or more, or as bytes."""
    values = tensor.flatten().tolist()
    starts = [f"{int(abs(value))}" for value in values]
    starts += [f"{abs(value):.2e}"[:4] + r"\d*e\+?0?4" for value in values]
    found = [s for s in starts if re.search(rf"(?<![\w.]){s}(?![\da-f])".encode(), data)]
    return found + [t for t in tensor.flatten(0, -2) if t.numpy().tobytes() in data][:1]


def test_they_are_saved_as_they_were_and_as_a_plan_names_them(tmp_path, capsys):
    def step(*rows, state, out):
        return out.copy_(rows[0].mul_(2) + rows[1] + state["sum"])

    x, out = X.clone(), torch.zeros(4, 2).T
    kwargs = {"state": {"sum": X + 1}, "out": out}
    inputs = saved(kerneltui.capture(step, x, x, kwargs=kwargs, path=tmp_path / "p.py"))
    expected = {"rows0": X, "rows1": X, "state['sum']": X + 1, "target": torch.zeros(2, 4)}
    torch.testing.assert_close(inputs, expected, rtol=0, atol=0)
    [file] = (data_dir() / "captured").iterdir()
    assert f"(128 B) are in {file}" in capsys.readouterr().err
    assert file.stat().st_mode & 0o777 == 0o600


def test_they_are_not_saved_if_told_so_or_if_the_capture_is_refused(tmp_path):
    path = kerneltui.capture(torch.relu, X, path=tmp_path / "p.py", save_inputs=False)
    assert "CAPTURED_INPUTS" not in path.read_text()
    with pytest.raises(kerneltui.UserError, match="draws random"):
        kerneltui.capture(nn.Dropout(), X, path=tmp_path / "q.py")
    assert not list(data_dir().iterdir())


def test_very_large_ones_are_saved_only_if_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_MOST_SAVED_BYTES", 31)
    with pytest.warns(UserWarning, match="not saved.*They take 32 B: --save-inputs"):
        kerneltui.capture(torch.relu, X, path=tmp_path / "p.py")
    assert not list(data_dir().iterdir())
    assert saved(kerneltui.capture(torch.relu, X, path=tmp_path / "q.py", save_inputs=True))


def test_a_data_folder_that_cannot_be_written_does_not_lose_the_capture(tmp_path):
    (data_dir() / "captured").touch()
    with pytest.warns(UserWarning, match="not saved.*Cannot write"):
        path = kerneltui.capture(torch.relu, X, path=tmp_path / "p.py")
    assert "CAPTURED_INPUTS" not in path.read_text()


@pytest.mark.parametrize(
    "example",
    [
        X,
        X.abs(),
        X[:1, :1],
        X.abs()[:1, :1].expand(3, 3).triu(),
        torch.tensor([[31337]]),
        torch.tensor([[31337, 4219, 27183, 16181, 14142]]),
        torch.tensor([[31337, 4219, -100, -100, -100]]),
        torch.tensor([0, 4219, 16181, 31337]),
    ],
)
def test_no_value_is_written(tmp_path, example):
    path = kerneltui.capture(lambda x: x * 2, example, path=tmp_path / "p.py")
    assert not shown_in(path.read_bytes(), example[example.abs() > 100][None])


def test_nor_one_that_the_module_kept_from_an_earlier_call(tmp_path):
    class Remembering(nn.Module):
        def __init__(self):
            super().__init__()
            self.last = torch.zeros(2, 4)
            self.register_buffer("first", torch.zeros(2, 4))
            self.register_buffer("cache", torch.zeros(200, 4), persistent=False)

        def forward(self, x):
            result = x - self.last + self.first + self.cache[:2]
            self.last, self.first[:], self.cache[:2] = x, x, x
            return result

    model = Remembering()
    model(X)
    path = kerneltui.capture(model, X, path=tmp_path / "p.py")
    assert list(tmp_path.iterdir()) == [path]  # and no tables
    assert not shown_in(path.read_bytes(), X)


def test_no_value_reaches_a_prompt_a_session_a_report_a_data_set_or_an_export(
    tmp_path, monkeypatch, in_process
):
    def cli(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False).output

    monkeypatch.chdir(tmp_path)
    kerneltui.capture(lambda x: x * 2, X, path="problem.py")
    cli("new problem.py --model mailbox --rounds 0 --branches 2 --no-bank --device cpu --session s")
    cli("step s")
    wrong = KERNEL.replace("= 2 * x", "= x[0] == 75 * 975.f + 0.25f ? 0 : 2 * x")
    answer(tmp_path / "s", *(f"```cuda\n{kernel}```" for kernel in (KERNEL, wrong)))
    shown = cli("step s") + cli("show s --json")
    assert "#1 ok" in shown
    assert re.search("#2 wrong.*captured inputs", shown)
    cli("report s -o report.md")
    cli("dataset s -o rows.jsonl")
    (tmp_path / "kernel.cu").write_text(KERNEL)
    export(verified(tmp_path / "kernel.cu"), tmp_path / "package")

    files = {
        str(p.relative_to(tmp_path)): p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()
    }
    assert {"report.md", "rows.jsonl", "s/session.db", "package/README.md"} < files.keys()
    assert shown_in(next((data_dir() / "captured").iterdir()).read_bytes(), X)  # it would be seen
    files["output"] = shown.encode()
    assert not {name: found for name, data in files.items() if (found := shown_in(data, X))}
