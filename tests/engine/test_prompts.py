"""What prompts say of the GPU, of torch and of earlier ideas."""

import asyncio
import re

import pytest

from kerneltui.app.control import send
from kerneltui.app.create import create_session
from kerneltui.compile import nvrtc
from kerneltui.engine import judge_queue, prompting
from kerneltui.engine.configuration import load_settings
from kerneltui.judge.judge import Judge
from kerneltui.plan.errors import CompileError
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records import commands
from kerneltui.records.card import KNOWN_GPUS
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Verdict
from kerneltui.records.search import Idea, State
from kerneltui.records.settings import Settings
from kerneltui.store.session import Session
from tests.engine.standins import (
    A100,
    INFO,
    PROBLEM,
    Machine,
    StandInJudge,
    answer,
    code_reply,
    new_session,
    prompts,
)

IDEA = Idea(id=1, round=0, parent=None, title="Translate", author="user")
WEIGHT = "def __init__(s): super().__init__(); s.weight = torch.nn.Parameter(torch.ones(40))"
GPUS = {card.capability: name for name, card in KNOWN_GPUS.items()}


def ptx(text):
    registers = ".reg .b32 r<8>; .reg .f32 f<8>; .reg .b64 d;"
    return f'asm volatile("{{ {registers} {text}; }}");'


def mma(shape, kind):
    operands = "{f0,f1,f2,f3}, {r0,r1,r2,r3}, {r4,r5}, {f0,f1,f2,f3}"
    return ptx(f"mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32 {operands}")


# A use of each thing that a prompt can name, by the words that name it.
USES = {
    r"\bldmatrix": ptx("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [r1]"),
    r"\bstmatrix": ptx("stmatrix.sync.aligned.m8n8.x1.shared.b16 [r1], {r0}"),
    r"cp\.async(?!\.bulk)": ptx("cp.async.cg.shared.global [r0], [d], 16"),
    r"cp\.async\.bulk|\bTMA|tensor_map": ptx("cp.async.bulk.commit_group"),
    "mma.sync on TF32 and bfloat16": mma("m16n8k8", "tf32") + mma("m16n8k16", "bf16"),
    "mma.sync on FP8": mma("m16n8k32", "e4m3"),
    "(?i)cluster": ptx("barrier.cluster.arrive"),
    "setmaxnreg": ptx("setmaxnreg.inc.sync.aligned.u32 232"),
    "wgmma": ptx("wgmma.fence.sync.aligned"),
    "tcgen05": ptx("tcgen05.fence::before_thread_sync"),
    "cudaGridDependencySynchronize": ptx("griddepcontrol.wait"),
    r"max\.NaN|__hmax2_nan": ptx("max.NaN.f32 f0, f1, f2"),
    r"cvt\.rna": ptx("cvt.rna.tf32.f32 r0, f0"),
}


def compiles(use, arch):
    try:
        nvrtc.compile_source(f"__global__ void k() {{ {use} }}", {}, ["k"], arch)
    except CompileError:
        return False
    return True


def first_prompt(folder, info=INFO, problem=PROBLEM, **settings):
    create_session(problem, Settings(models=("mailbox",), **settings), folder, info=info)
    with Session(folder) as session:
        return prompting.code_prompt(session, IDEA, 0, varied=False)


@pytest.mark.parametrize("capability", GPUS)
def test_a_prompt_names_only_instructions_that_compile_for_its_gpu(capability, folder):
    if capability not in nvrtc.architectures():
        pytest.skip("this NVRTC is older than the GPU")
    info = INFO.model_copy(update={"flops": 10**9})
    prompt = first_prompt(folder, info, for_gpu=GPUS[capability], precision="tf32", bank=False)
    (lacking,) = re.findall(r"^It lacks: .*", prompt, re.M)
    offered = prompt.replace(lacking, "")
    (arch,) = set(re.findall(r'arch = "(sm_\d+a)"', prompt)) or {f"sm_{capability}"}
    assert re.fullmatch(f"sm_{capability}a?", arch)
    for words, use in USES.items():
        assert bool(re.search(words, offered)) == compiles(use, arch), words


async def test_a_named_gpu_is_written_and_compiled_for(folder, laptop):
    await laptop.step(new_session(folder, branches=1, for_gpu="nvidia a100"))
    assert "A100: sm_80, 108 SMs, up to 166912 bytes" in prompts(folder)[0].read_text()
    answer(folder, code_reply())
    await laptop.step(folder)
    assert "compile for A100" in laptop.asked
    session = await Machine(gpu=A100).step(folder)
    assert session.best and session.target_card is session.setup.card


