"""Exports that skip the judge: the measurement is a stand-in, and all the rest is real."""

import contextlib
import importlib
import sys
from pathlib import Path

import numpy
import pytest
import torch

from kerneltui.candidate.nvrtc import compile_source
from kerneltui.candidate.plan import parse_plan
from kerneltui.candidate.resolve import resolve
from kerneltui.device.emulator.build import build
from kerneltui.device.emulator.module import EmulatedModule
from kerneltui.export.package import export
from kerneltui.export.verified import Verified
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.measurement import Measurement, Precision, Setup, Timing, Trial, Verdict

CASES = Path(__file__).parent / "cases"
PRETEND_CARD = ASSUMED_GPU.model_copy(update={"name": "Pretend H100"})

on_a_card_too = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def real_card():
    from kerneltui.device.cuda import Gpu

    return Gpu(0).card


def verified(kernel, card=PRETEND_CARD, overrides=(), tuned=None, precision=Precision.FP32):
    problem = read_problem(str(kernel.parent), overrides)
    setup = Setup(key=card.name, card=card, problem=describe(problem), precision=precision)
    measurement = Measurement(
        verdict=Verdict.OK,
        setup=setup.key,
        precision=precision,
        trials=(Trial(kind="as given", error=2e-7, bound=1e-5), Trial(kind="huge", skipped="NaN")),
        timing=Timing(median_us=200, low_us=199, high_us=201, samples=20),
        baselines_us={"eager": 500},
    )
    return Verified(problem, kernel.read_text(), tuned or {}, setup, measurement, kernel.name)


def imported(folder):
    sys.path.insert(0, str(folder.parent))
    try:
        return importlib.import_module(folder.name)
    finally:
        sys.path.remove(str(folder.parent))


def exported(kernel, folder):
    export(kernel, folder)
    return imported(folder)


def emulate(package, kernel, library):
    """Puts the emulator where the package expects a card."""
    resolved = resolve(parse_plan(kernel.source), kernel.tuned, kernel.setup.problem, PRETEND_CARD)
    binary = compile_source(kernel.source, resolved.macros, resolved.kernels, "sm_90")
    library.write_bytes(build(kernel.source, resolved.macros, resolved.kernels, timeout_s=120))
    module = EmulatedModule(library, resolved.kernels)
    names = {compiled.symbol: name for name, compiled in binary.kernels.items()}

    class Emulated:
        def __init__(self, device, card, cubin):
            assert device == torch.device("cpu")

        current = contextlib.nullcontext

        def stream(self):
            return None

        def prepare(self, launch):
            def function(grid, block, arguments, shared_mem, stream, enable_cooperative_groups):
                raw = [numpy.asarray(argument).tobytes() for argument in arguments]
                module.launch(names[launch.symbol], grid, block, shared_mem, raw)

            return function, 3  # fewer blocks than a case has rows

    package.runtime.program.Gpu = Emulated
    package.runtime.program.ALIGNMENT = 64  # all that torch's allocator gives on the CPU
