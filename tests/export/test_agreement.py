"""The judge and the exports make the same launches, on seeded random plans and sizes.

A KernelBench solution holds the C++ header, so it launches what that does.
"""

import ctypes
import dataclasses
import functools
import itertools
import json
import random
from typing import NamedTuple

import pytest
import torch

from kerneltui.compile.launches import make_launches, stages
from kerneltui.compile.nvrtc import compile_source
from kerneltui.device.base import Build
from kerneltui.device.schedule import packed
from kerneltui.export.blueprint import make_blueprint
from kerneltui.export.contents import package_files
from kerneltui.export.cpp.header import Header
from kerneltui.export.packaged import packaged
from kerneltui.export.rendering import environment
from kerneltui.export.verified import Verified
from kerneltui.judge.compiler import Compiled
from kerneltui.judge.messages import KernelJob
from kerneltui.plan.errors import PlanError
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.sizes import resolve_at
from tests.export import exports
from tests.export.cpp import programs

KERNEL = """__global__ void probe(const float* p, long long n, float f,
                      kerneltui::PointerTable<const float, 3> table) {}"""
POINTS = {
    "one size": [(size,) for size in (1, 2, 3, 4, 5, 8, 17, 39, 40)],
    "two sizes": [(1, 1), (1, 4), (1, 5), (2, 3), (3, 1), (3, 40), (4, 9), (7, 17), (8, 15)],
}
TWO_SIZES = {
    "rows = 8": "batch, context = 2, 9\nrows = batch * ((context + 3) // 4)",
    '"rows=1..40"': '["batch=1..8", "context=1..40"]\nDYNAMIC_BOUND = "batch * context <= 120"',
    "(self, x)": "(self, x, edges)",
    "randn(shape)": "randn(shape), torch.randn(batch + 1, context)",
}
NUMBERS = ("0", "1", "2", "3", "7", "T", "x.shape[0]", "x.size(-2)", "out.numel()", "h.shape[1]")
FORMS = (
    *("({n} + {n})", "({n} - {n})", "({n} * {n})", "({n} // {n})", "({n} % {n})", "cdiv({n}, {n})"),
    *("min({n}, {n})", "max({n}, {n}, 1)", "({n} if {test} else {n})", "({n} or {n})", "({n} & 5)"),
    *("({n} and {n} and {n})", "h.shape[{n} % 4 - 2]", "(4, {n}, 6)[{n} % 4]", "({n} >> 1)"),
)
TESTS = (
    *("{n} < {n}", "{n} <= {n} < {n}", "{n} in (1, {n}, 3)", "not {n}", "{n} % 2 == 0"),
    *("x.shape >= ({n}, {n})", "x.shape < ({n},)", "h.shape != (2, {n}, 4)"),
    "self.net[2 * ({n} % 3)].bias is None",
)
POINTERS = (
    *("x", "out", "None", "x[{n}]", "h[{n} % 2]", "h[{n} % 3, {n}]", "out[{n}]"),
    *("self.net[{n} % 3 * 2].bias", "self.net[{n}].weight[1]", "({p} if {test} else {p})"),
    "(self.net[2].bias or {p})",
)

TABLES = ("self.net[::2].bias", "self.net[::2].weight[{n} % 32]", "[x, {p}, None]")


class Drawn:
    """Fills each `{n}`, `{test}`, `{p}` and `{table}` of a form with a fresh random expression."""

    def __init__(self, luck, *names, depth=2):
        self.luck, self.names, self.depth = luck, names, depth

    def __getitem__(self, kind):
        if kind == "n" and (self.depth <= 0 or self.luck.random() < 0.4):
            return self.luck.choice((*NUMBERS, *self.names * 3))
        form = self.luck.choice({"n": FORMS, "test": TESTS, "p": POINTERS, "table": TABLES}[kind])
        return form.format_map(Drawn(self.luck, *self.names, depth=self.depth - 1))


