import functools

import pytest

from kerneltui.compile.nvrtc import compile_source
from kerneltui.device.base import Build
from kerneltui.device.emulator import build as emulator
from kerneltui.judge.compiler import architecture
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve
from kerneltui.records.problem import ProblemInfo, TensorInfo


@functools.cache
def device_named(name):
    from kerneltui.device.opening import open_device

    return open_device(name)


def described(name, tensor):
    return TensorInfo(name=name, shape=tensor.shape, dtype=str(tensor.dtype).removeprefix("torch."))


def compiled(source, card, out, inputs):
    info = ProblemInfo(
        inputs=tuple(described(*each) for each in inputs.items()),
        outputs=(described("out", out),),
        bytes=0,
        flops=0,
    )
    plan = parse_plan(source)
    arch, obstacle = architecture(plan, card)
    if obstacle:
        pytest.skip(obstacle)
    lowered = lower(plan, {}, info, card)
    binary = compile_source(source, lowered.macros, lowered.kernels, arch)
    assert binary.notes == ()
    return lowered, binary


@pytest.fixture
def run(request):
    """Runs a candidate, on a GPU if the test is marked so, and returns what it left in `out`."""
    device = device_named("cuda" if request.node.get_closest_marker("gpu") else "cpu")

    def run(source, out, **inputs):
        lowered, binary = compiled(source, device.card, out, inputs)
        build = Build(binary)
        if device.card.emulated:
            build = Build(binary, emulator.build(source, lowered.macros, lowered.kernels, 120))
        tensors = {n: t.to(device.torch_device) for n, t in {**inputs, "out": out}.items()}
        addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
        with device.exclusive():
            program = device.load(resolve(lowered), build, addresses)
            try:
                for launch in program.launches:
                    launch()
                device.synchronize()
            finally:
                program.close()
            return tensors["out"].cpu()

    return run
