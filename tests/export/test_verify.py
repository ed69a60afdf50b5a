"""`kerneltui verify`."""

import json
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from typer.testing import CliRunner

from kerneltui.cli.main import app
from kerneltui.export.package import export
from kerneltui.export.verifying import own_test_failure
from kerneltui.records.card import EMULATOR
from kerneltui.records.measurement import Verdict
from tests.export import exports
from tests.export.test_several_kernels import LAYERED, card, files_of, layered


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("exports") / "verified"
    for kernel in (layered("1..8"), layered("1..60", ("Pretend A100", 5, 80)), layered("9..40")):
        export(kernel, path)
    return path


@pytest.fixture
def judge(monkeypatch):
    """It finds every kernel ok on a card like the judged one, at 2.5 times torch's speed."""
    judge, kernel = mock.AsyncMock(), layered("1..8")
    judge.__aenter__.return_value, judge.__aexit__.return_value = judge, False
    judge.card.return_value, judge.prepare.return_value = card("Pretend H200", 3), kernel.setup
    judge.measure.return_value = kernel.measurement
    judge.open = mock.Mock(return_value=judge)
    judge.own_test = mock.Mock(return_value=None)
    monkeypatch.setattr("kerneltui.judge.opening.open_judge", judge.open)
    monkeypatch.setattr("kerneltui.app.verify.own_test_failure", judge.own_test)
    return judge


def verify(*words):
    return CliRunner().invoke(app, ["verify", *map(str, words)])


def test_a_models_package_is_verified_region_by_region(folder, judge, tmp_path):
    for name in ("attention", "mlp"):
        (shutil.copytree(folder, tmp_path / "regions" / name) / "pattern.json").write_text("{}")
    assert len(json.loads(verify(tmp_path, "--json").stdout)["kernels"]) == 4
    judge.own_test.side_effect = [None, "it gave NaN"]
    result = verify(tmp_path)
    assert result.exit_code == 1 and "mlp: The package's own test failed" in result.stdout


def test_each_kernel_that_the_card_would_run_is_judged_on_its_own_range(folder, judge):
    before, result = files_of(folder), verify(folder, "--json", "--min-speedup", 2.5)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"], report["device"]) == (
        0,
        True,
        "cuda (Pretend H200)",
    )
    assert [(k["verdict"], k["speedup"]) for k in report["kernels"]] == [("ok", 2.5)] * 2
    opened = [str(call.args[0].dynamic.ranges[0]) for call in judge.open.call_args_list]
    assert opened[-2:] == ["rows=1..8", "rows=9..40"]
    judge.measure.assert_awaited_with(layered("9..40").source, {})
    assert files_of(folder) == before


def test_each_failure_exits_with_1_and_its_cause(folder, judge):
    def failure(*words):
        result = verify(folder, *words)
        assert result.exit_code == 1 and f"{folder} fails" in result.stdout
        return result.stdout

    assert "is 2.5 times as fast as eager torch, and must be 2.6" in failure("--min-speedup", 2.6)
    judge.own_test.return_value = "it broke"
    assert "own test failed:\nit broke" in failure()
    judge.own_test.return_value = None
    wrong = {"verdict": Verdict.WRONG, "reason": "out[3] is NaN", "timing": None}
    judge.measure.return_value = layered("1..8").measurement.model_copy(update=wrong)
    assert "rows=9..40 came out wrong: out[3] is NaN" in failure()
    judge.card.return_value = card("Pretend B200", 3, 100)
    assert "runs on Pretend B200" in failure()


def test_what_cannot_be_verified_is_refused(folder, judge, tmp_path):
    judge.card.return_value = EMULATOR
    for path, cause in (
        (folder, "There is no GPU"),
        (tmp_path / "missing", "no exported package"),
        (exports.CASES, "is not an export"),
    ):
        assert cause in str(verify(path).exception)


def test_the_packages_own_test_is_run(folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "needs a card: Pretend" in own_test_failure(folder)


@pytest.mark.gpu
def test_a_package_for_another_card_of_the_architecture_passes_here(tmp_path):
    here = exports.real_card()
    other = here.model_copy(update={"name": "Another", "sm_count": here.sm_count + 12})
    for rows in ("1..4", "5..40"):
        export(exports.verified(LAYERED, other, dynamic=[f"rows={rows}"]), tmp_path / "fast")
    command = [sys.executable, "-m", "kerneltui", "verify", tmp_path / "fast", "--json"]
    done = subprocess.run([*command, "--min-speedup", "0.01"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[:3000] + done.stderr
    assert [kernel["verdict"] for kernel in json.loads(done.stdout)["kernels"]] == ["ok"] * 2
