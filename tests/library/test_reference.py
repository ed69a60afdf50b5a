"""What the prompts say of the library."""

import functools
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from kerneltui.compile import library
from kerneltui.compile.launches import make_launches
from kerneltui.compile.nvrtc import architectures, compile_source
from kerneltui.engine.prompting import _templates
from kerneltui.judge.compiler import architecture
from kerneltui.judge.judge import Judge
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records.card import ASSUMED_GPU, Card
from kerneltui.records.measurement import Verdict

PROBLEMS = ("mlp", "convolution", "attention")  # in the order of their examples
T4 = Card(name="T4", capability=75, sm_count=40, shared_max=65536)
A100 = Card(name="A100", capability=80, sm_count=108, shared_max=166912)
L40S = Card(name="L40S", capability=89, sm_count=142, shared_max=101376)
RTX_5090 = Card(name="RTX5090", capability=120, sm_count=170, shared_max=101376)


def shown(card, flops=1, emulated=False):
    names = {"card": card, "info": SimpleNamespace(flops=flops), "emulated_info": emulated}
    return _templates().get_template("library.md.j2").render(names)


def example(name, card, emulated=False):
    examples = re.findall(r"```cuda\n(.*?)```", shown(card, emulated=emulated), re.DOTALL)
    return dict(zip(PROBLEMS, examples, strict=True))[name]


@functools.cache
def problem(name):
    return read_problem(str(Path(__file__).parent / "problems" / name))


def test_it_shows_only_what_the_gpu_and_the_problem_can_use():
    def pieces(text):
        words = ("warp_sum", "cp_async_wait", "tma_load(", "wgmma(", "sm80::Gemm", "sm90::Gemm")
        return [word for word in words if word in text]

    assert pieces(shown(T4)) == ["warp_sum"]
    assert pieces(shown(A100)) == ["warp_sum", "cp_async_wait", "sm80::Gemm"]
    assert pieces(shown(ASSUMED_GPU, emulated=True)) == pieces(shown(A100))
    assert pieces(shown(ASSUMED_GPU, flops=0)) == ["warp_sum", "cp_async_wait", "tma_load("]
    assert pieces(shown(ASSUMED_GPU))[3:] == ["wgmma(", "sm90::Gemm"]
    assert pieces(shown(RTX_5090))[2:] == ["tma_load(", "sm80::Gemm"]


def test_the_manuals_example_compiles_cleanly():
    manual = (Path(__file__).parents[2] / "docs" / "library.md").read_text()
    source = re.findall(r"```cuda\n(.*?)```", manual, re.DOTALL)[0]
    plan = parse_plan(source)
    binary = compile_source(source, {}, plan.kernels, plan.arch)
    assert len(binary.kernels["linear"].parameters) == len(plan.launch[0].args)
    assert binary.notes == ()


def test_it_names_every_public_function():
    everything = shown(ASSUMED_GPU) + shown(A100)
    for name, text in library.headers().items():
        public = re.sub(r"namespace detail \{.*?// namespace detail", "", text, flags=re.DOTALL)
        for function in re.findall(r"^(?:template .*> )?KT_FN \S+ (\w+)\(", public, re.MULTILINE):
            assert re.search(rf"\b{function}\b", everything), f"{name} has {function}"


@pytest.mark.parametrize("card", [ASSUMED_GPU, L40S, RTX_5090], ids=lambda card: card.name)
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_examples_compile_cleanly(name, card):
    if card.capability not in architectures():
        pytest.skip(f"this NVRTC lacks sm_{card.capability}")
    source = example(name, card)
    plan = parse_plan(source)
    lowered = lower(plan, {}, describe(problem(name)), card)
    binary = compile_source(source, lowered.macros, lowered.kernels, architecture(plan, card)[0])
    assert make_launches(resolve(lowered), binary)
    assert binary.notes == ()
    assert max(kernel.resources.stack_bytes for kernel in binary.kernels.values()) <= 128


@pytest.mark.parametrize("name", PROBLEMS)
async def test_the_emulator_finds_the_examples_correct(name, in_process):
    async with Judge(problem(name), "cpu") as judge:
        await judge.prepare()
        measured = await judge.measure(example(name, ASSUMED_GPU, emulated=True))
    assert measured.verdict is Verdict.OK, measured.reason


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROBLEMS)
async def test_a_gpu_finds_the_examples_correct(name):
    async with Judge(problem(name), "cuda") as judge:
        card = (await judge.prepare()).card
        if card.capability < 80:
            pytest.skip("the main loops need sm_80")
        for source in {example(name, card), example(name, A100)}:
            measured = await judge.measure(source)
            assert measured.verdict is Verdict.OK, measured.reason
