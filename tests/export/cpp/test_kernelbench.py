"""The solution is run as the evaluator runs it: by exec, after the problem, in one namespace."""

import ctypes
import dataclasses
import re
import textwrap
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import cpp_extension

from kerneltui.export.cpp import kernelbench
from kerneltui.export.cpp.constructor import constructor_source
from kerneltui.export.cpp.formats import export_kernelbench
from kerneltui.records.errors import UserError
from kerneltui.records.measurement import Precision
from kerneltui.records.problem import ProblemSource
from tests.export import exports
from tests.export.cpp import programs

TORCHS_FLAGS = ("-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__", "-arch=sm_90")


class AlignedAsOnACard(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return programs.aligned(result) if func in (torch.empty, torch.Tensor.clone) else result


@pytest.fixture(scope="module")
def solution(case, tmp_path_factory):
    folder = tmp_path_factory.mktemp("solution")
    exported = export_kernelbench(case("layers"), folder)
    assert exported.usage.endswith("with backend=cuda and precision=fp32.")
    return (folder / "model_new.py").read_text()


def evaluated(kernel, folder):
    export_kernelbench(kernel, folder)
    solution = (folder / "model_new.py").read_text()

    def load_inline(*, cuda_sources, extra_cuda_cflags, **others):
        flags = (*TORCHS_FLAGS, *extra_cuda_cflags, *programs.WITHOUT_A_CARD)
        return programs.shared_library(folder, [cuda_sources], *flags)

    namespace = {}
    exec(kernel.problem.text, namespace)
    before = dict(namespace)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpp_extension, "load_inline", load_inline)
        exec("import os\n" + solution, namespace)
    assert all(namespace[name] is value for name, value in before.items())
    return namespace


@pytest.fixture(scope="module")
def namespace(case, tmp_path_factory):
    if not programs.NVCC:
        pytest.skip("no nvcc")
    return evaluated(case("layers"), tmp_path_factory.mktemp("build"))


@pytest.fixture
def models(namespace, emulating_card, monkeypatch):
    emulating_card.serve(namespace["_library"])
    ctypes.c_int.in_dll(namespace["_library"], "multiprocessors").value = 2
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=77))
    built = []
    for name in ("Model", "ModelNew"):
        torch.manual_seed(42)
        built.append(namespace[name](*namespace["get_init_inputs"]()))
    with torch.no_grad(), AlignedAsOnACard():
        yield built


@pytest.mark.parametrize("tokens", [1, 40])
def test_the_same_seed_gives_the_same_output(models, emulating_card, tokens):
    original, new = models
    x = torch.randn(32, tokens).T
    torch.testing.assert_close(new(x, gain=1.5), original(x, 1.5))
    assert {queued.stream for queued in emulating_card.queued} == {77}


def test_every_call_repacks_the_weights(models, emulating_card):
    x = torch.randn(4, 32)
    for _ in range(2):
        for model in models:
            model.layers[1].weight.mul_(-2)
        torch.testing.assert_close(models[1](x, 1.5), models[0](x, 1.5))
    assert [queued.kernel for queued in emulating_card.queued].count("transpose") == 6


@pytest.mark.parametrize(
    ("x", "gain", "complaint"),
    [
        (torch.zeros(41, 32), 1.5, "serves tokens=1..40, not 41"),
        (torch.zeros(4, 16), 1.5, r"needs x as torch.float32 \(4, 32\)"),
        (torch.zeros(4, 32).half(), 1.5, "and it is torch.float16"),
        (torch.zeros(4, 32), 2.0, "has gain = 1.5 built in"),
    ],
)
def test_a_call_that_was_not_verified_is_refused(models, x, gain, complaint):
    with pytest.raises(ValueError, match=complaint):
        models[1](x, gain)


def test_an_error_of_the_runtime_is_raised(models, emulating_card):
    emulating_card.result = 701
    with pytest.raises(RuntimeError, match="cannot run: the runtime's words"):
        models[1](torch.zeros(4, 32), 1.5)


