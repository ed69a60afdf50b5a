"""Searches through the real command, judge and emulator."""

import json
import re
import shutil
import signal
import subprocess
import sys

from tests.engine.standins import answer, prompts

NORMALIZE = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(64))

    def forward(self, x):
        return x / x.square().sum(1, keepdim=True).sqrt() * self.weight

def get_inputs():
    return [torch.randn(4, 64)]
"""


def command(line):
    return [sys.executable, "-m", "kerneltui", *line.split(), "--json"]


def kerneltui(folder, line):
    done = subprocess.run(command(line), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_tuning_search_survives_ctrl_c_and_ends_with_a_right_best(tmp_path):
    line = "run softmax --headless --rounds 1 --ideas 1 --branches 1 --device cpu --session s"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(line), cwd=tmp_path, **pipes) as search:
        next(progress for progress in search.stderr if " ok: " in progress)
        search.send_signal(signal.SIGINT)
        output, errors = search.communicate()
    assert (search.returncode, json.loads(output)["state"]) == (130, "stopped")
    assert "Traceback" not in errors

    shown = kerneltui(tmp_path, "resume s")
    candidates = {candidate["id"]: candidate for candidate in shown["candidates"]}
    assert (shown["state"], candidates[shown["best"]]["verdict"]) == ("done", "ok")
    assert [c["verdict"] for c in candidates.values() if c["round"] == 1] == ["ok"]


def test_the_prompts_own_example_is_right_and_runs_only_with_consent(tmp_path):
    (tmp_path / "normalize.py").write_text(NORMALIZE)
    kerneltui(tmp_path, "new normalize.py --model mailbox --rounds 0 --device cpu --session s")
    kerneltui(tmp_path, "step s")
    example = re.search(r"```cuda\n.*?```", prompts(tmp_path / "s")[0].read_text(), re.S)[0]
    answer(tmp_path / "s", example, example.replace("block_sum(sum)", "block_sum(sums)"))

    shutil.copytree(tmp_path / "s", tmp_path / "copy")
    shown = kerneltui(tmp_path, "step copy")
    assert [c["verdict"] for c in shown["candidates"]] == ["needs_gpu", "compile_error"]
    assert "rsqrtf(kt::block_sum(sums));`" in prompts(tmp_path / "copy", "repair")[0].read_text()
    shown = kerneltui(tmp_path, "step copy --device cpu")
    assert (shown["candidates"][0]["verdict"], shown["best"]) == ("ok", 1)
