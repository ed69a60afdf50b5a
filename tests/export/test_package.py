"""Which candidates can be exported, and what the package then holds."""

import dataclasses
import subprocess
import sys
from unittest import mock

import pytest
from typer.testing import CliRunner

from kerneltui.cli.main import app
from kerneltui.compile.nvrtc import compile_source
from kerneltui.export.package import export
from kerneltui.export.verified import best_on_a_gpu, from_session
from kerneltui.records.base import digest
from kerneltui.records.card import EMULATOR
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Timing, Verdict
from kerneltui.records.paths import bundled_kernels
from kerneltui.records.search import Candidate, Judgement, Origin
from kerneltui.store.session import Session
from tests.export import exports

CASE = exports.CASES / "scaled"
KERNEL = "kernels/pretend_h100_3sm"
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import kerneltui.__main__"


@pytest.fixture(scope="module")
def kernel():
    return exports.verified(CASE / "kernel.cu", tuned={"THREADS": 64})


@pytest.fixture
def session(kernel, tmp_path):
    """1 and 2 are ok on a card, 3 is wrong there, 4 is ok when emulated, and 5 is not judged."""
    ok, emulator = (
        kernel.measurement,
        kernel.setup.model_copy(update={"key": "e", "card": EMULATOR}),
    )
    faster = Timing(median_us=100, low_us=99, high_us=101, samples=20)
    emulated = ok.model_copy(update={"setup": "e", "emulated": True, "timing": faster})
    verdicts = [
        (1, ok),
        (2, ok.model_copy(update={"timing": faster})),
        (3, emulated),
        (3, ok.model_copy(update={"verdict": Verdict.WRONG, "reason": "out[3] is NaN"})),
        (4, emulated),
        (1, emulated),
    ]
    files = {**kernel.problem.files, "problem.py": kernel.problem.text + "raise SystemExit(7)\n"}
    problem = kernel.problem.model_copy(update={"files": files})  # nothing may run it
    common = {"round": 0, "idea": None, "parent": None, "author": "mailbox", "tuned": kernel.tuned}
    Session.create(
        tmp_path / "session",
        Origin(id="s", created=0, problem=problem, info=kernel.setup.problem),
        kernel.setup,
        emulator,
        *(Candidate(id=n, source=digest(kernel.source), **common) for n in range(1, 6)),
        *(Judgement(candidate=n, measurement=measurement) for n, measurement in verdicts),
        texts=[kernel.source],
    )
    with Session(tmp_path / "session", writable=True) as opened:
        yield opened


def kerneltui(*arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_command_exports_the_best_on_a_card_without_torch(session, kernel, tmp_path):
    folder = tmp_path / "deep" / "fast"
    done = kerneltui("export", session.folder, "-o", folder)
    assert done.returncode == 0, done.stderr
    assert "candidate 2" in done.stdout and "5.0× eager torch" in done.stdout
    assert (folder / KERNEL / "kernel.cu").read_text() == kernel.source
    binary = compile_source(
        kernel.source, {"THREADS": 64, "N": 64}, ["scale<N>", "publish"], "sm_90"
    )
    assert (folder / KERNEL / "kernel.cubin").read_bytes() == binary.cubin
    readme = (folder / "README.md").read_text()
    for fact in (
        "Pretend H100",
        "| 100 µs",
        "| 5.00× |",
        "`fp32`",
        "2.0e-07",
        "--define THREADS=64",
    ):
        assert fact in readme
    assert "build differs" in readme  # the stand-in measurement has no fingerprint
    for path in folder.rglob("*.py"):
        assert (
            "import kerneltui" not in path.read_text() and "from kerneltui" not in path.read_text()
        )


@pytest.mark.parametrize("verdict", [Verdict.OK, Verdict.WRONG])
def test_a_file_is_judged_first(kernel, tmp_path, monkeypatch, verdict):
    judge = mock.AsyncMock()
    judge.__aenter__.return_value = judge
    judge.card.return_value, judge.prepare.return_value = kernel.setup.card, kernel.setup
    judge.measure.return_value = kernel.measurement.model_copy(update={"verdict": verdict})
    monkeypatch.setattr("kerneltui.judge.opening.open_judge", lambda *settings, **more: judge)
    words = ["export", CASE, CASE / "kernel.cu", "-o", tmp_path / "out", "--define", "THREADS=64"]
    result = CliRunner().invoke(app, list(map(str, words)))
    judge.measure.assert_awaited_once_with(kernel.source, {"THREADS": 64})
    if verdict is Verdict.OK:
        assert "THREADS = 64" in (tmp_path / "out" / KERNEL / "plan.py").read_text()
    else:
        assert "came out wrong" in str(result.exception) and not (tmp_path / "out").exists()


def test_a_candidate_keeps_its_verdict_from_a_card(session, kernel):
    assert from_session(session, 1).setup == kernel.setup
    session.write(kernel.setup, Judgement(candidate=1, measurement=kernel.measurement))
    assert best_on_a_gpu(session)[0] == session.best.id == 2


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [(3, r"wrong: out\[3\] is NaN"), (4, "emulator"), (5, "not been judged"), (6, "no candidate")],
)
def test_only_what_was_ok_on_a_card_is_exported(session, tmp_path, candidate, cause):
    with pytest.raises(UserError, match=cause):
        export(from_session(session, candidate), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_bad_usage_gets_one_message(session, tmp_path):
    for arguments, cause in (
        ((session.folder, 1, "--eval"), "exported as it was judged"),
        ((CASE, CASE / "kernel.cu", "--device", "cpu"), "There is no GPU to judge"),
        ((CASE, CASE / "missing.cu"), "There is no file"),
        ((CASE,), "PROBLEM FILE.cu"),
    ):
        done = kerneltui("export", *arguments, "-o", tmp_path / "out")
        assert (done.returncode, done.stderr.count("\n")) == (2, 1) and cause in done.stderr
    assert not (tmp_path / "out").exists()


def test_what_the_user_must_know_is_said(tmp_path):
    kernel = exports.verified(exports.CASES / "normalized" / "kernel.cu")
    caveats = " ".join(export(kernel, tmp_path / "my-op"))
    assert "Rename it to my_op" in caveats and "skip_buffer_updates" in caveats


def test_a_kernel_that_no_longer_compiles_is_refused(kernel, tmp_path):
    with pytest.raises(UserError, match="does not compile here"):
        export(dataclasses.replace(kernel, source=kernel.source + "?"), tmp_path / "out")


def test_tensor_maps_and_clusters_reach_the_plan_as_clean_code(tmp_path):
    source = bundled_kernels() / "matmul_fp16" / "wgmma_persistent.cu"
    package = exports.exported(exports.verified(source, tuned={"CLUSTER": 2}), tmp_path / "mapped")
    (launch,), maps = package.PLANS[0].steps, package.PLANS[0].tensor_maps
    views = [maps[argument.maps[0]] for argument in launch.arguments]
    assert launch.cluster == (2, 1, 1) and launch.shared > 48 * 1024
    assert [view.tensor for view in views] == ["A", "B", "out"]
    assert views[0].strides == (4096, 1)
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=F,I,B"]
    done = subprocess.run([*ruff, tmp_path / "mapped"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
