"""The bundled kernels before the judge."""

import pytest

from kerneltui.judge.compiler import architecture
from kerneltui.judge.judge import Judge
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.sizes import allowed
from kerneltui.problem.source import bundled_names, read_problem
from kerneltui.records.measurement import Verdict
from kerneltui.records.paths import bundled_kernels

# No size here is a multiple of a tile.
RAGGED_IMAGES = ["batch_size=2", "in_channels=2", "height=23", "width=41", "out_channels=13"]
RAGGED = {
    "conv2d": [*RAGGED_IMAGES, "kernel_size=5", "stride=3", "padding=1"],
    "conv_relu_pool": [*RAGGED_IMAGES, "kernel_size=3", "stride=1", "padding=1", "pool_size=2"],
    "gemv_int4": ["in_features=1120", "out_features=37", "group_size=160"],
    "layernorm": ["batch_size=5", "features=3", "height=37", "width=44"],
    "matmul": ["M=70", "K=37", "N=131"],
    "paged_attention": ["batch=5", "context=37", "pool=11", "page_size=6", "heads=6", "kv_heads=3"],
    "rmsnorm_residual": ["tokens=5", "width=1048"],
    "rnn": ["steps=3", "batch_size=5", "width=128"],
    "softmax": ["rows=3", "cols=20012"],
}


def sources(problem):
    return {path.stem: path.read_text() for path in (bundled_kernels() / problem).glob("*.cu")}


def is_plain(source):
    return "asm" not in source and "kerneltui/v1" not in source


def portable(problem):
    found = {name: source for name, source in sources(problem).items() if is_plain(source)}
    assert found, f"{problem} has no kernel in plain CUDA C"
    return found


@pytest.mark.parametrize("problem", bundled_names())
async def test_portable_kernels_are_right_on_the_emulator(problem, in_process):
    async with Judge(read_problem(problem), device="cpu") as judge:
        for name, source in portable(problem).items():
            measured = await judge.measure(source)
            assert measured.verdict is Verdict.OK, f"{name}: {measured.reason}"


@pytest.mark.parametrize("problem", RAGGED)
async def test_portable_kernels_are_right_at_ragged_shapes_and_other_tuned_values(
    problem, in_process
):
    async with Judge(read_problem(problem, RAGGED[problem]), device="cpu") as judge:
        for name, source in portable(problem).items():
            tuned = {macro: values[1] for macro, values in parse_plan(source).tune.items()}
            assert len(tuned) >= 2, f"{name} gives a tuning search too little to move"
            measured = await judge.measure(source, tuned)
            assert measured.verdict is Verdict.OK, f"{name} at {tuned}: {measured.reason}"


@pytest.mark.parametrize(
    ("problem", "name"),
    [("matmul_fp16", "mma_pipeline"), ("attention_fp16", "mma_flash"), ("mlp_norm", "mma_fused")],
)
async def test_kernels_on_the_librarys_mma_are_right_on_the_emulator(problem, name, in_process):
    async with Judge(read_problem(problem), device="cpu") as judge:
        measured = await judge.measure(sources(problem)[name])
    assert measured.verdict is Verdict.OK, measured.reason


async def test_the_norm_is_right_without_the_bfloat16_arithmetic_of_sm_80(in_process):
    source = sources("rmsnorm_residual")["row_in_registers"]
    assert "#if __CUDA_ARCH__ >= 800" in source
    async with Judge(read_problem("rmsnorm_residual"), device="cpu") as judge:
        measured = await judge.measure(source.replace("#if __CUDA_ARCH__ >= 800", "#if 0"))
    assert measured.verdict is Verdict.OK, measured.reason


async def test_the_rnn_kernels_add_a_bias_where_the_layer_has_one(tmp_path, in_process):
    bundled = (bundled_kernels() / "rnn" / "problem.py").read_text()
    path = tmp_path / "biased.py"
    path.write_text(bundled.replace("bias=False", "bias=True", 1))
    async with Judge(read_problem(str(path)), device="cpu") as judge:
        assert "self.input.bias" in (await judge.describe()).tensors
        for name, source in portable("rnn").items():
            measured = await judge.measure(source)
            assert measured.verdict is Verdict.OK, f"{name}: {measured.reason}"


@pytest.mark.gpu
@pytest.mark.parametrize("problem", bundled_names())
async def test_every_kernel_that_suits_the_card_is_right_at_full_size(problem):
    async with Judge(read_problem(problem), device="cuda") as judge:
        setup = await judge.prepare()
        verdicts = {}
        for name, source in sources(problem).items():
            plan = parse_plan(source)
            built_for_card = not architecture(plan, setup.card)[1]
            if built_for_card and allowed(plan, {}, setup.problem, setup.card):
                verdicts[name] = await judge.measure(source)
    assert verdicts
    assert {name: m.reason for name, m in verdicts.items() if m.verdict is not Verdict.OK} == {}
