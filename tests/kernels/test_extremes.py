"""Inputs that the judge does not draw, and bounds on single outputs that it does not set."""

import functools
import math

import pytest
import torch

from kerneltui.compile.nvrtc import compile_source
from kerneltui.device.base import Build
from kerneltui.judge.compiler import architecture
from kerneltui.judge.judge import Judge
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records.measurement import Verdict
from kerneltui.records.paths import bundled_kernels

STATED_KINDS = {
    "attention_fp16": """
    Q, K, V = get_inputs()
    Q[0, 0, 3, 5] = -torch.inf  # every score of this query
    return [Q, K.abs() + 0.1, V]
""",
    "gemv_int4": """
    return [get_inputs()[0].abs() * 1e37]  # too large to add up before they are scaled
""",
}


def scaled(first, second):
    return lambda a, b: (a * first, b * second)


def spread(tensor, decades):
    return tensor * 10 ** torch.empty_like(tensor).uniform_(-decades, decades)


def planted(tensor, *values):
    places = torch.randint(tensor.numel(), (len(values),))
    tensor.view(-1)[places] = tensor.new_tensor(values)
    return tensor


OPERANDS = {
    "wide ranges": lambda a, b: (spread(a, 8), spread(b, 8)),
    "a few picks from a wide range": lambda a, b: (a * (a.abs() > 3), spread(b, 8)),
    "spikes": lambda a, b: (planted(a, *[1e12] * 20), planted(b, 1e12)),
    "a few specks": lambda a, b: (planted(a, *[1e-20] * 200), planted(b, 1e-20)),
    "huge by tiny": scaled(1e30, 1e-30),
    "tiny by tiny": scaled(1e-18, 1e-18),
    "huge by huge": scaled(1e17, 1e18),
    "infinities in the first": lambda a, b: (planted(a, math.inf, -math.inf), b),
    "infinities in the second": lambda a, b: (a, planted(b, math.inf, -math.inf)),
    "a NaN": lambda a, b: (planted(a, math.nan), b),
}
SUBNORMALS = {"subnormal by huge": scaled(1e-40, 1e37), "huge by subnormal": scaled(1e37, 1e-40)}


def names(problem):
    return sorted(path.stem for path in (bundled_kernels() / problem).glob("*.cu"))


def source_of(problem, name):
    return (bundled_kernels() / problem / f"{name}.cu").read_text()


@functools.cache
def on_the_card(problem, name, *settings, **tuned):
    """A function from the kernel's inputs and parameters, by name, to its output."""
    from kerneltui.device.cuda import Gpu

    gpu, source = Gpu(0), source_of(problem, name)
    plan, info = parse_plan(source), describe(read_problem(problem, list(settings)))
    arch, obstacle = architecture(plan, gpu.card)
    if obstacle:
        pytest.skip(obstacle)
    resolved = resolve(lower(plan, tuned, info, gpu.card))
    build = Build(compile_source(source, resolved.plan.macros, resolved.plan.kernels, arch))

    def run(given):
        tensors = given | {
            tensor.name: torch.zeros(tensor.shape, dtype=getattr(torch, tensor.dtype)).cuda()
            for tensor in (*info.outputs, *resolved.scratch)
        }
        addresses = {key: tensor.data_ptr() for key, tensor in tensors.items()}
        for launch in gpu.load(resolved, build, addresses).launches:
            launch()
        return tensors["out"].double()

    return run


def normal(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device="cuda") for shape in shapes]


def assert_each_output_is_right(got, product, a, b, tolerance):
    """Each may be off by a share of its own terms, however large the other outputs are."""
    truth, terms = product(a.double(), b.double()), product(a.double().abs(), b.double().abs())
    finite = truth.isfinite()
    torch.testing.assert_close(got[~finite], truth[~finite], equal_nan=True)
    assert ((got - truth).abs() / (terms + 1e-41))[finite].max() < tolerance


@pytest.mark.gpu
@pytest.mark.parametrize("kind", OPERANDS | SUBNORMALS)
@pytest.mark.parametrize("name", names("matmul"))
def test_each_output_of_a_matmul_is_as_exact_as_float32(name, kind):
    run = on_the_card("matmul", name, "M=300", "K=516", "N=268")
    a, b = (OPERANDS | SUBNORMALS)[kind](*normal((300, 516), (516, 268)))
    assert_each_output_is_right(run({"A": a, "B": b}), torch.matmul, a, b, 1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", OPERANDS)
@pytest.mark.parametrize("name", names("conv2d"))
def test_each_output_of_a_convolution_is_as_exact_as_tf32(name, kind):
    def convolve(x, weight):
        windows = torch.nn.functional.unfold(x, 11, padding=2, stride=4)
        return (weight.flatten(1) @ windows).view(7, 96, 55, 55)

    run = on_the_card("conv2d", name, "batch_size=7")
    x, weight = OPERANDS[kind](*normal((7, 3, 224, 224), (96, 3, 11, 11)))
    got = run({"x": x, "self.conv.weight": weight, "self.conv.bias": x.new_zeros(96)})
    assert_each_output_is_right(got, convolve, x, weight, 2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "tuned"),
    [("warp_rows", {}), ("mma_diagonal", {}), ("mma_diagonal", {"BLOCKS_PER_SM": 4})],
)
def test_int4_weights_of_zero_give_exact_zeros(name, tuned):
    (x,) = normal((1, 8192))
    given = {
        "x": spread(x, 3).bfloat16(),
        "self.packed": x.new_full((8192, 4096), 0x88, dtype=torch.uint8),
        "self.scales": x.new_ones(8192, 64, dtype=torch.bfloat16),
    }
    given["self.packed"][-1, 0] = 0x8B
    got = on_the_card("gemv_int4", name, **tuned)(given)[0]
    assert not got[:-1].any()
    assert got[-1] == 3 * given["x"][0, 0]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("problem", STATED_KINDS)
async def test_kernels_are_right_on_a_stated_extreme(problem, device, tmp_path, in_process):
    path = tmp_path / "extreme.py"
    path.write_text(
        (bundled_kernels() / problem / "problem.py").read_text()
        + f"\ndef extreme():{STATED_KINDS[problem]}"
        + '\ndef get_input_kinds():\n    return {"extreme": extreme}\n'
    )
    small = {"attention_fp16": ["batch_size=1", "length=256"], "gemv_int4": ["in_features=1024"]}
    settings = small[problem] if device == "cuda" else []
    async with Judge(read_problem(str(path), settings), device=device) as judge:
        measured = [await judge.measure(source_of(problem, name)) for name in names(problem)]
    ran = [result for result in measured if result.verdict is not Verdict.NEEDS_GPU]
    assert ran
    for result in ran:
        assert result.verdict is Verdict.OK, result.reason
        assert any(trial.kind == "extreme" and not trial.skipped for trial in result.trials)
