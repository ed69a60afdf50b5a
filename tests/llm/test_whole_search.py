"""A search from the command line to the verdicts, through each hosted SDK."""

import json
import subprocess
import sys

import pytest

from kerneltui.llm.prices import Tokens, tariff_of
from kerneltui.records.settings import Settings
from tests.llm.conftest import SPECS
from tests.llm.server import KEYS, Answer, Refusal
from tests.llm.test_edits import edit

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2

def get_inputs():
    return [torch.randn(256)]
"""
KERNEL = """Here it is.
```cuda
/* plan
[[launch]]
kernel = "twice"
grid = [1]
block = [256]
args = ["x", "out"]
*/
__global__ void twice(const float* x, float* out) { out[threadIdx.x] = x[threadIdx.x] * %s; }
```
"""
IDEAS = '[{"title": "Use a float factor", "category": "compute", "hypothesis": "No conversion."}]'


@pytest.mark.parametrize("provider", ["openai", "gemini", "anthropic"])
def test_a_search_runs_to_the_end(provider, server, tmp_path):
    (tmp_path / "twice.py").write_text(PROBLEM)
    server.script(
        Refusal(429, headers={"Retry-After": "0"}),
        Answer(KERNEL % "3"),
        Answer(edit("* 3;", "* 2;")),  # the repair
        Answer(IDEAS),
        Answer(f"Your keys are {list(KEYS.values())}", ending="length"),
        Answer(edit("* 4;", "* 2.0f;")),  # the same call, with more room
        Answer(edit("* 2;", "* 2.0f;")),  # asked again, since that edit does not apply
    )
    command = f"run twice.py --model {SPECS[provider]} --session s --json --device cpu --no-bank"
    command += " --rounds 1 --ideas 1 --branches 1"
    done = subprocess.run(
        [sys.executable, "-m", "kerneltui", *command.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    shown = json.loads(done.stdout)
    assert (shown["state"], len(server.calls)) == ("done", 7)
    assert [candidate["verdict"] for candidate in shown["candidates"]] == ["wrong", "ok", "ok"]
    assert shown["best"] != shown["candidates"][0]["id"]
    assert "Use a float factor" in server.calls[4].prompt
    assert "the reply needs more than" in done.stderr
    assert done.stderr.index("the budget buys") < done.stderr.index("Round 0")
    six_calls = tariff_of(SPECS[provider], Settings()).usage(Tokens(600, 120))
    assert (shown["usage"]["input_tokens"], shown["usage"]["output_tokens"]) == (600, 120)
    assert shown["usage"]["usd"] == pytest.approx(six_calls.usd)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "s").rglob("*") if path.is_file())
    assert not any(key.encode() in stored for key in KEYS.values())