async def test_a_gpu_of_another_architecture_judges_nothing_until_it_is_let(folder, gpu_box):
    await gpu_box.step(new_session(folder, branches=1, for_gpu="A100"))
    assert "sm_90" not in prompts(folder)[0].read_text()
    answer(folder, code_reply())
    session = await gpu_box.step(folder)
    assert session.status.state is State.WAITING and "--for-gpu auto" in session.status.reason
    assert "measure" not in gpu_box.asked
    send(folder, commands.ChangeSettings(changes={"for_gpu": "auto"}), wake=False)
    assert (await gpu_box.step(folder)).best


@pytest.mark.parametrize(("op", "is_told"), [("nll_loss_forward", True), ("gather", False)])
def test_a_loss_is_told_to_ignore_its_default_label(op, is_told, folder):
    info = INFO.model_copy(update={"ops": ("_log_softmax", op)})
    assert ("-100 by default" in first_prompt(folder, info, bank=False)) == is_told


def test_an_unknown_gpu_is_refused():
    with pytest.raises(UserError, match="--for-gpu: it should be auto or one of T4, A100"):
        load_settings({"for_gpu": "H1000"})


@pytest.mark.parametrize(("gpu", "arch"), [("H100", "sm_90a"), ("A100", "sm_80")])
def test_examples_are_for_the_gpu_at_hand(gpu, arch, folder):
    problem = read_problem("conv2d")
    info = describe(problem)
    exact = first_prompt(folder / "fp32", info, problem, for_gpu=gpu, precision="fp32")
    assert set(re.findall(r'^arch = "(\w+)"', exact, re.M)) == {arch}
    assert "= convolution(x, self.conv.weight, bias=self.conv.bias, stride=[4, 4]" in exact
    coarse = first_prompt(folder / "tf32", info, problem, for_gpu=gpu, precision="tf32")
    for prompt, suits_loops in ((exact, False), (coarse, True)):
        assert ("Build its products on the library's main loops" in prompt) == suits_loops
        assert ("# A kernel for a related problem" in prompt) != suits_loops


async def test_a_problem_that_is_too_large_to_emulate_keeps_its_own_precision(folder):
    info = INFO.model_copy(update={"float_dtypes": ("bfloat16", "float32")})
    create_session(PROBLEM, Settings(models=("mailbox",)), folder, info=info)
    await Machine(gpu=None, fault=Verdict.NEEDS_GPU).step(folder)
    assert "The precision class is `bf16`" in prompts(folder)[0].read_text()


async def test_the_formats_example_is_right(folder, in_process):
    example = re.findall(r"```cuda\n(.*?)```", first_prompt(folder), re.S)[0]
    text = (
        PROBLEM.text.replace("x * 2", "x / x.square().sum(1, keepdim=True).sqrt() * self.weight")
        .replace("randn(4096)", "randn(3, 40)")
        .replace("    def forward", f"    {WEIGHT}\n\n    def forward")
    )
    async with Judge(PROBLEM.model_copy(update={"files": {PROBLEM.main: text}}), "cpu") as judge:
        measured = await judge.measure(example)
    assert measured.verdict == "ok", measured.reason


async def test_round_0_knows_torch_compile_and_torchs_kernels(folder, gpu_box):
    await gpu_box.step(new_session(folder, compile="max-autotune"))
    prompt = " ".join(prompts(folder)[0].read_text().split())
    assert "compile 400 µs" in prompt and "990 µs 2 × vectorized_elementwise_kernel" in prompt
    answer(folder, code_reply(), code_reply(600))
    assert (await gpu_box.step(folder)).setup.eager_kernels
    assert gpu_box.asked.count("eager kernels") == 1


async def test_round_0_does_not_wait_long_for_torch_compile(folder, gpu_box, monkeypatch):
    timed = StandInJudge.baselines

    async def slow(judge, mode):
        while not prompts(folder):
            await asyncio.sleep(0.01)
        return await timed(judge, mode)

    monkeypatch.setattr(StandInJudge, "baselines", slow)
    monkeypatch.setattr(judge_queue, "BRIEFING_S", 0.01)
    session = await gpu_box.step(new_session(folder))
    assert "400 µs" not in prompts(folder)[0].read_text()
    assert session.setup.baselines_us["compile"] == 400


@pytest.mark.parametrize("sentences", [8, 80])
async def test_a_past_idea_keeps_its_point_and_ideas_need_no_format(sentences, folder, gpu_box):
    await gpu_box.step(new_session(folder, branches=1))
    answer(folder, code_reply())
    await gpu_box.step(folder)
    text = "The loads wait. " + "They wait for a rather long time. " * sentences + "So use TMA."
    send(folder, commands.AddIdea(title="Overlap", hypothesis=text), wake=False)
    with Session(folder) as session:
        prompt = prompting.ideas_prompt(session, session.best, 1, ["memory"])
    (line,) = re.findall(r"^- Round .*", prompt, re.M)
    assert "The loads wait." in line and "time. So use TMA." in line and len(line) < 1400
    assert not any(words in prompt for words in ("__restrict__", "poison", "SEARCH", "#include"))
