"""Exports that skip the judge: the measurement is a stand-in, and all the rest is real."""

import importlib
import sys
from pathlib import Path

import pytest
import torch

from kerneltui.device.emulator.build import build
from kerneltui.device.emulator.module import EmulatedModule
from kerneltui.export.package import export
from kerneltui.export.verified import Verified
from kerneltui.problem.describe import describe
from kerneltui.problem.source import read_problem
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.measurement import (
    JUDGE_VERSION,
    Measurement,
    Precision,
    Setup,
    Timing,
    Trial,
    Verdict,
)
from tests.export.pretend_driver import PretendDriver

CASES = Path(__file__).parent / "cases"
# Fewer blocks fit on it than a case has rows.
PRETEND_CARD = ASSUMED_GPU.model_copy(update={"name": "Pretend H100", "sm_count": 3})
STATEFUL = {"assumed": ("self.mask",)}
LOSS = {"assumed_labels": ("labels",)}

on_a_card_too = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def real_card():
    from kerneltui.device.cuda import Gpu

    return Gpu(0).card


def verified(
    kernel,
    card=PRETEND_CARD,
    overrides=(),
    tuned=None,
    precision=Precision.FP32,
    dynamic=None,
    assumed=(),
    assumed_labels=(),
):
    problem = read_problem(str(kernel.parent), overrides, dynamic=dynamic)
    setup = Setup(
        key=card.name,
        card=card,
        problem=describe(problem),
        precision=precision,
        judge_version=JUDGE_VERSION,
    )
    measurement = Measurement(
        verdict=Verdict.OK,
        setup=setup.key,
        judge_version=JUDGE_VERSION,
        assumed=assumed,
        assumed_labels=assumed_labels,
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


def emulate(package, compiled, library):
    """Puts the emulator where the package expects a card."""
    source, plan = compiled.job.source, compiled.job.plan
    library.write_bytes(build(source, plan.macros, plan.kernels, timeout_s=120))
    driver = PretendDriver(EmulatedModule(library, plan.kernels), compiled.job.build.binary)
    package.runtime.driver.library = lambda: driver
    package.runtime.program.Gpu = lambda *_: driver
    if hasattr(package, "PLANS"):  # the release's packages have one plan
        package.runtime.variant.card_of = lambda device: package.PLANS[0].card
    package.runtime.program.ALIGNMENT = 64  # all that torch's allocator gives on the CPU


def held_alias(tensor):
    """Its memory under another storage, so that torch knows nothing of a write to it."""
    return torch.from_dlpack(tensor.detach())


def program_of(package, device):
    return package._kernel.variants[0].programs[device]


def driver_of(package):
    return package.runtime.driver.library()
