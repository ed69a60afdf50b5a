import functools
import warnings

import pytest
import torch

from kerneltui.export.contents import package_files
from kerneltui.export.destination import write_files
from kerneltui.export.packaged import packaged
from kerneltui.export.recompiling import compiled_again
from kerneltui.records.measurement import Precision
from tests.export import exports

SETTINGS = {
    "autocast": {"precision": Precision.BF16},
    "loss": exports.LOSS,
    "scaled": {"overrides": ["rows=1e1"], "tuned": {"THREADS": 64}},
    "stateful": exports.STATEFUL,
}


@pytest.fixture(scope="session")
def compiled_case():
    @functools.cache
    def compiled(case, device):
        card = exports.real_card() if device == "cuda" else exports.PRETEND_CARD
        kernel = exports.verified(
            exports.CASES / case / "kernel.cu", card, **SETTINGS.get(case, {})
        )
        return kernel, compiled_again(kernel)

    return compiled


@pytest.fixture(scope="session")
def packages(tmp_path_factory, compiled_case):
    """Each case is exported and imported once for a device."""

    @functools.cache
    def package(case, device):
        kernel, compiled = compiled_case(case, device)
        folder = tmp_path_factory.mktemp("exports") / f"{case}_{device}"
        write_files(folder, package_files([packaged(kernel, compiled)], folder.name), force=False)
        module = exports.imported(folder)
        if device == "cpu":
            exports.emulate(module, compiled, folder.with_suffix(".so"))
        return module

    return package


@pytest.fixture
def device():
    return "cpu"


@pytest.fixture
def load(packages, device):
    """A case's package, its ModelNew, and the original with the same weights.

    Gradients are off, and a fallback that a test does not expect fails it.
    """

    def load(case):
        package = packages(case, device)
        package._kernel.warned.clear()
        warnings.simplefilter("error", package.FallbackWarning)
        warnings.simplefilter("error", package.RepackWarning)
        arguments = getattr(package.reference, "get_init_inputs", list)()
        model = package.ModelNew(*arguments).to(device)
        original = package.reference.Model(*arguments).to(device)
        model.load_state_dict(original.state_dict())
        return package, model, original

    with warnings.catch_warnings(), torch.no_grad():
        yield load
