"""Seed files of the user's own CUDA and Triton code."""

from pathlib import Path

import pytest

from kerneltui.app.originals import port_command, read_seed
from kerneltui.records.errors import UserError
from kerneltui.store.session import Session
from tests.cli.test_searching import cli, machine  # noqa: F401
from tests.engine.standins import INFO, StandInJudge, answer, code_reply, kernel, prompts

TRITON = """import torch
import triton
import triton.language as tl

UNRELATED = "next year's model"


@triton.jit
def twice_kernel(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < count), mask=at < count)


def twice(values, block=256):
    out = torch.empty_like(values)
    twice_kernel[(triton.cdiv(values.numel(), block),)](values, out, values.numel(), BLOCK=block)
    return out


def benchmark(size):
    return twice(torch.randn(size, device="cuda"))


if __name__ == "__main__":
    print(benchmark(7), UNRELATED)
"""
KERNEL = """const char* API_KEY = "hunter2-hunter2";
__global__ void twice_kernel(const float* x, float* out) {
  int i = blockIdx.x * 256 + threadIdx.x;
  out[i] = 2 * x[i];
}
"""
RAW = (
    KERNEL + "void solve(float* x, float* out, int n) { twice_kernel<<<n / 256, 256>>>(x, out); }\n"
)
EXTENSION = f"""#include <torch/extension.h>
{KERNEL}
torch::Tensor twice(const torch::Tensor& x) {{
  auto out = torch::empty_like(x);
  twice_kernel<<<x.numel() / 256, 256>>>(x.data_ptr<float>(), out.data_ptr<float>());
  return out;
}}
"""
BOUND = EXTENSION + 'PYBIND11_MODULE(mine, m) { m.def("forward", &twice); }\n'
INLINE = f'''from torch.utils.cpp_extension import load_inline
SOURCE = """{EXTENSION}"""
built = load_inline(
    "twice", "torch::Tensor twice(const torch::Tensor&);", cuda_sources=SOURCE, functions=["twice"]
)
'''
RUNNABLE = {"triton.py": TRITON, "inline.py": INLINE, "plain.cu": EXTENSION, "bound.cu": BOUND}
STEP = "--model mailbox --rounds 0 --branches 1 --session s"


@pytest.fixture
def baseline_is(monkeypatch):
    def choose(verdict):
        async def measure(judge, solution):
            return judge._verdict(kernel(400, verdict), {})

        monkeypatch.setattr(StandInJudge, "measure_baseline", measure)

    choose("ok")
    return choose


def seed(name, text, **saving):
    Path(f"my_{name}").write_text(text, **saving)
    return Path(f"my_{name}")


def the_prompt():
    cli("step s")
    (prompt,) = prompts(Path("s"))
    return prompt.read_text()


@pytest.mark.parametrize("name", RUNNABLE)
def test_the_model_is_shown_it_once_and_it_becomes_the_baseline(name, baseline_is):
    told = cli(f"new double.py {STEP} --seed-file {seed(name, RUNNABLE[name])}")
    assert f"my_{name} is sent to the model" in told and "also run as the baseline" in told
    prompt = the_prompt()
    assert "Port it to a candidate" in prompt and prompt.count(" twice_kernel(") == 1
    assert ("A Triton program" in prompt) == (name == "triton.py")
    assert not any(private in prompt for private in ("next year", "benchmark", "hunter2"))
    assert b"next year" not in Path("s/session.db").read_bytes()
    answer(Path("s"), code_reply(200))
    shown = cli("step s --json")
    assert (shown["state"], shown["ideas"][0]["title"]) == ("done", f"Port my_{name}")
    with Session(Path("s")) as session:
        assert session.user_baseline.time_us == 400 and session.best.idea == 1


def test_one_that_cannot_be_called_is_ported_and_the_user_is_told_why():
    told = cli(f"new double.py {STEP} --seed-file {seed('raw.cu', RAW, encoding='utf-16')}")
    assert "not run as the baseline, because no function in it takes just" in told
    prompt = the_prompt()
    assert '```cuda\nconst char* API_KEY = "[hidden]"' in prompt and "void solve(" in prompt


@pytest.mark.parametrize("verdict", ["wrong", "compile_error"])
def test_one_that_fails_is_still_ported(verdict, baseline_is):
    baseline_is(verdict)
    cli(f"new double.py {STEP} --seed-file {seed('triton.py', TRITON)}")
    prompt = the_prompt()
    assert "def twice_kernel" in prompt and ("found it faulty" in prompt) == (verdict == "wrong")


def test_with_no_model_it_waits_for_one_and_needs_another_seed(baseline_is):
    line = f"run double.py --model none --rounds 1 --session s --seed-file {seed('a.py', TRITON)}"
    with pytest.raises(UserError, match=r"my_a\.py has no launch plan, so a model must port it"):
        cli(line)
    assert "With no model, my_a.py is not ported" in cli(f"{line} --seed-file seed.cu")
    cli("configure s --model mailbox --branches 1")
    assert "Port it to a candidate" in the_prompt()


def test_a_running_search_takes_one_and_keeps_its_baseline(baseline_is):
    cli(f"new double.py {STEP}")
    assert "also run as the baseline" in cli(f"seed s {seed('a.py', TRITON)} --no-start")
    assert "the search has another" in cli(f"seed s {seed('b.cu', BOUND)} --no-start")
    cli("step s")
    with Session(Path("s")) as session:
        assert session.baseline.main == "my_a.py"
        assert [call.idea for call in session.calls.values()] == [1, 2]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.py", "import torch\n", "nothing to port"),
        ("a.py", "m = load_inline('m', '', open('k.cu').read())\n", "a file of its own"),
        ("a.py", "def (:\n", "line 1 is not valid Python"),
        ("a.cu", "", "no launch plan and no CUDA kernel"),
        ("a.cu", RAW + "// filler\n" * 7000, "a prompt has room for"),
    ],
    ids=range(5),
)
def test_a_file_with_nothing_to_port_is_refused(name, text, cause):
    with pytest.raises(UserError, match=cause):
        cli(f"new double.py {STEP} --seed-file {seed(name, text)}")
    assert not Path("s").exists()


def test_two_launchers_that_fit_are_both_shown_and_neither_is_run():
    other = TRITON + "\n\ndef again(x):\n    twice_kernel[(1,)](x, x, 1, BLOCK=1)\n    return x\n"
    port = port_command(read_seed(seed("a.py", other)), INFO)
    assert not port.baseline and "any of twice, again" in port.original.obstacle
    assert "def again" in port.original.text and "next year" not in port.original.text
