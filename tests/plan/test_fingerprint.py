"""The expected fingerprints were given by release d40adc1, and sessions hold such ones."""

import shutil
from pathlib import Path

import pytest

from kerneltui.compile import nvrtc
from kerneltui.compile.diagnostics import Resources
from kerneltui.compile.fingerprint import fingerprint
from kerneltui.compile.launches import make_launches
from kerneltui.compile.signature import Parameter
from kerneltui.export.package import export
from kerneltui.export.verified import Verified, best_on_a_gpu, from_session
from kerneltui.plan.lower import lower
from kerneltui.plan.parse import parse_plan
from kerneltui.plan.resolve import resolve
from kerneltui.records.card import ASSUMED_GPU
from kerneltui.records.paths import bundled_examples
from kerneltui.store.session import Session

RELEASED = Path(__file__).parents[1] / "engine" / "released" / "session"
SOURCE = """/* plan
zero = ["sums"]
[tune]
THREADS = [64, 128]
[scratch]
sums = { dtype = "float", shape = [2, "x.shape[0]"] }
[tensor_map]
tiles = { tensor = "x", box = [2, 32], swizzle = 128 }
[[launch]]
kernel = "run"
for = { t = 2 }
grid = ["GRID"]
block = ["THREADS"]
args = ["sums[t] if t else None", "self.eps", "tiles"]
[[launch]]
kernel = "run"
grid = [1, 2]
block = [32]
shared = 16
args = ["out", "x.numel()", "tiles"]
*/"""
PARAMETERS = (Parameter("float*", 8), Parameter("float", 4), Parameter("CUtensorMap_st", 128))
KERNEL = nvrtc.Kernel("_Z3run", PARAMETERS, Resources(20, 0, 8, 4), 256, (), False)


@pytest.mark.parametrize(
    ("problem", "grid", "expected"),
    [
        ("info", "x.shape[0]", "0d620510682a2b1a9c4e5d8cd38f29a1"),
        ("info", "MAX_BLOCKS", "11b0754aff4de46fecdff8d76470ad21"),
        ("dynamic_info", "x.shape[0]", "2ce77f786223c93a4b728e5305f7b04c"),
    ],
)
def test_a_fingerprint_is_what_the_release_stored(request, problem, grid, expected):
    info, plan = request.getfixturevalue(problem), parse_plan(SOURCE.replace("GRID", grid))
    resolved = resolve(lower(plan, {}, info, ASSUMED_GPU))
    binary = nvrtc.Binary(b"cubin", "", {"run": KERNEL}, (), 0)
    launches = make_launches(resolved, binary)
    assert fingerprint(binary.cubin, resolved, launches) == expected


@pytest.mark.parametrize(("edit", "differs"), [("", False), ("__device__ int added;", True)])
def test_a_released_session_warns_only_of_a_build_that_differs(tmp_path, edit, differs):
    if nvrtc.version() != "13.5":
        pytest.skip("the session's kernels were compiled by NVRTC 13.5")
    with Session(shutil.copytree(RELEASED, tmp_path / "session")) as session:
        assert [*session.candidates] == [1, 2]
        best, problem = session.best, session.origin.problem
        source, verdict = session.text(best.source) + edit, session.measurement(best.id)
        kernel = Verified(problem, source, best.tuned, session.setup, verdict, "a released session")
    caveats = export(kernel, tmp_path / "package")
    assert any("build differs" in caveat for caveat in caveats) == differs


def test_an_example_warns_only_of_its_older_judge(tmp_path):
    """Its fingerprints are of a text that the release no longer hashed."""
    example = shutil.copytree(bundled_examples() / "layernorm-mailbox", tmp_path / "session")
    with Session(example) as session:
        kernel = from_session(session, best_on_a_gpu(session)[0])
    [caveat] = export(kernel, tmp_path / "package")
    assert "older judge" in caveat
