"""One package with kernels for several GPUs and ranges."""

import dataclasses
import functools
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from kerneltui.export.destination import MANIFEST
from kerneltui.export.package import export, read_package
from kerneltui.export.packaged import packaged
from kerneltui.export.recompiling import compiled_again
from kerneltui.export.verifying import chosen_on
from kerneltui.records.errors import UserError
from tests.export import exports
from tests.export.exports import PRETEND_CARD, held_alias
from tests.export.test_calls import compiled
from tests.export.test_fallback import one_warning

pytestmark = pytest.mark.usefixtures("in_process")

LAYERED = exports.CASES / "layered" / "kernel.cu"
SMALL = "kernels/pretend_h100_3sm_rows_1_8"
RELEASE = "d40adc1"


def card(name, sm_count, capability=90):
    changes = {"name": name, "sm_count": sm_count, "capability": capability}
    return PRETEND_CARD.model_copy(update=changes)


@functools.cache
def layered(rows, on=("Pretend H100", 3), shared=0):
    """Its dynamic shared bytes tell which kernel ran."""
    kernel = exports.verified(LAYERED, card(*on), dynamic=[f"rows={rows}"])
    source = kernel.source.replace("overlap = true", f"overlap = true\nshared = {shared}")
    return dataclasses.replace(kernel, source=source)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(tmp_path):
    export(layered("1..8", shared=1), path := tmp_path / tmp_path.name)
    return path


@pytest.fixture(scope="module")
def four_kernels(tmp_path_factory, compiled_case):
    folder = tmp_path_factory.mktemp("exports") / "four_kernels"
    export(layered("1..8", shared=1), folder)
    export(layered("1..20", shared=2), folder)
    export(layered("1..40", ("Pretend H200", 5), shared=3), folder)
    package = exports.exported(layered("1..60", ("Pretend A100", 5, 80), shared=4), folder)
    exports.emulate(package, compiled_case("layered", "cpu")[1], folder.with_suffix(".so"))
    return package


@pytest.fixture
def several(four_kernels):
    four_kernels._kernel.warned.clear()
    four_kernels._kernel.guard_cache._known.clear()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("error", four_kernels.FallbackWarning)
        yield four_kernels


def ran(package, function, model, rows):
    """The last launch."""
    x = torch.randn(rows, 32)
    with exports.driver_of(package).recording() as launched:
        assert_close(function(x), package.reference.Model.forward(model, x))
    return launched[-1] if launched else None


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (("Pretend H100", 3), {8: 1, 9: 2, 21: 3}),
        (("Pretend H200", 5), {8: 3, 9: 3, 21: 3}),
        (("Another", 5), {8: 3, 40: 3}),
        (("Smaller", 2), {8: 1, 20: 2, 40: 3}),
    ],
)
def test_a_call_gets_the_kernel_of_the_most_alike_card(several, monkeypatch, found, expected):
    record = several.runtime.records.Card(found[0], 90, found[1])
    monkeypatch.setattr(several.runtime.variant, "card_of", lambda device: record)
    model = several.ModelNew()
    assert {rows: ran(several, model, model, rows).shared for rows in expected} == expected
    # MAX_BLOCKS is that of the card that the kernel was judged on.
    assert ran(several, model, model, 40).grid == (5, 1, 1)
    with one_warning(several, "verified on Pretend A100"):
        assert not ran(several, model, model, 41)
    with one_warning(several, "outside 1..40, and rows is outside 1..60"):
        assert not ran(several, model, model, 61)
    verified = chosen_on(card(*found), read_package(Path(several.__file__).parent))
    assert {kernel.blueprint.steps[0].launches[0].shared for kernel in verified} == {
        *expected.values()
    }


def test_a_compiled_model_takes_each_kernel_and_falls_back(several):
    model = several.ModelNew()
    function = compiled(model, dynamic=True)
    assert [ran(several, function, model, rows).shared for rows in (8, 9, 21, 3)] == [1, 2, 3, 1]
    with one_warning(several, "Pretend A100"):
        assert not ran(several, function, model, 41)


def test_the_same_gpu_and_range_is_replaced_and_the_rest_stays(folder):
    before = files_of(folder / SMALL)
    assert "also has a kernel for Pretend H100, rows=1..8" in export(layered("9..40"), folder)[0]
    notes = export(layered("9..40", shared=7), folder)
    assert "replaces the package's kernel for Pretend H100, rows=9..40" in notes[0]
    after = files_of(folder / SMALL)
    assert [path.name for path in before if before[path] != after[path]] == ["plan.py"]
    assert ["shared = 7" in kernel.source for kernel in read_package(folder)] == [False, True]
    assert (folder / "README.md").read_text().count("## The kernel for") == 2
    export(layered("9..40"), folder, force=True)
    assert len(read_package(folder)) == 1 and not (folder / SMALL).exists()


def test_exports_that_end_together_are_all_kept(folder):
    kernels = [layered(rows) for rows in ("9..40", "1..20", "1..40")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(export, kernels, [folder] * 3))
    assert len(read_package(folder)) == 4


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"files": {"problem.py": "class Model: ..."}}, "other code"),
        ({"overrides": {"shape": "(rows, 32)"}}, "other --set values"),
        ({"eval_mode": True}, "another mode"),
        ({"dynamic": None}, "other dynamic sizes"),
    ],
)
def test_another_problem_is_refused(folder, changes, cause):
    before, kernel = files_of(folder), layered("1..8")
    with pytest.raises(UserError, match=cause):
        export(
            dataclasses.replace(kernel, problem=kernel.problem.model_copy(update=changes)), folder
        )
    assert files_of(folder) == before