def random_source(luck, *names):
    rows = luck.choice(["x.shape[0]", "2 * x.shape[0] / 2", "cdiv(x.shape[0], 3)"])
    lines = ["[tune]\nT = [4]\n[scratch]", f'h = {{ dtype = "float", shape = [2, "{rows}", 4] }}']
    loop = Drawn(luck, *names)["n"] + " % 4"
    for _ in range(luck.randint(1, 3)):
        step = ["t"] if luck.random() < 0.6 else []
        outer, inner = Drawn(luck, *names), Drawn(luck, *names, *step, "MAX_BLOCKS")
        table = luck.choice(["{table}", "{table} if {test} else {table}"]).format_map(inner)
        keys = {
            "kernel": "probe",
            "when": luck.choice([True, Drawn(luck, *names, *step)["test"]]),
            "grid": [inner["n"] + " % 5", luck.choice([1, "x.shape[0] / 1"])],
            "block": [outer["n"] + " % 64 + 1"],
            "shared": outer["n"] + " % 9",
            "args": [inner["p"], inner["n"], inner["n"] + " / 8", table],
        }
        lines += ["[[launch]]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
        lines += [f'for = {{ {name} = "{loop}" }}' for name in step]
    return "/* plan\n" + "\n".join(lines) + f"\n*/\n{KERNEL}"


class Case(NamedTuple):
    verified: Verified
    compiled: Compiled


@pytest.fixture(scope="module", params=POINTS)
def cases(request, compiled_case, tmp_path_factory):
    """The layered problem with random plans."""
    (kernel, _), names = compiled_case("layered", "cpu"), ()
    if request.param == "two sizes":
        folder, text = tmp_path_factory.mktemp("layered"), kernel.problem.text
        for old, new in TWO_SIZES.items():
            text = text.replace(old, new)
        (folder / "problem.py").write_text(text)
        (folder / "kernel.cu").write_text(kernel.source)
        kernel, names = exports.verified(folder / "kernel.cu"), ("edges.shape[0]", "edges.size(1)")
    build, found = Build(compile_source(KERNEL, {}, ["probe"], "sm_90")), []
    for seed in range(100):
        source = random_source(random.Random(seed), *names)
        try:
            plan = lower(parse_plan(source), {}, kernel.setup.problem, kernel.setup.card)
        except PlanError:  # a `when` that fails at every size
            continue
        compiled = Compiled(KernelJob(source, {}, plan, build), (), "")
        found.append(Case(dataclasses.replace(kernel, source=source), compiled))
    return found


def addresses_of(case):
    names = [*case.verified.setup.problem.tensors, "h"]
    return {name: (place + 1) << 32 for place, name in enumerate(names)}


def outcomes(case, blocks=3):
    """For each size, the judge's launches, or None if it finds an argument at fault."""
    job, addresses = case.compiled.job, addresses_of(case)
    for size in POINTS["two sizes" if job.plan.info.dynamic.bounds else "one size"]:
        try:
            launches = make_launches(
                resolve_at(job.plan, size), job.build.binary, lambda *_: blocks
            )
        except PlanError as error:
            if ".args[" in error.reason:
                yield size, None
            continue
        calls = [
            (call.grid, step.block, step.shared, [packed(a, addresses) for a in call.arguments])
            for launch, call in itertools.chain(*stages(launches))
            for step in [launch.step]
        ]
        yield size, calls


def test_the_random_plans_launch_and_fail(cases):
    found = [calls for case in cases for _, calls in outcomes(case)]
    assert sum(map(bool, found)) > 160 and found.count(None) > 80


def test_a_package_launches_what_the_judge_does(cases, packages, monkeypatch):
    package = packages("layered", "cpu")
    driver = exports.driver_of(package)
    monkeypatch.setattr(driver, "_kernels", [*cases[0].compiled.job.build.binary.kernels.items()])
    monkeypatch.setattr("kerneltui.export.contents.environment", functools.cache(environment))
    monkeypatch.setattr("kerneltui.export.contents.switches", lambda _: [])  # it stops at a fault
    for case in cases:
        kernel, within = packaged(*case), f"{package.__name__}.kernels.other"
        printed = {"__package__": within, "__name__": f"{within}.plan"}
        exec(package_files([kernel], "random")[f"{kernel.folder}/plan.py"], printed)
        # A program begins by preparing its largest size, at which a random plan may fail.
        with monkeypatch.context() as patch:
            patch.setattr(package.runtime.program.Program, "_prepare", lambda *_: None)
            program = package.runtime.program.Program(
                printed["PLAN"], b"", b"", torch.device("cpu")
            )
        for size, expected in outcomes(case):
            sizes = case.verified.problem.dynamic.named(size)
            try:
                with driver.recording(emulated=False) as launched:
                    program._prepare(tuple(sizes.items())).schedule.run(
                        [*map(addresses_of(case).get, program._names)], 0
                    )
                made = [launch[1:5] for launch in launched]
            except ValueError:
                made = None
            assert made == expected, (size, case.verified.source)


@programs.needs_nvcc
def test_a_header_launches_what_the_judge_does(cases, tmp_path):
    headers = {}
    for number, case in enumerate(cases[:40]):
        blueprint = make_blueprint(case.compiled.job.plan, case.compiled.job.build.binary)
        header = Header(*case, blueprint, f"plan{number}", {})
        headers[path := tmp_path / f"{header.name}.cuh"] = header, case
        path.write_text(header.text(["A random plan."]))
    flags = ("-std=c++17", "-arch=sm_90", *programs.WITHOUT_A_CARD)
    built = programs.shared_library(tmp_path, [programs.caller_source(headers)], *flags)
    library = ctypes.CDLL(str(built))
    card = programs.FakeCard(cases[0].verified)
    for header, case in headers.values():
        for size, expected in outcomes(case, blocks=2 * 132):  # as fake_runtime.cpp has it
            card.serve(library)
            *tensors, workspace = addresses_of(case).values()
            status = programs.call(library, f"{header.name}_run", *tensors, *size, workspace, 0)
            made = [(each.grid, each.block, each.shared, each.arguments) for each in card.queued]
            assert (None if status else made) == expected, (size, case.verified.source)
