"""The exported package, in a model that Inductor really compiles."""

import copy
import json
import subprocess
import sys

import torch

from kerneltui.device.opening import open_device
from kerneltui.export.recompiling import compiled_again
from kerneltui.graph import package, surveying
from kerneltui.graph.subject import from_live
from kerneltui.graph.verifying import verify
from kerneltui.graph.winners import Winners
from kerneltui.graph.worker import applier_for, load_package
from kerneltui.records.model import Recut
from tests.export import exports
from tests.graph import two_layers


def exported(device, folder, sources=two_layers.KERNELS):
    subject = from_live(
        two_layers.built(folder).to(device), [torch.randn(8, 16, device=device)], None, train=False
    )
    opened = open_device(device)
    survey, recording, [whole] = surveying.survey(subject, opened)
    change = Recut(split=("whole",))
    regions = surveying.recut(recording, None, {"whole": whole}, ["whole"], change, opened)
    return packaged(device, folder, survey, regions, sources), subject, opened


def packaged(device, folder, survey, regions, sources, dynamic=None):
    kernels = []
    for region in regions:
        (own := folder / region.name).mkdir()
        (own / "problem.py").write_text(region.problem.text)
        (own / "kernel.cu").write_text(sources[region.name])
        card = exports.PRETEND_CARD if device == "cpu" else exports.real_card()
        kernel = exports.verified(own / "kernel.cu", card, dynamic=dynamic)
        kernels.append((region, kernel))
    package.export(kernels, survey.entries, None, folder / "fast_model")
    loaded = load_package(folder / "fast_model")
    for region, kernel in kernels if device == "cpu" else ():
        module = getattr(loaded.regions, region.name)
        exports.emulate(module, compiled_again(kernel), folder / f"{region.name}.so")
    return loaded


@exports.on_a_card_too
def test_an_applied_model_is_right_for_any_input_and_follows_its_weights(device, tmp_path):
    fast, *_ = exported(device, tmp_path)
    original = two_layers.built(tmp_path).to(device)
    model = fast.apply(
        copy.deepcopy(original), mode="reduce-overhead" if device == "cuda" else None
    )
    assert model.state_dict().keys() == original.state_dict().keys()
    with torch.no_grad():
        for rows in (8, 8, 8, 5):
            x = torch.randn(rows, 16, device=device)
            torch.testing.assert_close(model(x), original(x))
            original.up.weight.mul_(1.5)
            model.load_state_dict(original.state_dict())
    assert [(line.name, line.places) for line in fast.report()] == [("up", 1), ("down", 1)]
    assert "Elsewhere torch runs, because a length is 5" in str(fast.report())


def test_it_needs_no_kerneltui_and_says_why_a_cpu_runs_torch(tmp_path):
    exported("cpu", tmp_path)
    script = f"""import sys; sys.modules["kerneltui"] = None
{two_layers.MODEL}
import fast_model, json
model, x = Model(), get_inputs()[0]
with torch.no_grad():
    torch.testing.assert_close(model(x), fast_model.apply(model)(x))
print(json.dumps([line.causes for line in fast_model.report()]))"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    assert (
        json.loads(done.stdout)
        == [["the tensors are on cpu, and it was verified on Pretend H100"]] * 2
    )


@exports.on_a_card_too
def test_a_kernel_that_makes_the_model_less_exact_is_left_out(device, tmp_path, request):
    if device == "cpu":
        request.getfixturevalue("no_code_generation")
    sources = two_layers.KERNELS | {
        "up": two_layers.KERNELS["up"].replace("(sum)", "(1.0001 * sum)")
    }
    fast, subject, opened = exported(device, tmp_path, sources)
    result = verify(subject, fast.applier, {"up": 1, "down": 1}, opened.card, print)
    assert "the model's error is" in result.kernels[0].cause
    assert result.error <= 2 * result.own_error + 2.4e-7
    assert result.speedup >= 1 if result.on_gpu else [k.region for k in result.kept] == ["down"]


def test_verification_finds_the_regions_of_the_package_that_it_is_given(
    tmp_path, no_code_generation
):
    _, subject, opened = exported("cpu", tmp_path)
    survey, *_ = surveying.survey(subject, opened)
    applier = applier_for(survey, Winners({}, tmp_path / "fast_model"), opened)
    applier.apply(subject.model)
    subject.call(subject.cases[0].draw(0))
    assert ["Pretend H100" in line.causes[0] for line in applier.report()] == [True, True]
