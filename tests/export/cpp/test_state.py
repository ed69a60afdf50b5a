"""C++ and KernelBench have no reference to run, so they refuse other values than assumed."""

import ctypes
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from kerneltui.export.cpp import checksums
from kerneltui.export.cpp.formats import export_header
from tests.conftest import InProcess
from tests.export import exports
from tests.export.cpp import programs
from tests.export.cpp.programs import aligned, call
from tests.export.cpp.test_kernelbench import AlignedAsOnACard, evaluated
from tests.export.test_state import CHANGES, assert_alike, scores_and_labels

pytestmark = programs.needs_nvcc

CAPTURE_UNSUPPORTED, NOT_SUPPORTED = 900, 801  # cudaError_t


@pytest.fixture(scope="module")
def kernel():
    return exports.verified(exports.CASES / "stateful" / "kernel.cu", **exports.STATEFUL)


@pytest.fixture(scope="module")
def card(kernel, tmp_path_factory):
    return programs.FakeCard(kernel, tmp_path_factory.mktemp("emulated"))


def test_a_header_reads_each_table_once_and_refuses_other_values(kernel, card, tmp_path):
    export_header(kernel, tmp_path / "masked")
    source = programs.caller_source([tmp_path / "masked" / "masked.cuh"])
    library = ctypes.CDLL(programs.shared_library(tmp_path, [source], *programs.WITHOUT_A_CARD))
    card.serve(library)
    copies, is_capturing = (ctypes.c_int.in_dll(library, n) for n in ("copies", "is_capturing"))
    x, weight, cache, out = (aligned(torch.randn(32)) for _ in range(4))
    calls, mask = aligned(torch.tensor([0])), aligned(torch.arange(32.0) % 2)

    def run(table):
        return call(library, "masked_run", x, weight, table, cache, calls, out, None, None)

    assert [run(None), run(mask), run(mask), run(1 - mask)] == [0, 0, 0, NOT_SUPPORTED]
    assert (calls.item(), copies.value) == (3, 2) and cache.equal(x)
    is_capturing.value = 1
    assert [run(mask), run(mask.clone())] == [0, CAPTURE_UNSUPPORTED]
    is_capturing.value = 0
    mask[3] = 0
    assert call(library, "masked_check_tables", mask, None) == run(mask) == NOT_SUPPORTED


@pytest.fixture(scope="module")
def namespace(kernel, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checksums, "ForkServer", InProcess)
        return evaluated(kernel, tmp_path_factory.mktemp("solution"))


@pytest.mark.parametrize("change", ["loaded", "in place", "through data", "replaced"])
def test_a_solution_updates_buffers_and_refuses_other_values(namespace, card, monkeypatch, change):
    card.serve(namespace["_library"])
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=77))
    original, model = namespace["Model"](), namespace["ModelNew"]()
    model.load_state_dict(original.state_dict())
    model.mask = aligned(model.mask)
    with torch.no_grad(), AlignedAsOnACard():
        assert_alike(model, model, original)
        CHANGES[change](model)
        with pytest.raises(ValueError, match=r"values of self\.mask built in"):
            model(torch.randn(32))
    assert_close(model.calls, original.calls)


def test_a_solution_and_its_header_refuse_an_ignored_label(tmp_path, monkeypatch):
    kernel = exports.verified(exports.CASES / "loss" / "kernel.cu", **exports.LOSS)
    namespace = evaluated(kernel, tmp_path)
    card = programs.FakeCard(kernel, tmp_path)
    card.serve(library := namespace["_library"])
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=77))
    original, model = namespace["Model"](), namespace["ModelNew"]()
    scores, labels = scores_and_labels("cpu")
    with torch.no_grad(), AlignedAsOnACard():
        assert_close(model(scores, labels), original(scores, labels))
        with pytest.raises(RuntimeError, match="does not ignore the label -100"):
            model(scores, labels.index_fill(0, torch.tensor(31), -100))
        ctypes.c_int.in_dll(library, "is_capturing").value = 1
        with pytest.raises(RuntimeError, match="cannot run"):
            model(scores, labels)