def test_nothing_looks_like_a_fallback_to_the_static_check(solution):
    code = re.sub(r"(#|//).*", "", solution)
    assert not re.search(r"\b(pass|try|except)\b|torch\.tanh", code)
    assert "__global__" in code
    assert "load_inline" in code


def problem(text, **more):
    files = {"p.py": textwrap.dedent(text)}
    return ProblemSource(name="p", main="p.py", files=files, **more)


def test_the_constructor_has_its_overrides_and_no_filler():
    text = '''
        """Forward pass."""
        width = 2
        double = 2 * width
        class Marker:
            pass
        class Model:
            size = double
            def forward(self, x):
                return unknown(x)
        def get_inputs():
            return [unknown()]
        if __name__ == "__main__":
            unknown()
    '''
    source = constructor_source(problem(text, overrides={"width": "1e1"}))
    exec(source, names := {})
    assert repr(names["Model"].size) == "20"
    assert not re.search("pass|unknown", source)


@pytest.mark.parametrize("text", ["a = '\\n'\n", "'''\"\"\" \\' ''''\n"])
def test_any_text_survives_quoting(text):
    assert eval(kernelbench._quoted(text)) == f"\n{text}"


def changed(verified, **info):
    setup = verified.setup
    update = {"problem": setup.problem.model_copy(update=info)}
    return dataclasses.replace(verified, setup=setup.model_copy(update=update))


def test_a_problem_that_the_evaluator_cannot_judge_is_refused(case, tmp_path):
    layers = case("layers")
    whole = (layers.setup.problem.outputs[0].model_copy(update={"dtype": "int64"}),)
    two_files = layers.problem.model_copy(update={"files": {**layers.problem.files, "b.py": ""}})
    for verified, complaint in (
        (changed(layers, outputs=whole * 2), "forward returns 2"),
        (changed(layers, needs_grad=True), "without gradients"),
        (changed(layers, updated_inputs=("x",)), "updates x in place"),
        (changed(layers, inputs=(), parameters=(), outputs=whole), "has no such tensor"),
        (dataclasses.replace(layers, problem=two_files), "imports others"),
    ):
        with pytest.raises(UserError, match=complaint):
            export_kernelbench(verified, tmp_path / "solution")
    assert not any(tmp_path.iterdir())


def test_what_the_evaluator_may_object_to_is_said(case):
    layers = case("layers")
    text = (
        "n = 1\ntry:\n    import einops\nexcept ImportError:\n    einops = None\nModel = einops\n"
    )
    doubtful = dataclasses.replace(
        layers,
        problem=problem(text, overrides={"n": "2"}, eval_mode=True),
        measurement=layers.measurement.model_copy(update={"reached": Precision.TF32}),
    )
    assert list(kernelbench.caveats(layers)) == []
    caveats = kernelbench.caveats(doubtful)
    for caveat, words in zip(caveats, ("tf32", "n = 2", "--eval", "`try`"), strict=True):
        assert words in caveat


@programs.needs_nvcc
def test_two_sizes_reach_the_header_in_their_order(tmp_path, monkeypatch):
    kernel = exports.verified(exports.CASES / "ragged" / "kernel.cu")
    names = evaluated(kernel, tmp_path)
    programs.FakeCard(kernel, tmp_path).serve(names["_library"])
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
    new, original = names["ModelNew"](), names["Model"]()
    with torch.no_grad(), AlignedAsOnACard():
        for batch, pages in ((1, 10), (8, 3)):
            inputs = torch.randn(batch * pages, 32), torch.randn(batch + 1)
            torch.testing.assert_close(new(*inputs), original(*inputs))
        with pytest.raises(ValueError, match=r"needs batch \* context <= 120"):
            new(torch.randn(40, 32), torch.randn(9))
    workspace_bytes = names["_library"].kerneltui_bytes
    assert [workspace_bytes((ctypes.c_longlong * 2)(n, 8)) for n in (15, 16)] == [4096, 0]