@pytest.mark.parametrize(
    "name", ["README.md", "runtime/gpu.py", f"{SMALL}/kernel.cu", f"{SMALL}/kernel.json"]
)
def test_an_edit_is_neither_lost_nor_taken_for_verified(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes() + b"\n")
    before = files_of(folder)
    with pytest.raises(UserError, match=f"{name} was edited"):
        export(layered("9..40"), folder)
    assert files_of(folder) == before


def test_an_edited_kernel_can_be_exported_in_its_own_place(folder):
    (folder / SMALL / "kernel.cu").write_text((edited := layered("1..8", shared=9)).source)
    with pytest.raises(UserError, match="was edited"):
        read_package(folder)
    export(edited, folder)
    assert [kernel.source for kernel in read_package(folder)] == [edited.source]


def test_a_checkout_with_other_line_ends_takes_another_kernel(folder):
    for path, content in files_of(folder).items():
        if path.suffix != ".cubin":
            path.write_bytes(content.replace(b"\n", b"\r\n"))
    export(layered("9..40"), folder)
    assert len(read_package(folder)) == 2


@pytest.mark.parametrize("failing", [0, 3, 30])
def test_an_interrupted_export_loses_no_kernel(folder, monkeypatch, failing):
    replace, count = Path.replace, iter(range(1000))

    def fail(path, target):
        if folder in target.parents and next(count) == failing:
            raise OSError(5, "Input/output error")
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="Input/output"):
        patch.setattr(Path, "replace", fail)
        export(layered("9..40"), folder)
    export(layered("9..40", shared=7), folder)
    assert len(read_package(folder)) == 2


@pytest.mark.parametrize(
    ("heading", "statement", "allowed"),
    [
        ("", "", [1, 2, 3, 4, 5]),
        ('requires = ["SM_COUNT % 2 == 1"]', "", [1, 3, 5]),
        ('requires = ["SMS <= 4"]\n[define]\nSMS = "SM_COUNT"', "", [1, 2, 3, 4]),
        ("", "__shared__ int n; atomicAdd(&n, 1);", [1, 2, 3, 4, 5]),
        ("", "while (*(volatile float*)packed) {}", [3, 4, 5]),
        ("", "while (atomicAdd(packed, 0)) {}", [3, 4, 5]),
        ("", 'int n; asm("mov.u32 %0, %%smid;" : "=r"(n)); packed += n;', [3]),
    ],
)
def test_the_cards_that_may_run_a_kernel(heading, statement, allowed):
    kernel = layered("1..8")
    source = kernel.source.replace("/* plan\n", f"/* plan\n{heading}\n")
    source = source.replace("float* packed) {\n", f"float* packed) {{ {statement}\n")
    kernel = dataclasses.replace(kernel, source=source)
    unit = packaged(kernel, compiled_again(kernel))
    assert [count for count in range(1, 6) if unit.runs_on(card("Another", count))] == allowed
    assert not unit.runs_on(card("Pretend H100", 3, capability=80))


def test_a_card_that_the_kernel_does_not_allow_runs_the_reference(tmp_path):
    kernel = layered("1..8")
    source = kernel.source.replace("/* plan\n", '/* plan\nrequires = ["SM_COUNT >= 3"]\n')
    package = exports.exported(dataclasses.replace(kernel, source=source), tmp_path / "needs_three")
    package.runtime.variant.card_of = lambda device: package.runtime.records.Card("Small", 90, 2)
    with torch.no_grad(), one_warning(package, "relies on the SMs of Pretend H100"):
        package.ModelNew()(torch.randn(2, 32))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A package that the release itself exports, from the project's history."""
    tree, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("old") / "released"
    command = ["git", "archive", RELEASE, "kerneltui", "tests/export"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the project has no commit {RELEASE}")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=tree, check=True)
    script = (
        "import sys; from tests.export.exports import *; "
        "export(verified(CASES / 'layered/kernel.cu'), Path(sys.argv[1]))"
    )
    subprocess.run(
        ["env", f"PYTHONPATH={tree}", sys.executable, "-c", script, folder], cwd=tree, check=True
    )
    return folder


def test_a_released_package_works_beside_a_new_one(released, load, compiled_case, tmp_path):
    package, model, _ = load("layered")
    old = exports.imported(released)
    exports.emulate(old, compiled_case("layered", "cpu")[1], tmp_path / "old.so")
    warnings.simplefilter("error", old.FallbackWarning)
    twin = old.ModelNew()
    twin.net = model.net
    assert old.op.name() != package.op.name()
    for change in (lambda weight: weight.neg_(), lambda weight: held_alias(weight).neg_()):
        for owner, each in ((old, twin), (package, model)):
            assert ran(owner, each, each, 6) and ran(owner, compiled(each), each, 6)
        change(model.net[0].weight)
        old.repack()


def test_a_released_package_is_only_replaced_by_force(released, tmp_path):
    before = files_of(released)
    for refused in (functools.partial(export, layered("1..8")), read_package):
        with pytest.raises(UserError, match=r"an earlier release.*--force"):
            refused(released)
    assert files_of(released) == before
    copy = shutil.copytree(
        released, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__")
    )
    export(layered("1..8"), copy, force=True)
    export(layered("1..8"), fresh := tmp_path / "fresh" / "copy")
    assert (copy / MANIFEST).read_text() == (fresh / MANIFEST).read_text()
    assert len(files_of(copy)) == len(files_of(fresh))
